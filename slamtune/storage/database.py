"""Opening and closing Optuna storages, with retries for concurrent workers and for outages."""

import logging
import random
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from pathlib import Path
from typing import Any

import optuna
from optuna.exceptions import StorageInternalError
from optuna.storages import BaseStorage, RDBStorage
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import NullPool

from slamtune.checks import InputError, StorageError
from slamtune.storage.location import DATABASE_FILE
from slamtune.storage.optuna_internals import unwrap_storage
from slamtune.storage.urls import parse_url, restore_password

OPEN_TIMEOUT_SECONDS = 15.0
OUTAGE_TIMEOUT_SECONDS = 300.0
OPTIONAL_CLIENT_ERRORS = [("grpc", "RpcError"), ("redis", "ConnectionError"), ("redis", "TimeoutError")]
DISK_ERRORS = ("disk is full", "disk I/O error", "No space left")
NON_RETRYABLE_ERRORS = (*DISK_ERRORS, "authentication failed", "no password supplied", "not a database", "readonly")
_should_retry = ContextVar("should_retry", default=True)


def open_storage(storage_url: str) -> BaseStorage:
    """Connect to a database, with retries because workers that create its tables concurrently conflict."""
    url = parse_url(restore_password(storage_url))
    options: dict[str, Any] = {"pool_pre_ping": True}
    if url.get_backend_name() == "sqlite":
        options = {"connect_args": {"timeout": 60}}
        if url.database and Path(url.database).name == DATABASE_FILE:
            _disable_write_ahead_log(url.database)
    elif url.get_backend_name() == "postgresql":
        options["connect_args"] = {"connect_timeout": 10}
    try:
        with _suppress_info_logs("alembic"):  # RDBStorage sets its level and does not restore it
            return _call_with_retries(lambda: RDBStorage(url.render_as_string(False), options), OPEN_TIMEOUT_SECONDS)
    except ImportError as error:
        raise InputError(f"{error.__cause__}. For PostgreSQL, install slamtune's extra 'postgres'.") from None


def _disable_write_ahead_log(path: str) -> None:
    """Return a database that an earlier release left in WAL mode to SQLite's default, the rollback journal.

    WAL mode needs shared memory, which a network file system either lacks or does not share between hosts. With an
    exclusive lock SQLite reads the log without it. A database that is read-only or in use keeps its mode.
    """
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=0)) as connection:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = DELETE;")


def create_study(storage: BaseStorage, name: str) -> optuna.Study:
    """Create the study `name`, or load it if another worker has created it."""
    with _suppress_info_logs("optuna"):
        return optuna.create_study(storage=storage, study_name=name, direction="minimize", load_if_exists=True)


def close_storage(storage: BaseStorage) -> None:
    """Close a database's connections, which on Windows prevent the deletion of its file. `storage` remains usable."""
    if isinstance(backend := unwrap_storage(storage), RDBStorage):
        backend.scoped_session.remove()
        backend.engine.dispose()
        if backend.engine.name == "sqlite" and (path := backend.engine.url.database):
            backend.engine.pool = NullPool(partial(sqlite3.connect, path, timeout=60), dialect=backend.engine.dialect)


def retry_on_outage[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate an idempotent `function` so that it is retried for up to `OUTAGE_TIMEOUT_SECONDS`."""
    return wraps(function)(lambda *args, **kwargs: _call_with_retries(lambda: function(*args, **kwargs)))


@contextmanager
def skip_on_outage() -> Iterator[None]:
    """Run a best-effort block: disable retries, and leave the block silently if the storage fails."""
    with _should_retry.set(False), suppress(StorageError):
        yield


def _call_with_retries[T](action: Callable[[], T], timeout: float = OUTAGE_TIMEOUT_SECONDS) -> T:
    """Return `action()`. Retry storage errors with exponential backoff, for `timeout` seconds from the first.

    Raises:
        StorageError: If the timeout expires, the error is permanent, or retries are disabled.
    """
    deadline = None
    delay = 0.1
    while True:
        try:
            return action()
        except _get_outage_errors() as error:
            cause = error.__cause__ or error
            details = cause.details() if hasattr(cause, "details") else getattr(cause, "orig", cause)
            reason = str(details).strip().partition("\n")[0]
            deadline = deadline or time.monotonic() + timeout
            is_permanent = any(message in reason for message in NON_RETRYABLE_ERRORS)
            if is_permanent or time.monotonic() > deadline or not _should_retry.get():
                raise StorageError(
                    f"The study's database failed: {reason}. No finished trial is lost. Fix the cause and run again."
                ) from None
        time.sleep(random.SystemRandom().uniform(0.5, 1) * delay)
        delay = min(2 * delay, 3)


def _get_outage_errors() -> tuple[type[Exception], ...]:
    """Return the exception types of an outage, including those of the optional clients that are already imported."""
    optional = [getattr(sys.modules[module], name) for module, name in OPTIONAL_CLIENT_ERRORS if module in sys.modules]
    return (StorageInternalError, SQLAlchemyError, *optional)


@contextmanager
def _suppress_info_logs(logger_name: str) -> Iterator[None]:
    """Raise the logger's level to WARNING, and restore it afterwards, also if the block changed it."""
    logger = logging.getLogger(logger_name)
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)
