"""The one declaration of a study's options.

`tune`, `Objective`, `SlamSearch` and `slamtune tune` take their names, defaults and help from these two classes. The
command line imports this module at start-up, so it imports neither torch nor Optuna.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from optuna.pruners import BasePruner
    from optuna.samplers import BaseSampler
    from optuna.storages import BaseStorage

    from slamtune.algorithms import Learner
    from slamtune.data import Data
    from slamtune.models import ModelFunction
    from slamtune.scores import ScoreFunction

AUTO = "auto"
DEFAULT_SCORE = "slam-calibrated"
DEFAULT_RECIPE = "fast"
PUBLISHED_RECIPE = "published"


@dataclass(eq=False)
class TrialArguments:
    """The options that determine what a trial does.

    Args:
        data: The training data.
        algorithm: The learners to search: a name such as "fixmatch" or "random-forest", a `Learner` subclass, a list
            of those, or "auto" for the ones that suit the data.
        space: The search space, by hyperparameter name. A list is a categorical choice, a number is fixed, and an
            Optuna distribution is a range. "mixmatch.unlabeled_weight" applies to one learner only.
        model: "cnn", "mlp", "wrn-DEPTH-WIDTH", an encoder such as "timm:NAME", "hf:NAME" or "tfidf", a list of
            those to search, or a function from the number of classes to a new `nn.Module`. The default suits the data.
        frozen: Whether a pretrained network is a frozen encoder or is fine-tuned. By default it is frozen, unless it
            is the only model named and CUDA is available.
        recipe: "fast", or "published" to train on images from scratch exactly as the papers do.
        steps: Training steps per trial. The default suits the data and the device.
        checkpoints: How many times a trial is scored. The default is 10, or 3 on features.
        score: The objective to minimize: the name of a score or, in Python, a function from `Outputs` to a number.
        augment: A dict of `Augment`'s options, or a pair of functions: the weak and the strong augmentation.
        balanced: Weight all classes equally in training, the score, the ensemble and the accuracy estimate.
        monitor: A pair (x, y) whose accuracy is recorded at each checkpoint. It never affects the study.
        seed: With the trial number, it determines all randomness in a trial.
        directory: The study's directory, for its database and weights. Using it again resumes the study. The default
            is a new directory under slamtune-runs/.
        device: "cpu", "cuda", "cuda:N" or "mps". The default is the fastest available.
        precision: "float32" or "bfloat16", for training on images. "auto" selects bfloat16 where it is fast.
    """

    data: Data
    algorithm: str | type[Learner] | Sequence[str | type[Learner]] = AUTO
    _: KW_ONLY
    space: Mapping[str, Any] | None = None
    model: str | ModelFunction | Sequence[str] | None = None
    frozen: bool | None = None
    recipe: str = DEFAULT_RECIPE
    steps: int | None = None
    checkpoints: int | None = None
    score: str | ScoreFunction = DEFAULT_SCORE
    augment: Any = None
    balanced: bool = False
    monitor: tuple[Any, Any] | None = None
    seed: int = 0
    directory: str | PathLike[str] | None = None
    device: str | torch.device | None = None
    precision: str = AUTO


@dataclass(eq=False, kw_only=True)
class TuneArguments(TrialArguments):
    """The options of a trial, and those that determine how the study runs.

    Args:
        n_trials: Total number of trials, across workers and restarts. The default is 12 or 20, depending on the model.
            A finite search space can end the study sooner.
        timeout: Seconds after which no new trial starts.
        storage: A database URL or, in Python, an Optuna storage. The default is the environment variable
            SLAMTUNE_STORAGE if it is set, and otherwise SQLite in the study's directory.
        name: The study's name in the storage. The default is the name of its directory.
        artifacts: A shared directory or s3://bucket for the weights. The default is in the study's directory.
        sampler: An Optuna sampler. The default is TPE, seeded from `seed`.
        pruner: An Optuna pruner. The default is `SlamPruner()`, and `optuna.pruners.NopPruner()` trains every step.
        workers: Number of worker processes. By default the small CNN on a CPU uses up to four cores, with the same
            result as on one, and all other models run one trial at a time.
        executor: A submitit executor or a Dask client to launch the workers on.
        heartbeat: Seconds between a worker's heartbeats. After six missed ones, another worker takes over its trial.
        progress: Show the trials on standard error.
    """

    n_trials: int | None = None
    timeout: float | None = None
    storage: str | BaseStorage | None = None
    name: str | None = None
    artifacts: str | PathLike[str] | None = None
    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None
    workers: int | None = None
    executor: Any = None
    heartbeat: float = 5.0
    progress: bool = True


@functools.cache
def get_descriptions() -> dict[str, str]:
    """Return the description of each option, from the two docstrings."""
    docstrings = f"{inspect.getdoc(TrialArguments)}\n{inspect.getdoc(TuneArguments)}"
    entries = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", docstrings, re.MULTILINE)
    return {name: " ".join(description.split()) for name, description in entries}


def expose_arguments[T](signature: inspect.Signature, **descriptions: str) -> Callable[[T], T]:
    """Return a decorator that gives a function or class `signature`, and documents it in place of `{arguments}`."""

    def decorate_target(target: Any) -> Any:
        texts = get_descriptions() | descriptions
        section = "".join(f"\n    {name}: {texts.get(name)}" for name in signature.parameters)
        target.__doc__ = inspect.cleandoc(target.__doc__ or "").replace("{arguments}", f"Args:{section}")
        if isinstance(target, type):
            parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *signature.parameters.values()]
            vars(target)["__init__"].__signature__ = inspect.Signature(parameters, return_annotation="None")
        else:
            target.__signature__ = signature.replace(return_annotation=inspect.signature(target).return_annotation)
        return target

    return decorate_target


def takes_arguments[**P, A, T](arguments_class: Callable[P, A]) -> Callable[[Callable[[A], T]], Callable[P, T]]:
    """Return a decorator that lets a function of one `arguments_class` instance be called like that class."""

    def decorate_function(function: Callable[[A], T]) -> Callable[P, T]:
        vars(arguments_class)["__init__"].__qualname__ = function.__name__  # the name in a TypeError

        @expose_arguments(inspect.signature(arguments_class))
        @functools.wraps(function)
        def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
            return function(arguments_class(*args, **kwargs))

        return call_function

    return decorate_function
