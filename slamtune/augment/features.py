"""Augmentations of feature vectors: Gaussian noise, and feature corruption (SCARF, Bahri et al. 2022).

A batch has shape (N, features) or (N, folds, features). All folds of a row use the same random numbers.
"""

import torch
from torch import Tensor

from slamtune.data import Data

WEAK_NOISE = 0.05  # in standard deviations of each feature
STRONG_NOISE = 0.2
EMBEDDING_NOISE = 0.7
CORRUPTION_RATE = 0.1


class FeatureAugmentation:
    """Augments the feature vectors of `data`. The one-hot columns of one category feature are corrupted together."""

    def __init__(self, data: Data) -> None:
        std = data.moments[1]
        groups = torch.tensor(data.preprocessor.feature_groups or range(len(std)))
        self._tensors = [data.sample_reference_inputs(), std, groups]
        self._tensors_by_device: dict[torch.device, list[Tensor]] = {}

    def weak(self, x: Tensor) -> Tensor:
        """Add Gaussian noise."""
        _, std, _ = self._get_tensors(x.device)
        return torch.addcmul(x, torch.randn(_get_noise_shape(x), device=x.device), std, value=WEAK_NOISE)

    def strong(self, x: Tensor, strength: float = 1.0) -> Tensor:
        """Replace random features with those of a random donor sample, and add Gaussian noise."""
        donors, std, groups = self._get_tensors(x.device)
        shape = _get_noise_shape(x)
        replacements = donors[torch.randint(len(donors), shape[:-1], device=x.device)]
        mask = torch.rand(shape, device=x.device).index_select(-1, groups) < CORRUPTION_RATE * strength
        corrupted = torch.where(mask, replacements, x)
        return corrupted.addcmul_(torch.randn(shape, device=x.device), std, value=STRONG_NOISE * strength)

    def _get_tensors(self, device: torch.device) -> list[Tensor]:
        """Return the donor samples, feature standard deviations and column groups, cached on `device`."""
        if device not in self._tensors_by_device:
            self._tensors_by_device[device] = [tensor.to(device) for tensor in self._tensors]
        return self._tensors_by_device[device]


class PrecomputedAugmentation:
    """Selects among the precomputed embeddings of a sample: index 0 is unaugmented, 1 is weak, the rest are strong."""

    def weak(self, x: Tensor) -> Tensor:
        return x[..., 1, :]

    def strong(self, x: Tensor, strength: float = 1.0) -> Tensor:
        view_indices = torch.randint(2, x.shape[-2], (len(x),), device=x.device)
        x = x.movedim(-2, 1)[torch.arange(len(x), device=x.device), view_indices]
        return x.add_(torch.randn(_get_noise_shape(x), device=x.device), alpha=EMBEDDING_NOISE * strength)


def _get_noise_shape(x: Tensor) -> tuple[int, ...]:
    """Return the shape of `x` with size 1 on the fold axis, so that noise broadcasts over folds."""
    return (len(x), *[1] * (x.ndim - 2), x.shape[-1])
