"""An on-disk cache of expensive arrays, which every process memory-maps."""

import hashlib
import json
import mmap
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import platformdirs
import psutil

from slamtune.checks import InputError

CACHE_VARIABLE = "SLAMTUNE_CACHE"
PARTIAL_NAME = re.compile(r"\.(?:(?P<host>[0-9a-f]{16})-(?P<pid>\d+)-)?[0-9a-f]{32}\.partial")
PARTIAL_TIMEOUT_SECONDS = 86_400  # since the last write, if the writing process is on another host
Allocate = Callable[[tuple[int, ...], Any], np.ndarray]


def load_cached_array(source: Any, version: Any, fill: Callable[[Allocate], object]) -> np.memmap:
    """Return the cached array for `version` of `source`, memory-mapped and read-only.

    On a cache miss, create it with `fill` and remove the other versions of `source`.

    Args:
        source: A JSON value or path that identifies the input.
        version: A JSON value that changes whenever the input does.
        fill: Writes the values into an array that it gets by calling its argument with a shape and a dtype.
    """
    stem = _hash_json(source)
    path = get_cache_path(stem, version, ".npy")
    _remove_files(path.parent, PARTIAL_NAME, _is_abandoned)
    with suppress(OSError, ValueError, EOFError):  # the file is missing or truncated
        if is_owned_by_user(path):
            return np.load(path, "r")
    _write_array(path, fill)
    _remove_files(path.parent, re.compile(rf"{stem}-[0-9a-f]{{16}}\.npy"), lambda other: other != path)
    return np.load(path, "r")


def get_cache_path(stem: str, version: Any, suffix: str) -> Path:
    """Return the path of a cache file. It depends on the user ID, so that users can share a cache directory."""
    directory = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("slamtune")).resolve()
    user_id = os.getuid() if hasattr(os, "getuid") else None
    return directory / f"{stem}-{_hash_json([version, user_id])}{suffix}"


def is_cached(value: object) -> TypeGuard[np.memmap]:
    """Return whether `value` is an unsliced cached array whose file still exists, so another process can map it."""
    path = getattr(value, "filename", "") if isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap) else ""
    return str(path).endswith(".npy") and Path(path).exists()


def is_owned_by_user(path: Path) -> bool:
    """Return whether the current user owns `path`; always True on a platform without user IDs."""
    return not hasattr(os, "getuid") or path.lstat().st_uid == os.getuid()


def _write_array(path: Path, fill: Callable[[Allocate], object]) -> None:
    """Write the array atomically, to a file that only the current user can read at any time."""
    directory = path.parent
    partial_path = directory / f".{_hash_json(socket.gethostname())}-{os.getpid()}-{uuid.uuid4().hex}.partial"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial_path.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        problem = f"Cannot write the cache in {directory}: {error.strerror}"
        raise InputError(f"{problem}. Set {CACHE_VARIABLE} to another directory.") from None

    def allocate_array(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        if (size := np.prod(shape, dtype=float) * np.dtype(dtype).itemsize) > shutil.disk_usage(directory).free:
            problem = f"The cache needs {size / 1e9:.1f} GB, more than is free in {directory}"
            raise InputError(f"{problem}. Set {CACHE_VARIABLE} to a directory with more space, or reduce image_size.")
        return np.lib.format.open_memmap(partial_path, "w+", dtype, shape)

    try:
        fill(allocate_array)
        with partial_path.open("r+b") as file:
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        with suppress(OSError):  # Windows cannot delete a file that is still mapped; a later call removes it
            partial_path.unlink()


def _remove_files(directory: Path, name_pattern: re.Pattern[str], is_stale: Callable[[Path], bool]) -> None:
    for path in directory.glob("*"):
        with suppress(OSError):
            if name_pattern.fullmatch(path.name) and is_owned_by_user(path) and is_stale(path):
                path.unlink()


def _is_abandoned(path: Path) -> bool:
    """Return whether the process that was writing the partial file `path` has exited or timed out."""
    writer = PARTIAL_NAME.fullmatch(path.name)
    if writer and writer["host"] == _hash_json(socket.gethostname()):
        return not psutil.pid_exists(int(writer["pid"]))
    return time.time() - path.stat().st_mtime > PARTIAL_TIMEOUT_SECONDS


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:16]
