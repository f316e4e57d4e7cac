"""Cells that are not scalars: objects, embedded files, and the lists and class indices in a column of labels."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.readers.binary import is_binary, is_file_struct, wrap_file
from slamtune.data.readers.cells import get_cell_text
from slamtune.data.readers.label_studio import list_metadata_columns
from slamtune.data.readers.records import build_frame

LIST_TYPES = (list, tuple, set, np.ndarray)
NON_SCALAR_KINDS = {"mixed", "mixed-integer", "bytes", "unknown-array"}


def may_contain_objects(column: pd.Series) -> bool:
    return column.dtype.kind == "O" and pd.api.types.infer_dtype(column) in NON_SCALAR_KINDS


def flatten_objects(frame: pd.DataFrame, key_names: Collection[str]) -> pd.DataFrame:
    """Replace a column of objects, unless it is in `key_names`, with columns named parent.key. Wrap embedded files."""
    if not any(may_contain_objects(column) for _, column in frame.items()):
        return frame
    parents: list[str] = list(frame.attrs.get("nested", []))
    keys = {name.casefold() for name in key_names}
    columns = [flat for _, column in frame.items() for flat in _flatten_column(column, keys, parents)]
    flattened = pd.DataFrame(dict(enumerate(flat.reset_index(drop=True) for flat in columns)), range(len(frame)))
    flattened = flattened.set_axis(frame.index).set_axis(pd.Index([flat.name for flat in columns], object), axis=1)
    flattened.attrs = frame.attrs | {"nested": parents}
    return flattened


def decode_key_column(frame: pd.DataFrame, name: str) -> pd.Series | None:
    """Return a column of labels or IDs with one scalar in each cell, or None if it has that form already."""
    column = frame[name]
    class_names = frame.attrs.get("class_names", {}).get(name)
    if class_names and pd.api.types.infer_dtype(column) != "string":
        return pd.Series(decode_class_indices(column.tolist(), class_names), column.index, object)
    if not may_contain_objects(column) and not list_metadata_columns(frame.columns):
        return None
    return pd.Series([_unwrap_cell(value, name, row) for row, value in column.items()], column.index, object)


def decode_class_indices(indices: list[Any], class_names: Sequence[str]) -> list[str | None]:
    """Return the name for each index of a Hugging Face ClassLabel, in which -1 means unlabeled."""
    names: dict[Any, str | None] = {-1: None, **dict(enumerate(class_names))}
    for index in set(indices) - names.keys():
        if not pd.isna(index):
            problem = f"The label {index!r} is not an index of the ClassLabel's {len(class_names):,} names"
            raise InputError(f"{problem}. Correct it, or cast the column to a ClassLabel that has a name for it.")
    return [names.get(index) for index in indices]


def _flatten_column(column: pd.Series, key_names: set[str], parents: list[str]) -> Iterator[pd.Series]:
    """Yield the scalar columns of `column`, and append the name of each flattened object to `parents`."""
    values = column.tolist() if may_contain_objects(column) else []
    if any(is_file_struct(value) or is_binary(value) for value in values):
        yield pd.Series([wrap_file(value, row) for row, value in column.items()], column.index, object, column.name)
        return
    if str(column.name).casefold() in key_names or not any(isinstance(value, Mapping) for value in values):
        yield column
        return
    parents.append(str(column.name))
    scalars = column.mask([isinstance(value, Mapping) for value in values])
    if scalars.notna().any():
        yield scalars
    fields = build_frame([value if isinstance(value, Mapping) else {} for value in values], column.index)
    for key, field in fields.items():
        yield from _flatten_column(field.rename(get_cell_text(f"{column.name}.{key}")), key_names, parents)


def _unwrap_cell(value: Any, name: str, row: Any) -> Any:
    """Return the single label or ID in a cell.

    Annotation tools write one label as a list of one, and Label Studio writes several as {"choices": [...]}.
    """
    if isinstance(value, str) and value.startswith(('{"', '[{"')):
        with suppress(json.JSONDecodeError):
            value = json.loads(value)
    if isinstance(value, Mapping) and "choices" in value:
        value = value["choices"]
    if isinstance(value, LIST_TYPES) and len(value) <= 1:
        value = next(iter(value), None)
    if isinstance(value, Mapping) and value:
        raise InputError(
            f"The column {name!r} has an object in row {row}. Use one value per cell, or name one of its fields, "
            f"such as '{name}.{next(iter(value))}'."
        )
    if isinstance(value, LIST_TYPES):
        problem = f"The column {name!r} has several values in row {row}: {list(value)[:5]}"
        raise InputError(f"{problem}. A sample has one class and one ID, so keep one of them.")
    return None if isinstance(value, Mapping) else value
