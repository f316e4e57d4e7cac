"""A factorized table column, and the normalization of cell values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError

MISSING_TOKENS = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "nil", "#n/a", "<na>", "\\n", "0000-00-00"}
MISSING_TOKENS |= {"?", ".", "-", "--", "\u2013", "\u2014", "0000-00-00 00:00:00"}
INVISIBLE_CHARACTERS = str.maketrans("", "", "\0\x1a\u200b\u200e\u200f\ufeff")
INTEGER = re.compile(r"(0|-?[1-9]\d{0,17})(?:[.,](?:00?|0{4,}))?")  # not 1,000 or 1.000, which may be a thousand


class Cells:
    """One column, factorized on first use so that each distinct value is parsed once."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        self.name = str(column.name)

    @cached_property
    def _factorized(self) -> tuple[np.ndarray, list[Any]]:
        try:
            codes, values = pd.factorize(self.column.to_numpy(object))
            values = [value.decode() if isinstance(value, bytes) else value for value in values]
        except TypeError, UnicodeError:
            problem = f"The column {self.name!r} contains lists or binary data"
            raise InputError(f"{problem}. Use one value per cell, or ignore the column.") from None
        return (codes, values) if codes.min(initial=0) == 0 else (codes % (len(values) + 1), [*values, ""])

    @property
    def codes(self) -> np.ndarray:
        """Each row's index into `values`."""
        return self._factorized[0]

    @property
    def values(self) -> list[Any]:
        """The distinct values. Nulls are an empty string at the end."""
        return self._factorized[1]

    @cached_property
    def texts(self) -> list[str]:
        """The normalized text of each of `values`."""
        return [get_cell_text(value) for value in self.values]

    @cached_property
    def is_present(self) -> np.ndarray:
        """A mask of the `values` that are not missing-value tokens."""
        return np.array([text.lower() not in MISSING_TOKENS for text in self.texts], dtype=bool)

    def subsample_values(self) -> Cells:
        """Return enough of the distinct values to infer the column's type."""
        step = len(self.values) // 2000
        return self if step < 2 else Cells(pd.Series(self.values[::step], dtype=object))

    def count_rows(self, keys: Iterable[Any]) -> Counter[Any]:
        """Return the number of rows per key. `keys` has one key for each of `values`."""
        counts: Counter[Any] = Counter()
        for key, count in zip(keys, np.bincount(self.codes).tolist(), strict=True):
            counts[key] += count
        return counts

    def is_mostly_parsable(self, is_parsable: np.ndarray, min_fraction: float) -> bool:
        """Return whether all non-missing `values` are parsable, or more than `min_fraction` of many.

        A few words among many parsable values are typos. Among few values, as in 1, 2 and "more", they are categories.
        """
        mask = is_parsable[self.is_present]
        return len(mask) > 0 and bool(mask.all() or (mask.mean() > min_fraction and len(self.values) > 8))

    def reject_rows(self, is_invalid: np.ndarray | Sequence[bool], problem: str) -> None:
        """Raise `InputError` for the first row whose value is invalid, if there is one.

        Args:
            is_invalid: A mask over `values`.
            problem: The end of a sentence whose subject is the value.
        """
        if np.any(is_invalid):
            row = int(np.asarray(is_invalid)[self.codes].argmax())
            value = self.values[self.codes[row]]
            raise InputError(f"{value!r} in column {self.name!r}, row {self.column.index[row]}, {problem}")


def normalize_text(text: str) -> str:
    """Return `text` in NFC form, with single spaces and without invisible characters."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", text).translate(INVISIBLE_CHARACTERS)
    return " ".join(text.split())


def get_cell_text(value: Any) -> str:
    """Return a cell's value as normalized text. An integral float has no fractional part."""
    if isinstance(value, str):
        return normalize_text(value)
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def strip_zero_fraction(text: str) -> str:
    """Convert "1.0" to "1". pandas writes an integer column with missing values as floats."""
    match = INTEGER.fullmatch(text)
    return match[1] if match else text
