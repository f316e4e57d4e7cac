"""Mutual exclusion between processes that write one path."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from slamtune.terminal import print_message


@contextmanager
def acquire_lock(path: Path) -> Iterator[None]:
    """Wait until no other process holds the lock for `path`. The lock ends with its process."""
    path = path.resolve()
    lock = filelock.FileLock(path.with_name(f".{path.name.lstrip('.')}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print_message(f"Waiting for another command that is writing in {path.parent}.")
        lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):  # filelock retries if its file was unlinked; Windows refuses to unlink it
            Path(lock.lock_file).unlink()
        lock.release()
