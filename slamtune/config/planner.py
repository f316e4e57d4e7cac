"""From validated arguments to a study's configuration."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from slamtune.checks import InputError
from slamtune.config.arguments import AUTO, DEFAULT_SCORE, TrialArguments
from slamtune.config.fingerprints import get_display_name, inspect_custom_code
from slamtune.config.models import ModelPlan, get_requested_learners, list_candidate_models, match_resolution
from slamtune.config.presets import Params
from slamtune.config.space import SearchSpace, space_to_json
from slamtune.config.study import StudyConfig
from slamtune.config.validation import validate_arguments
from slamtune.storage.migrations import MIN_RESUMABLE_VERSION
from slamtune.training import resolve_device_name

ENCODER_TRIAL_COUNT = 12


class StudyPlanner[A: TrialArguments]:
    """Builds the `StudyConfig` of some arguments. Creating one raises every `InputError` that needs no training.

    Attributes:
        arguments: The result of `validate_arguments`.
        custom_code: What the user's functions and classes compute on fixed input.
    """

    def __init__(self, arguments: A) -> None:
        self.arguments = validate_arguments(arguments)
        self.plan_models(self.on_cpu)
        self.custom_code = inspect_custom_code(self.arguments)
        self.build_config()

    @property
    def on_cpu(self) -> bool:
        return not resolve_device_name(self.arguments.device).startswith("cuda")

    def plan_models(self, on_cpu: bool) -> list[ModelPlan]:
        """Return a plan for each candidate model. A default model that does not suit the arguments is left out."""
        plans = []
        errors = []
        for model in list_candidate_models(self.arguments, on_cpu):
            plan = ModelPlan(self.arguments, model, on_cpu)
            try:
                plan.build_space_json()
                plans.append(plan)
            except InputError as error:
                errors.append(error)
        if errors and (not plans or self.arguments.model not in (None, AUTO)):
            raise errors[0]
        return plans

    def build_config(self, selected_models: Sequence[str] = (), on_cpu: bool | None = None) -> StudyConfig:
        """Return the configuration for trials on `selected_models`, or by default on the first candidate model."""
        arguments = self.arguments
        data = arguments.data
        on_cpu = self.on_cpu if on_cpu is None else on_cpu
        candidates = [self.custom_code.model_name or str(plan.model) for plan in self.plan_models(on_cpu)]
        selected_models = list(selected_models) or candidates[:1]
        plan = ModelPlan(arguments, arguments.model if callable(arguments.model) else selected_models[0], on_cpu)
        space_json = plan.build_space_json()
        space = SearchSpace(plan.learners, space_json, selected_models)
        is_auto = arguments.algorithm == AUTO
        uses_portfolio = is_auto and not all(learner.trains_network for learner in plan.learners.values())
        initial_trials = space.build_points(_list_initial_trials(plan, selected_models, uses_portfolio))
        n_trials = ENCODER_TRIAL_COUNT if uses_portfolio and plan.is_frozen else plan.preset.n_trials
        is_small = plan.on_features or selected_models == ["cnn"]
        if callable(arguments.model):
            is_small = self.custom_code.is_model_small
        counts = {"samples": len(data), "labeled": len(data.labeled)}
        return StudyConfig(
            data={**counts, "contents": data.digest, "labels": data.label_digest},
            classes=data.classes,
            format=match_resolution(data, selected_models).preprocessor.to_json(),
            algorithm=list(plan.learners),
            model=candidates,
            frozen=plan.is_frozen,
            augment={name: get_display_name(value) for name, value in vars(arguments.augment).items()},
            space=space_json,
            steps=int(arguments.steps or plan.preset.get_steps(on_cpu)),
            checkpoints=int(arguments.checkpoints or (3 if plan.on_features else 10)),
            score=get_display_name(arguments.score),
            recipe=arguments.recipe,
            balanced=bool(arguments.balanced),
            cross_validated=plan.on_features,
            is_ensemble=plan.on_features and arguments.score == DEFAULT_SCORE and (is_auto or len(plan.learners) > 1),
            has_custom_model=callable(arguments.model),
            fingerprints=self.custom_code.fingerprints,
            arguments=_serialize_arguments(arguments),
            on_cpu=on_cpu,
            is_small=is_small and not any(learner.fine_tunes for learner in plan.learners.values()),
            selected_models=selected_models,
            n_trials=max(len(initial_trials), n_trials),
            initial_trials=initial_trials,
        )

    def build_config_like(self, stored: StudyConfig) -> StudyConfig | None:
        """Return the configuration with the models that `stored` selected, or None if it had other candidates."""
        if stored.version < MIN_RESUMABLE_VERSION or self.build_config(on_cpu=stored.on_cpu).model != stored.model:
            return None
        return self.build_config(stored.selected_models, stored.on_cpu)


def _list_initial_trials(plan: ModelPlan, models: list[str], uses_portfolio: bool) -> list[tuple[str, str, Params]]:
    """Return (model, learner, values): the models' portfolios interleaved, then each other learner's defaults."""
    values = plan.preset.initial_values
    preset_portfolio = [(name, values.get(name, {})) for name in plan.learners] if values else []
    portfolios = []
    for model in models:
        portfolio = ModelPlan(plan.arguments, model, plan.on_cpu).portfolio if uses_portfolio else preset_portfolio
        portfolios.append([(model, name, params) for name, params in portfolio if name in plan.learners])
    trials = [trial for row in zip_longest(*portfolios) for trial in row if trial]
    covered = {name for _, name, _ in trials}
    return trials + [(model, name, {}) for name in plan.learners if name not in covered for model in models]


def _serialize_arguments(arguments: TrialArguments) -> dict[str, Any]:
    """Return what `join` needs, beside the rest of the configuration, to repeat the arguments."""
    values = {name: getattr(arguments, name) for name in ("frozen", "recipe", "balanced", "precision")}
    for name in ("steps", "checkpoints", "seed"):
        values[name] = getattr(arguments, name) and int(getattr(arguments, name))
    values["algorithm"] = list(get_requested_learners(arguments)) or AUTO
    values["model"] = None if callable(arguments.model) else arguments.model
    return values | {"space": space_to_json(arguments.space or {})}
