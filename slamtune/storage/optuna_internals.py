"""Every use of Optuna's private API. Each docstring says why the public API does not suffice."""

from collections.abc import Callable, Container
from typing import Any, BinaryIO

import optuna.artifacts
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from slamtune.storage.files import write_atomically

type TrialFilter = Callable[[list[FrozenTrial]], list[FrozenTrial]]


def get_storage(study: optuna.Study) -> BaseStorage:
    """Return the storage of `study`, which has no public accessor for it."""
    return study._storage


def get_trial_id(trial: optuna.Trial | FrozenTrial) -> int:
    """Return the storage's ID of `trial`. The public lookup by number would add requests to every checkpoint."""
    return trial._trial_id


def unwrap_storage(storage: BaseStorage) -> BaseStorage:
    """Return `storage` without the private caching wrapper that a study puts around an `RDBStorage`."""
    return getattr(storage, "_backend", storage)


def notify_sampler(study: optuna.Study, trial: FrozenTrial, state: TrialState, values: list[float] | None) -> None:
    """Invalidate the sampler's trial cache, and call `after_trial` on the Hyperband bracket of an unfinished `trial`.

    `Study.tell` does both, but it also sets the value of a pruned trial to its last intermediate value.
    """
    study._thread_local.cached_all_trials = None
    if not trial.state.is_finished():
        study.sampler.after_trial(optuna.pruners._filter_study(study, trial), trial, state, values)


class StudyView:
    """A proxy of `study` for a sampler or a pruner, whose list of trials passes through `filter_trials`.

    Optuna's samplers read trials through the private `_get_trials`, so the proxy overrides that method too.
    """

    def __init__(self, study: optuna.Study, filter_trials: TrialFilter) -> None:
        self._study = study
        self._filter_trials = filter_trials

    def __getattr__(self, name: str) -> Any:
        return getattr(self._study, name)

    def get_trials(
        self, deepcopy: bool = True, states: Container[TrialState] | None = None, use_cache: bool = False
    ) -> list[FrozenTrial]:
        trials = self._filter_trials(self._study._get_trials(deepcopy=deepcopy, use_cache=use_cache))
        return [trial for trial in trials if states is None or trial.state in states]

    _get_trials = get_trials


class AtomicFileSystemStore(optuna.artifacts.FileSystemArtifactStore):
    """Optuna's file system store, with writes that survive a power failure.

    The private `_get_filepath` is the only access to the check that an ID stays inside the base directory.
    """

    def write(self, artifact_id: str, content_body: BinaryIO) -> None:
        write_atomically(self._get_filepath(artifact_id), content_body.read())
