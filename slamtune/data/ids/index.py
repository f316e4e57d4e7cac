"""Lookup of rows by ID, including IDs that a spreadsheet has reformatted."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.ids.digests import CONTENT_ID_PREFIX, format_content_ids, hash_rows
from slamtune.data.preprocessor import format_list
from slamtune.data.readers.cells import get_cell_text, strip_zero_fraction
from slamtune.data.tables.id_columns import mark_invalid_ids
from slamtune.data.tables.spreadsheets import unescape_cell

GROUPED_DIGITS = re.compile(r"\d{1,3}([,. ']\d{3})+")
SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?E\+\d+")


@dataclass(frozen=True, eq=False)
class SampleIndex:
    """The IDs of one data set.

    Attributes:
        keys: Each row's path, value in the ID column, or row number.
        column_name: The ID column that `keys` come from.
        directory: The directory that `keys` are relative to, if they are paths.
        digests: The hash of each row of a table whose `keys` are not a stable, unique ID for every row.
        is_inferred: Whether a table's `keys` were inferred, in which case given IDs may refer to another column.
        is_anonymous: With `digests`, a mask of the rows whose ID is made from their digest.
    """

    keys: np.ndarray
    column_name: str | None = None
    directory: Path | None = None
    digests: np.ndarray | None = None
    is_inferred: bool = False
    is_anonymous: np.ndarray | None = None

    @classmethod
    def from_table(cls, frame: pd.DataFrame, id_column: pd.Series | None, *, is_inferred: bool) -> SampleIndex:
        """Index the rows of `frame`, which has no label column."""
        if id_column is None:
            index = cls(np.arange(len(frame)), is_inferred=is_inferred)
            is_anonymous = np.ones(len(frame), bool)
        else:
            index = cls(id_column.to_numpy(copy=True), str(id_column.name), is_inferred=is_inferred)
            is_anonymous = mark_invalid_ids(id_column, frame)
        return replace(index, digests=hash_rows(frame), is_anonymous=is_anonymous) if is_anonymous.any() else index

    @property
    def has_row_numbers(self) -> bool:
        return self.column_name is None and self.directory is None

    @cached_property
    def ids(self) -> np.ndarray:
        if self.is_anonymous is None:
            return self.keys
        return np.where(self.is_anonymous, self._content_ids, self.keys.astype(object))

    def is_content_id(self, text: str) -> bool:
        """Return whether `text` is an ID that is derived from the hash of a row."""
        return self.digests is not None and text.startswith(CONTENT_ID_PREFIX) and not self._find_key(text)

    def find_rows(self, text: str) -> list[int]:
        """Return the rows that have the ID `text`. There may be none."""
        if self.is_content_id(text):
            return [self._rows_by_content_id[text]] if text in self._rows_by_content_id else []
        return self._find_key(text)

    def require_rows(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the rows that each ID labels. Raise InputError if it is unknown, or different samples share it."""
        found = [self.find_rows(text) for text in texts]
        unknown = [text for text, rows in zip(texts, found, strict=True) if not rows]
        if unknown:
            fix = "Correct or remove it"
            if any(map(SCIENTIFIC_NOTATION.fullmatch, unknown)):
                fix = "A spreadsheet has rounded them: import that column as text"
            elif self.is_content_id(unknown[0]):
                fix = "It is the hash of a row that was edited or removed. Restore the row, or remove its label"
            names = format_list(list(map(repr, unknown)), 10)
            example = get_cell_text(self.ids[-1])
            raise InputError(f"No sample has the ID {names}; valid IDs look like {example!r}. {fix}.")
        if self.digests is None:
            return found
        for text, rows in zip(texts, found, strict=True):
            if len(set(self.digests[rows])) > 1:
                raise InputError(
                    f"{len(rows):,} different rows have the ID {text!r} in column {self.column_name!r}. Make their IDs "
                    f"unique, or use one of these IDs instead: {format_list(list(self.ids[rows]), 10)}."
                )
        return [rows[:1] for rows in found]

    def _find_key(self, text: str) -> list[int]:
        unquoted = text.removeprefix("'")
        if self.has_row_numbers:
            digits = _normalize_id(unquoted)
            return [int(digits)] if digits.isdecimal() and int(digits[:20]) < len(self.keys) else []
        for spelling in (unescape_cell(text), text, unquoted):
            if spelling in self._rows_by_key:
                return self._rows_by_key[spelling]
        if self.directory is not None:
            path = Path(unquoted).expanduser().absolute()
            if path.is_relative_to(self.directory):
                unquoted = path.relative_to(self.directory).as_posix()
        similar = self._keys_by_normalized_key.get(_normalize_id(unquoted), [])
        return self._rows_by_key[similar[0]] if len(similar) == 1 else []

    @cached_property
    def _content_ids(self) -> np.ndarray:
        assert self.digests is not None
        return format_content_ids(self.digests)

    @cached_property
    def _rows_by_content_id(self) -> dict[str, int]:
        return {content_id: row for row, content_id in enumerate(self._content_ids)}

    @cached_property
    def _rows_by_key(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row in np.flatnonzero(pd.notna(self.keys)).tolist():
            rows[get_cell_text(self.keys[row])].append(row)
        rows.pop("", None)
        return dict(rows)

    @cached_property
    def _keys_by_normalized_key(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for key in self._rows_by_key:
            keys[_normalize_id(key)].append(key)
        return dict(keys)


def _normalize_id(text: str) -> str:
    """Return a form of an ID that is invariant to spreadsheets and platforms: 007 is 7, and a\\B.png is a/b.png."""
    text = strip_zero_fraction(text)
    digits = re.sub(r"\D", "", text) if GROUPED_DIGITS.fullmatch(text) else text
    if digits.isdigit():
        return digits.lstrip("0") or "0"
    return text.replace("\\", "/").removeprefix("./").casefold()
