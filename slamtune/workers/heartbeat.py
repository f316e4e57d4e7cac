"""Worker liveness, and a distributed lock under which a worker claims a trial.

Optuna's heartbeat requires an SQL storage, and fails a dead worker's trial, which slamtune resumes. This one uses only
study attributes, which every storage supports.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import psutil

from slamtune.storage.client import StudyClient
from slamtune.storage.database import skip_on_outage

MAX_MISSED_HEARTBEATS = 6
WORKER_KEY_PREFIX = "worker:"
CANCELLED_KEY_PREFIX = "dismissed:"


class Heartbeat:
    """A context manager that publishes one worker's entry in the study, and reads the entries of the other workers.

    An entry holds the worker's "host", "pid" and "launch", its "heartbeat" interval, a "beat" counter, and the lock
    flag "turn". A worker is dead when its counter has not changed for `MAX_MISSED_HEARTBEATS` intervals on the
    observer's clock, so clocks need no synchronization; or immediately, if its process on the same host has exited.

    Args:
        client: The study.
        interval: Seconds between heartbeats.
        launch_id: The launch that the worker belongs to, if any.
        parent_pid: A process whose exit cancels the worker.
    """

    def __init__(
        self, client: StudyClient, interval: float, launch_id: str | None = None, parent_pid: int | None = None
    ) -> None:
        self.id = uuid.uuid4().hex[:12]
        self._client = client
        self._interval = interval
        self._launch_id = launch_id
        self._entry: dict[str, Any] = {"host": _get_host_id(), "pid": os.getpid(), "beat": 0, "turn": False}
        self._entry |= {"launch": launch_id, "heartbeat": interval}
        self._last_beats: dict[str, tuple[int, float]] = {}
        self._is_cancelled = False
        self._write_lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._send_heartbeats, args=[parent_pid], daemon=True)

    def __enter__(self) -> Self:
        self._write_entry()
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stop_event.set()
        self._thread.join()
        with skip_on_outage():
            self._client.set_system_attribute(WORKER_KEY_PREFIX + self.id, None)

    def check_cancellation(self) -> None:
        """Raise KeyboardInterrupt if the launch was cancelled or the parent process has exited."""
        if self._is_cancelled:
            raise KeyboardInterrupt

    def get_other_workers(self) -> dict[str, dict[str, Any]]:
        """Return the entries of the other live workers, by worker ID."""
        entries = self._client.get_system_attributes(WORKER_KEY_PREFIX)
        return {key: entry for key, entry in entries.items() if entry and key != self.id and self._is_alive(key, entry)}

    def get_peer_ids(self) -> list[str]:
        """Return the IDs of the other live workers of the same launch."""
        entries = self.get_other_workers()
        return [key for key, entry in entries.items() if self._launch_id and entry.get("launch") == self._launch_id]

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the study's lock for the block.

        The worker sets its lock flag, and has the lock if no other flag is set afterwards. Otherwise it clears its flag
        and backs off. If an outage prevents the release, the next heartbeat releases the lock.
        """
        try:
            while True:
                if not self._is_locked_by_other():
                    self._write_entry(turn=True)
                    if not self._is_locked_by_other():
                        break
                    self._write_entry(turn=False)
                time.sleep(random.SystemRandom().uniform(0.02, 0.2))
            yield
        finally:
            with skip_on_outage():
                self._write_entry(turn=False)

    def _is_locked_by_other(self) -> bool:
        return any(entry["turn"] for entry in self.get_other_workers().values())

    def _is_alive(self, worker_id: str, entry: dict[str, Any]) -> bool:
        if entry["host"] == self._entry["host"] and not _is_running(entry["pid"]):
            return False
        beat, changed_at = self._last_beats.get(worker_id, (None, 0.0))
        if beat != entry["beat"]:
            changed_at = time.monotonic()
            self._last_beats[worker_id] = entry["beat"], changed_at
        return time.monotonic() - changed_at < MAX_MISSED_HEARTBEATS * entry["heartbeat"]

    def _write_entry(self, **changes: Any) -> None:
        with self._write_lock:
            self._entry |= {"beat": self._entry["beat"] + 1, **changes}
            self._client.set_system_attribute(WORKER_KEY_PREFIX + self.id, dict(self._entry))

    def _send_heartbeats(self, parent_pid: int | None) -> None:
        """Run the heartbeat thread. After an outage, which delayed the other workers too, restart their timeouts."""
        last_sent_at = time.monotonic()
        while not self._stop_event.wait(self._interval):
            if parent_pid and not _is_running(parent_pid):
                self._is_cancelled = True
            with skip_on_outage():
                self._write_entry()
                if self._launch_id and self._launch_id in self._client.get_system_attributes(CANCELLED_KEY_PREFIX):
                    self._is_cancelled = True
                if time.monotonic() - last_sent_at > 3 * self._interval:
                    self._last_beats.clear()
                last_sent_at = time.monotonic()


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _get_host_id() -> str:
    """Identify the PID namespace: containers may share a host name, but not the start time of their init process."""
    try:
        return f"{socket.gethostname()}@{psutil.Process(1).create_time():.0f}"
    except psutil.Error:
        return uuid.uuid4().hex
