"""Selection of the rows of a file that are samples."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.readers.cells import MISSING_TOKENS, get_cell_text
from slamtune.data.readers.header import find_header_index

NUMERIC_PREFIX = re.compile(r"[^\w\s]{0,3}\d")
TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
RowsByLine = dict[int, list[Any]]  # the cells of each row, by the number of its first line in the file


def extract_body(rows: RowsByLine, expected_names: Sequence[str], separator: str | None) -> pd.DataFrame:
    """Return the rows below the header, indexed by line number, without blank lines and trailing empty rows."""
    (_, header), *body = list(rows.items())[find_header_index(list(rows.values()), expected_names) :]
    width = len(header)
    body = [(line, row) for line, row in body if row and (len(row) >= width or not _is_empty(row))]
    while body and _is_empty(body[-1][1]):
        body.pop()
    cells = np.full((len(body), width), "", object)
    is_rectangular = len({len(row) for _, row in body}) == 1  # if so, every row may have a trailing separator
    for index, (line, row) in enumerate(body):
        if len(row) > width and not _is_empty(row[width:] if is_rectangular else row):
            problem = f"Expected {width} fields in line {line}, as in the header, but found {len(row)}"
            raise InputError(f"{problem}. Put quotes around values that contain {separator!r}, and name every column.")
        cells[index, : len(row)] = row[:width]
    frame = pd.DataFrame(cells, [line for line, _ in body], pd.Index(header, object), dtype=object, copy=False)
    _check_first_and_last_row(frame)
    return frame


def mark_empty_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows in which every cell is null or an empty string."""
    is_empty = np.ones(len(frame), bool)
    for _, column in frame.items():
        cells = column[is_empty].astype(object)
        is_empty[is_empty] = cells.isna() | cells.isin([""])
        if not is_empty.any():
            break
    return is_empty


def _check_first_and_last_row(frame: pd.DataFrame) -> None:
    """Raise `InputError` for a row of units, and for a final total or footnote, which would be read as a sample."""
    if len(frame) < 5:
        return
    cells = frame.to_numpy()
    inner_rows = cells[1:-1][:20]
    is_numeric = np.all([[bool(NUMERIC_PREFIX.match(get_cell_text(cell))) for cell in row] for row in inner_rows], 0)
    for index in (0, -1):
        texts = np.array([get_cell_text(cell) for cell in cells[index]], object)
        first, *others = [text for text in texts if text] or [""]
        words = [text for text in texts[is_numeric] if text == "-" or text.lower() not in MISSING_TOKENS]
        is_units = is_numeric.sum() > 1 and words and not any(map(NUMERIC_PREFIX.match, words))
        is_note = is_numeric.sum() > 1 and not others and re.search(r"\w:? \w|```", first)
        is_footer = TOTAL.fullmatch(first) or is_note or (first == "```" and not others)
        if is_units or (index == -1 and is_footer and not (cells[:-1, texts == first] == first).any()):
            raise InputError(
                f"Row {frame.index[index]} of the table, which starts with {first!r}, looks like units, a total or a "
                "note rather than a sample. Remove it, or, if it is a sample, move it between other rows."
            )


def _is_empty(row: Sequence[Any]) -> bool:
    return not any(map(get_cell_text, row))
