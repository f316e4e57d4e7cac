"""Run a study, or join one that was started elsewhere."""

import math
import time
from dataclasses import replace
from typing import Any

import torch
from optuna.pruners import NopPruner
from optuna.storages import BaseStorage

from slamtune.checks import InputError
from slamtune.config.arguments import TuneArguments, takes_arguments
from slamtune.config.planner import StudyPlanner
from slamtune.config.space import space_from_json
from slamtune.config.study import StudyConfig
from slamtune.config.validation import check_run_arguments
from slamtune.data import Data, PathLike
from slamtune.models import ModelFunction
from slamtune.report.dashboard.attributes import describe_study
from slamtune.report.progress import ProgressDisplay
from slamtune.result import Result
from slamtune.search.pruner import SlamPruner
from slamtune.storage.location import Location
from slamtune.storage.store import StudyStore
from slamtune.terminal import print_message
from slamtune.training import Hardware, list_usable_gpus
from slamtune.workers.job import Job
from slamtune.workers.launch import run_workers
from slamtune.workers.local import run_locally
from slamtune.workers.signals import exit_on_sigterm


@takes_arguments(TuneArguments)
def tune(arguments: TuneArguments) -> Result:
    """Search for the best semi-supervised classifier of `data`, without a validation set.

    Calling it again with the same directory resumes the study or, if the labels have changed, starts a new round.

    {arguments}

    Returns:
        The chosen model, with its accuracy estimate and the study's trials.

    Raises:
        InputError: Before any training, if an argument is invalid or differs from the study's that is resumed.
        StorageError: If the database or the artifact store fails. Calling again resumes.

    Example:
        >>> import slamtune
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> data = slamtune.Data.from_arrays(x, [label if row % 10 == 0 else -1 for row, label in enumerate(y)])
        >>> result = slamtune.tune(data, n_trials=3, directory="runs/iris", progress=False)
        >>> result.predict(x[[1, 51, 105]]).tolist()
        [0, 1, 2]
    """
    return _run_study(arguments)


def join(
    data: Data,
    storage: str | BaseStorage | None = None,
    name: str | None = None,
    *,
    model: ModelFunction | None = None,
    artifacts: PathLike | None = None,
    workers: int | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Result:
    """Run trials of a study that `tune` started elsewhere, with the study's own arguments, until it is done.

    Args:
        data: The same data that the study was started with.
        storage: The study's database URL or Optuna storage. The default is the environment variable SLAMTUNE_STORAGE.
        name: The study's name, unless it is the only one in the storage.
        model: The model function, if the study trains the user's own network.
        artifacts: Where this host finds the weights, if not where the study put them.
        workers: Number of worker processes on this host.
        device: As for `tune`.
        progress: Whether to show the trials on standard error.

    Returns:
        The study's result.

    Raises:
        InputError: If the data differs, or the study has user code other than a model function. Join such a study by
            calling `tune` with the same arguments.
        StorageError: If the database or the artifact store fails.
    """
    store = StudyStore.open(Location.find(None, storage, name, artifacts))
    config = StudyConfig.from_store(store)
    config.check_resumable()
    launch = store.get_run_options()
    if launch is None or launch["own_code"]:
        raise InputError(
            "This study has its own sampler, pruner, score, learner or augment functions, which are not stored. "
            "Join it by calling slamtune.tune with the same arguments."
        )
    if model is None and config.has_custom_model:
        raise InputError(f"This study trains your own model, {config.model[0]}. Give its function as model=.")
    options: dict[str, Any] = config.arguments | {"score": config.score, "augment": config.augment}
    options |= {"n_trials": launch["n_trials"], "heartbeat": launch["heartbeat"]}
    options["space"] = space_from_json(options["space"])
    options["model"] = model or options["model"]
    options["pruner"] = SlamPruner(**launch["pruner"]) if launch["pruner"] else NopPruner()
    return _run_study(TuneArguments(data, workers=workers, device=device, progress=progress, **options), store.location)


def _run_study(arguments: TuneArguments, location: Location | None = None) -> Result:
    check_run_arguments(arguments)
    executor = arguments.executor
    # Workers get the planner as a pickle, which can hold neither an executor nor a URL with a password.
    pruner = arguments.pruner or SlamPruner()
    planner = StudyPlanner(replace(arguments, pruner=pruner, executor=None, storage=None, artifacts=None))
    if executor is None:
        Hardware.from_arguments(arguments.device, arguments.precision)
    location = location or Location.create(arguments.directory, arguments.storage, arguments.name, arguments.artifacts)
    job = Job(planner, location, time.time() + (math.inf if arguments.timeout is None else arguments.timeout))
    if arguments.progress:
        print_message(arguments.data.describe(include_size=False))
    opened = job.open("cpu" if executor and not planner.on_cpu and not list_usable_gpus() else None, describe_study)
    _, store, context = opened
    if arguments.progress and context.data.resize_note:  # the size depends on the model, which is now selected
        print_message(context.data.resize_note)
    try:
        store.check_model_file()
        if location.directory is not None:
            store.set_run_options(opened.to_json())
        display = ProgressDisplay(store, opened.n_trials, context.config.steps, enabled=arguments.progress)
        with exit_on_sigterm(), display:
            if executor is None and arguments.workers in (None, 1):
                run_locally(opened, display.show_step, display.show_trials, single_process=arguments.workers == 1)
            elif not opened.is_done(store.get_trials()):
                run_workers(opened, arguments.workers or 1, executor, display.show_trials)
        model = arguments.model if callable(arguments.model) else None
        with context.limit_threads():
            result = Result(store, model=model, data=context.data, device=None if executor else arguments.device)
            result.save()
    except KeyboardInterrupt, SystemExit:
        target = f"the directory {location.directory}" if location.directory else "the same storage and name"
        print_message(f"Stopped, with all checkpoints saved. To resume, run again with {target}.")
        raise
    finally:
        store.close()
    if arguments.progress:
        print_message(result.summary())
    return result
