"""The on-disk feature cache, keyed by a hash of each sample and of the network that encoded it."""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar

import numpy as np
import torch

from slamtune.data.cache import get_cache_path, is_owned_by_user

CACHE_ENABLED = ContextVar("caching", default=False)
SCHEMA_VERSION = 2  # part of the file's name
CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_CORRUPT_INDEX", "SQLITE_NOTADB", "SQLITE_READONLY", "SQLITE_ERROR")


@contextmanager
def caching() -> Iterator[None]:
    """Enable the feature cache for the built-in pretrained encoders inside a `with` block.

    Tuning always uses the cache. Prediction uses it only inside this block, and then encodes in the precision of the
    training data.

    Returns:
        A context manager.

    Example:
        >>> from slamtune.encoders import caching
        >>> with caching():
        ...     pass  # result.predict(x) reads and writes the cache here
    """
    with CACHE_ENABLED.set(True):
        yield


def compute_digest(parts: Iterable[bytes | np.ndarray]) -> bytes:
    """Return a 20-byte hash of `parts` that also depends on their boundaries."""
    hasher = hashlib.sha256()
    for part in parts:
        contents = part if isinstance(part, bytes) else part.tobytes()
        hasher.update(len(contents).to_bytes(8))
        hasher.update(contents)
    return hasher.digest()[:20]


class FeatureCache:
    """One SQLite file per network, which several processes may fill at once.

    A corrupt file is deleted and rebuilt. SQLite does not detect damage inside a value, so each row has a checksum.
    If the file cannot be read or written, the features are computed without it.
    """

    def __init__(self, network_digest: bytes) -> None:
        self.path = get_cache_path("features", [network_digest.hex(), SCHEMA_VERSION], ".db")

    def get_or_compute(self, keys: Sequence[bytes], compute: Callable[[list[int]], torch.Tensor]) -> torch.Tensor:
        """Return one row of features for each key, on the CPU. `compute` gets one index for each uncached key."""
        values: dict[bytes, bytes] = {}
        with self._handle_errors(), self._connect() as database:
            database.execute("BEGIN")  # one lock for all queries
            for key in keys:
                for value, checksum in database.execute("SELECT value, checksum FROM features WHERE key = ?", [key]):
                    if isinstance(value, bytes) and zlib.crc32(key + value) == checksum:
                        values[key] = value
        if missing := {key: index for index, key in enumerate(keys) if key not in values}:
            computed = compute(list(missing.values())).numpy(force=True)
            values |= {key: row.astype("<f4").tobytes() for key, row in zip(missing, computed, strict=True)}
            rows = [(key, values[key], zlib.crc32(key + values[key])) for key in missing]
            with self._handle_errors(), self._connect() as database, database:
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
        return torch.from_numpy(np.stack([np.frombuffer(values[key], "<f4") for key in keys]))

    @contextmanager
    def _handle_errors(self) -> Iterator[None]:
        """Suppress file and database errors, and delete the file if an error shows that it is corrupt.

        `CORRUPTION_ERRORS` are what SQLite reports for corrupt pages, a corrupt header and a corrupt schema.
        """
        with suppress(OSError):
            try:
                yield
            except (sqlite3.Error, UnicodeDecodeError) as error:  # text that cannot be decoded has no error code
                if getattr(error, "sqlite_errorname", "SQLITE_CORRUPT") in CORRUPTION_ERRORS:
                    self.path.unlink()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.path.exists():  # closing any descriptor of the file would drop this process's locks on it
            self.path.touch(mode=0o600)
        if not is_owned_by_user(self.path):
            raise PermissionError(self.path)
        with closing(sqlite3.connect(self.path, timeout=30)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, value BLOB, checksum INTEGER)")
            yield database
