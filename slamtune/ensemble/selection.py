"""The trials that a result uses, with their weights and their out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from slamtune.ensemble.modules import EnsembleWeights
from slamtune.ensemble.weights import MemberOutputs, cross_validate_ensemble, fit_weights
from slamtune.scores import compute_sample_weights
from slamtune.storage.migrations import migrate_keys

MAX_MEMBERS = 32
MIN_ACCURACY_SHIFT = 0.02


class Member(NamedTuple):
    """A trial's best checkpoint.

    Attributes:
        outputs: The tensors stored with its weights: "labels", "logits", "probe" (the logits on the unlabeled subset),
            and "folds" if the logits are out-of-fold.
    """

    trial: int
    learner: str
    uses_unlabeled: bool
    outputs: dict[str, Tensor]


@dataclass(frozen=True)
class EnsembleSelection:
    """In JSON values. It is stored, so that a study predicts the same in every release.

    Attributes:
        trial_count: The number of finished trials when it was computed.
        trials: The members' trial numbers.
        class_fractions: Of the predictions on the unlabeled subset.
        weights: The fields of `EnsembleWeights`, or None if the best trial is used alone.
        labels: The labels that have an out-of-fold prediction.
        predictions: Those predictions.
        supervised_accuracy: The out-of-fold accuracy of the members that ignore unlabeled samples.
        shift: The estimated accuracy on unlabeled samples minus the out-of-fold accuracy.
        temperature: The calibration of a network that was not cross-validated.
        outlier_fraction: The fraction of unlabeled samples in a cluster far from every label, once it is computed.
    """

    trial_count: int
    trials: list[int]
    class_fractions: list[float]
    weights: dict[str, Any] | None = None
    labels: list[int] = field(default_factory=list)
    predictions: list[int] = field(default_factory=list)
    supervised_accuracy: float | None = None
    shift: float = 0.0
    temperature: float = 1.0
    outlier_fraction: float | None = None

    @property
    def ensemble_weights(self) -> EnsembleWeights | None:
        return EnsembleWeights(**migrate_keys(self.weights)) if self.weights else None

    @property
    def member_weights(self) -> dict[int, float]:
        """The weight of each member, by trial number."""
        return dict(zip(self.trials, self.weights["weights"] if self.weights else [1.0], strict=True))


def select_ensemble(
    members: Sequence[Member], trial_count: int, *, is_ensemble: bool, balanced: bool
) -> EnsembleSelection:
    """Weight cross-validated `members`, or take the first, and cross-validate that choice. The best comes first."""
    outputs = _stack_outputs(members)
    is_out_of_fold = outputs.folds >= 0
    labels = outputs.labels[is_out_of_fold]
    weights = fit_weights(outputs, balanced=balanced) if is_ensemble else None
    unlabeled_logits = weights.combine_logits(outputs.unlabeled_logits) if weights else outputs.unlabeled_logits[0]

    def cross_validate(subset: MemberOutputs) -> Tensor:
        logits = cross_validate_ensemble(subset, balanced=balanced) if is_ensemble else _cross_validate_best(subset)
        return logits[is_out_of_fold]

    logits = cross_validate(outputs) if len(labels) else outputs.logits[0, :0]
    supervised = [member for member in members if not member.uses_unlabeled]
    supervised_accuracy = None
    if len(labels) and 0 < len(supervised) < len(members):
        is_correct = cross_validate(_stack_outputs(supervised)).argmax(1) == labels
        supervised_accuracy = float(is_correct.double() @ compute_sample_weights(labels, balanced))
    return EnsembleSelection(
        trial_count,
        [member.trial for member in (members if is_ensemble else members[:1])],
        (unlabeled_logits.argmax(1).bincount(minlength=logits.shape[1]) / len(unlabeled_logits)).tolist(),
        weights and weights._asdict(),
        labels.tolist(),
        logits.argmax(1).tolist(),
        supervised_accuracy,
        _estimate_accuracy_shift(logits, unlabeled_logits, balanced) if len(labels) else 0.0,
    )


def _stack_outputs(members: Sequence[Member]) -> MemberOutputs:
    labels = members[0].outputs["labels"]
    folds = members[0].outputs.get("folds", torch.full_like(labels, -1))
    logits, unlabeled = (torch.stack([member.outputs[name] for member in members]) for name in ("logits", "probe"))
    return MemberOutputs(logits, labels, folds, [member.learner for member in members], unlabeled)


def _estimate_accuracy_shift(labeled_logits: Tensor, unlabeled_logits: Tensor, balanced: bool) -> float:
    """Return the difference of confidences (Guillory et al., 2021) if it exceeds sampling noise, and otherwise 0."""
    means = []
    variance = 0.0
    for logits in (labeled_logits, unlabeled_logits):
        confidence, predictions = logits.double().softmax(1).max(1)
        weights = compute_sample_weights(predictions, balanced)
        means.append(float(confidence @ weights))
        variance += float(weights @ weights)
    shift = means[1] - means[0]
    standard_error = float(confidence.std(correction=0)) * variance**0.5
    return shift if abs(shift) > max(MIN_ACCURACY_SHIFT, 3 * standard_error) else 0.0


def _cross_validate_best(outputs: MemberOutputs) -> Tensor:
    """Return each fold's logits from the member that is best on the other folds, which avoids selection bias."""
    logits, labels, folds, *_ = outputs
    rows = torch.arange(len(labels))
    scores = (logits.argmax(2) == labels) + 0.01 * logits.softmax(2)[:, rows, labels]
    best = [scores[:, (folds >= 0) & (folds != fold)].sum(1).argmax() for fold in range(int(folds.max()) + 1)]
    return logits[torch.stack(best)[folds], rows]
