"""Checks of the arguments of `tune` that need neither a model nor a search space."""

from collections.abc import Mapping
from dataclasses import replace

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, BruteForceSampler, GridSampler
from optuna.storages import InMemoryStorage

from slamtune.algorithms import LEARNERS, Learner
from slamtune.algorithms.learner import has_custom_loader
from slamtune.augment import Augment
from slamtune.checks import InputError, check_name, check_number
from slamtune.config.arguments import AUTO, DEFAULT_RECIPE, PUBLISHED_RECIPE, TrialArguments, TuneArguments
from slamtune.data import Data
from slamtune.encoders import is_encoder
from slamtune.evaluation.monitor import Monitor
from slamtune.scores import SCORES


def check_data(data: object) -> None:
    """Raise `InputError` unless `data` is a `Data` with labels."""
    if not isinstance(data, Data):
        raise InputError(f"data must be a slamtune.Data, not {type(data).__name__}. Use Data.from_arrays(x, y).")
    data.check_labeled()


def validate_arguments[A: TrialArguments](arguments: A) -> A:
    """Return a checked copy in which `augment` is an `Augment`, and `algorithm` is "auto" or a list of classes."""
    data = arguments.data
    check_data(data)
    data.check_trainable()
    check_number("seed", arguments.seed, 0, integer=True)
    _check_count("steps", arguments.steps, 2**24)
    _check_count("checkpoints", arguments.checkpoints, 1000)
    if not isinstance(arguments.space, Mapping | None):
        raise InputError(f"space must be a dict, such as {{'threshold': [0.8, 0.95]}}, not {arguments.space!r}.")
    if not callable(arguments.score):
        check_name("score", arguments.score, SCORES)
    arguments = replace(arguments, augment=Augment.from_argument(arguments.augment))
    _check_recipe(arguments)
    if data.preprocessor.kind != "texts":
        arguments.augment.build_augmentations(data)
    elif arguments.augment != Augment():
        raise InputError("augment is not supported for texts. Leave it out.")
    if arguments.monitor is not None:
        Monitor(data, arguments.monitor)
    if arguments.algorithm != AUTO:
        learners = arguments.algorithm if isinstance(arguments.algorithm, list | tuple) else [arguments.algorithm]
        if not learners:
            raise InputError("algorithm is an empty list. Name at least one learner, such as 'fixmatch'.")
        arguments.algorithm = [_resolve_learner(learner) for learner in learners]
    return arguments


def check_run_arguments(arguments: TuneArguments) -> None:
    """Check the options that determine how the study runs."""
    _check_count("n_trials", arguments.n_trials, 100_000)
    _check_count("workers", arguments.workers, 1024)
    check_number("timeout", 0 if arguments.timeout is None else arguments.timeout, 0)
    check_number("heartbeat", arguments.heartbeat, 0.05)
    for name, value, base in (("sampler", arguments.sampler, BaseSampler), ("pruner", arguments.pruner, BasePruner)):
        if value is not None and not isinstance(value, base):
            raise InputError(f"{name} must be an instance of an Optuna {name}, not {value!r}.")
    if isinstance(arguments.sampler, GridSampler | BruteForceSampler):
        raise InputError("Leave sampler= out for a grid search: give lists in space, and each point runs once.")
    if arguments.executor is not None and not hasattr(arguments.executor, "submit"):
        raise InputError(f"executor must be a submitit executor or a Dask client, not {arguments.executor!r}.")
    has_workers = arguments.workers not in (None, 1) or arguments.executor is not None
    if has_workers and isinstance(arguments.storage, InMemoryStorage):
        raise InputError("Workers cannot share an InMemoryStorage. Leave storage= out, or give a database URL.")


def _check_count(parameter: str, value: int | None, maximum: int) -> None:
    if value is not None:
        check_number(parameter, value, 1, maximum, integer=True)


def _resolve_learner(learner: object) -> type[Learner]:
    if not (isinstance(learner, type) and issubclass(learner, Learner)):
        check_name("algorithm", learner, LEARNERS)
        return LEARNERS[str(learner)]
    if not learner.name:
        raise InputError(f'{learner.__name__} has no name. Add a class attribute such as name = "my-learner".')
    if has_custom_loader(learner) and LEARNERS.get(learner.name) is not learner:
        raise InputError(
            f"{learner.__name__} is not registered, so its models could not be loaded. "
            "Decorate the class with @slamtune.algorithms.register_learner."
        )
    return learner


def _check_recipe(arguments: TrialArguments) -> None:
    check_name("recipe", arguments.recipe, [DEFAULT_RECIPE, PUBLISHED_RECIPE])
    if arguments.recipe != PUBLISHED_RECIPE:
        return
    if (kind := arguments.data.preprocessor.kind) != "images":
        raise InputError(f"The published recipe is for images, and this data is {kind}. Leave recipe out.")
    models = arguments.model if isinstance(arguments.model, list | tuple) else [arguments.model]
    if arguments.frozen or any(map(is_encoder, models)):
        raise InputError(
            "The published recipe trains from scratch, so it takes neither a pretrained model nor frozen. "
            "Use a model such as 'wrn-28-2', or leave recipe out."
        )
    if not arguments.augment.lighting and not arguments.augment.strong:
        raise InputError(
            "The published strong augmentations change the lighting. Give your own strong function in augment, "
            "or leave recipe out."
        )
