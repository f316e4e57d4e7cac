"""Pruning and early stopping of trials."""

import math

import optuna
from optuna.trial import FrozenTrial, TrialState

from slamtune.checks import InputError, check_number
from slamtune.storage.optuna_internals import get_trial_id
from slamtune.storage.record import StopReason


class SlamPruner(optuna.pruners.BasePruner):
    """An Optuna pruner that compares a trial's latest score with those of other trials, and applies early stopping.

    Optuna's `MedianPruner` compares a trial's best value so far, so it never prunes a trial that overfits. This pruner
    compares the latest value with the values of the trial's peers: the other trials that reported at the same step
    and have not failed. It also prunes a trial that reports NaN. The study's direction must be "minimize".

    Args:
        keep: The fraction of trials that continue at a step, from 0 to 1. A trial is pruned if at least this fraction
            of the trials at its step, and at least one, have a lower value.
        min_peers: The minimum number of peers at a step for a comparison.
        grace: The warm-up period, in reports. During it, the peers are only the trials with the same "algorithm"
            hyperparameter, because some algorithms converge slowly.
        patience: Stop a trial after this many consecutive reports that are worse than its best. None disables early
            stopping.

    Raises:
        InputError: If an argument is not a number in its range.

    Example:
        The second trial starts well and then overfits.

        >>> import optuna
        >>> import slamtune
        >>> study = optuna.create_study(direction="minimize", pruner=slamtune.SlamPruner())
        >>> def objective(trial):
        ...     scores = [[0.5, 0.4, 0.3], [0.1, 0.9, 0.9]][trial.number]
        ...     for step, score in enumerate(scores):
        ...         trial.report(score, step)
        ...         if trial.should_prune():
        ...             raise optuna.TrialPruned
        ...     return min(scores)
        >>> study.optimize(objective, n_trials=2)
        >>> [(trial.state.name, trial.last_step) for trial in study.trials]
        [('COMPLETE', 2), ('PRUNED', 1)]
    """

    def __init__(self, *, keep: float = 0.3, min_peers: int = 1, grace: int = 2, patience: int | None = 3) -> None:
        check_number("keep", keep, 0, 1)
        check_number("min_peers", min_peers, 1, integer=True)
        check_number("grace", grace, 0, integer=True)
        if patience is not None:
            check_number("patience", patience, 1, integer=True)
        self.keep = float(keep)
        self.min_peers = int(min_peers)
        self.grace = int(grace)
        self.patience = None if patience is None else int(patience)

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        """Decide whether to stop a trial at its latest report. Optuna's `Trial.should_prune` calls this method.

        Args:
            study: The study that contains the trial's peers.
            trial: The trial, with its intermediate values.

        Returns:
            True if the latest value is NaN, early stopping applies, or too many peers have a lower value.

        Raises:
            InputError: If the direction of `study` is not "minimize".
        """
        check_study_direction(study)
        if trial.last_step is None:
            return False
        is_nan = math.isnan(trial.intermediate_values[trial.last_step])
        return is_nan or self.should_stop_early(trial) or self._is_worse_than_peers(study, trial, trial.last_step)

    def should_stop_early(self, trial: FrozenTrial) -> bool:
        """Apply the SLAM paper's early stopping, with `patience`.

        Args:
            trial: The trial, with its intermediate values.

        Returns:
            True if each of the last `patience` values is worse than the best value before them.
        """
        values = [value for _, value in sorted(trial.intermediate_values.items())]
        if self.patience is None or len(values) <= self.patience:
            return False
        return min(values[-self.patience :]) > min(values[: -self.patience])

    def _is_worse_than_peers(self, study: optuna.Study, trial: FrozenTrial, step: int) -> bool:
        others = [other for other in study.get_trials(deepcopy=False) if other.number != trial.number]
        peers = [other for other in others if step in other.intermediate_values and other.state != TrialState.FAIL]
        if len(trial.intermediate_values) <= self.grace:
            peers = [peer for peer in peers if peer.params.get("algorithm") == trial.params.get("algorithm")]
        better_count = sum(peer.intermediate_values[step] < trial.intermediate_values[step] for peer in peers)
        return len(peers) >= self.min_peers and better_count >= max(1, self.keep * (len(peers) + 1))


def get_stop_reason(trial: optuna.Trial, study: optuna.Study) -> StopReason | None:
    """Return why the study's pruner stops `trial` at its latest report, or None if the trial continues.

    The pruner reads the other trials from `study`, which is `trial.study` or a filtered view of it.
    """
    pruner = trial.study.pruner
    stored = trial.storage.get_trial(get_trial_id(trial))
    if not pruner.prune(study, stored):
        return None
    is_early_stop = isinstance(pruner, SlamPruner) and pruner.should_stop_early(stored)
    return StopReason.EARLY_STOPPED if is_early_stop else StopReason.PRUNED


def should_mark_complete(stop: StopReason, best_score: float, trials: list[FrozenTrial]) -> bool:
    """Return whether a trial that stopped for the reason `stop` gets the state COMPLETE instead of PRUNED.

    It does if it trained every step, stopped early, or has a better `best_score` than every complete trial in `trials`:
    Optuna's `best_trial` ignores pruned trials.
    """
    values = [trial.values[0] for trial in trials if trial.state == TrialState.COMPLETE]
    return stop.is_converged or best_score < min(values, default=math.inf)


def check_study_direction(study: optuna.Study) -> None:
    """Raise InputError unless `study` minimizes a single objective."""
    if study.directions != [optuna.study.StudyDirection.MINIMIZE]:
        directions = ", ".join(direction.name.lower() for direction in study.directions)
        raise InputError(f'The study\'s direction is {directions}, but lower is better. Use direction="minimize".')
