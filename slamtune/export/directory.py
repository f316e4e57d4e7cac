"""Atomic replacement of an export's directory, which never overwrites a file that the user has added or edited."""

import ctypes
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slamtune.checks import InputError
from slamtune.storage.files import SIGNATURE, write_atomically
from slamtune.storage.locks import acquire_lock

CHECKSUM_FILE = "checksums.json"
DESCRIPTION_FILE = "model.json"  # without it, an export does not load
CONFLICT_HINT = "Move it away, or export to another directory."
AT_FDCWD = -100
RENAME_EXCHANGE = 2  # RENAME_SWAP on macOS
Checksums = dict[str, list[str]]  # by path: the SHA-256 of each version of the file that slamtune may have left there


@contextmanager
def replace_export(directory: Path) -> Iterator[Path]:
    """Yield an empty directory, whose files become the export in `directory` if the block ends without an error."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a directory to export to.")
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        is_fixed = directory.exists() and (directory.is_mount() or not os.access(directory.parent, os.W_OK))
        staging = (directory if is_fixed else directory.parent) / f".{directory.name}.slamtune-partial"
        with acquire_lock(staging):
            _check_unedited(directory)  # before the slow part
            shutil.rmtree(staging, ignore_errors=True)  # of an export that was killed
            staging.mkdir()
            try:
                yield staging
                _install_export(staging, directory)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        hint = "Free disk space or choose another directory."
        raise InputError(f"Cannot write the export to {directory}: {error}. {hint}") from error


def _install_export(staging: Path, directory: Path) -> None:
    """Move the files of `staging` to `directory`: atomically if that is possible, and otherwise one by one."""
    paths = sorted(path for path in staging.rglob("*") if path.is_file())
    checksums = {path.relative_to(staging).as_posix(): [_hash_file(path)] for path in paths}
    for path in paths:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    _write_checksums(staging, checksums)
    previous = _check_unedited(directory)
    for name in checksums.keys() - previous.keys():
        if os.path.lexists(directory / name):
            raise InputError(f"{directory / name} exists, and no {CHECKSUM_FILE} lists it. {CONFLICT_HINT}")
    if not directory.exists():
        staging.rename(directory)
    elif not (previous and _exchange_directories(staging, directory, previous)):
        _replace_files(staging, directory, checksums, previous)


def _check_unedited(directory: Path) -> Checksums:
    """Return the checksums of the export in `directory`, if there is one.

    Raises:
        InputError: If a file was edited, or if the checksum file is invalid or lists a path outside `directory`.
    """
    path = directory / CHECKSUM_FILE
    if not path.exists():
        return {}
    checksums = None
    with suppress(ValueError, LookupError, TypeError):
        checksums = json.loads(path.read_bytes())[SIGNATURE]
    if not isinstance(checksums, dict) or any(Path(name).anchor or ".." in Path(name).parts for name in checksums):
        raise InputError(f"{path} exists, and slamtune did not write it. {CONFLICT_HINT}")
    for name, digests in checksums.items():
        if (directory / name).exists() and _hash_file(directory / name) not in digests:
            raise InputError(f"{directory / name} was edited after it was exported. {CONFLICT_HINT}")
    return checksums


def _exchange_directories(staging: Path, directory: Path, previous: Checksums) -> bool:
    """Link the user's files into `staging`, and swap the two in one system call. Return whether that was possible."""
    if sys.platform not in ("linux", "darwin") or staging.parent == directory or Path.cwd().is_relative_to(directory):
        return False

    def list_excluded(parent: str, names: list[str]) -> list[str]:
        paths = {name: Path(parent, name).relative_to(directory).as_posix() for name in names}
        return [name for name, path in paths.items() if path in {CHECKSUM_FILE, *previous} or name == "__pycache__"]

    try:
        shutil.copytree(directory, staging, True, list_excluded, copy_function=os.link, dirs_exist_ok=True)
        libc = ctypes.CDLL(None)
        if sys.platform == "darwin":
            return libc.renamex_np(bytes(staging), bytes(directory), RENAME_EXCHANGE) == 0
        return libc.renameat2(AT_FDCWD, bytes(staging), AT_FDCWD, bytes(directory), RENAME_EXCHANGE) == 0
    except OSError, AttributeError:
        return False


def _replace_files(staging: Path, directory: Path, checksums: Checksums, previous: Checksums) -> None:
    """Replace the files one by one. If interrupted, the export fails to load instead of mixing two models."""
    _write_checksums(directory, previous | {name: [*previous.get(name, []), *new] for name, new in checksums.items()})
    for name in [DESCRIPTION_FILE, *(previous.keys() - checksums.keys())]:
        (directory / name).unlink(missing_ok=True)
    for name in sorted(checksums, key=lambda name: name == DESCRIPTION_FILE):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(directory / name)
    _write_checksums(directory, checksums)


def _write_checksums(directory: Path, checksums: Checksums) -> None:
    write_atomically(directory / CHECKSUM_FILE, json.dumps({SIGNATURE: checksums}, indent=1).encode())


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
