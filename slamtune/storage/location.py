"""The location of a study: its directory, its storage and its artifacts. docs/studies.md describes the layout."""

import json
import os
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from optuna.storages import BaseStorage

from slamtune.checks import InputError
from slamtune.data import PathLike
from slamtune.storage.files import write_atomically
from slamtune.storage.migrations import FORMAT_VERSION, check_version
from slamtune.storage.urls import STORAGE_VARIABLE, parse_url, remove_password
from slamtune.terminal import print_message

MANIFEST_FILE = "slamtune.json"
MODEL_FILE = "model.safetensors"
DATABASE_FILE = "study.db"
MIRROR_DIRECTORY = "trials"
EMBEDDED = "embedded"
MIRRORED = "mirrored"
type OptionalPath = PathLike | None
type StorageLike = str | BaseStorage | None


@dataclass(frozen=True)
class Manifest:
    """The contents of a study directory's slamtune.json.

    Attributes:
        version: The format version.
        name: The name of the study at its creation.
        storage: The storage descriptor: `EMBEDDED` for the directory's SQLite database, `MIRRORED` for a storage
            object, or else a URL without its password.
        id: The UUID of the study, once it is initialized. Unlike the name, the dashboard cannot change it.
    """

    version: int
    name: str
    storage: str
    id: str | None = None

    @classmethod
    def read(cls, directory: Path) -> Manifest:
        """Return the manifest of `directory`. Raise InputError if it is missing, invalid or of a newer version."""
        if not (path := directory / MANIFEST_FILE).is_file():
            raise InputError(f"{directory} holds no study: it has no {MANIFEST_FILE}. Pass a study directory.")
        try:
            fields = json.loads(path.read_bytes())
            check_version(fields["version"])
            return cls(**fields)
        except json.JSONDecodeError, UnicodeError, LookupError, TypeError:
            raise InputError(f"{path} is not a valid study manifest. Restore it, or use another directory.") from None

    def write(self, directory: Path) -> None:
        write_atomically(directory / MANIFEST_FILE, json.dumps(asdict(self), indent=2).encode())


@dataclass(frozen=True)
class Location:
    """Where to find a study. With neither `url` nor `storage`, it is read from the mirror in `directory`.

    Attributes:
        directory: The study directory, if this process has one.
        name: The name of the study, or "" for the only study in the storage.
        url: The database URL.
        storage: The user's storage object.
        artifacts: The path or URL of the artifacts on this host, if the user passed one.
        round: The number of the labeling round, or None for the latest.
    """

    directory: Path | None
    name: str
    url: str | None = None
    storage: BaseStorage | None = None
    artifacts: str | None = None
    round: int | None = None

    @property
    def mirror_directory(self) -> Path | None:
        """The directory of this round's JSON mirror. Only a storage object has one, because it has no URL."""
        if self.storage is None or self.directory is None:
            return None
        return self.directory / MIRROR_DIRECTORY / ("" if self.round == 1 else f"round-{self.round}")

    @classmethod
    def create(cls, directory: OptionalPath, storage: StorageLike, name: str | None, artifacts: OptionalPath) -> Self:
        """Create a study directory with its manifest, or check that an existing one matches `storage` and `name`.

        Existing files are listed before the manifest is looked up, because a concurrent worker writes it first.

        Raises:
            InputError: If `directory` is not writable, has a conflicting file, or belongs to another study.
        """
        descriptor = _describe_storage(storage)
        path = _create_run_directory() if directory is None else Path(directory).expanduser().resolve()
        existing = {file for file in (MODEL_FILE, DATABASE_FILE, MIRROR_DIRECTORY) if os.path.lexists(path / file)}
        if not os.path.lexists(path / MANIFEST_FILE):
            descriptor = descriptor or _describe_storage(os.environ.get(STORAGE_VARIABLE)) or EMBEDDED
            storage_file = {EMBEDDED: DATABASE_FILE, MIRRORED: MIRROR_DIRECTORY}.get(descriptor)
            if conflicts := existing.intersection([MODEL_FILE, storage_file]):
                raise InputError(f"The study would overwrite {path / min(conflicts)}. Choose another directory.")
            default_name = path.name if directory is not None or descriptor == EMBEDDED else "slamtune"
            try:
                path.mkdir(parents=True, exist_ok=True)
                Manifest(FORMAT_VERSION, name or default_name, descriptor).write(path)
            except OSError as error:
                raise InputError(f"Cannot write to {path}: {error.strerror}. Choose another directory.") from None
        manifest = Manifest.read(path)
        stored = _relocate_sqlite_url(manifest.storage, path)
        is_other_storage = descriptor != stored if descriptor else stored == MIRRORED
        if is_other_storage or name not in (None, manifest.name):
            description = {EMBEDDED: "its embedded database", MIRRORED: "a storage object"}.get(stored, stored)
            raise InputError(
                f"{path} belongs to the study {manifest.name!r} in {description}. "
                "Pass that name and storage to resume it, or choose another directory."
            )
        return cls.find(path, storage, None, artifacts)

    @classmethod
    def find(
        cls, path: OptionalPath, storage: StorageLike = None, name: str | None = None, artifacts: OptionalPath = None
    ) -> Self:
        """Locate an existing study by `path`, a directory or a URL, or else by `storage` or `SLAMTUNE_STORAGE`.

        Raises:
            InputError: If the directory has no valid manifest, or there is neither a directory nor a storage.
        """
        if artifacts is not None:
            artifacts = str(artifacts) if "://" in str(artifacts) else str(Path(artifacts).expanduser().resolve())
        if path is None or "://" in str(path):
            location = cls(None, name or "", artifacts=artifacts)
            if not (storage := storage or str(path or os.environ.get(STORAGE_VARIABLE, ""))):
                raise InputError(f"Pass a study directory or a storage URL, or set {STORAGE_VARIABLE}.")
        else:
            directory = Path(path).expanduser().resolve()
            manifest = Manifest.read(directory)
            location = cls(directory, name or manifest.name, artifacts=artifacts)
            embedded_url = f"sqlite:///{directory / DATABASE_FILE}".replace("%", "%25").replace("?", "%3F")
            stored = _relocate_sqlite_url(manifest.storage, directory)
            storage = storage or {EMBEDDED: embedded_url, MIRRORED: None}.get(stored, stored)
        return replace(location, url=storage) if isinstance(storage, str) else replace(location, storage=storage)


def find_moved_path(path: Path, directory: Path) -> Path:
    """Return `path`, or its new location if it no longer exists because it was moved along with `directory`."""
    candidates = [path, *(directory.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))]
    return next(filter(os.path.exists, candidates), path)  # unlike `Path.exists`, it never raises


def _relocate_sqlite_url(descriptor: str, directory: Path) -> str:
    """Apply `find_moved_path` to the database of an SQLite URL. Return any other storage descriptor unchanged."""
    if not descriptor.startswith("sqlite") or not (url := parse_url(descriptor)).database:
        return descriptor
    return url.set(database=str(find_moved_path(Path(url.database), directory))).render_as_string()


def _describe_storage(storage: StorageLike) -> str | None:
    """Return the value of `Manifest.storage` for `storage`, or None if no storage is given."""
    if isinstance(storage, BaseStorage):
        return MIRRORED
    if not isinstance(storage, str | None):
        raise InputError(f"storage must be a database URL or an Optuna storage, not {type(storage).__name__}.")
    return remove_password(storage) if storage else None


def _create_run_directory() -> Path:
    Path("slamtune-runs").mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir="slamtune-runs")).resolve()
    print_message(f"Saving this study in {directory}")
    return directory
