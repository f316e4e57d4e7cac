"""Numeric columns: parsing with a decimal point or a decimal comma, and standardization."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slamtune.data.readers.cells import Cells, normalize_text

PRECHECK_COUNT = 100
SOFT_CLIP_LIMIT = 3.0  # in standard deviations: the asymptote of the soft clipping of outliers
SYMBOLS = str.maketrans({"\u2212": "-", **dict.fromkeys("$\u20ac\u00a3\u00a5")})
SYNTAX = r"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?"
GROUP_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
NUMBER_PATTERNS = {mark: re.compile(SYNTAX.format(point=mark, group=group)) for mark, group in GROUP_SEPARATORS.items()}
GROUPING = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}
ACCOUNTING_NEGATIVE = re.compile(r"\(([\d., ]+)\)|([\d., ]+)-")
NUMBER_WITH_UNIT = re.compile(r"[-+\u2212]?[\d.,' ]*\d ?((?:[^\W\d_]|[°‰℃/]){1,8}[23.]?)")
INVALID_CELL_HINT = "Correct it, clear it if it is unknown, or name the column with the categorical or ignore option."


@dataclass(frozen=True)
class StandardizedColumn:
    """An encoder that standardizes values, soft-clips outliers and imputes the mean.

    Attributes:
        flags_missing: Whether a second feature is a missing-value indicator. True if training had missing values.
    """

    name: str
    mean: float
    scale: float
    flags_missing: bool

    @classmethod
    def from_values(cls, name: str, values: np.ndarray, **fields: Any) -> Self:
        """Fit the encoder to `values`, in which NaN means missing. `fields` are those of a subclass.

        The statistics are rounded to 12 digits, so that they are identical on every machine.
        """
        present = values[~np.isnan(values)]
        magnitude = 2.0 ** math.frexp(np.ptp(present))[1]  # dividing by it keeps the squares from overflowing
        deviation = magnitude * (present / magnitude).std() if np.ptp(present) else 1.0
        is_incomplete = len(present) < len(values)
        return cls(name, float(f"{present.mean():.12g}"), float(f"{deviation:.12g}"), is_incomplete, **fields)

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the features of `values`, in which NaN means missing, to `out`."""
        z_scores = (values - self.mean) / self.scale
        out[:, 0] = np.where(np.isnan(values), 0, z_scores / np.hypot(1, z_scores / SOFT_CLIP_LIMIT))
        if self.flags_missing:
            out[:, 1] = np.isnan(values)


@dataclass(frozen=True)
class NumericColumn(StandardizedColumn):
    unit: str | None = None


class NumberParser:
    """Parses a column under each decimal mark, and caches the results.

    Attributes:
        plain_values: Each row's number, if the column has a numeric dtype or only Python float syntax; else None.
    """

    def __init__(self, cells: Cells, unit: str | None = None) -> None:
        self.cells = cells
        self.unit = unit
        self._is_typed = cells.column.dtype.kind in "iuf"
        self._cache: dict[str, np.ndarray] = {}
        if self._is_typed:
            self.plain_values: np.ndarray | None = cells.column.to_numpy(np.float64, na_value=np.nan)
        else:
            self.plain_values = parse_plain_numbers(cells.column.to_numpy(object))

    def is_numeric(self) -> bool:
        if self.plain_values is not None:
            return True
        sample = NumberParser(self.cells.subsample_values())
        masks = (np.isfinite(sample._parse_values(mark)) for mark in NUMBER_PATTERNS)
        return any(sample.cells.is_mostly_parsable(mask, 0.5) for mask in masks)

    def has_commas(self) -> bool:
        return self.plain_values is None and any("," in text for text in self.cells.texts)

    def detect_decimal_mark(self) -> str | None:
        """Return the decimal mark under which more values parse than under the other, or None."""
        if self._is_typed:
            return None
        if self.plain_values is not None:
            texts = self.cells.column.to_numpy(object)
            needs_point = any("." in text and not NUMBER_PATTERNS[","].fullmatch(text.strip()) for text in texts)
            return "." if needs_point else None
        counts = {mark: np.isfinite(self._parse_values(mark)).sum() for mark in NUMBER_PATTERNS}
        return None if counts["."] == counts[","] else max(counts, key=counts.__getitem__)

    def get_default_mark(self, separator: str | None) -> str:
        """Return ".", but raise `InputError` for an ambiguous value: 1,234, or 1.234 if `separator` is ";"."""
        if not self._is_typed and (self.plain_values is None or separator == ";"):
            depends_on_mark = np.abs(self._parse_values(".") - self._parse_values(",")) > 0
            has_no_default = np.array([separator == ";" or "," in text for text in self.cells.texts], bool)
            problem = "could have a decimal mark or a thousands separator. Set the decimal option to '.' or ','."
            self.cells.reject_rows(depends_on_mark & has_no_default, problem)
        return "."

    def parse_rows(self, mark: str) -> np.ndarray:
        """Return each row's number, or NaN if it is missing. Raise `InputError` for any other value."""
        if self.plain_values is not None and (self._is_typed or mark == ".") and not np.isinf(self.plain_values).any():
            return self.plain_values
        is_invalid = self.cells.is_present & ~np.isfinite(self._parse_values(mark))
        self.cells.reject_rows(is_invalid, f"is not a finite number, in a numeric column. {INVALID_CELL_HINT}")
        return self._parse_values(mark)[self.cells.codes]

    def _parse_values(self, mark: str) -> np.ndarray:
        """Return the number for each distinct value, or NaN."""
        if mark not in self._cache:
            self._cache[mark] = np.array([parse_float(value, mark, self.unit) for value in self.cells.values], float)
        return self._cache[mark]


def resolve_decimal_marks(training_marks: Mapping[NumberParser, str | None], attrs: Mapping) -> dict[NumberParser, str]:
    """Return each column's decimal mark.

    In order of precedence: the decimal option; the mark detected in the column; the mark detected in other columns,
    unless they had it in training too; the column's mark in training.

    Args:
        training_marks: For each numeric column, its decimal mark in training, or None.
        attrs: The `attrs` of the frame from `read_table`, with the decimal option and the field separator.
    """
    if attrs.get("decimal"):
        return dict.fromkeys(training_marks, attrs["decimal"])
    detected = {parser: parser.detect_decimal_mark() for parser in training_marks}
    new_marks = {mark for parser, mark in detected.items() if mark and mark != training_marks[parser]}
    shared_mark = new_marks.pop() if len(new_marks) == 1 else None
    marks = {parser: detected[parser] or shared_mark or mark for parser, mark in training_marks.items()}
    return {parser: mark or parser.get_default_mark(attrs.get("separator")) for parser, mark in marks.items()}


def find_common_unit(texts: Collection[str]) -> str | None:
    """Return the unit, if `texts` are more than 8 numbers that all end with the same one."""
    if len(texts) <= 8 or not all(map(NUMBER_WITH_UNIT.fullmatch, texts)):
        return None
    units = {NUMBER_WITH_UNIT.sub(r"\1", text) for text in texts}
    return units.pop() if len(units) == 1 else None


def parse_float(value: Any, mark: str, unit: str | None = None) -> float:
    """Parse `value` with the decimal mark `mark`, or return NaN if it is not a number.

    Text may have thousands separators, a currency or percent sign, the suffix `unit` and accounting notation for
    negatives. A typed value, from a spreadsheet or a DataFrame, does not depend on `mark`.
    """
    if not isinstance(value, str):
        return float(value) if isinstance(value, Real | Decimal) and not isinstance(value, bool) else math.nan
    if NUMBER_PATTERNS[mark].fullmatch(value):
        return float(value.translate(GROUPING[mark]))
    if len(value) > 60:
        return math.nan
    stripped = normalize_text(normalize_text(value).removesuffix(unit or "").translate(SYMBOLS))
    if stripped.endswith("%"):
        return parse_float(stripped[:-1], mark) / 100
    if negative := ACCOUNTING_NEGATIVE.fullmatch(stripped):
        return -parse_float(negative[1] or negative[2], mark)
    return math.nan if stripped == value else parse_float(stripped, mark)


def parse_plain_numbers(values: np.ndarray) -> np.ndarray | None:
    """Parse `values` if all are empty strings or in Python float syntax, and else return None.

    This is many times faster than `parse_float`. A failing cast is slow, so the first values are tried alone.
    """
    if len(values) > PRECHECK_COUNT and parse_plain_numbers(values[:PRECHECK_COUNT]) is None:
        return None
    with suppress(pa.ArrowException, UnicodeError):
        texts = pc.utf8_trim(pa.array(values, pa.string()), " ")
        numbers = pc.cast(pc.if_else(pc.equal(texts, ""), None, texts), pa.float64())
        if not texts.null_count and pc.all(pc.is_finite(numbers), min_count=0).as_py():
            return numbers.to_numpy(zero_copy_only=False)
    return None
