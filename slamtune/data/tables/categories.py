"""Categorical columns: one-hot encoding, and the matching of equivalent spellings."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from slamtune.checks import InputError
from slamtune.data.hashing import derive_salt, hash_text
from slamtune.data.readers.cells import MISSING_TOKENS, Cells, strip_zero_fraction
from slamtune.data.tables.numbers import parse_float

MAX_CATEGORIES = 64
MIN_UNKNOWN_COUNT = 20  # a column is rejected if it has this many unknown values and no known one


@dataclass(frozen=True)
class CategoricalColumn:
    """A one-hot encoder for a column's most frequent values. Any other value is encoded as all zeros.

    Attributes:
        salt: If not None, `categories` contains hashes with this salt in place of the values.
        hashed_meanings: With `salt`, the category index for the hash of each unambiguous canonical form.
    """

    name: str
    categories: list[str]
    case_sensitive: bool = False
    salt: str | None = None
    hashed_meanings: dict[str, int] | None = None

    @classmethod
    def fit(cls, cells: Cells, case_sensitive: bool) -> CategoricalColumn:
        texts = [strip_zero_fraction(text) for text in cells.texts]
        if not case_sensitive:
            words = [text for text in texts if text.lower() not in {"true", "false", *MISSING_TOKENS}]
            check_spellings(words, cells.name)
        counts = cells.count_rows(texts if case_sensitive else map(_fold_case, texts))
        most_frequent = sorted(counts, key=lambda key: (-counts[key], key))[:MAX_CATEGORIES]
        return cls(cells.name, sorted(most_frequent), case_sensitive)

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def flags_missing(self) -> bool:
        """Whether a missing value has its own feature."""
        return self._find_index("") >= 0

    def encode(self, cells: Cells, out: np.ndarray) -> int:
        """Write the one-hot features to `out`, and return the number of cells with an unknown category.

        Raises:
            InputError: If there are many non-missing cells and all are unknown.
        """
        indices = np.array([self._find_index(text) for text in cells.texts], int)[cells.codes]
        is_known = indices >= 0
        is_present = cells.is_present[cells.codes]
        out[is_known, indices[is_known]] = 1
        unknown_count = int((is_present & ~is_known).sum())
        if MIN_UNKNOWN_COUNT <= unknown_count == is_present.sum() and self.width < MAX_CATEGORIES:
            examples = ", ".join([repr(category) for category in self.categories if category][:5])
            if self.salt is not None:
                examples = f"{self.width} categories (this export stores only their hashes)"
            problem = "is not a category from training, and neither is any other value in the column"
            hint = f"Spell them as in training, which had {examples}, or clear the column."
            cells.reject_rows(cells.is_present, f"{problem}. {hint}")
        return unknown_count

    def hash_values(self) -> dict[str, Any]:
        """Return the serialized fields of an equivalent encoder that stores hashes in place of the values."""
        salt = derive_salt([self.name, *self.categories])
        categories = [hash_text(category, salt) for category in self.categories]
        meanings = {hash_text(key, salt): index for key, index in self._canonical_indices.items()}
        return {"name": self.name, "categories": categories, "salt": salt, "hashed_meanings": meanings}

    def _get_lookup_key(self, text: str) -> str:
        return text if self.salt is None else hash_text(text, self.salt)

    def _find_index(self, text: str) -> int:
        """Return the index of the category that matches `text` exactly, or else in canonical form, or else -1."""
        key = text if self.case_sensitive else _fold_case(text)
        for spelling in map(self._get_lookup_key, (key, strip_zero_fraction(key))):
            if spelling in self._exact_indices:
                return self._exact_indices[spelling]
        return self._canonical_indices.get(self._get_lookup_key(_canonicalize_value(key)), -1)

    @cached_property
    def _exact_indices(self) -> dict[str, int]:
        return {category: index for index, category in enumerate(self.categories)}

    @cached_property
    def _canonical_indices(self) -> dict[str, int]:
        if self.hashed_meanings is not None:
            return self.hashed_meanings
        forms = [_canonicalize_value(category) for category in self.categories]
        counts = Counter(forms)
        indices = {form: index for index, form in enumerate(forms) if counts[form] == 1}
        return indices | ({"": self._exact_indices[""]} if "" in self._exact_indices else {})


def check_spellings(texts: Iterable[str], column_name: str) -> None:
    """Raise `InputError` if two of `texts` are probably spellings of the same value."""
    first_spellings: dict[str, str] = {}
    for text in texts:
        if (other := first_spellings.setdefault(strip_zero_fraction(_fold_case(text)).rstrip("."), text)) != text:
            difference = "case" if other.casefold() == text.casefold() else "formatting"
            raise InputError(
                f"{other!r} and {text!r} in column {column_name!r} differ only in {difference}. Use one spelling, "
                "or set the case_sensitive option if they are different values."
            )


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _canonicalize_value(text: str) -> str:
    """Return a form that survives a round trip through pandas or a spreadsheet: 007 is 7, TRUE is 1, NA is empty.

    The form of a number starts with a newline, which no normalized cell contains. -0.0 becomes 0.0.
    """
    if text.lower() in MISSING_TOKENS:
        return ""
    digits = {"true": "1", "false": "0"}.get(text.lower(), text)
    values = [value for mark in ".," if abs(value := parse_float(digits, mark)) < 2**53]
    is_number = len(set(values)) == 1 or (len(values) == 2 and "," not in text)
    return f"\n{values[0] + 0.0}" if is_number else text.removesuffix(" 00:00:00").rstrip(".")
