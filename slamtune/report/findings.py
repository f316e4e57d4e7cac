"""A study's results so far, collected once for the HTML report, the dashboard note and the figures."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from optuna import Study
from optuna.trial import FrozenTrial

from slamtune.config.study import StudyConfig
from slamtune.data import Data
from slamtune.ensemble.selection import EnsembleSelection
from slamtune.evaluation.estimate import Estimate, compute_accuracy
from slamtune.report.trials import ParamEffect, TrialInfo, compute_effects, rank_trials


class ReportContext(NamedTuple):
    """What a report needs from a result, apart from its documented attributes.

    Attributes:
        config: The study's configuration.
        selection: The selected trials and their out-of-fold predictions.
        trials: The trials that had finished when the result was created.
        convert_data: Checks training data against the study, and converts it with the study's preprocessor.
        predict_rows: Returns the class probabilities at some rows of converted training data.
    """

    config: StudyConfig
    selection: EnsembleSelection
    trials: list[FrozenTrial]
    convert_data: Callable[[Data], Data]
    predict_rows: Callable[[Data, np.ndarray], np.ndarray]


class StudyResult(Protocol):
    """The part of `slamtune.Result` that this package reads."""

    study: Study
    best_trial: int
    best_algorithm: str
    best_params: dict[str, Any]
    best_step: int
    best_score: float

    @property
    def report_context(self) -> ReportContext: ...
    @property
    def trials(self) -> pd.DataFrame: ...
    @property
    def estimate(self) -> Estimate | None: ...
    @property
    def members(self) -> pd.DataFrame: ...
    @property
    def rounds(self) -> pd.DataFrame: ...
    def summary(self) -> str: ...
    def suspects(self, data: Data) -> pd.DataFrame: ...


class Accuracy(NamedTuple):
    """A named accuracy, with the bounds of its 90% confidence interval if it has one."""

    name: str
    value: float
    low: float | None = None
    high: float | None = None

    @property
    def interval_text(self) -> str:
        return f"{self.low:.0%} to {self.high:.0%}" if self.high else ""


@dataclass(frozen=True)
class Findings:
    """A study's results, as plain data.

    Attributes:
        summary: The paragraphs of the text summary.
        trials: The finished trials, best first.
        weights: The ensemble weight of each selected trial by its number, largest first.
        rounds: The estimate of each labeling round that has one.
        comparison: The out-of-fold accuracies of the result and of the supervised baseline, without shift correction.
        metric: The display name of the accuracy metric.
        preamble_length: The number of summary paragraphs before the one on the selected model.
    """

    summary: list[str]
    trials: list[TrialInfo] = field(default_factory=list)
    weights: dict[int, float] = field(default_factory=dict)
    rounds: list[Accuracy] = field(default_factory=list)
    comparison: tuple[float, float] | None = None
    metric: str = "Accuracy"
    preamble_length: int = 0

    @classmethod
    def from_result(cls, result: StudyResult) -> Self:
        config, selection, trials, *_ = result.report_context
        estimates = result.rounds[["round", "labels", "estimate", "low", "high"]].dropna().itertuples(index=False)
        comparison = None
        if result.estimate and selection.supervised_accuracy is not None:
            accuracy, _ = compute_accuracy(np.array(selection.predictions), np.array(selection.labels), config.balanced)
            comparison = accuracy, selection.supervised_accuracy
        return cls(
            summary=result.summary().splitlines(),
            trials=rank_trials(trials),
            weights=dict(zip(result.members["trial"].tolist(), result.members["weight"].tolist(), strict=True)),
            rounds=[Accuracy(f"Round {number}: {labels:,} labels", *values) for number, labels, *values in estimates],
            comparison=comparison,
            metric="Balanced accuracy" if config.balanced else "Accuracy",
            preamble_length=len(config.messages),
        )

    @cached_property
    def effects(self) -> list[ParamEffect]:
        return compute_effects(self.trials)

    @property
    def accuracies(self) -> list[Accuracy]:
        """The estimate of each round, followed by the supervised baseline.

        An estimate that is corrected for distribution shift is not comparable with the baseline, so the uncorrected
        accuracy is then listed too.
        """
        if self.comparison is None:
            return self.rounds
        accuracy, baseline = self.comparison
        if math.isclose(accuracy, self.rounds[-1].value, abs_tol=1e-6):
            return [*self.rounds, Accuracy("Supervised-only", baseline)]
        return [*self.rounds, Accuracy("Labeled set", accuracy), Accuracy("Supervised-only, labeled set", baseline)]

    @property
    def members(self) -> list[tuple[TrialInfo, float]]:
        """The selected trials with their ensemble weights, largest weight first."""
        trials_by_number = {trial.number: trial for trial in self.trials}
        return [(trials_by_number[number], weight) for number, weight in self.weights.items()]
