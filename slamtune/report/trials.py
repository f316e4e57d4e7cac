"""Trial ranking and hyperparameter importance, including pruned and diverged trials."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial

from slamtune.report.progress import describe_params
from slamtune.storage.record import TrialRecord
from slamtune.storage.store import FINISHED_STATES, StudyStore

MAX_BINS = 4
MIN_IMPORTANCE = 0.05  # a hyperparameter below it is not reported as important
NO_EFFECTS = "No hyperparameter has an effect beyond chance in these trials."


class TrialInfo(NamedTuple):
    """An Optuna trial with its record."""

    frozen: FrozenTrial
    record: TrialRecord

    @property
    def number(self) -> int:
        return self.frozen.number

    @property
    def score(self) -> float:
        """The score of the best checkpoint; infinite if there is none."""
        return self.record.best["score"] if self.record.checkpoints else math.inf

    @property
    def name(self) -> str:
        return " on ".join(filter(None, [self.record.algorithm, self.record.model]))

    @property
    def stop_reason(self) -> str:
        return "fitted without steps" if self.record.checkpoints and not self.record.step else str(self.record.stop)

    @property
    def params_text(self) -> str:
        return describe_params({name: value for name, value in self.frozen.params.items() if name != "model"})


class ParamEffect(NamedTuple):
    """The effect of one hyperparameter on the score.

    Attributes:
        importance: The fraction of the variance in all trials' ranks that it explains, beyond chance.
        trials: The trials that have this hyperparameter, best first.
    """

    name: str
    importance: float
    trials: list[TrialInfo]
    is_categorical: bool

    @property
    def best_value(self) -> str:
        """The value in the best trial, formatted for display."""
        return format_value(self.trials[0].frozen.params[self.name])

    @property
    def values(self) -> list[Any]:
        """The distinct values: strings in order of their best score, and numbers in descending order."""
        values = list(dict.fromkeys(trial.frozen.params[self.name] for trial in self.trials))
        return values if isinstance(values[0], str) else sorted(values, reverse=True)


def rank_trials(trials: Iterable[FrozenTrial]) -> list[TrialInfo]:
    """Return the finished trials, best first. Of equal scores, a complete trial precedes a pruned one."""
    finished = (trial for trial in trials if trial.state in FINISHED_STATES)
    recorded = [TrialInfo(trial, record) for trial in finished if (record := StudyStore.get_record(trial))]
    return sorted(recorded, key=lambda trial: (trial.score, FINISHED_STATES.index(trial.frozen.state), trial.number))


def compute_effects(trials: Sequence[TrialInfo]) -> list[ParamEffect]:
    """Return the effect of each hyperparameter that varies among the ranked `trials`, most important first.

    It uses ranks, so that a trial without a score counts, as the worst. If only one hyperparameter varies and no two
    trials share its value, its importance is 1.
    """
    ranks = pd.Series([trial.score for trial in trials], dtype=float).rank().to_numpy()
    params = [trial.frozen.params for trial in trials]
    effects = []
    for name in dict.fromkeys(name for trial_params in params for name in trial_params):
        indices = [index for index, trial_params in enumerate(params) if name in trial_params]
        values = np.array([params[index][name] for index in indices])
        if len(set(values)) > 1:
            is_categorical = isinstance(trials[indices[0]].frozen.distributions[name], CategoricalDistribution)
            explained = _compute_explained_squares(ranks[indices], values if is_categorical else _assign_bins(values))
            importance = max(0.0, float(explained / max(len(ranks) * ranks.var(), 1e-9)))
            effects.append(ParamEffect(name, importance, [trials[index] for index in indices], is_categorical))
    if len(effects) == 1 and len({row.get(effects[0].name) for row in params}) == len(trials) and ranks.var():
        return [effects[0]._replace(importance=1.0)]
    return sorted(effects, key=lambda effect: (-round(effect.importance, 9), -len(effect.trials)))


def format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _assign_bins(values: np.ndarray) -> np.ndarray:
    """Return the index of each value's quantile bin."""
    bin_count = min(MAX_BINS, max(2, len(values) // 5))
    return np.searchsorted(np.quantile(values, np.arange(1, bin_count) / bin_count), values)


def _compute_explained_squares(ranks: np.ndarray, group_keys: np.ndarray) -> float:
    """Return the between-group sum of squares minus its chance value: the numerator of Kelley's epsilon squared."""
    _, groups, sizes = np.unique(group_keys, return_inverse=True, return_counts=True)
    if len(sizes) == len(ranks):
        return 0.0
    within = ((ranks - (np.bincount(groups, ranks) / sizes)[groups]) ** 2).sum()
    return len(ranks) * ranks.var() - within - (len(sizes) - 1) * within / (len(ranks) - len(sizes))
