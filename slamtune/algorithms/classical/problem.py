"""The training data of the classical estimators, with the precomputed values that their trials share."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from slamtune.algorithms.classical.layers import CHUNK_SIZE, MAX_Z_SCORE, NeighborSearch, Scale, weight_neighbors
from slamtune.data import Data
from slamtune.models.folds import assign_folds, build_training_masks

MAX_LABELED = 30_000
MAX_ANCHORS = 2000  # labeled rows that a model may store
UNLABELED_COUNT_RANGE = (3000, 6000)
UNLABELED_PER_CLASS = 100
MAX_UNLABELED_VALUES = 2**25
MAX_COMPONENTS = 128
MAX_NEIGHBORS = 40


class Problem:
    """The scaled features, labels and cross-validation folds that `Classical.solve` receives.

    All trials on the same features share one instance, so an estimator must not modify its tensors, which are on the
    CPU. An estimator fits one model per fold, on the rows that `iterate_folds` yields. A model that sees any other
    label invalidates the out-of-fold predictions. The features of all rows may be used by every fold.

    Args:
        data: Data whose samples are feature vectors: a table, a matrix, or the output of a frozen encoder.
        balanced: Whether to weight each row inversely to the frequency of its class.

    Attributes:
        balanced: The argument.
        n_classes: The number of classes.
        x: (labeled, width) scaled labeled rows, at most 30,000 unless more are needed to keep each class in each of
            its folds. They are shuffled so that any prefix is a stratified sample.
        labels: (labeled,) class indices of `x`.
        masks: (folds, labeled) booleans: the rows of `x` that each fold's model trains on. There are 5 folds, or fewer
            if fewer labels can be held out.
        unlabeled: (unlabeled, width) scaled random sample of the unlabeled rows: 100 per class, clipped to between
            3,000 and 6,000, and at most 2**25 values. It is smaller, or empty, if the data has fewer.
        scale: The layer from the data's inputs to scaled rows, whose columns have a variance of about 1. A fitted
            model applies it before the estimator's own layers.
        folds: The fold that holds out each label of `data`, in the order of `data.labels` and not of `x`. It is -1 for
            the only label of a class, which every fold trains on.

    Example:
        >>> import numpy as np
        >>> import slamtune
        >>> x = np.random.default_rng(0).normal(size=(50, 4))
        >>> problem = Problem(slamtune.Data.from_arrays(x, [0, 1] * 5 + [-1] * 40))
        >>> problem.x.shape, problem.unlabeled.shape
        (torch.Size([10, 4]), torch.Size([40, 4]))
        >>> [len(rows) for rows, weights in problem.iterate_folds()]
        [8, 8, 8, 8, 8]
    """

    def __init__(self, data: Data, *, balanced: bool = False) -> None:
        self.balanced = balanced
        self.n_classes = len(data.classes)
        self.folds = assign_folds(data.labels)
        self.scale = _fit_scale(data)
        rng = np.random.default_rng(0)
        indices = _sample_stratified(data.labels, self.folds.numpy(), rng)
        self.x = self.scale(data.inputs(data.labeled[indices]))
        self.labels = torch.as_tensor(data.labels[indices])
        self.masks = build_training_masks(self.folds)[:, indices]
        unlabeled_count = np.clip(UNLABELED_PER_CLASS * self.n_classes, *UNLABELED_COUNT_RANGE)
        sample = rng.permutation(data.unlabeled)[: min(unlabeled_count, MAX_UNLABELED_VALUES // self.x.shape[1])]
        self.unlabeled = self.scale(data.inputs(sample))

    def iterate_folds(self, max_rows: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Iterate over the training sets of the cross-validation folds.

        Args:
            max_rows: Use only this prefix of `x`. None uses every row.

        Yields:
            The indices into `x` and `labels` that the fold trains on, and their sample weights, whose mean is 1.
        """
        for mask in self.masks:
            rows = mask[:max_rows].nonzero()[:, 0]
            weights = 1 / self.labels[rows].bincount()[self.labels[rows]] if self.balanced else torch.ones(len(rows))
            yield rows, weights / weights.mean()

    @cached_property
    def points(self) -> Tensor:
        """The first 2,000 rows of `x`, followed by `unlabeled`. These are the nodes of the neighbor graph."""
        return torch.cat([self.x[:MAX_ANCHORS], self.unlabeled])

    @cached_property
    def axes(self) -> Tensor:
        """The (width, up to 128) principal axes of `points`, in order of decreasing variance."""
        return compute_singular_vectors(self.points - self.points.mean(0))

    def build_graph(self, neighbor_count: int) -> tuple[dict[str, Tensor], sparse.csr_array]:
        """Build the weighted k-nearest-neighbor graph of `points`. The neighbor search is cached across trials.

        Args:
            neighbor_count: k. It is limited to 40, and to about half the mean number of points per class, so that the
                neighbors do not extend far beyond a class.

        Returns:
            The buffers of a `NeighborSearch` layer that finds the neighbors of new rows, and a (points, points) matrix
            whose row i holds the weights of point i's neighbors, itself included, which sum to 1.
        """
        buffers, distances, indices = self._neighbors
        size = len(indices)
        count = min(1 + neighbor_count, indices.shape[1], max(3, size // self.n_classes // 2))
        weights = weight_neighbors(distances[:, :count])
        arrays = (weights.flatten().numpy(), indices[:, :count].flatten().numpy(), np.arange(size + 1) * count)
        return buffers | {"count": torch.tensor(count)}, sparse.csr_array(arrays, (size, size), copy=True)

    @cached_property
    def _neighbors(self) -> tuple[dict[str, Tensor], Tensor, Tensor]:
        """The buffers of the search, and the distances and indices of each point's MAX_NEIGHBORS neighbors."""
        basis = self.axes if self.x.shape[1] > MAX_COMPONENTS else torch.eye(self.x.shape[1])
        anchors = self.points @ basis
        norms = anchors.square().sum(1)
        norms += 1e-3 * norms.mean() * torch.rand(len(norms), generator=torch.Generator().manual_seed(0))
        buffers = {"basis": basis, "anchors": anchors, "norms": norms}
        search = NeighborSearch(**buffers, count=torch.tensor(min(1 + MAX_NEIGHBORS, len(norms))))
        distances, indices = zip(*map(search.find_neighbors, self.points.split(CHUNK_SIZE)), strict=True)
        return buffers, torch.cat(distances), torch.cat(indices)


def compute_singular_vectors(rows: Tensor) -> Tensor:
    """Return up to MAX_COMPONENTS leading right singular vectors of `rows`, as columns."""
    from sklearn.utils.extmath import randomized_svd  # slow to import, and not needed to predict

    vectors = randomized_svd(rows.numpy(), min(MAX_COMPONENTS, *rows.shape), n_iter=2, random_state=0)[2]
    return torch.as_tensor(vectors.T.copy())


def _fit_scale(data: Data) -> Scale:
    """Scale the features to a mean variance of 1 per table column. A constant column is ignored, in new data too."""
    mean, std = data.scaling
    factor = torch.where(std > 1e-30, 1 / std, 0)
    column_count = len(set(data.preprocessor.feature_groups or range(len(mean))))
    variance = float((data.moments[1] * factor).square().sum()) / column_count or 1.0
    limit = MAX_Z_SCORE if data.preprocessor.standardized else 3.0
    return Scale(mean=mean, factor=factor / variance**0.5, reach=torch.tensor(limit))


def _sample_stratified(labels: np.ndarray, folds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return up to MAX_LABELED indices in stratified order, or as many as keep each class in each of its folds."""
    shuffled = rng.permutation(len(labels))
    groups = pd.Series(shuffled).groupby([labels[shuffled], folds[shuffled]])
    ranks = (groups.cumcount() / groups.transform("size")).to_numpy()
    return shuffled[np.argsort(ranks, kind="stable")[: max(MAX_LABELED, groups.ngroups)]]
