"""Fit an ensemble's weights and calibration to out-of-fold predictions.

Few labels carry little information, so each fit is regularized towards a prior, and equals it without any.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from slamtune.calibration import Calibrator
from slamtune.ensemble.modules import EnsembleWeights

MIN_RELATIVE_WEIGHT = 0.2  # as a fraction of a uniform weight
MAX_LOGIT_COUNT = 2**20
MIN_ROW_COUNT = 200
AGREEMENT_GAIN = 10  # without out-of-fold labels, 0.1 more agreement multiplies a weight by e


class MemberOutputs(NamedTuple):
    """The outputs of an ensemble's members.

    Attributes:
        logits: (members, labels, classes), each from the fold's model that did not train on the label.
        folds: From `assign_folds`. Labels in fold -1 are not used.
        learners: Each member's learner. Since they are correlated, n members of one get the prior weight of sqrt(n).
        unlabeled_logits: (members, N, classes) on the unlabeled subset, which may be empty.
    """

    logits: Tensor
    labels: Tensor
    folds: Tensor
    learners: Sequence[str]
    unlabeled_logits: Tensor


def fit_weights(outputs: MemberOutputs, *, balanced: bool = False) -> EnsembleWeights:
    """Fit each member's temperature, then the weights, then the ensemble's class bias and scale."""
    member_count, _, n_classes = outputs.logits.shape
    unlabeled_logits = outputs.unlabeled_logits
    max_rows = max(MIN_ROW_COUNT, MAX_LOGIT_COUNT // member_count // n_classes)
    rows = (outputs.folds >= 0).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:max_rows]]
    logits = outputs.logits[:, rows].float()
    labels = outputs.labels[rows]
    counts = 1 / labels.bincount()[labels] if balanced else torch.ones(len(labels))
    counts = counts * counts.sum() / counts.square().sum()  # they sum to the effective sample size

    temperatures = torch.tensor([Calibrator().fit_temperature(member, labels, counts) for member in logits])
    # Agreement between members adds nothing once there are out-of-fold labels.
    log_prior = _compute_log_prior(outputs.learners, unlabeled_logits[:, :0] if len(rows) else unlabeled_logits)
    weights = _optimize_weights((logits / temperatures[:, None, None]).softmax(2), labels, counts, log_prior)
    ensemble = EnsembleWeights(weights.tolist(), temperatures.tolist(), 1.0, [0.0] * n_classes)
    logits = ensemble.combine_logits(logits)
    if balanced:
        bias = _compute_balancing_bias(logits, labels, counts)
    else:
        labeled_logits = ensemble.combine_logits(outputs.logits)[outputs.folds >= 0]
        bias = _compute_label_shift_bias(labeled_logits, ensemble.combine_logits(unlabeled_logits))
    # A mean of probabilities is underconfident, and more so with many classes.
    prior_scale = (1.1 if len(rows) else 0.8) * (min(n_classes, 16) / 2) ** 0.25
    scale = 1 / Calibrator(1 / prior_scale, 0.15).fit_temperature(logits + bias, labels, counts)
    return ensemble._replace(logit_scale=scale, bias=(scale * bias).tolist())


def cross_validate_ensemble(outputs: MemberOutputs, *, balanced: bool = False) -> Tensor:
    """Return (labels, classes) logits, each fold's with weights fitted on the other folds, and NaN in fold -1."""
    logits, labels, folds, *_ = outputs
    combined = torch.full(logits.shape[1:], torch.nan)
    for fold in range(int(folds.max()) + 1):
        train = folds != fold
        others = outputs._replace(logits=logits[:, train], labels=labels[train], folds=folds[train])
        combined[~train] = fit_weights(others, balanced=balanced).combine_logits(logits[:, ~train])
    return combined


def _compute_log_prior(learners: Sequence[str], unlabeled_logits: Tensor) -> np.ndarray:
    """Favor members that agree with the others: their errors differ, so agreement indicates accuracy."""
    counts = Counter(learners)
    predictions = unlabeled_logits.argmax(2)
    weights = np.array([counts[learner] ** -0.5 for learner in learners])
    agreement = (predictions[:, None] == predictions).sum(2).numpy() / max(1, predictions.shape[1])
    return np.log(weights) + AGREEMENT_GAIN * agreement @ weights / weights.sum()


def _optimize_weights(probabilities: Tensor, labels: Tensor, counts: Tensor, log_prior: np.ndarray) -> Tensor:
    """Minimize the summed Brier score plus the KL divergence from the prior weights, by mirror descent."""
    residuals = (probabilities - F.one_hot(labels, probabilities.shape[2])) * counts.sqrt()[:, None]
    errors = residuals.flatten(1).double().numpy()
    gram = errors @ errors.T
    step_size = 1 / (1 + np.square(errors - errors.mean(0)).sum(1).max())
    log_weights = log_prior
    for _ in range(400):
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        log_weights = log_weights + step_size * (log_prior - log_weights - 2 * gram @ weights)
    weights[weights < MIN_RELATIVE_WEIGHT / len(log_prior)] = 0
    return torch.as_tensor(weights / weights.sum())


def _compute_label_shift_bias(labeled: Tensor, unlabeled: Tensor) -> Tensor:
    """Favor the classes that are predicted more often for unlabeled samples than for labeled ones.

    This is a fraction of one step of Saerens et al.'s EM (2002), since full EM amplifies the errors of a weak model.
    The fraction is smaller if the unlabeled subset has few samples a class.
    """
    count, n_classes = unlabeled.shape
    if not len(labeled) or not count:
        return torch.zeros(n_classes)
    source, target = (log_probabilities.exp().mean(0) + 0.02 / n_classes for log_probabilities in (labeled, unlabeled))
    return 0.5 * count / (count + 10 * n_classes) * (target / source).log()


def _compute_balancing_bias(logits: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """Favor the classes whose predicted probability mass is below the weight of their labels."""
    return ((torch.zeros(logits.shape[1]).index_add(0, labels, counts) + 1) / (counts @ logits.exp() + 1)).log()
