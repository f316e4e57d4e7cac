"""The worker loop, which claims trials and runs them until the study is done."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.samplers import TPESampler
from optuna.trial import FrozenTrial, TrialState

from slamtune.checks import StorageError
from slamtune.search.sampler import UniqueSampler, get_tried_keys, make_params_key
from slamtune.search.trial import TrialRun
from slamtune.seeding import derive_seed
from slamtune.storage.database import skip_on_outage
from slamtune.storage.record import StopReason, TrialRecord
from slamtune.workers.heartbeat import Heartbeat
from slamtune.workers.job import OpenJob

MAX_WORKER_DEATHS = 8  # on one trial with no checkpoint in between, for example by the out-of-memory killer
STARTUP_TRIAL_COUNT = 6  # before TPE replaces random sampling


class OwnershipLost(Exception):
    """Another worker considered this one dead and claimed its trial, or the user finished the trial."""


class ClaimedRun(TrialRun):
    """A trial that checks before each write that the study still lists `worker` as its owner."""

    resumable = True

    def __init__(self, trial: optuna.Trial, worker: Worker) -> None:
        super().__init__(trial, worker.store, worker.open_job.context)
        self._worker = worker

    def on_step(self, step: int) -> None:
        self._worker.heartbeat.check_cancellation()
        self._worker.on_step(self.trial.number, step)

    def check_ownership(self) -> None:
        trial = self.store.reload_trial(self.trial)
        if trial.state != TrialState.RUNNING or self.store.get_owner(trial).get("id") != self._worker.heartbeat.id:
            raise OwnershipLost

    def run_and_report(self) -> None:
        """Run the trial and store its result. Requeue it if it is interrupted, and fail it on any other exception."""
        try:
            self.store.finish_trial(self.trial, *self.run_to_end())
        except KeyboardInterrupt, SystemExit, StorageError:
            with skip_on_outage(), suppress(OwnershipLost, UpdateFinishedTrialError):
                self.check_ownership()
                self.store.set_state(self.trial, TrialState.WAITING)
            raise
        except Exception as error:
            self.check_ownership()
            self.store.set_user_attributes(self.trial, {"stop": f"error: {type(error).__name__}"})
            self.store.set_state(self.trial, TrialState.FAIL)
            raise


class Worker:
    """Runs the trials of `open_job`, and calls `on_step(trial_number, step)` after each training step."""

    run_class = ClaimedRun
    poll_seconds = 0.5

    def __init__(self, open_job: OpenJob, on_step: Callable[[int, int], None] = lambda number, step: None) -> None:
        self.open_job = open_job
        self.store = open_job.store
        job = open_job.job
        self.heartbeat = Heartbeat(self.store, job.arguments.heartbeat, job.launch_id, job.parent_pid)
        self.on_step = on_step

    def run_trials(self, on_trial: Callable[[], None] = lambda: None) -> None:
        """Run trials until the study is done, and call `on_trial` after each trial or poll.

        An idle worker keeps polling, in order to resume the trials of workers that die.
        """
        with self.heartbeat, self.open_job.context.limit_threads():
            while not self.open_job.is_done(trials := self.store.get_trials()):
                self.heartbeat.check_cancellation()
                if self._can_start_trial(trials) or self._find_orphan(trials):
                    with suppress(OwnershipLost, UpdateFinishedTrialError):
                        with self.heartbeat.acquire_lock():
                            run = self.store.retry_call(self._claim_trial)
                        if run is not None:
                            run.run_and_report()
                else:
                    time.sleep(min(self.poll_seconds, self.open_job.job.arguments.heartbeat))
                on_trial()

    def _can_start_trial(self, trials: list[FrozenTrial]) -> bool:
        return self.open_job.can_start_trial(trials)

    def _get_visible_trials(self, trial_number: int, trials: list[FrozenTrial]) -> list[FrozenTrial]:
        """Return those of `trials` that the sampler may use for the trial `trial_number`."""
        return trials

    def _claim_trial(self) -> ClaimedRun | None:
        """Claim an orphaned trial, or else a waiting or a new one, and sample its hyperparameters.

        A trial whose record refers to a missing artifact restarts: a power failure rolled back its latest record.
        """
        trials = self.store.get_trials()
        if not (orphan := self._find_orphan(trials)) and not self._can_start_trial(trials):
            return None
        trial = orphan or self._start_trial(trials)
        step = (self.store.get_record(trial) or TrialRecord()).step
        death_count = 1 if orphan else 0
        if orphan and (last_owner := self.store.get_owner(orphan)).get("step") == step:
            death_count += last_owner["deaths"]
        seed = derive_seed(self.open_job.job.arguments.seed, trial.number)
        sampler = self.open_job.job.arguments.sampler or TPESampler(seed=seed, n_startup_trials=STARTUP_TRIAL_COUNT)
        filter_trials = partial(self._get_visible_trials, trial.number)
        self.store.study.sampler = UniqueSampler(sampler, self.open_job.context.space, self.store, seed, filter_trials)
        try:
            run = self.run_class(self.store.claim_trial(trial, self.heartbeat.id, step, death_count), self)
        finally:
            self.store.study.sampler = sampler
        if not all(name in self.store.artifacts for name in (run.record.weights, run.record.state) if name):
            run.update_record(checkpoints=[], weights=None, state=None, stop=None)
        if death_count >= MAX_WORKER_DEATHS and not run.record.stop:
            run.update_record(stop=StopReason.KILLED.value, state=None)
        return run

    def _start_trial(self, trials: list[FrozenTrial]) -> FrozenTrial:
        """Start the first waiting trial. If none waits, enqueue the next initial trial, or else a sampled one."""
        waiting = [trial for trial in trials if trial.state == TrialState.WAITING]
        if not waiting:
            enqueued = [self.store.get_fixed_params(trial) for trial in trials if trial.state != TrialState.FAIL]
            tried = get_tried_keys(trials)
            initial = (params for params in self.open_job.context.config.initial_trials if params not in enqueued)
            untried = (params for params in initial if make_params_key(params) not in tried)
            self.store.study.enqueue_trial(next(untried, {}))
            waiting = self.store.get_trials()[-1:]
        self.store.set_state(waiting[0], TrialState.RUNNING)
        return waiting[0]

    def _find_orphan(self, trials: list[FrozenTrial]) -> FrozenTrial | None:
        """Return the first running trial that no other live worker owns."""
        running = [trial for trial in trials if trial.state == TrialState.RUNNING]
        live_workers = self.heartbeat.get_other_workers() if running else {}
        return next((trial for trial in running if self.store.get_owner(trial).get("id") not in live_workers), None)
