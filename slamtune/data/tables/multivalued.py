"""Fields with several values, which Jira exports as one column per value, all with the same name."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.readers.cells import Cells, get_cell_text
from slamtune.data.readers.header import match_columns
from slamtune.data.tables.categories import CategoricalColumn
from slamtune.data.tables.id_columns import find_id_column

SEPARATOR = " | "
PANDAS_SUFFIX = re.compile(r"\.\d+$")  # read_csv names the repeats of a column Labels.1, Labels.2 and so on


def merge_repeated_columns(frame: pd.DataFrame, known_names: Collection[str]) -> pd.DataFrame:
    """Join the columns of each name into one. `known_names` were repeated in the training table."""
    if frame.columns.is_unique and not known_names:
        return frame
    stems = [PANDAS_SUFFIX.sub("", name) for name in frame.columns]
    names = pd.Index([stem if stem in known_names else name for stem, name in zip(stems, frame, strict=True)], object)
    repeated = names[names.duplicated()].unique().tolist()
    merged = frame.set_axis(names, axis=1).loc[:, ~names.duplicated()]
    for name in repeated:
        rows = frame.loc[:, names == name].to_numpy(object)
        merged[name] = pd.Series([_join_values(row) for row in rows], frame.index, object)
    merged.attrs["repeated"] = sorted({*frame.attrs.get("repeated", []), *repeated, *known_names})
    return merged


def is_repeated(frame: pd.DataFrame, name: Any) -> bool:
    return name in frame.attrs.get("repeated", [])


def check_not_repeated(frame: pd.DataFrame, name: Any) -> None:
    if is_repeated(frame, name):
        raise InputError(f"The header has several columns named {name!r}. Rename or remove all but one.")


def find_single_id_column(frame: pd.DataFrame, name: str | None) -> pd.Series | None:
    """Return the result of `find_id_column`, ignoring repeated columns such as Jira's "Watchers Id"."""
    for column_name in match_columns(frame, [name or "id"]):
        check_not_repeated(frame, column_name)
    return find_id_column(frame.drop(columns=frame.attrs.get("repeated", []), errors="ignore"), name)


def split_values(column: pd.Series) -> tuple[Cells, np.ndarray]:
    """Return the single values in a merged column, and the row index of each."""
    lists = [value.split(SEPARATOR) if isinstance(value, str) else [value] for value in column.tolist()]
    rows = np.repeat(np.arange(len(column)), list(map(len, lists)))
    values = [value for values in lists for value in values]
    return Cells(pd.Series(values, column.index[rows], object, column.name)), rows


def encode_multi_hot(categories: CategoricalColumn, column: pd.Series, out: np.ndarray) -> int:
    """Set the feature of every value in a merged column. Return the number of unknown values."""
    cells, rows = split_values(column)
    one_hot = np.zeros((len(rows), categories.width), out.dtype)
    unknown_count = categories.encode(cells, one_hot)
    np.maximum.at(out, rows, one_hot)
    return unknown_count


def _join_values(row: np.ndarray) -> Any:
    values = {get_cell_text(value): value for value in row if pd.isna(value) is not True}
    values.pop("", None)
    return SEPARATOR.join(values) if len(values) > 1 else next(iter(values.values()), "")
