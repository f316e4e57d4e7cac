"""A sampler that never proposes the same hyperparameters twice."""

import copy
from functools import partial
from typing import Any

import optuna
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import FrozenTrial, TrialState

from slamtune.config.presets import Params
from slamtune.config.space import SearchSpace
from slamtune.storage.client import StudyClient
from slamtune.storage.optuna_internals import StudyView, TrialFilter
from slamtune.storage.record import FAILURES

MAX_SAMPLER_ATTEMPTS = 8


class UniqueSampler(RandomSampler):
    """Samples all hyperparameters of one trial at once, and resamples until no other trial has the same values.

    Args:
        sampler: Makes the first `MAX_SAMPLER_ATTEMPTS` proposals. The base class makes later ones, at random.
        space: The search space.
        client: The whole study. The `study` argument of the methods may be only one Hyperband bracket.
        seed: The seed of the random proposals.
        filter_trials: Selects the trials whose results `sampler` may use.
    """

    def __init__(
        self, sampler: BaseSampler, space: SearchSpace, client: StudyClient, seed: int, filter_trials: TrialFilter
    ):
        super().__init__(seed)
        self._sampler = sampler
        self._space = space
        self._client = client
        self._filter_trials = filter_trials
        self._params: Params | None = None

    def sample_independent(self, study: optuna.Study, trial: FrozenTrial, name: str, distribution: Any) -> Any:
        if self._params is None:
            self._params = self._sample_unique_params(study, trial)
        return self._params[name]

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        self._sampler.before_trial(study, trial)

    def _sample_unique_params(self, study: optuna.Study, trial: FrozenTrial) -> Params:
        """Resample with a bound on the attempts, because the fixed values of an enqueued trial may force a repeat."""
        tried = get_tried_keys(self._client.get_trials())
        view = StudyView(study, lambda trials: list(map(rank_failure_last, self._filter_trials(trials))))
        for attempt in range(MAX_SAMPLER_ATTEMPTS + 100 * len(tried) + 2):
            params = self._sample_params(self._sampler if attempt < MAX_SAMPLER_ATTEMPTS else super(), view, trial)
            if make_params_key(params) not in tried:
                break
        return params

    def _sample_params(self, sampler: Any, study: StudyView, trial: FrozenTrial) -> Params:
        relative = sampler.sample_relative(study, trial, sampler.infer_relative_search_space(study, trial))
        fixed = relative | self._client.get_fixed_params(trial) | trial.params
        suggest = partial(sampler.sample_independent, study, trial)
        return self._space.sample_point(lambda name, domain: fixed[name] if name in fixed else suggest(name, domain))


def rank_failure_last(trial: FrozenTrial) -> FrozenTrial:
    """Return `trial`, without its intermediate values if it diverged, ran out of memory or was killed.

    TPE ranks pruned trials by their last step, whatever stopped them, and ranks those without values last.
    """
    if trial.state == TrialState.PRUNED and (record := StudyClient.get_record(trial)) and record.stop in FAILURES:
        trial = copy.copy(trial)
        trial.intermediate_values = {}
    return trial


def get_tried_keys(trials: list[FrozenTrial]) -> set[frozenset[tuple[str, str]]]:
    """Return `make_params_key` of each trial that has not failed."""
    return {make_params_key(trial.params) for trial in trials if trial.state != TrialState.FAIL}


def make_params_key(params: Params) -> frozenset[tuple[str, str]]:
    """Return a hashable key for `params` that ignores the floating-point rounding of a range with a step."""
    return frozenset((name, value if isinstance(value, str) else f"{value:.12g}") for name, value in params.items())
