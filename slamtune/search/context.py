"""What the trials of one study share in one process."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import nn

from slamtune.algorithms import FitContext
from slamtune.algorithms.registry import BUILTIN_LEARNERS
from slamtune.augment import Augment
from slamtune.config.arguments import PUBLISHED_RECIPE
from slamtune.config.models import get_requested_learners, match_resolution
from slamtune.config.planner import StudyPlanner
from slamtune.config.space import SearchSpace
from slamtune.config.study import StudyConfig, TrialSpec
from slamtune.encoders import Encoder
from slamtune.encoders.registry import create_encoder, restore_encoder
from slamtune.evaluation.monitor import Monitor
from slamtune.models import build_linear_head, build_model
from slamtune.search.continuity import SampleHashes
from slamtune.search.encoder_selection import EncoderSelection, select_models
from slamtune.search.rounds import warm_start_config
from slamtune.search.scorer import Scorer, encode_data
from slamtune.storage.artifacts import ArtifactStore
from slamtune.storage.store import StudyStore
from slamtune.training import BatchSampler, Hardware, resolve_device_name, use_one_thread

type BeginCallback = Callable[[StudyStore, StudyConfig], None]


class TrialResources(NamedTuple):
    """What all trials on the same input share: the raw samples for one network, or one encoder's features."""

    fit_context: FitContext
    scorer: Scorer
    monitor: Monitor | None


class StudyContext:
    """A study's configuration, its search space and its lazily created `TrialResources`.

    Args:
        artifacts: Where the fitted encoders are stored. Without it, encoders are fitted anew.
        device: Overrides the device in the planner's arguments.
    """

    def __init__(
        self,
        planner: StudyPlanner,
        config: StudyConfig,
        artifacts: ArtifactStore | None = None,
        device: str | None = None,
    ) -> None:
        self.arguments = planner.arguments
        self.config = config
        self.data = match_resolution(self.arguments.data, config.selected_models)
        learners = BUILTIN_LEARNERS | get_requested_learners(self.arguments)
        learners = {name: learners[name] for name in config.algorithm}
        self.space = SearchSpace(learners, config.space, config.selected_models)
        self._artifacts = artifacts
        self._device = device or self.arguments.device
        self._resources: dict[tuple[str, bool], TrialResources] = {}

    @classmethod
    def open(
        cls, planner: StudyPlanner, store: StudyStore, device: str | None = None, on_begin: BeginCallback | None = None
    ) -> StudyContext:
        """Begin the study in `store`, or check that it is the one that `planner` describes."""
        store.artifacts.check_writable()
        if store.load_config() is None:
            context = cls._begin_study(planner, store, device)
            if on_begin:
                store.retry_call(partial(on_begin, store, context.config))
            store.initialize_round(context.config.to_json())
        else:
            stored = StudyConfig.from_store(store)
            (planner.build_config_like(stored) or planner.build_config(on_cpu=stored.on_cpu)).check_matches(stored)
            context = cls(planner, stored, store.artifacts, device)
        store.update_links()
        return context

    @classmethod
    def _begin_study(cls, planner: StudyPlanner, store: StudyStore, device: str | None) -> StudyContext:
        """Select the models, or take over the previous round's, and then fit and store the frozen encoders."""
        previous = store.previous and StudyConfig.from_store(store.previous)
        if store.previous and previous and (config := planner.build_config_like(previous)):
            config = warm_start_config(config, previous, store.previous)
            selection = EncoderSelection()
        else:
            selection = _select_models(planner, device)
            config = replace(planner.build_config(selection.models), messages=selection.messages)
        context = cls(planner, config, store.artifacts, device)
        encoders = dict(config.encoders)
        messages = list(config.messages)
        for name in config.selected_models:
            if config.frozen and name not in encoders:
                encoder = selection.unfitted_encoders.get(name) or create_encoder(name, context.data, context._hardware)
                context._resources[name, True] = context._build_resources(name, encoder)
                encoders[name] = store.artifacts.save_tensors("encoder", encoder.get_state())
                messages += encoder.get_warnings(context.data)
        hashes = SampleHashes.from_data(context.data)._asdict()
        context.config = replace(config, encoders=encoders, messages=[*dict.fromkeys(messages)], sample_hashes=hashes)
        return context

    def get_resources(self, spec: TrialSpec) -> TrialResources:
        """Return the resources of a trial. The caller sets the seed of their `fit_context`."""
        key = (spec.model, spec.frozen)
        if key not in self._resources:
            encoder = None
            if spec.frozen and self._artifacts:
                tensors = self._artifacts.load_tensors(self.config.encoders[spec.model])
                encoder = restore_encoder(tensors).to(self._hardware.device)
            elif spec.frozen:
                encoder = create_encoder(spec.model, self.data, self._hardware)
            self._resources[key] = self._build_resources(spec.model, encoder)
        resources = self._resources[key]
        return resources._replace(fit_context=replace(resources.fit_context, cross_validated=spec.cross_validated))

    @property
    def uses_one_core(self) -> bool:
        return self.config.is_small and resolve_device_name(self._device) == "cpu"

    def limit_threads(self) -> AbstractContextManager[None]:
        """Return the context that trials run in."""
        return use_one_thread() if self.config.is_small else nullcontext()

    @property
    def _hardware(self) -> Hardware:
        return Hardware.from_arguments(self._device, self.arguments.precision)

    def _build_resources(self, model: str, encoder: Encoder | None) -> TrialResources:
        arguments = self.arguments
        config = self.config
        data = self.data
        augment = arguments.augment
        monitor = None if arguments.monitor is None else Monitor(data, arguments.monitor)
        if encoder:
            data = encode_data(encoder, data, augment)
            augment = Augment()
            monitor = monitor and monitor.with_encoder(encoder)
            build_network: Callable[[], nn.Module] = partial(build_linear_head, encoder.width, len(data.classes))
        else:
            network = arguments.model if config.has_custom_model else model
            build_network = partial(build_model, network, data.preprocessor.shape, len(data.classes), data.scaling)
        published = config.recipe == PUBLISHED_RECIPE
        fit_context = FitContext(
            BatchSampler(data, self._hardware, config.balanced),
            augment.build_augmentations(data, published=published),
            build_network,
            config.steps,
            config.checkpoints,
            published=published,
            has_custom_network=config.has_custom_model,
        )
        scorer = Scorer(data, arguments.score, augment=augment, balanced=config.balanced)
        return TrialResources(fit_context, scorer, monitor)


def _select_models(planner: StudyPlanner, device: str | None) -> EncoderSelection:
    """Run encoder selection if a frozen encoder is a candidate. Otherwise trials search every candidate model."""
    arguments = planner.arguments
    hardware = Hardware.from_arguments(device or arguments.device, arguments.precision)
    candidates = planner.build_config().model
    if not any(plan.is_frozen for plan in planner.plan_models(planner.on_cpu)):
        return EncoderSelection(candidates)
    return select_models(arguments.data, candidates, hardware=hardware, seed=arguments.seed, augment=arguments.augment)
