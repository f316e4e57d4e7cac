"""A stored study: its labeling rounds, and the metadata that links each round to its artifacts and directory."""

import functools
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from slamtune.checks import InputError
from slamtune.data import PathLike
from slamtune.storage import mirror
from slamtune.storage.artifacts import ArtifactStore
from slamtune.storage.client import StudyClient
from slamtune.storage.database import close_storage, create_study, open_storage, retry_on_outage
from slamtune.storage.files import check_replaceable, wrap_write_errors, write_atomically
from slamtune.storage.location import MANIFEST_FILE, MODEL_FILE, Location, Manifest, find_moved_path
from slamtune.storage.migrations import FORMAT_VERSION, check_version, migrate_version_1_config

FINISHED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)  # the states that count towards n_trials
METADATA_KEY = "slamtune"  # a user attribute, because a rename in the dashboard drops system attributes


class StudyStore(StudyClient):
    """One labeling round of a study. Each round is a separate Optuna study.

    A round is initialized once it has metadata, which holds the format "version", the UUID that all rounds share
    ("id"), the "round" number, the path or URL of the "artifacts", whether that is the default path inside the study
    directory ("own"), and the ID of the artifact with the study's configuration ("settings").

    Attributes:
        previous: The previous round, or None for the first.
        round: The round number, from 1.
        location: The location of this round.
    """

    def __init__(self, study: optuna.Study, location: Location, previous: StudyStore | None = None) -> None:
        super().__init__(study)
        metadata = self._get_metadata()
        self.previous = previous
        self.round: int = metadata.get("round", previous.round + 1 if previous else 1)
        self.location = replace(location, round=self.round)
        self._uuid = metadata.get("id")  # read now, because a rename in the dashboard deletes this Optuna study

    @classmethod
    @retry_on_outage
    def open(cls, location: Location, *, create: bool = False) -> StudyStore:
        """Open round `location.round` of a study, or its latest round. With `create`, create a missing study.

        The UUID in the manifest takes precedence over the name, which the dashboard can change. The manifest is read
        before the metadata, because a concurrent worker writes them in the opposite order.

        Raises:
            InputError: If the study or the round does not exist, or the directory belongs to another study.
        """
        storage = location.storage or (open_storage(location.url) if location.url else mirror.load_storage(location))
        study_uuid, is_initialized = _inspect_directory(location.directory)
        metadata = _get_metadata_by_name(storage)
        first_rounds = [name for name in metadata if metadata[name].get("round", 1) == 1]
        name = location.name or (first_rounds[0] if len(first_rounds) == 1 else "")
        if study_uuid := study_uuid or metadata.get(name, {}).get("id"):
            names = [name for name in metadata if metadata[name].get("id") == study_uuid]
        else:
            names = [name] if name in metadata else []
        if not names and is_initialized:
            raise _make_other_study_error(location.directory)
        if not names and create:
            return cls(create_study(storage, name), location)
        if not names:
            problem = f"no study named {name!r}" if name else f"{len(first_rounds)} studies"
            raise InputError(f"The storage has {problem}. Set name to one of {first_rounds}.")
        store = None
        for name in sorted(names, key=lambda name: metadata[name].get("round", 1)):
            store = cls(optuna.load_study(storage=storage, study_name=name), location, store)
            if store.round == location.round:
                return store
        if store is None or location.round is not None:
            raise InputError(f"The study has no round {location.round}. Set round to a number from 1 to {len(names)}.")
        return store

    @classmethod
    def from_study(cls, study: optuna.Study, directory: PathLike | None) -> StudyStore:
        """Wrap a study that the user has opened. `directory` defaults to the study's directory, or else a new one.

        Raises:
            InputError: If `directory` belongs to another study.
        """
        store = cls(study, Location(None, study.study_name))
        metadata = store._get_metadata()
        if directory is None and metadata.get("own"):
            directory = Path(metadata["artifacts"]).parent
        if directory is not None and ((path := Path(directory).expanduser().resolve()) / MANIFEST_FILE).exists():
            study_uuid, is_initialized = _inspect_directory(path)
            if is_initialized and (not metadata or metadata.get("id") != study_uuid):
                raise _make_other_study_error(path)
            if metadata and (location := Location.find(path)).url:  # `tune` created it, and the user loaded it
                return cls(study, location)
        return cls(study, Location.create(directory, store.storage, None if metadata else study.study_name, None))

    @retry_on_outage
    def create_next_round(self) -> StudyStore:
        self.update_links()
        name = f"{self.location.name}, round {self.round + 1}"
        return StudyStore(create_study(self.storage, name), self.location, self)

    @retry_on_outage
    def open_sibling(self, name: str) -> StudyStore:
        """Open the Optuna study `name` in the same storage. A round of this study shares this study's location."""
        study = optuna.load_study(storage=self.storage, study_name=name)
        metadata = _get_metadata_by_name(self.storage)
        study_uuid = metadata[name].get("id")
        rounds = [other for other in metadata if study_uuid and metadata[other].get("id") == study_uuid]
        previous_names = [other for other in rounds if metadata[other]["round"] == metadata[name]["round"] - 1]
        location = self.location if study_uuid and study_uuid == self._uuid else Location(None, name)
        return StudyStore(study, location, self.open_sibling(previous_names[0]) if previous_names else None)

    def close(self) -> None:
        """Close the connections of a database that was opened from a URL. The study reconnects when it is used."""
        if self.location.storage is None:
            close_storage(self.storage)

    def load_config(self) -> dict[str, Any] | None:
        """Return the study's configuration as JSON values, or None if this round is not initialized."""
        metadata = self._get_metadata()
        if "settings" in metadata:
            return self.artifacts.load_json(metadata["settings"])
        return migrate_version_1_config(self.get_system_attributes()) if metadata else None

    def initialize_round(self, config: dict[str, Any]) -> None:
        """Initialize this round: store `config` as an artifact, and then the metadata that refers to it."""
        metadata = {
            "version": FORMAT_VERSION,
            "id": self.previous._get_metadata()["id"] if self.previous else uuid.uuid4().hex,
            "round": self.round,
            "artifacts": self.artifacts.uri,
            "own": self._locate_artifacts()[1],
            "settings": self.artifacts.save_json("settings", config),
        }
        self.retry_call(lambda: self.study.set_user_attr(METADATA_KEY, metadata))
        mirror.save_study(self.location, self)

    def update_links(self) -> None:
        """Update the links of an initialized round: from the metadata to the artifacts, and from the manifest to it.

        A study of format version 1 gets its metadata here. Its model file has no signature and so could not be
        replaced later; it is renamed.
        """
        metadata = self._get_metadata()
        directory = self.location.directory
        may_have_moved = metadata.get("own") and not self.location.artifacts
        if metadata and "id" not in metadata:
            self.initialize_round(migrate_version_1_config(self.get_system_attributes()))
        elif may_have_moved and self._locate_artifacts() != (metadata["artifacts"], True):
            updated = metadata | {"artifacts": self.artifacts.uri}
            self.retry_call(lambda: self.study.set_user_attr(METADATA_KEY, updated))
        if metadata and directory and not (manifest := Manifest.read(directory)).id:
            with wrap_write_errors():
                if manifest.version == 1 and (directory / MODEL_FILE).exists():
                    (directory / MODEL_FILE).rename(directory / f"round-1-{MODEL_FILE}")
                replace(manifest, version=FORMAT_VERSION, id=self._get_metadata()["id"]).write(directory)

    @functools.cached_property
    def artifacts(self) -> ArtifactStore:
        return ArtifactStore(self._locate_artifacts()[0], create=not self._get_metadata())

    def check_model_file(self) -> None:
        """Raise InputError if the directory's model file is not writable, or slamtune did not write it."""
        if self.location.directory:
            check_replaceable(self.location.directory / MODEL_FILE)

    def save_model(self, content: bytes) -> None:
        """Write the model file, if the study has a directory."""
        if self.location.directory:
            self.check_model_file()
            with wrap_write_errors():
                write_atomically(self.location.directory / MODEL_FILE, content)

    def get_run_options(self) -> dict[str, Any] | None:
        """Return the run options that `tune` stored for workers that join the study."""
        return self.get_system_attributes().get("launch")

    def set_run_options(self, options: dict[str, Any]) -> None:
        self.set_system_attribute("launch", options)

    def get_selection(self) -> dict[str, Any] | None:
        """Return the stored ensemble selection as JSON values, or None if there is none."""
        return self.get_system_attributes().get("outcome")

    def set_selection(self, selection: dict[str, Any]) -> None:
        self.set_system_attribute("outcome", selection)
        mirror.save_study(self.location, self)

    def mirror_trial(self, trial: optuna.Trial, state: TrialState, value: float | None) -> None:
        """Write `trial` with its final `state` and `value` to the directory's mirror, if the study has one."""
        if directory := self.location.mirror_directory:
            mirror.save_trial(directory, self.reload_trial(trial), state, value)

    def _locate_artifacts(self) -> tuple[str, bool]:
        """Return the path or URL of the artifacts, and whether it is the default, which moves with the directory."""
        metadata = self._get_metadata() or (self.previous._get_metadata() if self.previous else {})
        directory = self.location.directory
        if self.location.artifacts is not None:
            return self.location.artifacts, False
        if directory and (not metadata or (metadata["own"] and any(directory.glob("artifacts/*")))):
            return str(directory / "artifacts"), True
        if not metadata:
            raise InputError(f"The study {self.study.study_name!r} was not created by slamtune. Create it with tune.")
        uri = metadata["artifacts"]
        return str(find_moved_path(Path(uri), directory)) if directory and "://" not in uri else uri, metadata["own"]

    @retry_on_outage
    def _get_metadata(self) -> dict[str, Any]:
        """Return the metadata: empty before initialization, and only "artifacts" and "own" in format version 1."""
        if metadata := self.study.user_attrs.get(METADATA_KEY):
            check_version(metadata["version"])
            return metadata
        if "recipe" in (attributes := self.get_system_attributes()):
            return {"artifacts": attributes["artifacts"]["location"], "own": attributes["artifacts"]["own"]}
        return {}


def _get_metadata_by_name(storage: optuna.storages.BaseStorage) -> dict[str, dict[str, Any]]:
    return {study.study_name: study.user_attrs.get(METADATA_KEY, {}) for study in storage.get_all_studies()}


def _inspect_directory(directory: Path | None) -> tuple[str | None, bool]:
    """Return the UUID of the study in `directory`, and whether it is initialized. Format version 1 has no UUID."""
    if directory is None:
        return None, False
    manifest = Manifest.read(directory)
    has_weights = any(directory.glob(MODEL_FILE)) or any(directory.glob("artifacts/trial-*"))
    return manifest.id, bool(manifest.id or (manifest.version == 1 and has_weights))


def _make_other_study_error(directory: Path | None) -> InputError:
    return InputError(
        f"{directory} contains the files of another study, which is not in this storage or was deleted from it. "
        "Pass that study's storage, or choose another directory."
    )
