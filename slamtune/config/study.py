"""The stored configuration of a study, and of each of its trials."""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from slamtune.algorithms import LEARNERS, Algorithm, Learner
from slamtune.algorithms.learner import has_custom_loader
from slamtune.checks import InputError
from slamtune.config.arguments import DEFAULT_RECIPE
from slamtune.config.fingerprints import Fingerprint, is_same_fingerprint
from slamtune.data import Label
from slamtune.storage.migrations import FORMAT_VERSION, MIN_RESUMABLE_VERSION, migrate_keys
from slamtune.storage.record import TrialRecord
from slamtune.storage.store import StudyStore


class TrialSpec(NamedTuple):
    """What one trial trains, in JSON values.

    Attributes:
        learner: The learner's name.
        model: The name of the encoder or network.
        frozen: Whether `model` is a frozen encoder, on whose features the learner trains.
        cross_validated: Whether the learner trains one model for each fold.
        uses_unlabeled: False for a supervised baseline.
        has_custom_loader: Whether the learner's class is needed to load the model.
    """

    learner: str
    model: str
    frozen: bool
    cross_validated: bool
    uses_unlabeled: bool
    has_custom_loader: bool


@dataclass(frozen=True, kw_only=True)
class StudyConfig:
    """Everything that makes trials comparable, in JSON values with all defaults filled in.

    User code appears only by name and fingerprint. Fields with `compare=False` are decided when the study begins, and
    are kept by whoever resumes it. The other fields repeat the argument of the same name, apart from these.

    Attributes:
        data: The numbers of samples and labels, and digests of both.
        format: The preprocessor.
        model: The candidate models, before encoder selection.
        frozen: Whether encoders are frozen in trials whose learner does not fine-tune them.
        cross_validated: Whether every trial is cross-validated, whatever its learner asks for.
        is_ensemble: Whether the result is a weighted ensemble of trials.
        arguments: The arguments as they were given, for `join`.
        on_cpu: Whether the defaults are those for a CPU.
        is_small: Whether a trial gains little from a second thread.
        selected_models: The models that trials search.
        encoders: The artifact ID of each frozen encoder.
        messages: Sentences for the summary on how the models were selected.
        n_trials: The default number of trials.
        initial_trials: The parameters of the first trials.
        sample_hashes: The fields of `SampleHashes`.
    """

    data: dict[str, Any]
    classes: list[Label]
    format: dict[str, Any]
    algorithm: list[str]
    model: list[str]
    frozen: bool
    augment: dict[str, Any]
    space: dict[str, Any]
    steps: int
    checkpoints: int
    score: str
    recipe: str = DEFAULT_RECIPE
    balanced: bool = False
    cross_validated: bool = False
    is_ensemble: bool = False
    has_custom_model: bool = field(default=False, compare=False)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict, compare=False)
    arguments: dict[str, Any] = field(default_factory=dict, compare=False)
    version: int = field(default=FORMAT_VERSION, compare=False)
    on_cpu: bool = field(default=True, compare=False)
    is_small: bool = field(default=False, compare=False)
    selected_models: list[str] = field(default_factory=list, compare=False)
    encoders: dict[str, str] = field(default_factory=dict, compare=False)
    messages: list[str] = field(default_factory=list, compare=False)
    n_trials: int = field(default=20, compare=False)
    initial_trials: list[dict[str, Any]] = field(default_factory=list, compare=False)
    sample_hashes: dict[str, list[Any]] = field(default_factory=dict, compare=False)

    @classmethod
    def from_store(cls, store: StudyStore) -> StudyConfig:
        if (stored := store.load_config()) is None:
            raise InputError(f"The study {store.study.study_name!r} has not begun. Start it with slamtune.tune.")
        return cls(**migrate_keys(stored))

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def build_trial_spec(self, learner: Learner | type[Learner], model: str | None = None) -> TrialSpec:
        """Return the spec of a trial of `learner`, on `model` or else on the only selected one."""
        return TrialSpec(
            learner.name,
            model or self.selected_models[0],
            frozen=self.frozen and not learner.fine_tunes,
            cross_validated=self.cross_validated or bool(learner.cross_validates),
            uses_unlabeled=bool(learner.uses_unlabeled),
            has_custom_loader=has_custom_loader(learner),
        )

    def get_trial_spec(self, record: TrialRecord) -> TrialSpec:
        """Return a trial's stored spec. Format versions 1 and 2 stored none, so it follows from the learner's name."""
        if record.spec is not None:
            return TrialSpec(**record.spec)
        learner = LEARNERS.get(record.algorithm, Algorithm) if self.cross_validated else Algorithm
        return self.build_trial_spec(learner, record.model)._replace(learner=record.algorithm)

    def check_resumable(self) -> None:
        if self.version < MIN_RESUMABLE_VERSION:
            raise InputError(
                "An earlier slamtune began this study, and its trials cannot be compared with new ones. It still "
                "loads. Continue with slamtune.tune, which starts a new round, or use a new directory."
            )

    def check_matches(self, stored: StudyConfig) -> None:
        """Raise `InputError` unless trials under this configuration can be compared with those under `stored`."""
        stored.check_resumable()
        if differences := self._list_differences(stored):
            raise InputError(
                "This study was started with other arguments, so its trials cannot be compared with new ones:\n"
                + "".join(f"  {line}\n" for line in differences)
                + "Repeat its arguments to resume it, or start a new study in another directory or under another name."
            )

    def _list_differences(self, stored: StudyConfig) -> list[str]:
        old = stored.to_json()
        new = self.to_json()
        names = [declared.name for declared in fields(self) if declared.compare]
        if stored.algorithm != self.algorithm:
            names.remove("space")
        lines = [line for name in names for line in _describe_change(name, old[name], new[name])]
        shared = sorted(self.fingerprints.keys() & stored.fingerprints.keys())
        changed = [key for key in shared if not is_same_fingerprint(self.fingerprints[key], stored.fingerprints[key])]
        return lines or [f"{name} gives other results on the same input" for name in changed]


def _describe_change(name: str, old: Any, new: Any) -> list[str]:
    if name in ("data", "space", "augment"):
        return [line for key in old | new for line in _describe_change(f"{name}: {key}", old.get(key), new.get(key))]
    return [] if old == new else [f"{name} was {_format_value(old)}, and is now {_format_value(new)}"]


def _format_value(value: Any) -> str:
    text = repr(value.get("attributes", value) if isinstance(value, dict) else value)
    return text if len(text) <= 160 else f"{text[:157]}..."
