"""Finding a table's rows by the copies of their cells in a labeling file, which a spreadsheet may have rewritten."""

import math
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slamtune.data.readers.cells import MISSING_TOKENS, get_cell_text
from slamtune.data.tables.numbers import NUMBER_PATTERNS, parse_float
from slamtune.data.tables.times import list_time_candidates

MAX_COPIED_COLUMNS = 200
MAX_COPIED_CHARACTERS = 5000
READING_COUNT = 3  # numeric interpretations of a cell: one per decimal separator, or per date order
MAX_UNCACHED_ROWS = 50  # parsing more than this parses the whole column, once
ROUNDED_NUMBER = re.compile(r"[-+]?(\d*)[.,](\d+)(?:e([-+]?\d\d?))?")
MIN_ROUNDED_DIGITS = 6  # a spreadsheet that shortens a number keeps at least this many


class ParsedCells(NamedTuple):
    texts: np.ndarray  # (N,) hashes of the normalized texts
    readings: np.ndarray  # (N, READING_COUNT), NaN where a cell is neither a number nor a time
    rounding_errors: np.ndarray  # (N, 1)


class RowMatcher:
    """Compares copied cells, a mapping from column name to normalized text, with the rows of `table`."""

    def __init__(self, table: pd.DataFrame) -> None:
        self._row_count = len(table)
        columns = {str(name): column.to_numpy(object) for name, column in table.items()}
        self._columns = columns
        self._parse_column = cache(lambda name: _parse_cells(columns[name]))
        self._rows_by_text: dict[str, dict[int, np.ndarray]] = {}

    def measure_agreement(self, cells: Mapping[str, str], row: int) -> float:
        """Return the fraction of `cells` that equal those of `row`."""
        return sum(
            normalize_cell(self._columns[name][row]) == text or bool(self._match_cell(name, text, np.array([row]))[0])
            for name, text in cells.items()
        ) / len(cells)

    def find_rows(self, cells: Mapping[str, str]) -> np.ndarray:
        """Return the rows that equal all of `cells`. The first of them should be the most selective."""
        name, text = next(iter(cells.items()))
        if name not in self._rows_by_text:
            row_numbers = pd.Series(np.arange(self._row_count))
            self._rows_by_text[name] = row_numbers.groupby(self._parse_column(name).texts).indices
        rows = self._filter_rows(cells, self._rows_by_text[name].get(hash(text), np.empty(0, int)))
        return rows if len(rows) else self._filter_rows(cells, np.arange(self._row_count))

    def _filter_rows(self, cells: Mapping[str, str], rows: np.ndarray) -> np.ndarray:
        for name, text in cells.items():
            rows = rows[self._match_cell(name, text, rows)]
        return rows

    def _match_cell(self, name: str, text: str, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` whose cell in column `name` equals `text`, as text or as a rounded number."""
        if len(rows) <= MAX_UNCACHED_ROWS:
            parsed = _parse_cells(self._columns[name][rows])
        else:
            parsed = self._parse_column(name)
            if len(rows) < self._row_count:
                parsed = ParsedCells(*(array[rows] for array in parsed))
        equal = parsed.texts == hash(text)
        tolerances = np.maximum(parsed.rounding_errors, _get_rounding_error(text))
        for reading in set(_list_readings(text)):
            if math.isfinite(reading):
                equal |= (np.abs(parsed.readings - reading) <= tolerances + 1e-14 * abs(reading)).any(1)
        return equal


def format_cell(value: Any) -> str:
    """Return the text that a labeling file shows for a cell. Binary data and lists have none."""
    if isinstance(value, bytes) or not pd.api.types.is_scalar(value) or pd.isna(value):
        return ""
    return get_cell_text(value)[:MAX_COPIED_CHARACTERS]


def normalize_cell(value: Any) -> str:
    """Return the text by which a cell is compared: truncated, case-folded, and without a leading apostrophe."""
    text = format_cell(value).lstrip("'")[: MAX_COPIED_CHARACTERS // 2].casefold()
    return "" if text in MISSING_TOKENS else text


def _parse_cells(values: np.ndarray) -> ParsedCells:
    texts = [normalize_cell(value) for value in values]
    readings = np.array([_list_readings(text) for text in texts], float).reshape(len(texts), READING_COUNT)
    rounding_errors = np.array([_get_rounding_error(text) for text in texts], float)[:, None]
    return ParsedCells(np.array([hash(text) for text in texts], np.int64), readings, rounding_errors)


@lru_cache(maxsize=4096)
def _list_readings(text: str) -> tuple[float, ...]:
    """Return the numbers or times that `text` can mean, padded with NaN to `READING_COUNT`."""
    readings = [value for value in (parse_float(text, mark) for mark in NUMBER_PATTERNS) if abs(value) < 2**53]
    readings = readings or list_time_candidates(text)
    return (*readings, *[math.nan] * READING_COUNT)[:READING_COUNT]


def _get_rounding_error(text: str) -> float:
    """Return half a unit of the last digit if a spreadsheet may have rounded `text`, and otherwise 0."""
    match = ROUNDED_NUMBER.fullmatch(text)
    if match is None or len(match[1] + match[2]) < MIN_ROUNDED_DIGITS:
        return 0.0
    return float(f"0.5e{int(match[3] or 0) - len(match[2])}")
