"""Detection and validation of a table's ID column."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.readers.cells import get_cell_text
from slamtune.data.readers.header import ID_NAME, find_columns
from slamtune.data.readers.rows import mark_empty_rows

MIN_POSSIBLE_UNIQUENESS = 0.5  # below this, a column is a foreign key such as shop_id
MIN_LIKELY_UNIQUENESS = 0.8
SAMPLED_ID_COUNT = 200  # IDs whose rows are compared to detect duplicate rows


def find_id_column(frame: pd.DataFrame, name: str | None = None) -> pd.Series | None:
    """Return the column `name`, or else the column that identifies the rows, if there is one.

    Only a column that the user names must be unique: one repeated or empty ID must not change what the others mean.
    """
    if name is not None:
        column = frame[find_columns(frame, [name])[0]]
        invalid = mark_invalid_ids(column, frame)
        if invalid.any():
            row = int(invalid.argmax())
            raise InputError(f"The ID {column.iloc[row]!r} in row {column.index[row]} is empty or repeated. Fix it.")
        return column
    candidates = _list_id_columns(frame)
    for column in candidates:
        is_primary = column.name == frame.index.name or str(column.name).casefold() == "id"
        if is_unique(column, frame) or (is_primary and _measure_uniqueness(column, frame) > MIN_POSSIBLE_UNIQUENESS):
            return column
    return next((ids for ids in candidates if _measure_uniqueness(ids, frame) >= MIN_LIKELY_UNIQUENESS), None)


def mark_invalid_ids(column: pd.Series, frame: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows whose ID is empty or repeated. A row without any value needs no ID."""
    ids = _normalize_ids(column)
    invalid = (ids.isna() | ids.duplicated(keep=False)).to_numpy()
    return invalid & ~mark_empty_rows(frame)


def is_unique(column: pd.Series, frame: pd.DataFrame) -> bool:
    return not mark_invalid_ids(column, frame).any()


def check_unambiguous(frame: pd.DataFrame, id_name: str | None, ids: Collection[str]) -> None:
    """Raise InputError if `ids` also match a column other than `id_name`, which is None for row numbers."""
    for column in _list_id_columns(frame):
        if column.name == id_name:
            if is_unique(column, frame):  # the columns after it were never preferred to it
                return
            continue
        shared_fraction = len(set(ids) & set(map(get_cell_text, column.unique()))) / len(ids)
        if _measure_uniqueness(column, frame) > MIN_POSSIBLE_UNIQUENESS:
            is_ambiguous = shared_fraction > 0.5
        else:
            is_ambiguous = shared_fraction == 1 and id_name is None
        if is_ambiguous:
            assumed = "row numbers" if id_name is None else f"values of the column {id_name!r}"
            raise InputError(
                f"The labels' IDs, such as {min(ids)!r}, could be {assumed} or values of the column {column.name!r}. "
                "Name a column without empty or repeated values with the id option, or use the IDs from to-label."
            )


def _list_id_columns(frame: pd.DataFrame) -> list[pd.Series]:
    """Return the named index and the columns that are named like an ID, in order of preference."""
    names = sorted(filter(ID_NAME.fullmatch, frame.columns), key=lambda name: name.casefold() != "id")
    index = [frame.index.to_series()] if frame.index.name else []
    return [*index, *(frame[name] for name in names)]


def _measure_uniqueness(column: pd.Series, frame: pd.DataFrame) -> float:
    """Return the number of distinct IDs per row. Empty cells and duplicate rows do not count."""
    ids = _normalize_ids(column)
    filled = ids.dropna()
    distinct = filled.unique()
    if not len(filled) or len(distinct) >= MIN_LIKELY_UNIQUENESS * len(filled):
        return len(distinct) / max(1, len(filled))
    sampled = distinct[:: 1 + len(distinct) // SAMPLED_ID_COUNT]
    rows = frame[ids.isin(sampled).to_numpy()].head(20 * SAMPLED_ID_COUNT)
    return len(sampled) / len(rows.astype(str).drop_duplicates())


def _normalize_ids(column: pd.Series) -> pd.Series:
    """Return the IDs as they are looked up, so "7 " is "7". An empty one is missing."""
    if column.dtype.kind in "iuf":
        return column
    texts = pd.Series([get_cell_text(value) or None for value in column.tolist()], dtype=object)
    return texts.mask(column.isna().to_numpy())
