"""Diagnostics of a finished study that need its training data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from slamtune.augment import Augment
from slamtune.calibration import Calibrator
from slamtune.data import Data
from slamtune.ensemble.selection import EnsembleSelection
from slamtune.labeling.embedding import EmbeddedSubset
from slamtune.labeling.training_set_predictor import TrainingSetPredictor

NEIGHBOR_COUNT = 3
MAX_SAMPLE_COUNT = 300


def review_selection(
    selection: EnsembleSelection, data: Data, predictor: TrainingSetPredictor, unlabeled_logits: Sequence[Tensor]
) -> EnsembleSelection:
    """Add `outlier_fraction` and, for a network that was not cross-validated, its `temperature`.

    Args:
        unlabeled_logits: Of the best few trials, best first, if they were not cross-validated.
    """
    if not len(data.unlabeled):
        return replace(selection, outlier_fraction=0.0)
    subset = EmbeddedSubset.from_data(data, predictor.encoder)
    selection = replace(selection, outlier_fraction=len(subset.find_distant_cluster()) / len(subset.unlabeled_rows))
    if not unlabeled_logits:
        return selection
    accuracy = _approximate_accuracy(data, subset, predictor, unlabeled_logits)
    return replace(selection, temperature=Calibrator.match_accuracy(unlabeled_logits[0], accuracy))


def _approximate_accuracy(
    data: Data, subset: EmbeddedSubset, predictor: TrainingSetPredictor, unlabeled_logits: Sequence[Tensor]
) -> float:
    """Combine two indicators of accuracy, which fail on different data.

    Consistency is how often a label's nearest unlabeled neighbors are predicted as its class. It is near the accuracy
    where input distances are meaningful, and too low elsewhere. Agreement with another trial, or under augmentation,
    only bounds the accuracy, since the two share many errors.
    """
    indices = np.random.default_rng(0).permutation(subset.labeled_count)[:MAX_SAMPLE_COUNT]
    neighbors = subset.find_unlabeled_neighbors(NEIGHBOR_COUNT)[indices]
    predictions = predictor.predict_rows(data, neighbors.ravel()).argmax(1).reshape(neighbors.shape)
    labels = data.labels[np.searchsorted(data.labeled, subset.rows[indices])]
    consistency = float((predictions == labels[:, None]).mean(1).sum() + 0.5) / (len(labels) + 1)
    best, *others = (logits.argmax(1) for logits in unlabeled_logits)
    if others:
        agreement = max(float((other == best).double().mean()) for other in others)
    else:
        rows = np.random.default_rng(0).permutation(data.unlabeled)[:MAX_SAMPLE_COUNT]
        agreement = predictor.compute_augmentation_agreement(data, rows, Augment().build_augmentations(data).strong)
    return min(max(consistency, agreement**2), agreement**0.5)
