"""Hashes of samples' contents. Users' labeling files and studies store them, so their values must never change."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from slamtune.data.preprocessor import Preprocessor
from slamtune.data.readers.binary import format_checksum
from slamtune.data.readers.cells import MISSING_TOKENS, get_cell_text
from slamtune.data.tables.numbers import parse_plain_numbers

NON_NUMERIC_CHARACTER = re.compile(r"[^-+.\deE ]")
CONTENT_ID_PREFIX = "row-"
DROPPED_BIT_COUNT = 20  # of the 52 mantissa bits: CSV parsers and spreadsheets change the last digits


def hash_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return a uint64 for each row. The order of the columns, empty cells, and `1.50` for `1.5` do not change it."""
    digests = np.zeros(len(frame), np.uint64)
    for name, column in frame.items():
        cell_digests = _hash_cells(column)
        named_digests = pd.util.hash_array(cell_digests + np.uint64(_hash_bytes(str(name).casefold().encode())))
        digests += np.where(cell_digests == 0, np.uint64(0), named_digests)
    return digests


def format_content_ids(digests: np.ndarray) -> np.ndarray:
    """Return an ID for each digest. Identical rows are interchangeable, and get the suffixes -2, -3 and so on."""
    short_digests = pd.Series(digests >> np.uint64(16))
    occurrences = short_digests.groupby(short_digests).cumcount()
    pairs = zip(short_digests.tolist(), occurrences.tolist(), strict=True)
    ids = [f"{CONTENT_ID_PREFIX}{digest:012x}" + (f"-{count + 1}" if count else "") for digest, count in pairs]
    return np.array(ids, object)


def hash_samples(preprocessor: Preprocessor, parts: Iterable[np.ndarray]) -> np.ndarray:
    """Return a uint64 for each sample in the chunks `parts`, which are in the stored form of `preprocessor`."""
    digests = []
    for stored in parts:
        for index in range(len(stored)):
            sample = stored[index : index + 1]
            if preprocessor.kind in ("features", "signals"):  # a model receives float32, whatever the stored dtype
                sample = sample.astype(np.float32, copy=False)
            digests.append(_hash_bytes(preprocessor.get_bytes(sample)))
    return np.array(digests, np.uint64)


def compute_checksums(array: np.ndarray) -> list[str]:
    """Return a checksum of each sample, in a form that a spreadsheet keeps as text."""
    return [format_checksum(hashlib.sha256(sample.astype("<f4").tobytes()).hexdigest()) for sample in array]


def _hash_cells(column: pd.Series) -> np.ndarray:
    """Return a uint64 for each cell: 0 if it is missing."""
    if column.dtype.kind in "iuf":
        return _hash_numbers(column.to_numpy(np.float64, na_value=np.nan))
    values = column.to_numpy(object)
    plain_numbers = parse_plain_numbers(values)
    if plain_numbers is not None:
        return _hash_numbers(plain_numbers)
    if pd.api.types.infer_dtype(values) == "string":
        codes, distinct_values = pd.factorize(values, use_na_sentinel=False)
    else:  # factorize would equate True with 1, and raise on lists
        codes, distinct_values = pd.factorize(np.array([get_cell_text(value) for value in values], object))
    texts = [_normalize_text(value) for value in distinct_values]
    numbers = np.array([_parse_plain_number(text) for text in texts], np.float64)
    text_digests = [_hash_bytes(text.encode(errors="replace")) if text else 0 for text in texts]
    return np.where(np.isnan(numbers), np.array(text_digests, np.uint64), _hash_numbers(numbers))[codes]


def _hash_numbers(numbers: np.ndarray) -> np.ndarray:
    bits = (numbers + 0.0).view(np.uint64)  # adding 0.0 turns -0.0 into 0.0
    rounded = (bits + np.uint64(1 << (DROPPED_BIT_COUNT - 1))) >> np.uint64(DROPPED_BIT_COUNT)
    digests = pd.util.hash_array(np.where(numbers == np.floor(numbers), bits, rounded) + np.uint64(1))
    return np.where(np.isnan(numbers), np.uint64(0), digests)


def _parse_plain_number(text: str) -> float:
    with suppress(ValueError):
        if not NON_NUMERIC_CHARACTER.search(text):
            return float(text)
    return np.nan


def _normalize_text(value: Any) -> str:
    """Return `value` as text: empty if it is a missing-value marker, and lowercase if it is a boolean."""
    text = get_cell_text(value)
    if len(text) > 20:
        return text
    lowered = text.lower()
    if lowered in MISSING_TOKENS:
        return ""
    return lowered if lowered in ("true", "false") else text


def _hash_bytes(content: Any) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
