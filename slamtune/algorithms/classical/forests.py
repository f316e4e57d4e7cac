"""Random forests (Breiman, 2001) and extremely randomized trees (Geurts et al., 2006)."""

import warnings
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from optuna.distributions import FloatDistribution, IntDistribution
from torch import Tensor

from slamtune.algorithms.classical.base import Classical
from slamtune.algorithms.classical.layers import Layer, sum_votes
from slamtune.algorithms.classical.problem import Problem
from slamtune.algorithms.hyperparameters import setting

MAX_DEPTH = 20
MAX_LEAVES = 2000
MAX_ROWS = 8000  # per tree
MAX_CELLS = 2**18  # a tree's rows times the classes, to which its fitting time is proportional
MAX_FEATURES = 64  # per split
MAX_VOTES = 3  # per leaf


class TreeEnsemble(Layer):
    """The nodes of all trees in flat arrays. A leaf is its own child, and votes for its most frequent classes.

    Attributes:
        roots: (folds, trees) node indices.
        features: The feature that each node splits on.
        thresholds: The value that it splits at.
        branches: (2 * nodes,) indices of each node's left and right child.
        classes: (nodes, up to MAX_VOTES) most frequent classes.
        shares: Their fractions of the node's samples.
        bias: (folds, 1, classes).
        depth: The depth of the deepest tree.
    """

    roots: Tensor
    features: Tensor
    thresholds: Tensor
    branches: Tensor
    classes: Tensor
    shares: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        fold_count, tree_count = self.roots.shape
        shape = (fold_count, x.shape[0], tree_count)
        nodes = self.roots[:, None].expand(shape).flatten()
        x = x.expand(fold_count, -1, -1)
        for _ in range(self.integers["depth"]):
            values = x.gather(2, self.features.index_select(0, nodes).view(shape)).flatten()
            nodes = self.branches.index_select(0, 2 * nodes + (values > self.thresholds.index_select(0, nodes)))
        shape = (*shape[:2], tree_count * self.shares.shape[1])
        classes, fractions = (buffer.index_select(0, nodes).view(shape) for buffer in (self.classes, self.shares))
        return sum_votes(classes, fractions / tree_count, self.bias.shape[2]) + self.bias


@dataclass(eq=False, kw_only=True)
class ExtraTrees(Classical):
    """Extremely randomized trees: each split is the best of a few random thresholds.

    Args:
        trees: The number of trees per fold; scikit-learn's `n_estimators`.
        breadth: The exponent of the number of features per split. scikit-learn's `max_features` is
            `round(n_features ** breadth)`, and at most 64. Raising it makes the trees less random.
        leaf_size: The minimum number of samples in a leaf; scikit-learn's `min_samples_leaf`. Raising it regularizes.
    """

    name = "extra-trees"
    uses_unlabeled = False
    layers: ClassVar[tuple[type[Layer], ...]] = (TreeEnsemble,)
    splitter: ClassVar[str] = "random"

    trees: int = setting(24, low=1, high=1000)
    breadth: float = setting(0.65, high=1, search=FloatDistribution(0.3, 1))
    leaf_size: int = setting(1, low=1, search=IntDistribution(1, 8, log=True))

    def solve(self, problem: Problem, seed: int) -> list[Layer]:
        return [self._fit_trees(problem, problem.x, seed)]

    def _fit_trees(self, problem: Problem, x: Tensor, seed: int) -> TreeEnsemble:
        """Fit each fold's trees on its rows of `x`, one by one: on few labels, scikit-learn's forests are far slower.

        Trees with the "best" splitter are nearly deterministic, so each gets Bayesian bootstrap weights.
        """
        from sklearn import config_context  # slow to import, and not needed to predict
        from sklearn.tree import DecisionTreeClassifier

        trees = []
        bias = torch.zeros(len(problem.masks), 1, problem.n_classes)
        for fold, (rows, weights) in enumerate(problem.iterate_folds()):
            rng = np.random.RandomState([seed % 2**32, fold])
            bias[fold, 0, problem.labels[rows]] = weights.log() / 2  # class weights have little effect on pure leaves
            arrays = (x[rows].numpy(), problem.labels[rows].numpy(), weights.numpy())
            size = min(len(rows), MAX_ROWS, max(2, MAX_CELLS // problem.n_classes))
            options = {
                "splitter": self.splitter,
                "max_depth": MAX_DEPTH,
                "max_features": min(MAX_FEATURES, round(x.shape[1] ** self.breadth)),
                "min_samples_leaf": max(self.leaf_size, size // MAX_LEAVES),
            }
            with config_context(skip_parameter_validation=True), warnings.catch_warnings(action="ignore"):
                for _ in range(self.trees):
                    subsample = rng.permutation(len(rows))[:size] if size < len(rows) else slice(None)
                    inputs, labels, sample_weights = (array[subsample] for array in arrays)
                    bootstrap_weights = rng.exponential(size=size) if self.splitter == "best" else np.ones(size)
                    tree = DecisionTreeClassifier(**options, random_state=rng)
                    tree.fit(inputs, labels, sample_weights * bootstrap_weights, check_input=False)
                    trees.append(_extract_nodes(tree, min(MAX_VOTES, problem.n_classes)))
        return _pack_trees(trees, bias)


@dataclass(eq=False, kw_only=True)
class RandomForest(ExtraTrees):
    """A random forest: each split is the best among a few random features.

    The bootstrap is Bayesian (Rubin, 1981), so it drops no label. `trees` and `leaf_size` are those of `ExtraTrees`.

    Args:
        breadth: The exponent of the number of features per split. scikit-learn's `max_features` is
            `round(n_features ** breadth)`, and at most 64, so 0.5 corresponds to "sqrt".
    """

    name = "random-forest"
    splitter = "best"

    breadth: float = setting(0.5, high=1, search=FloatDistribution(0.3, 0.8))


def _extract_nodes(classifier: Any, vote_count: int) -> dict[str, np.ndarray]:
    """Convert a fitted scikit-learn tree to the per-node buffers of `TreeEnsemble`."""
    tree = classifier.tree_
    branches = np.stack([tree.children_left, tree.children_right], 1)
    fractions = np.pad(tree.value[:, 0], [(0, 0), (0, vote_count)])
    top_classes = np.argsort(-fractions, kind="stable")[:, :vote_count]
    return {
        "features": tree.feature.clip(0),
        "thresholds": tree.threshold.copy(),  # a view would keep the whole tree in memory
        "branches": np.where(branches < 0, np.arange(len(branches))[:, None], branches).astype(np.int32),
        "classes": classifier.classes_.take(top_classes, mode="clip").astype(np.int32),
        "shares": np.take_along_axis(fractions, top_classes, 1),
        "depth": np.array([tree.max_depth]),
    }


def _pack_trees(trees: list[dict[str, np.ndarray]], bias: Tensor) -> TreeEnsemble:
    """Concatenate the nodes of `trees`, which are ordered by fold, and offset their child indices."""
    buffers = {key: torch.as_tensor(np.concatenate([tree[key] for tree in trees])) for key in trees[0]}
    node_counts = torch.tensor([len(tree["features"]) for tree in trees])
    roots = (node_counts.cumsum(0) - node_counts).int()
    buffers["branches"] = (buffers["branches"] + roots.repeat_interleave(node_counts)[:, None]).flatten()
    buffers["depth"] = buffers["depth"].max()
    return TreeEnsemble(**buffers, roots=roots.view(len(bias), -1), bias=bias)
