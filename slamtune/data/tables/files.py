"""Reading any table source into a DataFrame of cells. Text is not parsed here, so a class named NA is preserved."""

import csv
import lzma
import os
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError

from slamtune.checks import InputError, check_name
from slamtune.data.readers.cells import get_cell_text
from slamtune.data.readers.delimited import describe_multiline_rows, read_text, split_rows
from slamtune.data.readers.frames import convert_to_frame, read_parquet
from slamtune.data.readers.header import match_columns, score_header_rows
from slamtune.data.readers.nested import decode_key_column, flatten_objects
from slamtune.data.readers.records import JSON_SUFFIXES, is_json, read_json
from slamtune.data.readers.rows import RowsByLine, extract_body
from slamtune.data.tables.multivalued import check_not_repeated, merge_repeated_columns
from slamtune.data.tables.times import DATE_ORDERS

MAX_COLUMNS = 10_000
EXCEL_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET_SUFFIXES = {".parquet", ".pq"}
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".tab", *JSON_SUFFIXES, *PARQUET_SUFFIXES, *EXCEL_SUFFIXES}
DECOMPRESSION_ERRORS = (EOFError, lzma.LZMAError, zlib.error)
READ_ERRORS = (ValueError, LookupError, OSError, RecursionError, csv.Error, CalamineError, *DECOMPRESSION_ERRORS)


@dataclass(frozen=True)
class Dialect:
    """The options for reading a table that cannot always be detected. None selects the default or detection.

    Attributes:
        encoding: The text encoding. The default is UTF-8.
        decimal: The decimal mark, "." or ",".
        sheet: The name or index of a workbook's sheet. The default is the first.
        date_order: "dmy", "mdy" or "ymd".
    """

    encoding: str | None = None
    decimal: str | None = None
    sheet: str | int | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_order is not None:
            check_name("date_order", self.date_order, DATE_ORDERS)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Dialect:
        return cls(**{field.name: options.get(field.name) for field in fields(cls)})

    @property
    def open_options(self) -> dict[str, Any]:
        """The encoding and the sheet, where they are not the default."""
        options = {"encoding": self.encoding, "sheet": self.sheet}
        return {name: value for name, value in options.items() if value not in (None, "utf-8", 0)}


def read_table(
    source: Any, names: Sequence[str], dialect: Dialect, fallback: Mapping[str, Any] = {}, *, are_features: bool = False
) -> pd.DataFrame:
    """Read a table, flatten its nested objects and merge its repeated columns.

    Args:
        source: A path, or a table in memory.
        names: Expected column names, by which the header row and the separator are detected.
        dialect: The user's options.
        fallback: The `opening` field of the preprocessor from training. It applies to text that is not UTF-8, to a
            workbook that has that sheet, and to repeated columns.
        are_features: Whether `names` are features. If not, they are labels, IDs or images, with one value per row.

    Returns:
        The cells. A file's rows are indexed by their position in it, and `attrs` has the options for parsing values.

    Raises:
        InputError: If `source` cannot be read as a table.
    """
    if isinstance(source, str | os.PathLike):
        frame = _read_file(Path(source).expanduser(), names, dialect, fallback)
    else:
        frame = convert_to_frame(source, names)
    key_names = [] if are_features else names
    header = [get_cell_text(name) or f"Unnamed: {index}" for index, name in enumerate(frame.columns.tolist())]
    _check_column_count(len(header))
    frame = frame.set_axis(pd.Index(header, object), axis=1)
    if not frame.attrs.get("from_file"):
        frame = flatten_objects(frame, key_names)
        _check_column_count(frame.shape[1])
    frame = merge_repeated_columns(frame, fallback.get("repeated", []))
    for name in match_columns(frame, key_names):
        check_not_repeated(frame, name)
        if (decoded := decode_key_column(frame, name)) is not None:
            frame[name] = decoded
    options = {"decimal": dialect.decimal, "date_order": dialect.date_order}
    frame.attrs = frame.attrs | {name: value for name, value in options.items() if value}
    return frame


def list_output_ids(id_column: pd.Series | None, row_count: int) -> Sequence[Any]:
    """Return the IDs to write beside predictions: those of `id_column`, or else row numbers."""
    return range(row_count) if id_column is None else id_column.astype(object).fillna("").tolist()


def _check_column_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"The table has {count:,} columns; the limit is {MAX_COLUMNS:,}. Select or reduce them.")


def _read_file(path: Path, names: Sequence[str], dialect: Dialect, fallback: Mapping[str, Any]) -> pd.DataFrame:
    separator = None
    try:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return read_parquet(path)
        if path.suffix.lower() in EXCEL_SUFFIXES:
            rows = _read_sheet(path, names, dialect.sheet, fallback.get("sheet"))
        else:
            lines = read_text(path, dialect.encoding, fallback)
            if is_json(path, lines):
                return read_json(path, lines, names)
            rows, separator = split_rows(lines, names)
            del lines
    except InputError:
        raise
    except READ_ERRORS as error:
        raise InputError(f"Cannot read {path}: {str(error).strip()}") from None
    frame = extract_body(rows, names, separator)
    frame.attrs = {"from_file": True, "separator": separator, "notes": describe_multiline_rows(frame)}
    return frame


def _read_sheet(path: Path, names: Sequence[str], sheet: str | int | None, fallback: str | int | None) -> RowsByLine:
    """Return the rows of `sheet`; if that is None, of the sheet `fallback` if it exists, or else of the first.

    python-calamine warns that the default of `load_merged_cells` will change. pandas cannot pass that argument, and
    the cell values do not depend on it, so the warning is ignored.
    """
    with pd.ExcelFile(path, engine="calamine") as book, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)
        if sheet is None:
            sheet = fallback if fallback in [*book.sheet_names, *range(len(book.sheet_names))] else 0
        if isinstance(sheet, str):
            check_name("sheet", sheet, book.sheet_names)
        rows = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False).to_numpy().tolist()
        if names and len(book.sheet_names) > 1 and not any(count for count, _ in score_header_rows(rows, names)):
            problem = f"The sheet that was read from {path} has no column {names[0]!r}"
            raise InputError(f"{problem}. Correct the name, or choose one of {book.sheet_names} with the sheet option.")
    return dict(enumerate(rows, 1))
