"""A Gaussian mixture with one component per class, fitted by semi-supervised EM (Nigam et al., 2000)."""

from dataclasses import dataclass

import torch
from optuna.distributions import FloatDistribution, IntDistribution
from torch import Tensor

from slamtune.algorithms.classical.base import Classical
from slamtune.algorithms.classical.layers import Affine, Layer
from slamtune.algorithms.classical.problem import MAX_ANCHORS, Problem
from slamtune.algorithms.hyperparameters import setting

MAX_COVARIANCE_VALUES = 2**19  # per fold
MAX_INDEPENDENT_AXES = 6  # the log density is discounted for more, since no class is truly Gaussian
TEMPERATURE = 3.0  # of the fitted model, for the same reason


class QuadraticFeatures(Layer):
    """A row's coordinates on the principal `axes`, followed by all pairwise products of the first `count` of them."""

    axes: Tensor

    def forward(self, x: Tensor) -> Tensor:
        x = x @ self.axes
        return torch.cat([x, _compute_outer(x[:, : self.integers["count"]]).flatten(1)], 1)


@dataclass(eq=False, kw_only=True)
class Mixture(Classical):
    """Each class is a Gaussian with its own covariance on the leading principal axes, and a shared one on the others.

    The class priors enter with half their logarithm: with the whole, large classes would absorb small ones.

    Args:
        axes: The number of principal axes with per-class covariances; `n_components` of scikit-learn's `PCA`.
        pull: The total weight of the unlabeled rows, in labels per class. No row weighs more than one label.
        pooling: The shrinkage of each class's covariance towards the pooled one, as a number of prior rows. Raising it
            moves the model from quadratic towards linear discriminant analysis.
        floor: The value added to each covariance's diagonal, as a fraction of the mean variance on those axes. That
            product is `reg_covar` of scikit-learn's `GaussianMixture`.
        rounds: The number of EM iterations; `max_iter` of `GaussianMixture`. 0 fits the labeled rows alone.
    """

    name = "mixture"
    layers = (QuadraticFeatures, Affine)

    axes: int = setting(8, low=1, high=64, search=IntDistribution(2, 32, log=True))
    pull: float = setting(40.0, search=FloatDistribution(1, 100, log=True))
    pooling: float = setting(10.0, low=0.1, search=FloatDistribution(1, 100, log=True))
    floor: float = setting(0.03, low=1e-3, search=FloatDistribution(0.003, 1, log=True))
    rounds: int = setting(6, high=1000)

    def solve(self, problem: Problem, seed: int) -> list[Layer]:
        variances = (problem.points @ problem.axes).var(0).double()
        rank = min(self.axes, len(variances), int((MAX_COVARIANCE_VALUES / problem.n_classes) ** 0.5))
        features = QuadraticFeatures(axes=problem.axes, count=torch.tensor(rank))
        labeled = features(problem.x[: MAX_ANCHORS + 10 * problem.n_classes])
        unlabeled = features(problem.unlabeled)
        unlabeled_weight = min(1, self.pull * problem.n_classes / max(1, len(unlabeled)))
        zeros = torch.zeros(problem.n_classes, labeled.shape[1])
        fits = []
        for rows, weights in problem.iterate_folds(len(labeled)):
            sizes = labeled_sizes = problem.labels[rows].bincount(weights, problem.n_classes)
            labeled_sums = zeros.index_add(0, problem.labels[rows], weights[:, None] * labeled[rows])
            weight, bias = self._fit_gaussians(labeled_sums, sizes, variances, rank)
            for _ in range(self.rounds):
                posteriors = unlabeled_weight * (unlabeled @ weight + bias + sizes.log() / 2).softmax(1)
                sizes = labeled_sizes + posteriors.sum(0)
                weight, bias = self._fit_gaussians(labeled_sums + posteriors.T @ unlabeled, sizes, variances, rank)
            fits.append((weight / TEMPERATURE, bias / TEMPERATURE + (0 if problem.balanced else sizes.log() / 2)))
        weight, bias = map(torch.stack, zip(*fits, strict=True))
        return [features, Affine(weight=weight, bias=bias[:, None])]

    def _fit_gaussians(self, sums: Tensor, sizes: Tensor, variances: Tensor, rank: int) -> tuple[Tensor, Tensor]:
        """Run the M step: return the weight and bias that map `QuadraticFeatures` to each class's log density.

        Args:
            sums: (classes, features) weighted sums over the rows of each class.
            sizes: The total weight of each class.
            variances: The data's variance on each principal axis.
            rank: The number of axes with per-class covariances.
        """
        sizes = sizes.double()[:, None]
        unit = variances[:rank].mean().clamp_min(1e-3)
        means = sums[:, : len(variances)].double() / sizes
        second_moments = sums[:, len(variances) :].double().view(-1, rank, rank)
        scatter = second_moments - sizes[..., None] * _compute_outer(means[:, :rank])
        pooled = (scatter.sum(0) + self.pooling * (variances[:rank] + unit).diag() / 4) / (sizes.sum() + self.pooling)
        covariances = (scatter + self.pooling * pooled) / (sizes[..., None] + self.pooling)
        covariances += self.floor * unit * torch.eye(rank)
        precisions = covariances.inverse()
        shared_variances = variances[rank:].clamp_min(unit / 2) + self.floor * unit
        linear = torch.cat([(precisions @ means[:, :rank, None])[..., 0], means[:, rank:] / shared_variances], 1)
        weight = torch.cat([linear, -precisions.flatten(1) / 2], 1)
        bias = -((linear * means).sum(1) + covariances.slogdet()[1]) / 2
        discount = min(1, MAX_INDEPENDENT_AXES / rank) ** 0.5
        return discount * weight.T.float(), discount * bias.float()


def _compute_outer(x: Tensor) -> Tensor:
    """Return the outer product of each row with itself."""
    return x[:, :, None] * x[:, None]
