"""Poisson learning on a nearest-neighbor graph (Calder et al., 2020, arXiv:2006.11184)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from optuna.distributions import IntDistribution
from torch import Tensor

from slamtune.algorithms.classical.base import Classical
from slamtune.algorithms.classical.layers import Layer, NeighborSearch, sum_votes, weight_neighbors
from slamtune.algorithms.classical.problem import MAX_ANCHORS, MAX_NEIGHBORS, Problem
from slamtune.algorithms.hyperparameters import setting

MAX_VOTES = 8  # per anchor


class NeighborVote(NeighborSearch):
    """A row's nearest anchors vote for their most probable classes.

    Attributes:
        classes: (folds, anchors, up to MAX_VOTES) class indices.
        shares: Their probabilities.
        bias: (folds, 1, classes).
    """

    classes: Tensor
    shares: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        distances, indices = self.find_neighbors(x)
        weights = self.shares[:, indices] * weight_neighbors(distances)[..., None]
        return sum_votes(self.classes[:, indices].flatten(2), weights.flatten(2), self.bias.shape[2]) + self.bias


@dataclass(eq=False, kw_only=True)
class Propagation(Classical):
    """Label propagation by a graph Poisson equation: each label is a source for its class and a sink for the others.

    Args:
        neighbours: The number of neighbors of each node; scikit-learn's `n_neighbors`. Raising it makes the graph more
            robust to noise, and connects more samples of different classes.
        hops: The number of propagation iterations, like `max_iter` of scikit-learn's `LabelSpreading`. Raising it
            spreads each label further.
    """

    name = "propagation"
    layers = (NeighborVote,)

    neighbours: int = setting(15, low=1, high=MAX_NEIGHBORS, search=IntDistribution(5, MAX_NEIGHBORS, log=True))
    hops: int = setting(20, low=1, high=1000, search=IntDistribution(3, 60, log=True))

    def solve(self, problem: Problem, seed: int) -> list[Layer]:
        buffers, graph = problem.build_graph(self.neighbours)
        graph = graph + graph.T
        inverse_degrees = 1 / graph.sum(1)[:, None]
        transition = graph.multiply(inverse_degrees).tocsr()
        fits = []
        for rows, weights in problem.iterate_folds(MAX_ANCHORS):
            targets = F.one_hot(problem.labels[rows], problem.n_classes).float()
            prior = weights @ targets / len(rows)
            sources = torch.zeros(len(inverse_degrees), problem.n_classes)
            sources[rows] = weights[:, None] * (targets - prior)
            solution = scaled_sources = sources.numpy() * inverse_degrees
            for _ in range(self.hops):
                solution = scaled_sources + transition @ solution
            logits = torch.as_tensor(transition @ solution)
            votes = (1.5 * logits / logits.std().clamp_min(1e-9)).softmax(1).topk(min(MAX_VOTES, problem.n_classes))
            fits.append((*votes, (prior[None] + 1e-6).log() / 2))  # the solution hardly reflects the class prior
        probabilities, classes, bias = map(torch.stack, zip(*fits, strict=True))
        return [NeighborVote(**buffers, classes=classes.int(), shares=probabilities, bias=bias)]
