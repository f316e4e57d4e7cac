"""Load trials' models from a study's artifacts."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from slamtune.algorithms import LEARNERS, Learner
from slamtune.checks import InputError
from slamtune.config.study import StudyConfig, TrialSpec
from slamtune.data import Preprocessor
from slamtune.encoders import Encoder
from slamtune.encoders.registry import restore_encoder
from slamtune.encoders.vision import restore_legacy_encoder
from slamtune.models import ModelFunction, build_fold_ensemble, build_linear_head, build_model
from slamtune.seeding import use_seed
from slamtune.storage.artifacts import ArtifactStore
from slamtune.storage.record import OUTPUTS_PREFIX, TrialRecord


class CheckpointLoader:
    """Loads the best checkpoint of any trial of one study. Models on the same encoder share it."""

    def __init__(self, config: StudyConfig, artifacts: ArtifactStore, model_function: ModelFunction | None) -> None:
        self._config = config
        self._artifacts = artifacts
        self._model_function = model_function
        self._shape = Preprocessor.from_json(config.format).shape
        self._encoders: dict[str, Encoder] = {}

    def load_outputs(self, record: TrialRecord) -> dict[str, Tensor]:
        tensors = self._artifacts.load_tensors(str(record.weights))
        return {name.removeprefix(OUTPUTS_PREFIX): tensors[name] for name in tensors if name.startswith(OUTPUTS_PREFIX)}

    def load_model(self, record: TrialRecord) -> nn.Module:
        """Return the model on the CPU and in eval mode."""
        spec = self._config.get_trial_spec(record)
        if spec.has_custom_loader and spec.learner not in LEARNERS:
            raise InputError(
                f"This study needs the learner {spec.learner!r}, which is not registered. Import the module that "
                "registers it before loading the study, or name that module with slamtune --plugin."
            )
        tensors = self._artifacts.load_tensors(str(record.weights))
        weights = {name: tensor for name, tensor in tensors.items() if not name.startswith(OUTPUTS_PREFIX)}
        learner = LEARNERS[spec.learner] if spec.has_custom_loader else Learner
        model = learner.load(weights, partial(self._build_network, spec, weights.get("folds")))
        return (nn.Sequential(self._load_encoder(spec.model), model) if spec.frozen else model).cpu().eval()

    def _load_encoder(self, name: str) -> Encoder:
        if name not in self._encoders:
            tensors = self._artifacts.load_tensors(self._config.encoders[name])
            is_legacy = self._config.version == 1
            encoder = restore_legacy_encoder(tensors, name, self._shape) if is_legacy else restore_encoder(tensors)
            self._encoders[name] = encoder
        return self._encoders[name]

    def _build_network(self, spec: TrialSpec, folds: Tensor | None) -> nn.Module:
        n_classes = len(self._config.classes)
        model = self._model_function if self._config.has_custom_model else spec.model
        if model is None:
            raise InputError(f"This study trained your own model, {spec.model}. Give its function as model=.")
        if spec.frozen:
            build: Callable[[], nn.Module] = partial(build_linear_head, self._load_encoder(spec.model).width, n_classes)
        else:
            build = partial(build_model, model, self._shape, n_classes)
        with use_seed(0):
            return build_fold_ensemble(build, folds) if spec.cross_validated and folds is not None else build()
