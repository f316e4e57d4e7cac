"""The entries of a labeling file, DataFrame or mapping, and the rows that they refer to."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slamtune.checks import EncodingError, InputError
from slamtune.data.ids.index import SampleIndex
from slamtune.data.ids.matching import MAX_COPIED_COLUMNS, RowMatcher, normalize_cell
from slamtune.data.preprocessor import format_list
from slamtune.data.readers.cells import get_cell_text
from slamtune.data.readers.delimited import ENCODING_HINT
from slamtune.data.tables.files import Dialect, read_table
from slamtune.data.tables.id_columns import check_unambiguous
from slamtune.data.tables.spreadsheets import escape_formula

REQUIRED_COLUMNS = ["id", "label"]


@dataclass(frozen=True)
class LabelOptions:
    """The options for reading the `labels` argument of a `Data` constructor.

    Attributes:
        unlabeled: An additional label value that means unlabeled.
        case_sensitive: Whether labels that differ only in case, or by a likely typo, are distinct classes.
        encoding: The encoding of a file that is not UTF-8.
        sheet: The sheet of an Excel file.
        id_column: The name of the table's ID column, which is accepted instead of "id".
        label_column: The name of the table's label column, which is accepted instead of "label".
    """

    unlabeled: Any = "auto"
    case_sensitive: bool = False
    encoding: str | None = None
    sheet: str | int | None = None
    id_column: str | None = None
    label_column: str | None = None


class Locations(NamedTuple):
    rows: list[list[int]]  # for each entry
    relocated_count: int  # of entries that were matched by their copied cells instead of their ID
    numbered_rows: list[int]  # of entries that have a row number and no copied cells to verify it


def read_entries(source: Any, options: LabelOptions) -> pd.DataFrame:
    """Return the rows of `source`. The ID and label columns are renamed to "id" and "label"."""
    if isinstance(source, Mapping | pd.Series):
        return pd.DataFrame(list(source.items()), columns=REQUIRED_COLUMNS, dtype=object)
    aliases = {"id": options.id_column, "label": options.label_column}
    fallback = {"encoding": options.encoding or "utf-8", "sheet": options.sheet}
    try:
        frame = read_table(source, [*REQUIRED_COLUMNS, *filter(None, aliases.values())], Dialect(), fallback)
    except EncodingError as error:
        hint = ENCODING_HINT.format(option="labels_encoding")
        raise InputError(f"{os.fspath(source)} is not {error.encoding} text. {hint}") from None
    if frame.index.name and frame.index.name not in frame:
        frame = frame.reset_index()
    names = {name.casefold(): name for name in frame.columns}
    renamed = {}
    for required, alias in aliases.items():
        name = names.get(required) or names.get(get_cell_text(alias or required).casefold())
        if name is None:
            raise InputError(f"The labels need the columns id and label, but have {format_list(list(frame.columns))}.")
        renamed[name] = required
    return frame.rename(columns=renamed)


def get_copy_name(column_name: str) -> str:
    """Return the name that a table's column has in a labeling file."""
    return f"{column_name}_" if column_name.casefold() in REQUIRED_COLUMNS else escape_formula(column_name)


def locate_entries(entries: pd.DataFrame, index: SampleIndex, table: pd.DataFrame | None = None) -> Locations:
    """Return the rows of each entry.

    A label belongs to the sample that the labeling file showed with it. So if an entry has copies of cells of `table`,
    they override an ID that now refers to another row, as a row number does after the table is sorted.
    """
    ids = ["" if pd.isna(value) else get_cell_text(value) for value in entries["id"]]
    copies: list[dict[str, str]] = [{}] * len(ids) if table is None else _read_copies(entries, index, table)
    bare_ids = [text for text, cells in zip(ids, copies, strict=True) if not cells]
    keys = {text for text in bare_ids if not index.is_content_id(text)}
    if table is not None and keys and index.is_inferred:
        check_unambiguous(table, index.column_name, keys)
    rows_by_id = dict(zip(bare_ids, index.require_rows(bare_ids), strict=True))
    copies_by_entry = {entry: cells for entry, cells in enumerate(copies) if cells}
    rows_by_entry: dict[int, list[int]] = {}
    relocated_count = 0
    if table is not None and copies_by_entry:
        rows_by_entry, relocated_count = _locate_copies(ids, copies_by_entry, index, table)
    rows = [rows_by_entry.get(entry) or rows_by_id[text] for entry, text in enumerate(ids)]
    return Locations(rows, relocated_count, [rows_by_id[key][0] for key in keys if index.has_row_numbers])


def _read_copies(entries: pd.DataFrame, index: SampleIndex, table: pd.DataFrame) -> list[dict[str, str]]:
    """Return each entry's cells by the table's column names, the most selective first; none if all are empty."""
    copy_names = {name.casefold(): name for name in entries.columns if name not in REQUIRED_COLUMNS}
    columns = {}
    for name in table.columns:
        copy_name = copy_names.get(get_copy_name(name).casefold())
        if copy_name is not None:
            columns[name] = [normalize_cell(value) for value in entries[copy_name]]
    content_count = min(MAX_COPIED_COLUMNS, len(table.columns) - (index.column_name in table))
    if not index.has_row_numbers and 2 * len(columns) < content_count:  # the user added them; they are not copies
        columns = {}
    names = sorted(columns, key=lambda name: -len(set(columns[name])))
    copies = [{name: columns[name][entry] for name in names} for entry in range(len(entries))]
    return [cells if any(cells.values()) else {} for cells in copies]


def _locate_copies(
    ids: list[str], copies: dict[int, dict[str, str]], index: SampleIndex, table: pd.DataFrame
) -> tuple[dict[int, list[int]], int]:
    """Return the rows of the entries in `copies`, by entry index, and how many were relocated."""
    matcher = RowMatcher(table)
    located: dict[int, list[int]] = {}
    edited: dict[int, list[int]] = {}  # entries whose ID has one row, which differs from the copy
    similar_count = 0
    for entry, cells in copies.items():
        rows = index.find_rows(ids[entry])
        if rows and index.is_content_id(ids[entry]):
            located[entry] = rows
            continue
        agreements = [matcher.measure_agreement(cells, row) for row in rows]
        if 1 in agreements:
            located[entry] = rows if index.digests is None else [rows[agreements.index(1)]]
        elif len(rows) == 1 and not index.has_row_numbers:
            edited[entry] = rows
            similar_count += agreements[0] >= 0.5
    if 2 * (len(located) + similar_count) < len(copies):  # the IDs are those of another table
        edited = {}

    claimed = {row for rows in located.values() for row in rows}
    relocated: dict[str, list[int]] = {}
    for entry in sorted(copies.keys() - located.keys()):
        text = ids[entry]
        matches = matcher.find_rows(copies[entry])
        if len(matches) and _are_identical(table, matches, {*copies[entry], str(index.column_name)}):
            row = next((row for row in matches.tolist() if row not in claimed), int(matches[0]))
            if not text or text not in relocated or relocated[text][0] not in matches:
                relocated[text] = [row]
                claimed.add(row)
            located[entry] = relocated[text]
        elif entry not in edited:
            raise _make_unmatched_error(text, copies[entry], len(matches))
    unmatched = sorted(copies.keys() - located.keys())
    if unmatched and not all(map(index.is_content_id, relocated)):  # other IDs have moved, so these may have too
        raise _make_unmatched_error(ids[unmatched[0]], copies[unmatched[0]], 0)
    return edited | located, len(relocated)


def _are_identical(table: pd.DataFrame, rows: np.ndarray, excluded_columns: set[str]) -> bool:
    """Return whether `rows` of `table` are equal in all columns other than `excluded_columns`."""
    others = table.iloc[rows].drop(columns=list(excluded_columns), errors="ignore")
    return len(rows) == 1 or others.empty or len(others.astype(str).drop_duplicates()) == 1


def _make_unmatched_error(id_text: str, cells: Mapping[str, str], match_count: int) -> InputError:
    example = ", ".join(f"{name} = {text[:40]!r}" for name, text in list(cells.items())[:3])
    problem = f"matches {match_count:,} different samples" if match_count else "matches no sample of this data"
    return InputError(
        f"The labeling file's entry with the ID {id_text!r} ({example}) {problem}. If the file belongs to other data, "
        "use another file. If the sample was removed, remove the entry. If it was edited and kept its ID, empty the "
        "entry's cells other than id and label."
    )
