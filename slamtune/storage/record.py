"""The progress of a trial. It is stored in one write, so a trial can resume from it at any time."""

import math
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from optuna.trial import FrozenTrial


class StopReason(StrEnum):
    """Why a trial ended. The values are stored, and users see them in the column `stop`."""

    FINISHED = "trained every step"
    EARLY_STOPPED = "score stopped improving"
    PRUNED = "behind its peers"
    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out of memory"
    KILLED = "its workers kept dying"

    @property
    def is_converged(self) -> bool:
        """Whether more steps would not have improved the trial."""
        return self in (StopReason.FINISHED, StopReason.EARLY_STOPPED)


OUTPUTS_PREFIX = "slamtune.outputs."  # of the tensors that are stored beside the weights
FAILURES = (StopReason.DIVERGED, StopReason.OUT_OF_MEMORY, StopReason.KILLED)


@dataclass(frozen=True)
class TrialRecord:
    """A trial's results so far, in JSON values.

    Attributes:
        algorithm: The learner's name.
        model: The model's name, if the study searches several.
        checkpoints: For each checkpoint: its step, its score, the score's parts, and diagnostics.
        weights: The artifact ID of the best checkpoint's weights.
        state: The artifact ID of the state to resume from, while the trial runs.
        stop: A `StopReason`, once the trial has ended.
        spec: The fields of its `TrialSpec`.
    """

    seed: int = 0
    algorithm: str = ""
    model: str | None = None
    checkpoints: list[dict[str, Any]] = field(default_factory=list)
    weights: str | None = None
    state: str | None = None
    stop: str | None = None
    spec: dict[str, Any] | None = None

    @property
    def best(self) -> dict[str, Any]:
        """The checkpoint with the lowest score, and the latest of them if several tie."""
        return min(reversed(self.checkpoints), key=lambda checkpoint: checkpoint["score"])

    @property
    def step(self) -> int:
        return self.checkpoints[-1]["step"] if self.checkpoints else 0

    def get_user_attributes(self, *, cross_validated: bool) -> dict[str, Any]:
        """Return what the dashboard shows: why the trial stopped, and the parts of its best score."""
        best = self.best if self.checkpoints else {}
        keys = ["error", "margin", "spread", "monitor_accuracy"] + (["step", "slam", "mask_rate"] if self.step else [])
        names = {"error": "held_out_error" if cross_validated else "training_error", "step": "best_step"}
        parts = {names.get(key, key): best[key] for key in keys if math.isfinite(best.get(key, math.nan))}
        return ({"stop": self.stop} if self.stop else {}) | parts


def interleave_learners(ranked: list[tuple[FrozenTrial, TrialRecord]]) -> list[tuple[FrozenTrial, TrialRecord]]:
    """Reorder ranked trials so that the best of each learner and model precedes the second best of any."""
    counts: Counter[tuple[str | None, str]] = Counter()
    ranks = {}
    for trial, record in ranked:
        ranks[trial.number] = counts[record.model, record.algorithm]
        counts[record.model, record.algorithm] += 1
    return sorted(ranked, key=lambda pair: ranks[pair[0].number])
