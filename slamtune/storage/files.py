"""Atomic file writes, and checks that protect the user's files from being overwritten."""

import mmap
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slamtune.checks import InputError, StorageError

SIGNATURE = "Written by slamtune"  # in the metadata of every file that slamtune may overwrite


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file that `path` resolves to. An existing file keeps its permission bits and its symbolic links."""
    target = path.resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            with suppress(OSError):  # `target` is new, or its file system has no permission bits
                shutil.copymode(target, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_replaceable(path: Path) -> None:
    """Raise InputError unless `path` is writable, and is either new or a file with slamtune's signature."""
    check_writable(path)
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if content.find(SIGNATURE.encode()) >= 0:
                return
    if path.exists():
        raise InputError(f"{path} exists, and slamtune did not write it. Move it away, or choose another path.")


def check_writable(path: Path) -> None:
    """Raise InputError, with the cause and its fix, if `write_atomically` cannot or should not write `path`."""
    try:
        with suppress(FileNotFoundError):
            path.stat()
    except OSError as error:  # such as a file instead of a parent directory, or a name that is too long
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    directory = path.resolve().parent
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a directory. Give the path of a file.")
    if not directory.is_dir():
        problem = f"the directory {directory} does not exist. Create it"
    elif not os.access(directory, os.W_OK):
        problem = f"the directory {directory} is read-only. Change its permissions"
    elif path.exists() and not os.access(path, os.R_OK | os.W_OK):
        problem = "it lacks read or write permission. Change its permissions"
    else:
        return
    raise InputError(f"Cannot write {path}: {problem}, or choose another path.")


@contextmanager
def wrap_write_errors() -> Iterator[None]:
    """Convert any exception to StorageError, to distinguish a failing disk or bucket from an error in a trial."""
    try:
        yield
    except Exception as error:
        raise StorageError(
            f"Cannot write the study's files: {error}. No finished trial is lost. Free disk space, or make the "
            "artifact store reachable from this host (see artifacts=), and run again."
        ) from error
