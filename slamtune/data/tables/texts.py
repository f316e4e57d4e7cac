"""Detection and preprocessing of free text, alone or with a table's other columns."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.preprocessor import InputFile, convert_to_pandas, is_foreign_column
from slamtune.data.readers.cells import MISSING_TOKENS, Cells, get_cell_text
from slamtune.data.readers.delimited import read_text
from slamtune.data.readers.header import find_columns
from slamtune.data.readers.records import is_json
from slamtune.data.tables.categories import MAX_CATEGORIES
from slamtune.data.tables.files import Dialect
from slamtune.data.tables.preprocessor import TablePreprocessor

UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # scripts that have no spaces
WORD = re.compile(rf"[{UNSPACED}]{{2}}|(?<!\S)[^\w\s]?[^\W\d_{UNSPACED}][^\s\d{UNSPACED}]*(?![^\s{UNSPACED}])")


@dataclass(frozen=True)
class TextPreprocessor(TablePreprocessor):
    """The preprocessor of tables with text columns, and of lists of texts.

    A stored sample has the fields "text", the row's text columns joined by newlines, and "columns", its other features.

    Attributes:
        texts: The names of the text columns.
    """

    tag = kind = "texts"

    texts: list[str] = field(default_factory=lambda: ["text"])

    @property
    def shape(self) -> tuple[int, ...]:
        return (1 + len(self.feature_groups),)

    @property
    def names(self) -> list[str]:
        return [*super().names, *self.texts]

    def read_frame(self, x: Any, dialect: Dialect | None = None) -> pd.DataFrame:
        """Return `x` as a table. A sequence of texts is accepted if the model has only one column."""
        if isinstance(x, str) and not os.path.exists(os.path.expanduser(x)):  # noqa: PTH110, PTH111 (Path raises on long texts)
            raise InputError(f"There is no file {x[:60]!r}. For a single text, pass [text].")
        if is_foreign_column(x):
            x = convert_to_text_series(x)
        is_sequence = isinstance(x, list | tuple) or getattr(x, "ndim", None) == 1
        if not is_sequence or (len(x) and isinstance(next(iter(x)), dict)):
            return super().read_frame(x, dialect)
        if len(self.names) > 1:
            raise InputError(f"The model takes a table with the columns {self.names}, not texts alone.")
        return pd.DataFrame({self.texts[0]: convert_to_text_series(x)})

    def _load_file(self, path: Path, options: Mapping[str, Any]) -> InputFile:
        """Read a .txt file as one text per line, unless it is JSON or has a header of several columns."""
        if len(self.names) > 1 or path.suffix.lower() != ".txt":
            return super()._load_file(path, options)
        lines = [line.strip() for line in read_text(path, options.get("encoding"), self.opening) if line]
        header = [cell.strip('" ') for line in lines[:1] for cell in re.split(r"[,;\t|]", line)]
        has_records = is_json(path, lines) and f'"{self.names[0].partition(".")[0]}"' in "".join(lines[:50])
        if has_records or (self.names[0] in header and len(header) > 1):
            return super()._load_file(path, options)
        texts = lines[1:] if header == self.names else lines
        return InputFile(texts, "id", range(len(texts)))

    def _are_optional(self, names: Collection[str]) -> bool:
        return not set(self.texts) <= set(names) and super()._are_optional(names)

    def encode(self, frame: pd.DataFrame) -> tuple[np.ndarray, dict[str, int]]:
        """Return the stored samples, and the number of unknown categories in each column."""
        features, unknown = TablePreprocessor(self.columns, self.case_sensitive, self.decimal, self.marks).encode(frame)
        samples = np.empty(len(frame), [("text", object), ("columns", np.float32, features.shape[1:])])
        text_columns = [_normalize_texts(frame[name]) for name in find_columns(frame, self.texts)]
        samples["text"] = ["\n".join(filter(None, row)) for row in zip(*text_columns, strict=True)]
        samples["columns"] = features
        return samples, unknown

    def get_bytes(self, stored: np.ndarray) -> Any:
        return repr(stored["text"].tolist()).encode() + stored["columns"].tobytes()


def convert_to_text_series(texts: Any) -> pd.Series:
    """Validate `texts`, and return them as a Series named `text`."""
    texts = convert_to_pandas(texts)
    if isinstance(texts, pd.DataFrame) and texts.shape[1] == 1:
        texts = texts.iloc[:, 0]
    if isinstance(texts, str | bytes | os.PathLike | dict | set) or getattr(texts, "ndim", 1) != 1:
        raise InputError("texts must be a list of strings, one per sample. For a file or a table, use from_table.")
    series = pd.Series(list(texts), dtype=object, name="text")
    if invalid := [value for value in series if not pd.api.types.is_scalar(value)]:
        raise InputError(f"A text must be a string, not {type(invalid[0]).__name__}. Join its parts first.")
    return series


def compute_mean_word_count(cells: Cells) -> float:
    """Return the mean word count of about 1,000 of the distinct values. Codes with digits are not words."""
    texts = [text for text in cells.texts[:: 1 + len(cells.texts) // 1000] if text]
    return sum(len(WORD.findall(text[:500])) for text in texts) / max(1, len(texts))


def is_free_text(cells: Cells) -> bool:
    """Return whether `cells` are mostly distinct phrases, or more distinct sentences than a categorical column has."""
    distinct_count = len(set(cells.texts) - {""})
    word_count = compute_mean_word_count(cells)
    has_distinct_phrases = word_count >= 3 and distinct_count > max(5, cells.is_present[cells.codes].sum() / 2)
    return has_distinct_phrases or (word_count >= 5 and distinct_count > MAX_CATEGORIES)


def _normalize_texts(column: pd.Series) -> list[str]:
    """Return the cells as valid Unicode. "NA" and the like become empty for any input, as pandas reads them so."""
    values = [value.decode(errors="replace") if isinstance(value, bytes) else value for value in column.tolist()]
    texts = ["" if pd.isna(value) is True else get_cell_text(value) for value in values]
    texts = ["" if len(text) < 20 and text.lower() in MISSING_TOKENS else text for text in texts]
    return [text.encode(errors="replace").decode() for text in texts]
