"""TF-IDF's tokenization and term counts, for training and for exports."""

import re
from itertools import pairwise
from typing import Any

import numpy as np

from slamtune.data.hashing import hash_text
from slamtune.data.tables.texts import UNSPACED

COMBINING = r"\u0300-\u036f\u0900-\u0dff"  # \w does not match them
TOKEN = re.compile(rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|[{COMBINING}])+|[?!$%\u2600-\u27bf\U0001f300-\U0001faff]")


def extract_terms(text: str) -> list[str]:
    """Return the lowercase unigrams of `text`, and then its bigrams."""
    tokens = TOKEN.findall(text.lower())
    return tokens + list(map(" ".join, pairwise(tokens)))


class TermCounter:
    """Counts the terms of a fitted vocabulary.

    Args:
        description: From `TfidfEncoder.describe_terms`. "terms" has an entry per column: a term, its hash if "salt"
            is not None, or None for a term that was removed.
    """

    def __init__(self, description: dict[str, Any]) -> None:
        self._salt = description["salt"]
        self._term_count = len(description["terms"])
        self._indices = {term: index for index, term in enumerate(description["terms"])}

    def count_terms(self, texts: list[str]) -> np.ndarray:
        """Return the counts as a float32 array of shape (texts, terms)."""
        counts = np.zeros((len(texts), self._term_count), np.float32)
        for row, text in zip(counts, texts, strict=True):
            terms = extract_terms(text)
            if self._salt is not None:
                terms = [hash_text(term, self._salt) for term in terms]
            np.add.at(row, [self._indices[term] for term in terms if term in self._indices], 1)
        return counts
