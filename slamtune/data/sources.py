"""The raw input of a `Data`, retained so that the preprocessor of a stored study can transform it again."""

import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError


class Source:
    def __init__(self, samples: Any) -> None:
        self.samples = samples

    def load_input(self) -> Any:
        """Return the input in a form that `Preprocessor.transform` accepts."""
        return self.samples


class TableFileSource(Source):
    """A table file, which is parsed again on demand because its cells take many times the memory of its features."""

    def __init__(self, path: str | os.PathLike[str], read_cells: Callable[[Path], pd.DataFrame]) -> None:
        super().__init__(Path(path).expanduser().absolute())
        self._read_cells = read_cells
        self._version = self._get_version()

    def load_input(self) -> pd.DataFrame:
        if not self.samples.exists() or self._get_version() != self._version:
            raise InputError(f"{self.samples} has changed since it was read. Load the data again.")
        return self._read_cells(self.samples)

    def _get_version(self) -> tuple[int, int]:
        status = self.samples.stat()
        return status.st_size, status.st_mtime_ns


def allocate_temporary_array(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an array that is backed by a temporary file, so it may be larger than memory."""
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def concatenate_parts(parts: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Concatenate chunks that total `count` samples. Several go to a temporary file, since images may exceed memory."""
    joined = None
    start = 0
    for part in parts:
        if len(part) == count:
            return part
        if joined is None or not np.can_cast(part.dtype, joined.dtype):
            previous = joined
            joined = allocate_temporary_array((count, *part.shape[1:]), part.dtype)
            if previous is not None:
                joined[:start] = previous[:start]
        joined[start : start + len(part)] = part
        start += len(part)
    assert joined is not None
    return joined
