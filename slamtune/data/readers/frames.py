"""Parquet files, and tables in memory: pandas, polars, Arrow, Hugging Face datasets, dicts and lists of dicts."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.preprocessor import collect_lazy, is_columnar, is_foreign_column, is_hugging_face
from slamtune.data.readers.binary import is_file_struct
from slamtune.data.readers.records import convert_records

MAX_EXACT_INTEGER = 2**53  # in float64


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    table = parquet.read_table(path)
    metadata = json.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
    return _attach_features(_convert_columnar(table), metadata.get("info", {}).get("features") or {})


def convert_to_frame(source: Any, expected_names: Collection[str]) -> pd.DataFrame:
    """Convert a table in memory. A Series, or a mapping whose values are not columns, is a single row."""
    if isinstance(source, pd.DataFrame):
        return source
    check_single_split(source)
    if isinstance(source, pd.Series | Mapping):
        values = [] if isinstance(source, pd.Series) else source.values()
        if values and all(isinstance(value, Mapping) for value in values):
            is_row = any(name.partition(".")[0] in source and name not in source for name in expected_names)
        else:
            is_row = isinstance(source, pd.Series) or not all(map(pd.api.types.is_list_like, values))
        if not is_row:
            return pd.DataFrame(source)
        source = [dict(source)]
    if isinstance(source, list) and all(isinstance(row, Mapping) for row in source):
        return convert_records(source, expected_names)
    source = collect_lazy(source)
    frame = _convert_columnar(source) if hasattr(source, "to_pandas") else None
    if not isinstance(frame, pd.DataFrame):
        type_name = type(source).__name__
        raise InputError(f"Pass the table as a DataFrame or a file path, not as {type_name}: columns need names.")
    return _attach_features(frame, source.features.to_dict()) if is_hugging_face(source) and source.features else frame


def is_table_object(x: Any) -> bool:
    """Return whether `x` is a table in memory, and not a column or a list of files."""
    if is_columnar(x):
        return not is_foreign_column(x)
    first = x[0] if isinstance(x, list) and x else x
    return isinstance(x, pd.DataFrame) or (isinstance(first, Mapping) and not is_file_struct(first))


def check_single_split(source: Any) -> None:
    """Raise `InputError` if `source` is a Hugging Face DatasetDict."""
    if isinstance(source, Mapping) and source and all(map(is_hugging_face, source.values())):
        problem = f"This {type(source).__name__} has the splits {list(map(str, source))}"
        raise InputError(f"{problem}. Pass one of them, such as dataset[{str(next(iter(source)))!r}].")


def _attach_features(frame: pd.DataFrame, features: Mapping[str, Any]) -> pd.DataFrame:
    """Keep the names of each Hugging Face ClassLabel, and the columns that are declared as images."""
    types = {name: feature.get("_type") for name, feature in features.items() if isinstance(feature, dict)}
    class_names = {name: features[name].get("names") for name, kind in types.items() if kind == "ClassLabel"}
    frame.attrs = {
        "class_names": {name: tuple(names) for name, names in class_names.items() if names},
        "image_columns": [name for name, kind in types.items() if kind == "Image"],
    }
    return frame


def _convert_columnar(source: Any) -> Any:
    """Call `to_pandas`, and restore the long integers that it rounds to float64 in a column with nulls."""
    frame = source.to_pandas()
    if not isinstance(frame, pd.DataFrame) or not frame.columns.is_unique:
        return frame
    for name, column in frame.items():
        if column.dtype == np.float64 and column.hasnans and column.abs().max() >= MAX_EXACT_INTEGER:
            exact = source[name]
            values = exact.to_pylist() if hasattr(exact, "to_pylist") else list(exact)
            if any(isinstance(value, int) for value in values):
                frame[name] = pd.Series(values, frame.index, object)
    return frame
