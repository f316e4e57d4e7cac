"""Model inputs: their conversion from stored samples, and their statistics on a fixed random subset."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slamtune.data.preprocessor import CHUNK_VALUES, Preprocessor, get_batch_size, iterate_chunks


@dataclass(frozen=True)
class TextBatch:
    """A batch of text samples, as an encoder receives it.

    Attributes:
        texts: One string per sample.
        columns: The (N, features) values of the table's other columns. There may be 0 features.
    """

    texts: list[str]
    columns: Tensor

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: Any) -> TextBatch:
        indices = torch.arange(len(self))[rows].reshape(-1)
        return TextBatch([self.texts[index] for index in indices.tolist()], self.columns[indices])

    def to(self, *args: Any, **options: Any) -> TextBatch:
        """Return the batch with `Tensor.to` applied to `columns`."""
        return TextBatch(self.texts, self.columns.to(*args, **options))


def to_tensor(array: np.ndarray) -> Tensor:
    """Return a tensor that shares memory with `array`, unless that is read-only, non-contiguous or byte-swapped."""
    contiguous = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
    return torch.from_numpy(contiguous.copy() if min(contiguous.strides) < 0 else contiguous)


def prepare_tensor(preprocessor: Preprocessor, stored: Tensor) -> Tensor:
    """Convert a batch in the stored form to the model input, on the same device."""
    values = preprocessor.transpose_batch(stored).to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    return preprocessor.scale_batch(values)


def prepare_inputs(preprocessor: Preprocessor, stored: np.ndarray) -> Any:
    """Convert a batch in the stored form to the model input: `TextBatch` for texts, and otherwise a tensor."""
    if preprocessor.kind == "texts":
        return TextBatch(stored["text"].tolist(), to_tensor(stored["columns"].copy()))
    return prepare_tensor(preprocessor, to_tensor(stored))


def iterate_batches(preprocessor: Preprocessor, parts: Iterable[np.ndarray]) -> Iterator[Any]:
    """Yield the chunks from `preprocessor.transform` as batches of model inputs, in order."""
    for stored in parts:
        for chunk in iterate_chunks(stored, get_batch_size(preprocessor.shape)):
            yield prepare_inputs(preprocessor, chunk)


def sample_reference_rows(row_count: int, shape: tuple[int, ...], min_count: int) -> np.ndarray:
    """Return sorted random row indices: enough for 2**21 values, but from `min_count` to 4,096 of them."""
    count = min(row_count, 4096, max(min_count, 2**21 // math.prod(shape)))
    return np.sort(np.random.default_rng(0).choice(row_count, count, replace=False))


def compute_moments(preprocessor: Preprocessor, samples: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return the mean and standard deviation of each channel or feature of the model inputs.

    Values are shifted by those of the first sample, which keeps the sum of squares numerically stable.
    """
    shape = preprocessor.shape
    rows = sample_reference_rows(len(samples), shape, min_count=64)
    origin = prepare_inputs(preprocessor, samples[rows[:1]]).reshape(shape[0], -1)[:, :1].double()
    sums = torch.zeros(2, len(origin), dtype=torch.float64)
    for batch in iterate_chunks(rows, max(1, CHUNK_VALUES // math.prod(shape))):
        values = prepare_inputs(preprocessor, samples[batch]).transpose(0, 1).flatten(1) - origin
        sums += torch.stack([values.sum(1), values.square_().sum(1)])
    mean, mean_square = sums / (len(rows) * math.prod(shape[1:]))
    return (origin[:, 0] + mean).float(), (mean_square - mean**2).clamp_min(0).sqrt().float()
