"""Kernel ridge regression with a learned metric (Radhakrishnan et al., 2022, arXiv:2212.13881)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution, IntDistribution
from torch import Tensor

from slamtune.algorithms.classical.base import Classical
from slamtune.algorithms.classical.layers import Layer
from slamtune.algorithms.classical.problem import MAX_ANCHORS, Problem
from slamtune.algorithms.hyperparameters import setting

MAX_BUFFER_VALUES = 2**23  # in the anchors, and in their weights
METRIC_RANK = 12
MAX_GRADIENT_ANCHORS = 200
MAX_GRADIENT_CLASSES = 32


class KernelExpansion(Layer):
    """A weighted sum of kernels centered on the anchors. Each fold has its own diagonal plus low-rank metric.

    Attributes:
        anchors: (anchors, width) labeled rows.
        scales: (folds, width) square roots of the metric's diagonal part.
        directions: (folds, width, METRIC_RANK) factor of its low-rank part.
        norms: (folds, anchors) squared norms of the anchors in the metric.
        weight: (folds, anchors, classes) dual coefficients.
        bias: (folds, classes).
    """

    stores_samples = True
    anchors: Tensor
    scales: Tensor
    directions: Tensor
    norms: Tensor
    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return (F.softplus(30 * self.estimate_probabilities(x)) + 1e-3).log()

    def estimate_probabilities(self, x: Tensor) -> Tensor:
        """Return (folds, N, classes) least-squares estimates, which may be negative."""
        return self.compute_kernels(x) @ self.weight + self.bias[:, None]

    def compute_kernels(self, x: Tensor) -> Tensor:
        """Return (folds, N, anchors) kernel values."""
        product = self.apply_metric(x)
        squares = (-2 * product @ self.anchors.T).add_(self.norms[:, None]).add_((product * x).sum(2, keepdim=True))
        return _compute_matern(squares.clamp_min_(0).sqrt_())

    def apply_metric(self, x: Tensor) -> Tensor:
        """Return the (folds, N, width) product of `x` and each fold's metric matrix."""
        low_rank_part = x.expand(len(self.bias), -1, -1) @ self.directions @ self.directions.mT
        return x * self.scales.square()[:, None] + low_rank_part


@dataclass(eq=False, kw_only=True)
class Kernel(Classical):
    """Kernel ridge regression on one-hot targets, with a Matérn 3/2 kernel: a recursive feature machine.

    Args:
        width: The kernel's bandwidth, relative to the root-mean-square norm of the scaled rows. scikit-learn's
            `Matern(nu=1.5)` has `length_scale = sqrt(3) * width * norm`. Raising it gives a smoother classifier.
        penalty: The L2 regularization strength; `alpha` of scikit-learn's `KernelRidge`.
        rounds: The number of metric learning iterations. Each stretches the directions in which the last fit had
            large gradients, and refits. 0 keeps the Euclidean metric.
    """

    name = "kernel"
    uses_unlabeled = False
    layers = (KernelExpansion,)

    width: float = setting(1.5, low=1e-2, high=100, search=FloatDistribution(0.4, 4, log=True))
    penalty: float = setting(0.03, low=1e-3, search=FloatDistribution(0.003, 1, log=True))
    rounds: int = setting(3, high=20, search=IntDistribution(0, 3))

    def solve(self, problem: Problem, seed: int) -> list[Layer]:
        max_rows = MAX_BUFFER_VALUES // max(problem.x.shape[1], len(problem.masks) * problem.n_classes)
        anchors = problem.x[: min(MAX_ANCHORS, max(max_rows, 16))]
        fits = [
            self._fit_fold(anchors, rows, F.one_hot(problem.labels[rows], problem.n_classes).float(), weights, seed)
            for rows, weights in problem.iterate_folds(len(anchors))
        ]
        return [KernelExpansion(anchors=anchors, **{key: torch.stack([fit[key] for fit in fits]) for key in fits[0]})]

    def _fit_fold(self, anchors: Tensor, rows: Tensor, y: Tensor, weights: Tensor, seed: int) -> dict[str, Tensor]:
        """Fit the one-hot targets `y` of `anchors[rows]`, and return that fold's buffers of `KernelExpansion`."""
        scales = torch.ones(anchors.shape[1])
        directions = torch.zeros(anchors.shape[1], METRIC_RANK)
        bias = weights @ y / len(rows)
        generator = torch.Generator().manual_seed(seed)
        for iteration in range(self.rounds + 1):
            transformed = torch.cat([anchors * scales, anchors @ directions], 1)
            bandwidth = self.width * transformed.square().sum(1).mean().sqrt().clamp_min(1e-3)
            transformed, scales, directions = (tensor / bandwidth for tensor in (transformed, scales, directions))
            x = transformed[rows]
            distances = torch.cdist(x, x)
            slopes = (-distances[:MAX_GRADIENT_ANCHORS]).exp()
            gram = _compute_matern(distances)
            gram.diagonal().add_(self.penalty / weights)
            dual = torch.linalg.solve(gram, y - bias)
            if iteration < self.rounds:
                columns = dual.T[:MAX_GRADIENT_CLASSES]
                gradients = [slopes * column @ x - (slopes @ column)[:, None] * x[: len(slopes)] for column in columns]
                diagonal_part, low_rank_part = torch.cat(gradients).split([len(scales), METRIC_RANK], 1)
                scales, directions = _fit_metric(diagonal_part * scales + low_rank_part @ directions.T, generator)
        weight = torch.zeros(len(anchors), len(bias)).index_copy(0, rows, dual)
        norms = transformed.square().sum(1)
        return {"scales": scales, "directions": directions, "norms": norms, "weight": weight, "bias": bias}


def _compute_matern(distances: Tensor) -> Tensor:
    """Return the Matérn 3/2 kernel, (1 + d) * exp(-d). It modifies `distances` in place."""
    return distances.neg().exp_().mul_(distances.add_(1))


def _fit_metric(gradients: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return the square roots of the diagonal and of the leading components of the gradients' outer product."""
    gradients = gradients / gradients.norm().clamp_min(1e-20)
    sketch = gradients @ (gradients.T @ torch.randn(len(gradients), METRIC_RANK, generator=generator))
    directions = gradients.T @ torch.linalg.qr(sketch).Q
    scales = (gradients.square().sum(0) + 0.06 / gradients.shape[1]).sqrt()
    return scales, F.pad(directions, (0, METRIC_RANK - directions.shape[1]))
