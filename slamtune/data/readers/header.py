"""Detection of the header row, and lookup of columns by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pandas as pd

from slamtune.checks import InputError, check_name
from slamtune.data.readers.cells import get_cell_text, strip_zero_fraction

MAX_HEADER_ROW = 50
ID_NAME = re.compile(r"(?i:id|uuid|index|row|unnamed: \d+|.*[ _.-]id|id[ _.-].*)|.*[a-z](Id|ID)")
NUMBER = re.compile(r"-?\d+([.,]\d+)?")
PREAMBLE = re.compile(r"sep=|```|#.*:")
TEXT_COLUMN_NAME = re.compile(r"(?i:(text|sentence|comment|review|message|body|content|description|summary)s?)")
Rows = Sequence[Sequence[Any]]


def score_header_rows(rows: Rows, expected_names: Sequence[str]) -> list[tuple[int, int]]:
    """Return, for each row that can be the header, its number of `expected_names` and of non-empty cells."""
    names = set(map(_fold_name, expected_names))
    return [(len(names & set(map(_fold_name, row))), sum(cell != "" for cell in row)) for row in rows[:MAX_HEADER_ROW]]


def find_header_index(rows: Rows, expected_names: Sequence[str]) -> int:
    """Return the index of the first row with the most `expected_names` that has more cells than a title.

    Raises:
        InputError: If the table is empty, or that row looks like a sample.
    """
    scores = score_header_rows(rows, expected_names)
    match_count, width = max(scores, default=(0, 0))
    if not width:
        raise InputError("The table is empty.")
    min_width = min(width, max(2, width // 2 + 1))
    index = next(index for index, score in enumerate(scores) if score >= (match_count, min_width))
    if not match_count:
        first_index = _skip_preamble(rows)
        if len(rows[first_index]) == 1 and (width == 1 or _is_split_text(rows[index:])):
            index = first_index
    numbers = [float(cell.replace(",", ".")) for cell in map(_fold_name, rows[index]) if NUMBER.fullmatch(cell)]
    are_consecutive = len(numbers) > 1 and all(second == first + 1 for first, second in pairwise(numbers))
    is_sample_like = (numbers and not are_consecutive) or any(count >= scores[index][1] for _, count in scores[:index])
    if expected_names and is_sample_like and (not match_count or _is_also_value(rows[index:], expected_names)):
        first_cell = get_cell_text(rows[index][0])
        raise InputError(
            f"No header names the column {expected_names[0]!r}: the row that starts with {first_cell!r} "
            "looks like a sample. Start the table with a header row, and pass one of its column names."
        )
    return index


def find_columns(frame: pd.DataFrame, names: Sequence[Any]) -> list[str]:
    """Return, for each name, the column with that name, or else the only one that differs just in case and spacing.

    Raises:
        InputError: If a name matches no column, or different names match the same column.
    """
    columns = dict.fromkeys(frame.columns.tolist())
    columns_by_key = defaultdict(list)
    for column in columns:
        columns_by_key[_fold_name(column)].append(column)
    matches = []
    for name in map(get_cell_text, names):
        candidates = [name] if name in columns else columns_by_key[_fold_name(name)]
        if len(candidates) != 1:
            check_name("column", name, columns)
        matches.append(candidates[0])
    if shared := [name for name, count in Counter(matches).items() if count > 1 and len(set(names)) == len(matches)]:
        raise InputError(f"The column {shared[0]!r} matches several names that differ in case. Add a column for each.")
    return matches


def match_columns(frame: pd.DataFrame, names: Sequence[Any]) -> list[str]:
    """Return the result of `find_columns` for those of `names` that are in `frame`."""
    keys = set(map(_fold_name, frame.columns)) if names else set()
    return [column for name in names if _fold_name(name) in keys for column in find_columns(frame, [name])]


def _skip_preamble(rows: Rows) -> int:
    """Return the index of the first row that can be the header of a single column."""
    texts = [get_cell_text(row[0]) if row else "" for row in rows[:MAX_HEADER_ROW]]
    filled = [index for index, text in enumerate(texts) if text and not PREAMBLE.match(text)]
    if len(filled) > 1 and filled[1] > filled[0] + 1 and " " in texts[filled[0]]:  # maybe a title and an empty row
        return filled[1] if TEXT_COLUMN_NAME.fullmatch(texts[filled[1]]) else filled[0]
    return filled[0] if filled else next(index for index, row in enumerate(rows) if any(cell != "" for cell in row))


def _is_split_text(rows: Rows) -> bool:
    """Return whether `rows` are the lines of one column of text, some of which contain the separator."""
    lengths = [len(row) for row in rows[:MAX_HEADER_ROW] if row]
    return 4 * sum(length == 1 or length > lengths[0] for length in lengths) > len(lengths) or len(lengths) == 1


def _is_also_value(rows: Rows, names: Sequence[str]) -> bool:
    """Return whether `names` has just one name, and its cell in the first row recurs in the same column."""
    if len(names) != 1:
        return False
    name = _fold_name(names[0])
    column = list(map(_fold_name, rows[0])).index(name)
    return any(_fold_name(row[column]) == name for row in rows[1:] if len(row) > column)


def _fold_name(name: Any) -> str:
    return strip_zero_fraction(get_cell_text(name)).casefold()
