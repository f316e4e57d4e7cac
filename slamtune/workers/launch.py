"""Launching and supervising workers, in local processes or on an executor."""

import base64
import io
import os
import pickle
import tempfile
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import loky
import numpy as np
import torch

from slamtune.checks import InputError, StorageError
from slamtune.data.cache import is_cached
from slamtune.storage.database import skip_on_outage
from slamtune.storage.location import Location
from slamtune.storage.store import FINISHED_STATES
from slamtune.training import list_usable_gpus
from slamtune.workers.heartbeat import CANCELLED_KEY_PREFIX
from slamtune.workers.job import Job, OpenJob
from slamtune.workers.signals import JobRequeued, exit_on_sigterm, wrap_submitit_handlers
from slamtune.workers.worker import MAX_WORKER_DEATHS, Worker

POLL_SECONDS = 0.25
LOCATION_VARIABLE = "SLAMTUNE_JOB_LOCATION"


class WorkerError(NamedTuple):
    """An exception in a worker. It is returned, not raised, to distinguish it from the death of the worker."""

    pickled_error: bytes
    traceback: str

    def reraise(self) -> NoReturn:
        raise pickle.loads(self.pickled_error) from RuntimeError(f"In a worker:\n{self.traceback}")


def run_workers(open_job: OpenJob, worker_count: int, executor: Any, on_poll: Callable[[], None]) -> None:
    """Run `worker_count` workers until the study is done, replace those that die, and re-raise their exceptions.

    Args:
        open_job: The study to run.
        worker_count: The number of concurrent workers.
        executor: A submitit executor, a Dask client or a `concurrent.futures` executor. None starts local processes,
            which divide the CPU cores among them.
        on_poll: Called after each poll of the study.

    Raises:
        RuntimeError: If workers keep dying and no trial makes progress.
    """
    thread_count = None if executor else max(1, count_cores() // worker_count)
    with Launch(open_job, executor, Worker, thread_count) as launch:
        launch.futures += [launch.start_worker(index) for index in range(worker_count)]
        death_count = max_progress = 0
        while True:
            exited_indices = [index for index, future in enumerate(launch.futures) if future.done()]
            trials = open_job.store.get_trials()
            on_poll()
            if open_job.is_done(trials):
                break
            progress = sum((trial.state in FINISHED_STATES) + len(trial.intermediate_values) for trial in trials)
            if progress > max_progress:
                max_progress = progress
                death_count = 0
            for index in exited_indices:
                try:
                    cause = launch.futures[index].result() or RuntimeError("The worker was interrupted.")
                except Exception as error:
                    cause = error
                if isinstance(cause, WorkerError):
                    cause.reraise()
                death_count += 1
                if death_count > (MAX_WORKER_DEATHS + 1) * worker_count:
                    raise RuntimeError(f"Workers died {death_count} times without reaching a checkpoint.") from cause
                launch.futures[index] = launch.start_worker(index)
            time.sleep(POLL_SECONDS)
        launch.wait_for_workers(timeout=2)


def count_cores() -> int:
    """Return the usable CPU cores: torch's count follows OMP_NUM_THREADS, and loky's follows a container's quota."""
    return min(torch.get_num_threads(), loky.cpu_count())


class Launch(ExitStack):
    """A context manager for a group of workers, which stop when the block ends.

    After an exception, it marks the launch as cancelled in the study, and gives the workers time to requeue their
    trials. Each local worker has a separate process pool, because the death of a process breaks its whole pool.

    Args:
        open_job: The study to run.
        executor: Where to run the workers, or None for local processes.
        worker_class: The class of the workers.
        threads: The number of torch threads of each worker, or None for torch's default.

    Attributes:
        job: The job with this launch's ID.
        futures: The futures of the workers. The caller adds those that `start_worker` returns.
    """

    def __init__(self, open_job: OpenJob, executor: Any, worker_class: type[Worker], threads: int | None):
        super().__init__()
        self.job = replace(open_job.job, launch_id=uuid.uuid4().hex, parent_pid=None if executor else os.getpid())
        self.futures: list[Any] = []
        self._store = open_job.store
        self._executor = executor
        self._worker_options = worker_class, threads

    def start_worker(self, index: int) -> Any:
        """Submit a worker, and return its future. `index` selects its GPU.

        The location may contain a password, and submitit writes arguments to a file. A submitit job therefore inherits
        its location through the environment.
        """
        pickled_job = self._pickled_job
        executor = self._executor or loky.ProcessPoolExecutor(1, timeout=5)
        if self._executor is None:
            self.callback(executor.shutdown, kill_workers=True)
        location = base64.b64encode(cloudpickle.dumps(self.job.location)).decode()
        with ExitStack() as stack:
            if any(base.__module__.startswith("submitit.") for base in type(executor).__mro__):
                os.environ[LOCATION_VARIABLE] = location
                stack.callback(os.environ.pop, LOCATION_VARIABLE)
                location = ""
            return executor.submit(_run_worker, pickled_job, location, *self._worker_options, index, uuid.uuid4().hex)

    def wait_for_workers(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and not all(future.done() for future in self.futures):
            time.sleep(0.05)

    def __exit__(self, *exc_info: Any) -> Any:
        try:
            if exc_info[0] is not None and self.futures:
                with skip_on_outage():
                    self._store.set_system_attribute(f"{CANCELLED_KEY_PREFIX}{self.job.launch_id}", True)
                self.wait_for_workers(timeout=2 * self.job.arguments.heartbeat + 5)
        finally:
            for future in self.futures:
                if not future.done():
                    future.cancel()
            super().__exit__(*exc_info)

    @cached_property
    def _pickled_job(self) -> bytes:
        """The job without its location, which may contain a password."""
        directory = None if self._executor else self.enter_context(tempfile.TemporaryDirectory(prefix="slamtune-"))
        return _pickle_job(replace(self.job, location=Location(None, "")), directory)


def _pickle_job(job: Job, directory: str | None) -> bytes:
    """Pickle `job`, including functions from notebooks. With `directory`, the workers memory-map the samples there."""
    samples = job.arguments.data.samples

    class JobPickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if directory is not None and is_cached(value):
                return np.load, (value.filename, "r")
            if directory is not None and value is samples and not samples.dtype.hasobject:
                path = Path(directory, "samples.npy")
                np.save(path, samples)
                return np.load, (str(path), "r")
            return super().reducer_override(value)

    buffer = io.BytesIO()
    JobPickler(buffer).dump(job)
    return buffer.getvalue()


def _run_worker(
    pickled_job: bytes, location: str, worker_class: type[Worker], threads: int | None, index: int, nonce: str
) -> WorkerError | None:
    """Run a worker in this process. Return its exception, as a RuntimeError if another process may not unpickle it.

    `nonce` makes each call unique, so that Dask does not answer a restart with the cached result of an earlier call.
    """
    try:
        with exit_on_sigterm(), wrap_submitit_handlers():
            if not (location := location or os.environ.get(LOCATION_VARIABLE, "")):
                raise InputError(f"The job lacks {LOCATION_VARIABLE}, the study's location. Have Slurm export it.")
            job: Job = replace(pickle.loads(pickled_job), location=pickle.loads(base64.b64decode(location)))
            if threads:
                torch.set_num_threads(threads)
            gpus = list_usable_gpus() if str(job.arguments.device) in ("None", "auto", "cuda") else []
            worker_class(job.open(f"cuda:{gpus[index % len(gpus)]}" if gpus else None)).run_trials()
    except JobRequeued:
        raise
    except KeyboardInterrupt, SystemExit:
        pass
    except Exception as error:
        is_portable = type(error).__module__ == "builtins" or isinstance(error, InputError | StorageError)
        portable_error = error if is_portable else RuntimeError(f"{type(error).__name__}: {error}")
        return WorkerError(cloudpickle.dumps(portable_error), traceback.format_exc())
    return None
