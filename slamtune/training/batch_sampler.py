"""Random training batches on the training device."""

import copy

import numpy as np
import torch
from torch import Tensor

from slamtune.data import Data
from slamtune.data.preprocessor import iterate_chunks
from slamtune.data.tensors import prepare_tensor, to_tensor
from slamtune.training.hardware import Hardware


class BatchSampler:
    """Samples batches with replacement, so it has no state to checkpoint.

    On a CPU it reads the data in place. A CUDA device holds one copy in the stored dtype, unless that would take more
    than a third of its free memory; each batch is then transferred separately.

    Args:
        data: The training data.
        hardware: The device that batches are returned on.
        balanced: Sample the classes of labeled samples with equal probability.
    """

    def __init__(self, data: Data, hardware: Hardware, balanced: bool = False) -> None:
        self.data = data
        self.hardware = hardware
        self.device = hardware.device
        self.balanced = balanced
        self._device_samples = _upload_samples(data, self.device)
        self._index_device = torch.device("cpu") if self._device_samples is None else self.device
        self._labeled_rows, self._labels, self._unlabeled_rows = (
            torch.as_tensor(array, device=self._index_device) for array in (data.labeled, data.labels, data.unlabeled)
        )
        self._set_label_indices(np.arange(len(data.labeled)))

    def select_labeled(self, mask: Tensor) -> BatchSampler:
        """Return a sampler that shares this one's data, and samples only the labeled samples where `mask` is True."""
        sampler = copy.copy(self)
        sampler._set_label_indices(np.flatnonzero(mask))
        return sampler

    def sample_batch(self, labeled_count: int, unlabeled_count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return labeled inputs, their labels, unlabeled inputs, and the latter's indices into `data.unlabeled`."""
        labeled_indices = self.sample_labeled_indices(labeled_count)
        unlabeled_indices = self._sample_unlabeled_indices(unlabeled_count)
        inputs, labels = self._load_samples(labeled_indices, unlabeled_indices)
        return inputs[:labeled_count], labels, inputs[labeled_count:], unlabeled_indices.to(self.device)

    def sample_labeled_indices(self, count: int) -> Tensor:
        """Return `count` random indices into `data.labeled`."""
        if self.balanced:
            quantiles = torch.rand(count, dtype=torch.float64, device=self._index_device)
            return self._label_indices[torch.searchsorted(self._balanced_cdf, quantiles)]
        return self._label_indices[torch.randint(len(self._label_indices), (count,), device=self._index_device)]

    def _sample_unlabeled_indices(self, count: int) -> Tensor:
        """Return `count` random indices into `data.unlabeled`, or an empty tensor if there are no unlabeled samples."""
        row_count = len(self._unlabeled_rows)
        return torch.randint(max(1, row_count), (count if row_count else 0,), device=self._index_device)

    def _load_samples(self, labeled_indices: Tensor, unlabeled_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the labeled inputs followed by the unlabeled inputs, and the labels of the former."""
        rows = torch.cat([self._labeled_rows[labeled_indices], self._unlabeled_rows[unlabeled_indices]])
        if (samples := self._device_samples) is not None:
            stored = samples.view(torch.uint8)[rows].view(samples.dtype)  # uint16 does not support indexing
        else:
            stored = to_tensor(self.data.samples[rows.numpy()])
            stored = stored.to(self.device) if self.device.type == "cuda" else stored  # MPS has no float64
        inputs = prepare_tensor(self.data.preprocessor, stored)
        return inputs.to(self.device), self._labels[labeled_indices].to(self.device)

    def _set_label_indices(self, indices: np.ndarray) -> None:
        """Restrict labeled sampling to `indices`, and recompute the class counts and the class-balanced CDF."""
        labels = self.data.labels[indices]
        counts = np.bincount(labels, minlength=len(self.data.classes))
        cumulative_weights = np.cumsum(1 / counts[labels])
        self.label_counts = torch.as_tensor(counts)
        self._label_indices = torch.as_tensor(indices, device=self._index_device)
        self._balanced_cdf = torch.as_tensor(cumulative_weights / cumulative_weights[-1], device=self._index_device)


class StackedBatchSampler(BatchSampler):
    """Samples for all folds at once: inputs are (N, folds, ...), labels are (N, folds). Unlabeled rows are shared."""

    def __init__(self, sampler: BatchSampler, masks: Tensor) -> None:
        vars(self).update(vars(sampler))
        self._fold_samplers = [sampler.select_labeled(mask) for mask in masks]
        self.label_counts = torch.stack([fold.label_counts for fold in self._fold_samplers], 1)

    def sample_batch(self, labeled_count: int, unlabeled_count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        indices = torch.stack([fold.sample_labeled_indices(labeled_count) for fold in self._fold_samplers], 1)
        unlabeled_indices = self._sample_unlabeled_indices(unlabeled_count)
        inputs, labels = self._load_samples(indices.flatten(), unlabeled_indices)
        labeled, unlabeled = inputs.tensor_split([indices.numel()])
        shared = unlabeled[:, None].expand(-1, len(self._fold_samplers), *unlabeled.shape[1:])
        return labeled.unflatten(0, indices.shape), labels.view_as(indices), shared, unlabeled_indices.to(self.device)


def _upload_samples(data: Data, device: torch.device) -> Tensor | None:
    """Copy the stored samples to a CUDA device in chunks. Return None for other devices, or if they are too large."""
    if device.type != "cuda" or data.samples.nbytes >= torch.cuda.mem_get_info(device)[0] / 3:
        return None
    samples = torch.empty(data.samples.shape, dtype=to_tensor(data.samples[:1]).dtype, device=device)
    start = 0
    for chunk in iterate_chunks(data.samples):
        samples[start : start + len(chunk)] = to_tensor(chunk)
        start += len(chunk)
    return samples
