"""The job that a worker receives, and the study that it opens."""

import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from optuna.pruners import NopPruner
from optuna.trial import FrozenTrial, TrialState

from slamtune.config.arguments import TuneArguments
from slamtune.config.planner import StudyPlanner
from slamtune.encoders.registry import EncoderSpec, get_custom_encoder_specs, register_encoder
from slamtune.search.context import BeginCallback, StudyContext
from slamtune.search.pruner import SlamPruner, check_study_direction
from slamtune.search.rounds import select_round
from slamtune.search.sampler import get_tried_keys
from slamtune.storage.location import Location
from slamtune.storage.store import FINISHED_STATES, StudyStore
from slamtune.workers.heartbeat import Heartbeat


@dataclass(frozen=True)
class Job:
    """All that a worker needs. It holds no open study, so it can be pickled for another process.

    Attributes:
        deadline: The time after which no trial starts.
        launch_id: The launch that the worker belongs to.
        parent_pid: A process that the worker must not outlive.
        encoder_specs: The encoders that the user registered, which a new process lacks.
    """

    planner: StudyPlanner[TuneArguments]
    location: Location
    deadline: float
    launch_id: str | None = None
    parent_pid: int | None = None
    encoder_specs: list[EncoderSpec] = field(default_factory=get_custom_encoder_specs)

    @property
    def arguments(self) -> TuneArguments:
        return self.planner.arguments

    @property
    def has_custom_code(self) -> bool:
        """Whether the job has user code other than the model function, which `join` can be given."""
        is_builtin = self.arguments.sampler is None and type(self.arguments.pruner) in (SlamPruner, NopPruner)
        return not is_builtin or bool(self.planner.custom_code.fingerprints.keys() - {"model"})

    def open(self, device: str | None = None, on_begin: BeginCallback | None = None) -> OpenJob:
        """Begin or join the study. A job with a directory starts a new round if its labels differ from the last."""
        for spec in self.encoder_specs:
            register_encoder(spec)
        can_begin = self.location.directory is not None and self.location.round is None
        store = StudyStore.open(self.location, create=can_begin)
        if can_begin:
            store = select_round(self.arguments.data, store)
        check_study_direction(store.study)
        store.study.pruner = self.arguments.pruner or SlamPruner()
        with Heartbeat(store, self.arguments.heartbeat) as heartbeat, heartbeat.acquire_lock():
            context = StudyContext.open(self.planner, store, device, on_begin)
        return OpenJob(replace(self, location=store.location), store, context)


class OpenJob(NamedTuple):
    job: Job
    store: StudyStore
    context: StudyContext

    @property
    def requested_trials(self) -> int:
        return int(self.job.arguments.n_trials or self.context.config.n_trials)

    @property
    def n_trials(self) -> int:
        return int(min(self.requested_trials, self.context.space.size))

    def can_start_trial(self, trials: list[FrozenTrial]) -> bool:
        started = [trial for trial in trials if trial.state in (*FINISHED_STATES, TrialState.RUNNING)]
        if time.time() > self.job.deadline and started:
            return False
        return len(started) < self.requested_trials and len(get_tried_keys(started)) < self.context.space.size

    def is_done(self, trials: list[FrozenTrial]) -> bool:
        return not self.can_start_trial(trials) and all(trial.state != TrialState.RUNNING for trial in trials)

    def to_json(self) -> dict[str, Any]:
        """Return what `join` needs beside the study's configuration."""
        pruner = self.job.arguments.pruner
        return {
            "n_trials": self.requested_trials,
            "heartbeat": float(self.job.arguments.heartbeat),
            "pruner": vars(pruner) if type(pruner) is SlamPruner else None,
            "own_code": self.job.has_custom_code,
        }
