"""The default way to run a study: in this process, with extra worker processes where they save time.

The study does not depend on the number of workers or on their timing. The pruner compares a trial only with
lower-numbered trials, and waits until those have reached the same step. The sampler sees only trials that cannot run
concurrently with the new one. A worker waits only for peers: the live workers of the same launch.
"""

import copy
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil
from optuna.trial import FrozenTrial, TrialState

from slamtune.data.cache import is_cached
from slamtune.storage.client import StudyClient
from slamtune.storage.optuna_internals import StudyView
from slamtune.storage.record import StopReason
from slamtune.storage.store import FINISHED_STATES
from slamtune.workers.job import OpenJob
from slamtune.workers.launch import Launch, count_cores
from slamtune.workers.worker import ClaimedRun, Worker

MAX_CONCURRENT_TRIALS = 4
MIN_REMAINING_STEPS = 2000  # training steps that amortize the start-up time of a worker process
WORKER_MEMORY_BYTES = 3 * 2**29
MAX_COPY_BYTES = 2**31


def run_locally(
    open_job: OpenJob, on_step: Callable[[int, int], None], on_trial: Callable[[], None], *, single_process: bool
) -> None:
    """Run the study in this process, and in extra worker processes where they do not change the result.

    Extra workers need trials that are long (not cross-validated), use one core each, and run no user code. The study
    continues if one dies or cannot start: for lack of disk space for the samples (OSError), or because a daemon
    process cannot have children (AssertionError).

    Args:
        open_job: The study to run.
        on_step: Called with the trial number and the step after each training step in this process.
        on_trial: Called after each trial in this process, and after each poll while it is idle.
        single_process: Whether to start no extra workers.
    """
    has_user_code = open_job.context.config.has_custom_model or open_job.job.has_custom_code
    if has_user_code or open_job.context.config.cross_validated or not open_job.context.uses_one_core:
        Worker(open_job, on_step).run_trials(on_trial)
        return
    with Launch(open_job, None, DeterministicWorker, threads=1) as launch:
        with suppress(OSError, AssertionError):
            for index in range(0 if single_process else count_extra_workers(open_job)):
                launch.futures.append(launch.start_worker(index))

        def check_workers() -> None:
            for future in launch.futures:
                if future.done() and future.exception() is None and (error := future.result()):
                    error.reraise()
            on_trial()

        in_process_job = open_job._replace(job=replace(launch.job, parent_pid=None))
        DeterministicWorker(in_process_job, on_step).run_trials(check_workers)


def count_extra_workers(open_job: OpenJob) -> int:
    """Return how many worker processes the cores, the free memory and the remaining trials justify."""
    remaining_trials = open_job.n_trials - len(open_job.store.get_trials(FINISHED_STATES))
    remaining_steps = remaining_trials * open_job.context.config.steps
    samples = open_job.job.arguments.data.samples
    copy_bytes = 0 if is_cached(samples) else samples.nbytes
    if open_job.job.location.storage or copy_bytes > MAX_COPY_BYTES or remaining_steps < MIN_REMAINING_STEPS:
        return 0
    memory_limit = (psutil.virtual_memory().available - copy_bytes) // WORKER_MEMORY_BYTES
    return min(count_cores() - 1, MAX_CONCURRENT_TRIALS - 1, remaining_trials - 1, memory_limit)


class DeterministicRun(ClaimedRun):
    """A trial whose pruning and final state depend only on the lower-numbered trials."""

    def _get_study_for_pruner(self) -> Any:
        self._wait_until(lambda _, running: all(self.record.step in peer.intermediate_values for peer in running))
        return StudyView(self.trial.study, lambda trials: list(map(_restore_scores, trials[: self.trial.number])))

    def _is_complete(self, stop: StopReason, best_score: float) -> bool:
        def is_best(trials: list[FrozenTrial]) -> bool:
            records = (self.store.get_record(trial) for trial in trials if trial.state != TrialState.FAIL)
            return all(best_score < record.best["score"] for record in records if record and record.checkpoints)

        return stop.is_converged or is_best(self._wait_until(lambda trials, running: not (running and is_best(trials))))

    def _wait_until(self, condition: Callable[[list[FrozenTrial], list[FrozenTrial]], bool]) -> list[FrozenTrial]:
        """Return the lower-numbered trials once `condition(trials, those that peers are running)` is true."""
        while True:
            trials = self.store.get_trials()[: self.trial.number]
            if condition(trials, _get_peer_trials(self._worker, trials)):
                return trials
            self._worker.heartbeat.check_cancellation()
            time.sleep(self._worker.poll_seconds)


class DeterministicWorker(Worker):
    """A worker that starts a trial only when its peers have finished every trial that the sampler will see."""

    run_class = DeterministicRun
    poll_seconds = 0.05

    def _can_start_trial(self, trials: list[FrozenTrial]) -> bool:
        number = next((trial.number for trial in trials if trial.state == TrialState.WAITING), len(trials))
        return super()._can_start_trial(trials) and not _get_peer_trials(self, self._get_visible_trials(number, trials))

    def _get_visible_trials(self, trial_number: int, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        return trials[: max(0, trial_number + 1 - MAX_CONCURRENT_TRIALS)]


def _get_peer_trials(worker: Worker, trials: list[FrozenTrial]) -> list[FrozenTrial]:
    """Return those of `trials` that a peer of `worker` is running."""
    running = [trial for trial in trials if trial.state == TrialState.RUNNING]
    peer_ids = worker.heartbeat.get_peer_ids() if running else []
    return [trial for trial in running if worker.store.get_owner(trial).get("id") in peer_ids]


def _restore_scores(trial: FrozenTrial) -> FrozenTrial:
    """Return `trial` with the scores in its record as intermediate values.

    A trial that diverges overwrites its last intermediate value, so reading that value would depend on timing.
    """
    if record := StudyClient.get_record(trial):
        trial = copy.copy(trial)
        trial.intermediate_values = {checkpoint["step"]: checkpoint["score"] for checkpoint in record.checkpoints}
    return trial
