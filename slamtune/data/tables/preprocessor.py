"""The preprocessor of tables, which applies the column encoders that were fitted in training."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slamtune.data.preprocessor import InputFile, Preprocessor, format_list
from slamtune.data.readers.cells import Cells
from slamtune.data.readers.header import find_columns, match_columns
from slamtune.data.tables.categories import CategoricalColumn
from slamtune.data.tables.files import Dialect, list_output_ids, read_table
from slamtune.data.tables.multivalued import encode_multi_hot, find_single_id_column, is_repeated
from slamtune.data.tables.numbers import NumberParser, NumericColumn, resolve_decimal_marks
from slamtune.data.tables.times import TemporalColumn
from slamtune.terminal import print_message

Column = NumericColumn | TemporalColumn | CategoricalColumn


@dataclass(frozen=True)
class TablePreprocessor(Preprocessor):
    """Converts a table to a feature matrix.

    Attributes:
        columns: The serialized fields of each column's encoder.
        case_sensitive: Whether categories that differ in case are different.
        decimal: The decimal option of training.
        marks: Each numeric column's decimal mark in training. Empty if all had plain numbers.
        opening: `Dialect.open_options` of the training file, and the names of its repeated columns under "repeated".
    """

    tag = "table"
    standardized = True

    columns: list[dict[str, Any]]
    case_sensitive: bool = False
    decimal: str | None = None
    marks: dict[str, str] = field(default_factory=dict, compare=False)
    opening: dict[str, Any] = field(default_factory=dict, compare=False)

    @cached_property
    def _encoders(self) -> list[Column]:
        return [_restore_encoder(fields, self.case_sensitive) for fields in self.columns]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (sum(encoder.width for encoder in self._encoders),)

    @property
    def names(self) -> list[str]:
        """The names of the columns that the model uses."""
        return [encoder.name for encoder in self._encoders]

    @property
    def feature_groups(self) -> list[int]:
        return [index for index, encoder in enumerate(self._encoders) for _ in range(encoder.width)]

    def read_frame(self, x: Any, dialect: Dialect | None = None) -> pd.DataFrame:
        """Return the rows of `x`, in the order of their predictions."""
        return read_table(x, self.names, dialect or Dialect(), self.opening, are_features=True)

    def _load_file(self, path: Path, options: Mapping[str, Any]) -> InputFile:
        frame = self.read_frame(path, Dialect.from_options(options))
        return InputFile(frame, "id", list_output_ids(find_single_id_column(frame, options.get("id")), len(frame)))

    def _transform(self, x: Any) -> Iterator[np.ndarray]:
        matrix, unknown_counts = self.encode(self._add_absent_keys(self.read_frame(x)))
        if unknown_counts:
            counts = format_list([f"{count:,} in {name!r}" for name, count in unknown_counts.items()])
            print_message(f"Categories that were absent or too rare in training are encoded as all zeros: {counts}.")
        yield matrix

    def _add_absent_keys(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Add the optional columns that no JSON record has. Records omit the keys of missing values."""
        names = self.names if frame.attrs.get("from_records") else []
        absent = [name for name in names if not match_columns(frame, [name])]
        if not absent or len(absent) == len(names) or not self._are_optional(absent):
            return frame
        print_message(f"No record has these keys, so their values are treated as missing: {format_list(absent)}.")
        return frame.assign(**dict.fromkeys(absent, ""))

    def _are_optional(self, names: Collection[str]) -> bool:
        """Return whether each of the columns `names` had missing values in training."""
        return all(encoder.flags_missing for encoder in self._encoders if encoder.name in names)

    def encode(self, frame: pd.DataFrame) -> tuple[np.ndarray, dict[str, int]]:
        """Return the feature matrix, and the number of cells with an unknown category in each column that has any."""
        columns = [Cells(frame[name]) for name in find_columns(frame, self.names)]
        numbers = self._parse_numeric_columns(columns, frame.attrs)
        matrix = np.zeros((len(frame), *self.shape), np.float32)
        blocks = np.hsplit(matrix, np.cumsum([encoder.width for encoder in self._encoders], dtype=int))
        unknown_counts = {}
        for encoder, out in zip(self._encoders, blocks, strict=False):
            cells = columns.pop(0)  # frees the parsed values of each column after its use
            if isinstance(encoder, NumericColumn):
                encoder.encode(numbers.pop(encoder.name), out)
            elif isinstance(encoder, TemporalColumn):
                encoder.encode(encoder.parse_rows(cells, frame.attrs.get("date_order")), out)
            elif is_repeated(frame, cells.name):
                unknown_counts[encoder.name] = encode_multi_hot(encoder, cells.column, out)
            else:
                unknown_counts[encoder.name] = encoder.encode(cells, out)
        return matrix, {name: count for name, count in unknown_counts.items() if count}

    def _parse_numeric_columns(self, columns: list[Cells], attrs: dict[Any, Any]) -> dict[str, np.ndarray]:
        names = {
            NumberParser(cells, encoder.unit): encoder.name
            for encoder, cells in zip(self._encoders, columns, strict=True)
            if isinstance(encoder, NumericColumn)
        }
        training_marks = {parser: self.marks.get(name, self.decimal) for parser, name in names.items()}
        marks = resolve_decimal_marks(training_marks, attrs)
        return {name: parser.parse_rows(marks[parser]) for parser, name in names.items()}


def _restore_encoder(fields: dict[str, Any], case_sensitive: bool) -> Column:
    if "categories" in fields:
        return CategoricalColumn(**fields, case_sensitive=case_sensitive)
    return TemporalColumn(**fields) if "time" in fields else NumericColumn(**fields)
