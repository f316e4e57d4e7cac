"""Features smoothed over a nearest-neighbor graph (Wu et al., 2019, arXiv:1902.07153), for a linear model or trees."""

from dataclasses import dataclass

import torch
from optuna.distributions import FloatDistribution, IntDistribution
from torch import Tensor

from slamtune.algorithms.classical.base import Classical
from slamtune.algorithms.classical.forests import ExtraTrees, TreeEnsemble
from slamtune.algorithms.classical.layers import CHUNK_SIZE, Affine, Layer, NeighborSearch, weight_neighbors
from slamtune.algorithms.classical.linear import Linear, fit_logistic_regression
from slamtune.algorithms.classical.problem import MAX_NEIGHBORS, Problem
from slamtune.algorithms.hyperparameters import setting

TREE_AXIS_COUNT = 8


class NeighborFeatures(NeighborSearch):
    """Concatenates a row, its coordinates on the principal `axes`, and the mean `values` of its nearest anchors."""

    axes: Tensor
    values: Tensor

    def forward(self, x: Tensor) -> Tensor:
        distances, indices = self.find_neighbors(x)
        return torch.cat([x, x @ self.axes, (weight_neighbors(distances)[:, None] @ self.values[indices])[:, 0]], 1)


@dataclass(eq=False, kw_only=True)
class GraphSmoothing(Classical):
    """The base of the estimators that append graph-smoothed features to each row.

    Args:
        neighbours: The number of neighbors that each step averages over; scikit-learn's `n_neighbors`.
        hops: The number of averaging steps. Raising it smooths over a larger region of the graph.
    """

    uses_unlabeled = True

    neighbours: int = setting(15, low=1, high=MAX_NEIGHBORS, search=IntDistribution(5, MAX_NEIGHBORS, log=True))
    hops: int = setting(3, low=1, high=100, search=IntDistribution(1, 10, log=True))

    def _fit_features(self, problem: Problem, axis_count: int, gain: float = 1) -> tuple[NeighborFeatures, Tensor]:
        """Return the layer that appends the smoothed features, times `gain`, and its output for `problem.x`."""
        buffers, graph = problem.build_graph(self.neighbours)
        values = buffers["anchors"].numpy()
        for _ in range(self.hops - 1):
            values = graph @ values
        layer = NeighborFeatures(**buffers, axes=problem.axes[:, :axis_count], values=gain * torch.as_tensor(values))
        return layer, torch.cat([layer(chunk) for chunk in problem.x.split(CHUNK_SIZE)])


@dataclass(eq=False, kw_only=True)
class SmoothedLinear(GraphSmoothing, Linear):
    """Logistic regression on each row and its graph-smoothed features.

    It also has `neighbours` and `hops` of `GraphSmoothing`, and `penalty` of `Linear`. scikit-learn's `alpha` is
    `penalty * (1 + gain**2)`.

    Args:
        gain: The factor on the smoothed features. Raising it makes the model rely on them more than on the row itself.
    """

    name = "smoothed-linear"
    layers = (NeighborFeatures, Affine)

    gain: float = setting(3.0, high=100, search=FloatDistribution(1, 10, log=True))

    def solve(self, problem: Problem, seed: int) -> list[Layer]:
        layer, x = self._fit_features(problem, 1, self.gain)
        return [layer, fit_logistic_regression(problem, x, self.penalty * (1 + self.gain**2))]


@dataclass(eq=False, kw_only=True)
class SmoothedTrees(GraphSmoothing, ExtraTrees):
    """Extra trees on each row, its first 8 principal components and its graph-smoothed features.

    It has the hyperparameters of `GraphSmoothing` and of `ExtraTrees`.
    """

    name = "smoothed-trees"
    layers = (NeighborFeatures, TreeEnsemble)

    def solve(self, problem: Problem, seed: int) -> list[Layer]:
        layer, x = self._fit_features(problem, TREE_AXIS_COUNT)
        return [layer, self._fit_trees(problem, x.round(decimals=3), seed)]  # rounded, so no split separates duplicates
