"""The subset on which encoder selection compares models, and metrics that need few labels or none."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from slamtune.algorithms import Problem
from slamtune.algorithms.classical.smoothed import SmoothedLinear
from slamtune.data import Data
from slamtune.data.preprocessor import iterate_chunks
from slamtune.encoders.base import get_row_labels

MAX_LABELED_ROWS = 500  # exceeded only so that each class keeps two labels
UNLABELED_ROW_LIMITS = (400, 2000)
MIN_TEST_LABELS_PER_CLASS = 8  # on average, to hold out half of the labels as a test set
MIN_OUT_OF_FOLD_LABELS = 8
MAX_NEIGHBORS = 10
MAX_PIXEL_RESOLUTION = 32


class SelectionSubset:
    """A bounded random subset of the data: labeled rows of every class, followed by unlabeled rows.

    Attributes:
        rows: The subset's indices in `data`.
        labels: The class indices of the labeled rows, which come first in `rows`.
        has_test_set: Whether there are enough labels to hold out half of them.
        is_test_label: A mask of the `labels` that no candidate model is trained on.
        class_indices: The class index of each row of `data`, with -1 for unlabeled rows and test labels.
    """

    def __init__(self, data: Data, seed: int) -> None:
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(data.labels))
        ranks = pd.Series(order).groupby(data.labels[order]).cumcount().to_numpy()  # within each class
        is_included = (np.arange(len(order)) < MAX_LABELED_ROWS) | (ranks < 2)
        labeled_rows = data.labeled[order[is_included]]
        unlabeled_rows = rng.permutation(data.unlabeled)[: np.clip(20 * len(data.classes), *UNLABELED_ROW_LIMITS)]
        self.data = data
        self.labels = data.labels[order[is_included]]
        self.rows = np.concatenate([labeled_rows, unlabeled_rows])
        self.has_test_set = len(order) >= MIN_TEST_LABELS_PER_CLASS * len(data.classes)
        self.is_test_label = (ranks[is_included] % 2 == 1) & self.has_test_set
        self.neighbor_count = int(np.clip(len(self.rows) // len(data.classes) // 4, 1, MAX_NEIGHBORS))
        self.class_indices = get_row_labels(data)
        self.class_indices[labeled_rows[self.is_test_label]] = -1

    def compute_pixel_consistency(self, predictions: np.ndarray) -> float:
        """Return the consistency of `predictions` among nearest neighbors in pixel space, which favors no encoder."""
        resolution = min(*self.data.preprocessor.shape[1:], MAX_PIXEL_RESOLUTION)
        batches = [F.adaptive_avg_pool2d(self.data.inputs(rows), resolution) for rows in iterate_chunks(self.rows, 16)]
        pixels = torch.cat(batches).flatten(1)
        distances = torch.cdist(pixels, pixels).fill_diagonal_(torch.inf)
        return _compute_consistency(predictions, distances.topk(self.neighbor_count, largest=False).indices.numpy())

    def hide_test_labels(self) -> Data:
        """Return all of the data, without the test labels."""
        return Data(self.data.samples, self.data.preprocessor, self.data.classes, self.class_indices)

    def select_rows(self, data: Data) -> Data:
        """Return the subset without its test labels, taken from `data`: the same samples at any resolution."""
        return Data(data.samples[self.rows], data.preprocessor, data.classes, self.class_indices[self.rows])


class EmbeddingSpace:
    """The subset in one encoder's feature space, which a network trained from scratch cannot influence.

    Attributes:
        predictions: The classes that a linear model on these features predicts for the subset.
        metrics: That model's metrics. Label agreement uses its out-of-fold predictions.
        selection_score: The mean of `metrics`, by which encoders are compared.
    """

    def __init__(self, subset: SelectionSubset, encoded: Data) -> None:
        features = encoded.inputs(np.arange(len(encoded)))
        problem = Problem(encoded)
        folds = problem.folds.numpy()
        is_held_out = (folds >= 0) & ((folds >= 0).sum() >= MIN_OUT_OF_FOLD_LABELS)
        self._subset = subset
        self._neighbors = (features @ features.T).fill_diagonal_(-torch.inf).topk(subset.neighbor_count).indices.numpy()
        self._held_out_rows = encoded.labeled[is_held_out]
        self._folds = folds[is_held_out]
        model = SmoothedLinear().fit_problem(problem, 0)
        self.predictions = model(features).argmax(1).numpy()
        self.metrics = self.compute_metrics(self.predictions, model.members(features).argmax(2).numpy())
        self.selection_score = float(np.mean([value for value in self.metrics.values() if value is not None]))

    def compute_metrics(self, predictions: np.ndarray, fold_predictions: np.ndarray | None = None) -> dict:
        """Evaluate the classes that are predicted for the subset.

        Args:
            predictions: One class index for each row of the subset.
            fold_predictions: The same for each cross-validation fold, for an out-of-fold label agreement.

        Returns:
            These metrics, each None if there are too few labels for it:
            consistency: How often neighbors get the same class, from 0 for chance to 1 for always.
            label_agreement: The fraction of a labeled sample's neighbors that get its class.
            accuracy: The accuracy on the test labels.
        """
        labels = self._subset.labels
        neighbors = self._neighbors[self._held_out_rows]
        neighbor_classes = predictions[neighbors]
        if fold_predictions is not None:
            neighbor_classes = fold_predictions[self._folds[:, None], neighbors]
        return {
            "consistency": _compute_consistency(predictions, self._neighbors),
            "label_agreement": _compute_fraction(neighbor_classes == labels[self._held_out_rows, None]),
            "accuracy": _compute_fraction((predictions[: len(labels)] == labels)[self._subset.is_test_label]),
        }


def _compute_consistency(predictions: np.ndarray, neighbors: np.ndarray) -> float:
    """Return the chance-corrected agreement between each prediction and those at its `neighbors` indices."""
    chance = np.square(np.bincount(predictions) / len(predictions)).sum()
    return float((np.mean(predictions[neighbors] == predictions[:, None]) - chance) / max(1 - chance, 1e-9))


def _compute_fraction(mask: np.ndarray) -> float | None:
    return float(mask.mean()) if mask.size else None
