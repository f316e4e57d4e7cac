"""The candidate models of a study, and the learners and search space that go with each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from slamtune.algorithms.registry import BUILTIN_LEARNERS, Learners
from slamtune.augment import Augment
from slamtune.checks import InputError
from slamtune.config import presets
from slamtune.config.arguments import AUTO, DEFAULT_SCORE, PUBLISHED_RECIPE, TrialArguments
from slamtune.config.space import build_space_json, check_space, get_space_keys
from slamtune.data import Data
from slamtune.encoders import get_default_encoders, list_resolution_variants
from slamtune.encoders.registry import check_encoder, get_encoder_spec, get_input_resolution, is_encoder
from slamtune.models import ModelFunction, check_model, get_default_model


def list_candidate_models(arguments: TrialArguments, on_cpu: bool) -> list[Any]:
    """Return the checked models of `arguments.model`, or by default those that suit the data and the device."""
    data = arguments.data
    kind = data.preprocessor.kind
    model = arguments.model
    models: list[Any]
    if model not in (None, AUTO):
        models = list(dict.fromkeys(model)) if isinstance(model, list | tuple) else [model]
    else:
        models = [] if arguments.recipe == PUBLISHED_RECIPE else get_default_encoders(data)
        if arguments.frozen is False:
            models = [list_resolution_variants(name)[0] for name in models]
        if kind != "texts" and (not models or arguments.frozen is None):
            models.insert(0, get_default_model(kind, data.preprocessor.shape, on_cpu))
    if not models or (isinstance(model, list | tuple) and not all(isinstance(name, str) for name in models)):
        raise InputError("A list of models must hold names, such as ['cnn', 'timm:resnet18.a1_in1k'].")
    for candidate in models:
        if is_encoder(candidate):
            check_encoder(candidate, data)
            if arguments.frozen is False and not get_encoder_spec(candidate).supports_fine_tuning:
                raise InputError(f"The encoder {candidate!r} is always frozen. Leave frozen out.")
        elif kind == "texts":
            raise InputError(f"Texts need an encoder as their model, such as 'tfidf' or 'hf:NAME', not {candidate!r}.")
        else:
            check_model(candidate, data.preprocessor.shape)
    if arguments.frozen and not any(map(is_encoder, models)):
        raise InputError("frozen is for pretrained networks, such as model='timm:resnet18.a1_in1k'.")
    return models


def match_resolution(data: Data, models: Sequence[object]) -> Data:
    """Return `data` at the highest resolution that an encoder among `models` can use."""
    sides = [side for model in models if is_encoder(model) and (side := get_input_resolution(str(model)))]
    return data.with_resolution(max(sides)) if sides else data


@dataclass(frozen=True)
class ModelPlan:
    """What trials on one model would do. `arguments` come from `validate_arguments`."""

    arguments: TrialArguments
    model: str | ModelFunction
    on_cpu: bool

    @property
    def is_frozen(self) -> bool:
        """Whether the model is a frozen encoder."""
        if self.arguments.frozen is not None:
            return is_encoder(self.model) and bool(self.arguments.frozen)
        is_only_model = isinstance(self.arguments.model, str) and self.arguments.model != AUTO
        return is_encoder(self.model) and (self.on_cpu or not is_only_model or not self._supports_fine_tuning)

    @property
    def on_features(self) -> bool:
        return self._kind == "features" or self.is_frozen

    @property
    def preset(self) -> presets.TrainingPreset:
        if self.arguments.recipe == PUBLISHED_RECIPE:
            return presets.PUBLISHED
        if is_encoder(self.model):
            return presets.LINEAR_HEAD if self.is_frozen else presets.FINE_TUNING
        if self._kind == "features":
            return presets.CUSTOM_NETWORK_ON_FEATURES if callable(self.model) else presets.BUILTIN_MLP
        if self._kind == "signals":
            return presets.SIGNALS
        return presets.SHORT_TRIALS if self.on_cpu and not callable(self.model) else presets.IMAGES

    @property
    def portfolio(self) -> presets.Portfolio:
        """The trials that are known to form a good ensemble on this model's features."""
        if self.model == "columns":
            return presets.COLUMNS_PORTFOLIO
        if not is_encoder(self.model):
            return presets.TABLE_PORTFOLIO
        portfolio = list(presets.TFIDF_PORTFOLIO if self.model == "tfidf" else presets.ENCODER_PORTFOLIO)
        if self._has_columns_beside_text:
            portfolio.append(("extra-trees", {}))
        if self._supports_fine_tuning and not self.on_cpu and self.arguments.frozen is None:
            portfolio.append(("fine-tuning", {}))
        return portfolio

    @cached_property
    def learners(self) -> Learners:
        """The learners to search. It raises `InputError` if the arguments ask for something that they cannot do."""
        arguments = self.arguments
        learners = get_requested_learners(arguments) or {name: BUILTIN_LEARNERS[name] for name in self._select_auto()}
        self._check_learners(learners)
        check_space(arguments.space, learners, has_rotation_loss=self._has_rotation_loss)
        if arguments.augment.strong and any(key.endswith("augment_strength") for key in arguments.space or ()):
            raise InputError("augment_strength scales only the built-in strong augmentation. Leave it out of space.")
        estimators = {name: learner for name, learner in learners.items() if not learner.trains_network}
        if len(arguments.data.unlabeled) or estimators == learners:
            return learners
        return estimators | {"supervised": BUILTIN_LEARNERS["supervised"]}  # any loss reduces to the supervised one

    def build_space_json(self) -> dict[str, Any]:
        defaults = dict(self.preset.hyperparameters)
        if self.arguments.augment.strong:
            defaults.pop("augment_strength", None)
        space = self.arguments.space or {}
        use_cpu_defaults = self.on_cpu and self.arguments.recipe != PUBLISHED_RECIPE
        return build_space_json(self.learners, space, defaults, use_cpu_defaults, self._has_rotation_loss)

    @property
    def _kind(self) -> str:
        return self.arguments.data.preprocessor.kind

    @property
    def _supports_fine_tuning(self) -> bool:
        return is_encoder(self.model) and get_encoder_spec(str(self.model)).supports_fine_tuning

    @property
    def _has_columns_beside_text(self) -> bool:
        return self._kind == "texts" and bool(self.arguments.data.preprocessor.feature_groups)

    @property
    def _has_rotation_loss(self) -> bool:
        return self._kind == "images" and not self.on_features and not self.arguments.augment.quarter_turns

    @property
    def _has_network_options(self) -> bool:
        """Whether `model=` or `augment=` asks for something that only a network can use."""
        names_network = self.arguments.model not in (None, AUTO) and not is_encoder(self.model)
        return names_network or self.arguments.augment != Augment()

    def _select_auto(self) -> Sequence[str]:
        """Return what "auto" searches. On features, hyperparameters in `space` select the learners that have them."""
        if not self.on_features:
            return self.preset.learners
        networks_only = self._has_network_options or self.arguments.score != DEFAULT_SCORE
        estimators = [name for name, learner in BUILTIN_LEARNERS.items() if not learner.trains_network]
        eligible = presets.NETWORK_LEARNERS if networks_only else (*estimators, *presets.NETWORK_LEARNERS)
        keys = set(self.arguments.space or ())
        if matching := [name for name in eligible if keys.intersection(get_space_keys(BUILTIN_LEARNERS[name]))]:
            return matching
        portfolio = self.portfolio + (presets.COLUMNS_PORTFOLIO if self._has_columns_beside_text else [])
        return eligible if networks_only else [name for name, _ in portfolio]

    def _check_learners(self, learners: Learners) -> None:
        for name, learner in learners.items():
            if learner.fine_tunes and not (self.is_frozen and self._supports_fine_tuning):
                raise InputError(f"{name} runs beside a frozen timm network on images. Give one as the model.")
            if learner.requires_features and not self.on_features:
                raise InputError(f"{name} needs features: a table, a matrix, or a frozen encoder as the model.")
            if self._has_network_options and not any(other.trains_network for other in learners.values()):
                raise InputError(f"{name} trains no network, so it takes neither model nor augment. Leave them out.")
            if not learner.trains_network and self.arguments.augment != Augment() and is_encoder(self.model):
                raise InputError(f"{name} cannot use an encoder's augmented features. Leave out it or augment.")


def get_requested_learners(arguments: TrialArguments) -> Learners:
    """Return the learners of validated `arguments` by name, or none for "auto"."""
    learners: Any = [] if arguments.algorithm == AUTO else arguments.algorithm
    return {learner.name: learner for learner in learners}
