"""Unsupervised dimensionality reduction of embeddings, for training on few labels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slamtune.data import Data

NEIGHBOR_COUNT = 10
SHRINKAGE = 3.0  # of the within-neighborhood covariance towards the identity, in units of its mean eigenvalue


class Projection(nn.Module):
    """Centers embeddings, projects them on the axes along which neighbors agree, and normalizes their length.

    This is linear discriminant analysis without labels: a sample's nearest neighbors take the role of its class. The
    buffers get their shapes from `fit` or from a state dict.

    Attributes:
        max_width: The maximum number of axes.
        power: The exponent applied to each input first. Below 1, it compresses heavy tails.
    """

    mean: Tensor
    axes: Tensor
    power = 1.0

    def __init__(self, max_width: int) -> None:
        super().__init__()
        self.max_width = max_width
        self.register_buffer("mean", torch.empty(0))
        self.register_buffer("axes", torch.empty(0, 0))

    def fit(self, embeddings: Tensor) -> None:
        """Fit the axes. Each is scaled by the square root of the fraction of its variance that neighbors share."""
        x = self._normalize_inputs(embeddings.cpu())
        self.mean = x.mean(0).to(self.mean)
        x = F.normalize(x - self.mean.cpu())
        neighbor_means = _average_neighbors(x)
        total, signal, noise = ((matrix.T @ matrix).double() for matrix in (x, neighbor_means, x - neighbor_means))
        variances, axes = torch.linalg.eigh(noise)
        whitening = axes / (variances / (variances.mean() + 1e-12) + SHRINKAGE).sqrt()
        variances, axes = torch.linalg.eigh(whitening.T @ signal @ whitening)
        axes = whitening @ axes[:, -self.max_width :]
        fractions = variances[-self.max_width :].clamp_min(0) / ((axes * (total @ axes)).sum(0) + 1e-3)
        self.axes = (axes * fractions.clamp_max(1).sqrt()).flip(1).to(self.axes).contiguous()

    def forward(self, embeddings: Tensor) -> Tensor:
        projected = (self._normalize_inputs(embeddings) - self.mean) @ self.axes
        return F.normalize(projected, dim=-1) * self.axes.shape[1] ** 0.5

    def _normalize_inputs(self, x: Tensor) -> Tensor:
        return F.normalize(x if self.power == 1 else x.sign() * x.abs() ** self.power, dim=-1)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name, buffer in self.named_buffers():
            buffer.resize_(state_dict.get(prefix + name, buffer).shape)
        super()._load_from_state_dict(state_dict, prefix, *args)


def select_width(data: Data) -> int:
    """Return the number of projection axes: more classes need more axes, and more labels can make use of them."""
    return min(max(64, 3 * len(data.classes), len(data.labeled) // 4), 384)


def _average_neighbors(x: Tensor) -> Tensor:
    """Return the mean of each row's nearest neighbors; below 100 rows, neighbors are uninformative, so return `x`."""
    if len(x) < 10 * NEIGHBOR_COUNT:
        return x
    return torch.cat([x[(batch @ x.T).topk(1 + NEIGHBOR_COUNT).indices[:, 1:]].mean(1) for batch in x.split(1024)])
