"""The search space: `space=`, checked and completed with the learners' defaults."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from slamtune.algorithms.hyperparameters import Hyperparameter, check_value
from slamtune.algorithms.learner import Learner
from slamtune.algorithms.registry import Learners
from slamtune.checks import InputError, check_name
from slamtune.config.presets import Params


class SearchSpace:
    """The Optuna parameters of a study, from the result of `build_space_json`.

    With several learners, "algorithm" is a parameter and each hyperparameter has its learner as a prefix, as in
    "fixmatch.threshold", so that the sampler never pools observations of two. With several models, so is "model".
    """

    def __init__(self, learners: Learners, space_json: dict[str, Any], models: Sequence[str]) -> None:
        self.learners = learners
        self.models = list(models)
        self._values = space_from_json(space_json)

    @property
    def size(self) -> float:
        """The number of points, which is infinite if any range is continuous."""
        counts = (math.prod(map(_count_values, self._get_distributions(name).values())) for name in self.learners)
        return len(self.models) * sum(counts)

    def sample_point(self, sample_value: Callable[[str, BaseDistribution], Any]) -> Params:
        """Return a point, given a function that chooses the value of one parameter."""
        params = {}
        for key, choices in (("model", self.models), ("algorithm", list(self.learners))):
            if len(choices) > 1:
                params[key] = sample_value(key, CategoricalDistribution(choices))
        distributions = self._get_distributions(self._get_learner_name(params))
        return params | {key: sample_value(key, distribution) for key, distribution in distributions.items()}

    def suggest_point(self, trial: optuna.Trial) -> Params:
        return self.sample_point(partial(_suggest_value, trial))

    def build_points(self, trials: Sequence[tuple[str, str, Params]]) -> list[Params]:
        """Complete each (model, learner, values) with defaults. Values outside the space are left to the sampler."""
        points: list[Params] = []
        for model, name, values in trials:
            preferred = {"algorithm": name, "model": model}
            for key, hyperparameter in self.learners[name].get_hyperparameters().items():
                preferred[_get_param_name(self.learners, name, key)] = values.get(key, hyperparameter.default)
            point = self.sample_point(partial(_get_if_contained, preferred))
            point = {key: value for key, value in point.items() if value is not None}
            if point not in points:
                points.append(point)
        return points

    def build_learner(self, params: Params) -> Learner:
        """Return the learner of a point, whose values are checked, since users can enqueue any."""
        name = self._get_learner_name(params)
        values = {}
        for key, hyperparameter in self.learners[name].get_hyperparameters().items():
            param_name = _get_param_name(self.learners, name, key)
            values[key] = params.get(param_name, self._values[param_name])
            check_value(key, values[key], hyperparameter)
        return self.learners[name](**values)

    def _get_learner_name(self, params: Params) -> str:
        return params.get("algorithm", next(iter(self.learners)))

    def _get_distributions(self, name: str) -> dict[str, BaseDistribution]:
        keys = (_get_param_name(self.learners, name, key) for key in self.learners[name].get_hyperparameters())
        return {key: self._values[key] for key in keys if isinstance(self._values[key], BaseDistribution)}


def get_space_keys(learner: type[Learner]) -> list[str]:
    """Return the keys of `space=` that apply to `learner`."""
    names = list(learner.get_hyperparameters())
    return names + [f"{learner.name}.{name}" for name in names]


def check_space(space: Mapping[str, Any] | None, learners: Learners, *, has_rotation_loss: bool) -> None:
    """Raise `InputError` for a key of `space` that no learner can use."""
    valid_keys = dict.fromkeys(key for learner in learners.values() for key in get_space_keys(learner))
    for key, value in (space or {}).items():
        if key not in valid_keys:
            check_name("hyperparameter", key, (name for name in valid_keys if "." not in name))
        if value is None:
            raise InputError(f"space gives None for {key}. Leave it out to keep the default.")
        if key.endswith("rotation_weight") and not has_rotation_loss and not np.array_equal(value, 0):
            raise InputError(
                "The rotation loss is off for features, and where quarter turns are an augmentation. "
                "Leave rotation_weight out of space."
            )


def build_space_json(
    learners: Learners, space: Mapping[str, Any], defaults: Params, use_cpu_defaults: bool, has_rotation_loss: bool
) -> dict[str, Any]:
    """Return every hyperparameter as JSON: a value if it is fixed, and a distribution if it is searched."""
    values: Params = {}
    for name, learner in learners.items():
        for key, hyperparameter in learner.get_hyperparameters().items():
            value = space.get(f"{name}.{key}", space.get(key))
            if key == "rotation_weight" and not has_rotation_loss:
                value = 0.0
            elif value is not None:
                value = _parse_distribution(key, value, hyperparameter)
            else:
                default = hyperparameter.cpu_default if use_cpu_defaults else hyperparameter.default
                value = hyperparameter.search or defaults.get(key, default)
            values[_get_param_name(learners, name, key)] = value
    return space_to_json(values)


def space_to_json(space: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _serialize_value(value) for key, value in space.items()}


def space_from_json(space_json: dict[str, Any]) -> dict[str, Any]:
    return {key: _deserialize_value(value) for key, value in space_json.items()}


def _serialize_value(value: Any) -> Any:
    if isinstance(value, BaseDistribution):
        return json.loads(optuna.distributions.distribution_to_json(value))
    return np.asarray(value).tolist()


def _deserialize_value(value: Any) -> Any:
    return optuna.distributions.json_to_distribution(json.dumps(value)) if isinstance(value, dict) else value


def _get_param_name(learners: Learners, name: str, key: str) -> str:
    return f"{name}.{key}" if len(learners) > 1 else key


def _parse_distribution(key: str, value: Any, hyperparameter: Hyperparameter) -> BaseDistribution:
    """Convert one value of `space=`: a list is a choice, a number is fixed, and an Optuna distribution is a range."""
    if isinstance(value, tuple) and len(value) == 2:
        raise InputError(
            f"space gives {value} for {key}, which could be two choices or a range. "
            f"Write {list(value)} or optuna.distributions.FloatDistribution{value}."
        )
    if isinstance(value, FloatDistribution | IntDistribution):
        check_value(key, value.low, hyperparameter)
        check_value(key, value.high, hyperparameter)
        return value
    if isinstance(value, CategoricalDistribution):
        value = list(value.choices)
    choices = list(value) if isinstance(value, list | tuple | range | np.ndarray) else [value]
    if not choices:
        raise InputError(f"space gives no choices for {key}. List at least one.")
    for choice in choices:
        check_value(key, choice, hyperparameter)
    value_type = next((kind for kind in (str, int) if isinstance(hyperparameter.default, kind)), float)
    return CategoricalDistribution(list(dict.fromkeys(map(value_type, choices))))


def _suggest_value(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(name, distribution.choices)
    suggest = trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
    return suggest(name, **vars(distribution))


def _count_values(distribution: BaseDistribution) -> float:
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    if distribution.step is None:
        return 1 if distribution.single() else math.inf
    return round((distribution.high - distribution.low) / distribution.step) + 1


def _get_if_contained(values: Params, name: str, distribution: Any) -> Any:
    value = values[name]
    if isinstance(distribution, CategoricalDistribution):
        return value if value in distribution.choices else None
    grid_offset = math.remainder((value - distribution.low) / distribution.step, 1) if distribution.step else 0
    return value if abs(grid_offset) < 1e-8 and distribution.low <= value <= distribution.high else None
