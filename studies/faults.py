"""Inject faults into the workers, the database and the disk of a running study, and check that it ends consistent.

A consistent study has exactly n_trials finished trials, none running or failed, no duplicate hyperparameters, and a
best model that loads. The full disk is a small tmpfs if this process may mount one, and a file size limit otherwise.
"""

import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Barrier
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from optuna.trial import FrozenTrial, TrialState

import slamtune
from slamtune.scores import Outputs, Score, compute_calibrated_slam
from studies import common
from studies.postgres import Postgres

HEARTBEAT_SECONDS = 0.5
WORKER_TIMEOUT_SECONDS = 900
STORAGE_ERROR_EXIT_CODE = 3
OWNER_KEY = "slamtune:owner"
FORKSERVER = multiprocessing.get_context("forkserver")
FORKSERVER.set_forkserver_preload(["slamtune.tuning", "matplotlib.figure", "optuna_dashboard", "psycopg"])


def build_synthetic_data() -> slamtune.Data:
    """Return two separable Gaussian classes: 200 samples with 4 features, of which 4 are labeled."""
    x = np.random.default_rng(0).normal(size=(200, 4)) + 3 * (np.arange(200) % 2)[:, None]
    return slamtune.Data.from_arrays(x, np.r_[0, 1, 0, 1, [-1] * 196])


@dataclass
class DistributedStudy:
    """A study whose worker processes each call `tune` independently, as they would on separate hosts.

    Attributes:
        url: The URL of a PostgreSQL database, or None for SQLite.
    """

    directory: Path
    url: str | None
    n_trials: int
    heartbeat_seconds: float = HEARTBEAT_SECONDS

    def start_worker(self, barrier: Barrier | None = None, max_file_bytes: int | None = None) -> BaseProcess:
        """Start a worker that first waits at `barrier`, and cannot write a file larger than `max_file_bytes`."""
        process = FORKSERVER.Process(target=self._run_worker, args=(barrier, max_file_bytes), daemon=True)
        process.start()
        return process

    def load_trials(self) -> list[FrozenTrial]:
        """Return the stored trials, or an empty list if the study does not exist yet."""
        with suppress(slamtune.InputError):
            return slamtune.load_study(self.directory, storage=self.url).trials
        return []

    @contextmanager
    def start_paused_workers(self, worker_count: int) -> Iterator[list[BaseProcess]]:
        """Start workers, and block them at the third checkpoint of their first trials until the context exits."""
        pause_file = self.directory / "pause"
        pause_file.touch()
        workers = [self.start_worker() for _ in range(worker_count)]
        while not any(trial.intermediate_values for trial in self.load_trials()):
            assert all(worker.is_alive() for worker in workers), "a worker exited before the first checkpoint"
            time.sleep(0.02)
        yield workers
        pause_file.unlink()

    @contextmanager
    def lock_sqlite(self) -> Iterator[None]:
        """Hold SQLite's exclusive lock. A worker that was suspended while holding it would block all others."""
        with closing(sqlite3.connect(self.directory / "study.db", timeout=60)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield
            time.sleep(0.05)

    def check_consistency(self) -> dict[str, int]:
        """Assert that the study is consistent, and return the numbers of finished and of reclaimed trials."""
        result = slamtune.load(self.directory, storage=self.url)
        trials = result.study.trials
        assert len(trials) == self.n_trials
        assert all(trial.state in (TrialState.COMPLETE, TrialState.PRUNED) for trial in trials)
        assert len({tuple(sorted(trial.params.items())) for trial in trials}) == self.n_trials
        assert result.best_score == result.study.best_value == result.checkpoints["score"].min()
        assert result.predict(np.array([[0.0] * 4, [3.0] * 4])).tolist() == [0, 1]
        reclaimed_count = sum(trial.system_attrs[OWNER_KEY]["deaths"] > 0 for trial in trials)
        return {"finished": len(trials), "trials taken over": reclaimed_count}

    def _run_worker(self, barrier: Barrier | None, max_file_bytes: int | None) -> None:
        torch.set_num_threads(1)
        if max_file_bytes:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
        if barrier:
            barrier.wait()
        try:
            slamtune.tune(
                build_synthetic_data(),
                "fixmatch",
                n_trials=self.n_trials,
                steps=100,
                score=self._compute_score,
                directory=self.directory,
                storage=self.url,
                heartbeat=self.heartbeat_seconds,
                progress=False,
            )
        except slamtune.StorageError:
            raise SystemExit(STORAGE_ERROR_EXIT_CODE) from None

    def _compute_score(self, outputs: Outputs) -> Score:
        """Return the default score. At the third checkpoint, first wait until the pause file is deleted."""
        while outputs.checkpoint == 3 and (self.directory / "pause").exists():
            time.sleep(0.02)
        return compute_calibrated_slam(outputs)


def join_workers(workers: Sequence[BaseProcess], expected_exit_code: int = 0) -> None:
    for worker in workers:
        worker.join(WORKER_TIMEOUT_SECONDS)
        assert worker.exitcode == expected_exit_code, f"exit code {worker.exitcode}, expected {expected_exit_code}"


def start_concurrently(study: DistributedStudy, postgres: Postgres | None, quick: bool) -> None:
    """Let many workers create the study at the same instant."""
    study.heartbeat_seconds = 5
    worker_count = 4 if quick else 16
    barrier = FORKSERVER.Barrier(worker_count)
    join_workers([study.start_worker(barrier) for _ in range(worker_count)])


def kill_workers(study: DistributedStudy, postgres: Postgres | None, quick: bool) -> None:
    """Repeatedly send SIGKILL to one of two workers at a random time, and replace it."""
    if not quick:
        study.n_trials *= 5
    with study.start_paused_workers(2) as workers:
        rng = random.Random(0)
    for _ in range(4 if quick else 50):
        time.sleep(rng.uniform(0, 0.6))
        index = rng.randrange(len(workers))
        assert quick or workers[index].is_alive(), "the study finished before the last kill"
        workers[index].kill()
        workers[index].join()
        workers[index] = study.start_worker()
    join_workers(workers)


def suspend_worker(study: DistributedStudy, postgres: Postgres | None, quick: bool) -> None:
    """Suspend a worker during a trial, and resume it after a second worker has reclaimed and finished that trial."""
    with study.start_paused_workers(1) as (suspended_worker,), nullcontext() if postgres else study.lock_sqlite():
        assert suspended_worker.pid is not None
        os.kill(suspended_worker.pid, signal.SIGSTOP)
    (trial,) = study.load_trials()
    first_owner_id = trial.system_attrs[OWNER_KEY]["id"]
    second_worker = study.start_worker()
    while (trial := study.load_trials()[trial.number]).state == TrialState.RUNNING:
        time.sleep(0.1)
    assert trial.system_attrs[OWNER_KEY]["id"] != first_owner_id, "the second worker did not reclaim the trial"
    os.kill(suspended_worker.pid, signal.SIGCONT)
    join_workers([suspended_worker, second_worker])


def restart_database(study: DistributedStudy, postgres: Postgres | None, quick: bool) -> None:
    """Stop the database for eight heartbeats. SQLite has no server to stop, so its file is locked instead."""
    with ExitStack() as outage:
        with study.start_paused_workers(2) as workers:
            if postgres:
                postgres.stop()
                outage.callback(postgres.start)
            else:
                outage.enter_context(study.lock_sqlite())
        time.sleep(8 * HEARTBEAT_SECONDS)
    join_workers(workers)


def fill_disk(study: DistributedStudy, postgres: Postgres | None, quick: bool) -> None:
    """Fill the disk after two trials. The next worker must fail without changing them, and the study must resume."""
    total_trials = study.n_trials
    study.n_trials = 2
    join_workers([study.start_worker()])
    study.n_trials = total_trials
    expected_trials = study.load_trials()
    padding_file = study.directory / "padding"
    is_tmpfs = study.directory.is_mount()
    if is_tmpfs:
        with suppress(OSError):
            padding_file.write_bytes(bytes(2**26))
    join_workers([study.start_worker(max_file_bytes=None if is_tmpfs else 1000)], STORAGE_ERROR_EXIT_CODE)
    padding_file.unlink(missing_ok=True)
    assert study.load_trials()[:2] == expected_trials
    join_workers([study.start_worker()])


@contextmanager
def mount_tmpfs(directory: Path) -> Iterator[None]:
    """Mount a tmpfs of 16 MB on `directory`. Do nothing if this process is not permitted to."""
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", directory], capture_output=True)
    try:
        yield
    finally:
        if mount.returncode == 0:
            subprocess.run(["umount", "--lazy", directory], check=True)


FAULTS = {  # by their names in faults.csv
    "stampede": start_concurrently,
    "kills": kill_workers,
    "freeze": suspend_worker,
    "restart": restart_database,
    "full_disk": fill_disk,
}


def run_with_fault(fault: str, postgres: Postgres | None, *, quick: bool) -> dict:
    """Run and check a study with one of FAULTS, on SQLite if `postgres` is None. `quick` selects the tests' size."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if fault == "full_disk" and not quick:
            stack.enter_context(mount_tmpfs(directory))
        url = postgres.create_database() if postgres else None
        study = DistributedStudy(directory, url, n_trials=6 if quick else 24)
        FAULTS[fault](study, postgres, quick)
        row = {"fault": fault, "storage": "PostgreSQL" if postgres else "SQLite", "tmpfs": directory.is_mount()}
        return row | study.check_consistency()


def main() -> None:
    args = common.build_parser(__doc__).parse_args()
    with Postgres() as postgres:
        rows = [run_with_fault(fault, server, quick=False) for fault in FAULTS for server in (None, postgres)]
    common.save_table(pd.DataFrame(rows), args.out, "faults")


if __name__ == "__main__":
    main()
