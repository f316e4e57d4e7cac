"""The default score: the form of SLAM, with every term measured on the model's outputs. See docs/score.md."""

import math

from torch import Tensor

from slamtune.calibration import Calibrator
from slamtune.scores import parts
from slamtune.scores.outputs import OutOfFold, Outputs, Score

MIN_CLASS_FRACTION = 0.25


def compute_calibrated_slam(outputs: Outputs) -> Score:
    """Compute error + 1 / (spread * margin), from out-of-fold predictions if `outputs` has them."""
    if outputs.held_out is None:
        error = parts.compute_error_rate(outputs)
        spread = _compute_spread(_smooth_probabilities(outputs))
        weights = parts.compute_sample_weights(outputs.labels, outputs.balanced)
        margin = float(compute_class_consistency(outputs) * compute_augmented_margins(outputs) @ weights)
    else:
        error, spread, margin = _compute_out_of_fold_terms(outputs, outputs.held_out)
    value = error + 1 / (spread * margin) if margin > 0 else math.inf
    return Score(value, {"error": error, "margin": margin, "spread": spread})


def _compute_out_of_fold_terms(outputs: Outputs, out_of_fold: OutOfFold) -> tuple[float, float, float]:
    """Return the error, spread and margin after temperature scaling. The error and margin are out-of-fold."""
    logits = out_of_fold.logits[out_of_fold.folds >= 0].double()
    labels = outputs.labels[out_of_fold.folds >= 0]
    weights = parts.compute_sample_weights(labels, outputs.balanced)
    temperature = Calibrator(radius=3).fit_temperature(logits, labels, weights * len(labels))
    sample_margins = parts.compute_margins((logits / temperature).softmax(1), labels)
    spread = _compute_spread((outputs.probe_logits.double() / temperature).softmax(1))
    return float((sample_margins <= 0).double() @ weights), spread, float((1 + sample_margins) / 2 @ weights)


def compute_class_consistency(outputs: Outputs) -> Tensor:
    """Compute Eq. 6, where a labeled sample's K is the number of unlabeled samples predicted as its class.

    K is at least `MIN_CLASS_FRACTION` of the mean class size, so that a class that the model never predicts is still
    penalized. Neighbours are found in input space if the inputs are feature vectors, because the learned features of a
    small network soon encode only its own predictions.
    """
    unlabeled_count, class_count = outputs.probe_logits.shape
    sizes = outputs.probe_logits.argmax(1).bincount(minlength=class_count)
    sizes = sizes.clamp_min(max(1, int(MIN_CLASS_FRACTION * unlabeled_count / class_count)))
    similarities = outputs.similarities if outputs.neighbours is None else outputs.neighbours.similarities
    return parts.compute_local_consistency(outputs, similarities, sizes[outputs.labels])


def _smooth_probabilities(outputs: Outputs) -> Tensor:
    """Average probabilities over input-space neighbours, which penalizes a decision boundary in a dense region."""
    probabilities = outputs.probe_probabilities
    return probabilities if outputs.neighbours is None else probabilities[outputs.neighbours.nearest].mean(1)


def compute_augmented_margins(outputs: Outputs) -> Tensor:
    """Return each labeled sample's mean probability margin under strong augmentation, rescaled to [0, 1]."""
    return (1 + parts.compute_margins(outputs.view_logits.double().softmax(-1), outputs.labels).mean(0)) / 2


def _compute_spread(probabilities: Tensor) -> float:
    """Return the mean singular value after each class's column is divided by the square root of its sum.

    It is 1 for confident predictions that use every class, however imbalanced, and 1 / classes for constant ones.
    """
    return float(parts.compute_singular_values(probabilities / probabilities.sum(0).clamp_min(1e-18).sqrt()).mean())
