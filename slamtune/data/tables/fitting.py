"""Column type inference for a training table, and the fitting of its preprocessor."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.features import MAX_FEATURES
from slamtune.data.preprocessor import format_list
from slamtune.data.readers.binary import IMAGE_SUFFIXES
from slamtune.data.readers.cells import Cells
from slamtune.data.readers.header import ID_NAME, find_columns
from slamtune.data.tables.categories import CategoricalColumn
from slamtune.data.tables.files import Dialect
from slamtune.data.tables.multivalued import is_repeated, split_values
from slamtune.data.tables.numbers import NumberParser, NumericColumn, find_common_unit, resolve_decimal_marks
from slamtune.data.tables.preprocessor import Column, TablePreprocessor
from slamtune.data.tables.texts import TextPreprocessor, compute_mean_word_count, is_free_text
from slamtune.data.tables.times import TemporalColumn

FREE_TEXT = "free text"
HIGH_CARDINALITY = "nearly all different, like IDs; name it with the text option to read it"
TYPE_NAMES = {NumericColumn: "Numeric", TemporalColumn: "Date and time", CategoricalColumn: "Categorical"}
FittedColumns = dict[str, Column | str]  # by column name: its encoder, or the reason why it has none


@dataclasses.dataclass
class TableOptions:
    """The arguments of `Data.from_table` that determine how columns are read. A string is a list of one column."""

    label: str | None = None
    id: str | None = None
    unlabeled: Any = "auto"
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    images: str | None = None
    case_sensitive: bool = False
    dialect: Dialect = dataclasses.field(default_factory=Dialect)

    def __post_init__(self) -> None:
        self.key_names = [str(name) for name in (self.label, self.id) if name is not None]
        self.ignore = _list_names(self.ignore)
        self.categorical = _list_names(self.categorical)
        self.text = _list_names(self.text)


def fit_table(
    frame: pd.DataFrame,
    options: TableOptions | None = None,
    is_empty_row: np.ndarray | None = None,
    excluded: Mapping[str, str] = {},
) -> tuple[np.ndarray, TablePreprocessor, list[str]]:
    """Infer each column's type, fit a preprocessor and apply it.

    Args:
        frame: The result of `read_table`, without the label column.
        options: Its `categorical`, `text` and `case_sensitive` apply. Prediction reuses `dialect.open_options`.
        is_empty_row: A mask of the rows without values. They stay in the result, but do not affect the fit.
        excluded: The reason for each column that the caller has dropped.

    Returns:
        The stored samples, the preprocessor, and notes on the used and dropped columns.

    Raises:
        InputError: If a column cannot be parsed, or there is no feature or more than `MAX_FEATURES`.
    """
    options = options or TableOptions()
    forced = set(find_columns(frame, options.categorical))
    is_empty_row = np.zeros(len(frame), bool) if is_empty_row is None else is_empty_row
    texts = find_columns(frame, options.text)
    if conflicts := forced.intersection(texts):
        raise InputError(f"The column {min(conflicts)!r} is named as both text and categorical. Choose one.")
    filled_rows = frame[~is_empty_row] if is_empty_row.any() else frame
    fitted, marks = _fit_columns(filled_rows.drop(columns=texts), forced, options.case_sensitive)
    texts += [name for name, result in fitted.items() if result == FREE_TEXT]
    texts = texts or _find_phrase_columns(frame, fitted, forced)
    fitted = {name: result for name, result in {**excluded, **fitted}.items() if name not in texts}
    columns = [result for result in fitted.values() if not isinstance(result, str)]
    dropped = [f"{name} ({result})" for name, result in fitted.items() if isinstance(result, str)]
    if not columns and not texts:
        raise InputError(f"No column can serve as a feature: {format_list(dropped) or 'there is only the label'}.")
    repeated = [name for name in [*(column.name for column in columns), *texts] if is_repeated(frame, name)]
    opening = options.dialect.open_options | ({"repeated": repeated} if repeated else {})
    fields = (list(map(_serialize_column, columns)), options.case_sensitive, frame.attrs.get("decimal"), marks, opening)
    sorted_texts = sorted(set(texts), key=str.casefold)
    preprocessor = TextPreprocessor(*fields, sorted_texts) if texts else TablePreprocessor(*fields)
    if (feature_count := preprocessor.shape[0]) > MAX_FEATURES:
        raise InputError(f"The table gives {feature_count:,} features; the limit is {MAX_FEATURES:,}. Drop columns.")
    groups = {kind: [column.name for column in columns if isinstance(column, cls)] for cls, kind in TYPE_NAMES.items()}
    groups = {f"{kind} columns": names for kind, names in (groups | {"Text": texts}).items()}
    groups |= {"Repeated columns, each read as one with several values": repeated, "Dropped columns": dropped}
    groups |= {"Rows with no values": [str(row) for row in frame.index[is_empty_row]]}
    notes = [f"{title}: {format_list(names)}" for title, names in groups.items() if names]
    return preprocessor.encode(frame)[0], preprocessor, notes


def find_image_path_column(frame: pd.DataFrame) -> str | None:
    """Return the column of image paths, if no other column could be a feature."""
    names = [name for name in frame.columns if not ID_NAME.fullmatch(name)]
    matches = [name for name in names or frame.columns if len(names) < 2 and _are_image_paths(frame[name].head(20))]
    return matches[0] if len(matches) == 1 else None


def _list_names(columns: str | Sequence[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else [str(name) for name in columns]


def _fit_columns(frame: pd.DataFrame, forced: set[str], case_sensitive: bool) -> tuple[FittedColumns, dict[str, str]]:
    """Return the result for each column, and the decimal marks to store. `forced` columns are categorical.

    Numeric columns are fitted last, because one column's decimal mark can determine that of the others.
    """
    fitted: FittedColumns = dict.fromkeys(sorted(frame.columns, key=str.casefold), "")
    parsers = []
    for name in fitted:
        cells, rows = split_values(frame[name]) if is_repeated(frame, name) else (Cells(frame[name]), None)
        if name in forced:
            fitted[name] = _describe_constant_cells(cells) or CategoricalColumn.fit(cells, case_sensitive)
        elif isinstance(cells.column.dtype, pd.CategoricalDtype):
            is_text = not ID_NAME.fullmatch(name) and _describe_non_categorical(cells) == FREE_TEXT
            reason = FREE_TEXT if is_text else _describe_constant_cells(cells)
            fitted[name] = reason or CategoricalColumn.fit(cells, case_sensitive)
        elif ID_NAME.fullmatch(name):
            fitted[name] = "an ID"
        elif rows is not None and len(rows) > len(frame):
            _check_not_measurements(cells, rows)
            reason = _describe_constant_cells(Cells(frame[name])) or _describe_non_categorical(cells)
            fitted[name] = reason or CategoricalColumn.fit(cells, case_sensitive)
        elif cells.column.dtype.kind not in "Mm" and (parser := NumberParser(cells)).is_numeric():
            parsers.append(parser)
        elif temporal := TemporalColumn.fit(cells, frame.attrs.get("date_order")):
            fitted[name] = _describe_constant_numbers(temporal[1]) or temporal[0]
        elif unit := find_common_unit(list(compress(cells.texts, cells.is_present))):
            parsers.append(NumberParser(cells, unit))
        else:
            reason = _describe_constant_cells(cells) or _describe_non_categorical(cells)
            fitted[name] = reason or CategoricalColumn.fit(cells, case_sensitive)
    marks = resolve_decimal_marks(dict.fromkeys(parsers), frame.attrs)
    is_plain = frame.attrs.get("separator") != ";" and not any(parser.has_commas() for parser in parsers)
    for parser, mark in marks.items():
        values = parser.parse_rows(mark)
        is_row_number = len(values) > 10 and (np.diff(values) == 1).all()
        reason = "a row number" if is_row_number else _describe_constant_numbers(values)
        fitted[parser.cells.name] = reason or NumericColumn.from_values(parser.cells.name, values, unit=parser.unit)
    return fitted, {} if is_plain else {parser.cells.name: mark for parser, mark in marks.items()}


def _find_phrase_columns(frame: pd.DataFrame, fitted: FittedColumns, forced: set[str]) -> list[str]:
    """Return the columns of names or short phrases, which are read as text if the table has no other feature."""
    names = []
    for name, result in fitted.items():
        is_typed = isinstance(frame[name].dtype, pd.CategoricalDtype) and name not in forced
        if (_describe_non_categorical(Cells(frame[name])) if is_typed else result) == HIGH_CARDINALITY:
            names.append(name)
        elif not isinstance(result, str):
            return []
    return [name for name in names if compute_mean_word_count(Cells(frame[name])) > 1 and not ID_NAME.fullmatch(name)]


def _check_not_measurements(values: Cells, rows: np.ndarray) -> None:
    """Raise `InputError` if the first of several same-named columns is numeric and seldom the only one filled.

    Such columns are different fields, not one multi-valued field.
    """
    _, first_indices, counts = np.unique(rows, return_index=True, return_counts=True)
    filled_count = values.is_present[values.codes[first_indices]].sum()
    first_values = Cells(values.column.iloc[first_indices[counts > 1]])
    if 2 * (counts > 1).sum() >= filled_count and NumberParser(first_values).is_numeric():
        raise InputError(
            f"The header has several columns named {values.name!r}, with different numbers. Rename them, or name "
            "them with the ignore option; or, if they are the values of one field, with the categorical option."
        )


def _describe_constant_numbers(values: np.ndarray) -> str | None:
    """Return the reason to drop a constant column, or None if `values` vary."""
    if np.isnan(values).all():
        return "empty"
    return "one value" if np.ptp(values) == 0 else None


def _describe_constant_cells(cells: Cells) -> str | None:
    """Return the reason to drop a constant column, or None if `cells` vary."""
    if not any(cells.texts):
        return "empty"
    return "one value" if len(set(cells.texts)) == 1 else None


def _describe_non_categorical(cells: Cells) -> str | None:
    """Return the reason why a column of strings is not categorical, or None if it is."""
    counts = cells.count_rows(cells.texts)
    texts = [text for text in counts if text]
    if _are_image_paths(texts):
        return "image files; name it with the images option to learn from them"
    if is_free_text(cells):
        return FREE_TEXT
    return HIGH_CARDINALITY if len(texts) > max(20, (counts.total() - counts[""]) / 2) else None


def _are_image_paths(values: Iterable[Any]) -> bool:
    return all(str(value).strip().lower().endswith(tuple(IMAGE_SUFFIXES)) for value in values)


def _serialize_column(column: Column) -> dict[str, Any]:
    """Return the fields that are not at their default, except `case_sensitive`, which the preprocessor stores."""
    fields = [field for field in dataclasses.fields(column) if field.name != "case_sensitive"]
    return {field.name: value for field in fields if (value := getattr(column, field.name)) != field.default}
