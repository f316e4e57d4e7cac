"""The check suite that every learner passes, built in or not."""

import tempfile
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from optuna.samplers import RandomSampler
from torch import Tensor, nn

from slamtune.algorithms import FitContext, Learner
from slamtune.algorithms.hyperparameters import check_value
from slamtune.data import Data
from slamtune.models import build_fold_ensemble, use_eval_mode
from slamtune.models.folds import select_out_of_fold
from slamtune.objective import Objective
from slamtune.result import load
from slamtune.search.trial import check_checkpoint
from slamtune.tuning import tune

__all__ = ["check_learner"]

TRUE_LABELS = np.arange(160) % 2
LABEL_COUNT = 60


def check_learner(learner: type[Learner], *, images: bool = False, **options: Any) -> None:
    """Check that a learner keeps the contract of `Learner`, on small synthetic data. It takes a few seconds.

    The learner must declare valid hyperparameters, yield checkpoints in order, learn an easy task, repeat itself with
    the same seed, predict each sample independently, survive `save` and `load`, resume from a saved state, keep each
    fold's labels out of that fold's model, and work in `tune` and `slamtune.load`.

    Args:
        learner: The class to check.
        images: Check it on images in place of features.
        **options: Arguments of `Objective`, such as `steps` or `model`.

    Raises:
        AssertionError: If a check fails. The message says which.
        InputError: If `tune` would refuse the learner.

    Example:
        >>> from slamtune.algorithms import LEARNERS
        >>> from slamtune.testing import check_learner
        >>> check_learner(LEARNERS["linear"])
    """
    for name, hyperparameter in learner.get_hyperparameters().items():
        for bound in ("low", "high"):
            check_value(name, getattr(hyperparameter.search, bound, hyperparameter.default), hyperparameter)
    options = {"steps": 40, "checkpoints": 2, "device": "cpu", "precision": "float32", **options}
    data = _make_data(images, signal=1)
    instance, context = _prepare_trial(learner, data, options)
    model, states = _fit_model(instance, context)
    logits = _predict_logits(model, context)
    _require(logits.shape == (len(data), 2) and logits.isfinite().all(), "must return finite (N, classes) logits")
    _require(np.mean(logits.argmax(1).numpy() == TRUE_LABELS) > 0.8, "must learn an easy task")

    def require_same_logits(other: nn.Module, requirement: str, count: int = len(data)) -> None:
        _require(_predict_logits(other, context, count).allclose(logits[:count], 1e-3, 1e-3), requirement)

    require_same_logits(model, "must predict each sample independently of the batch", count=1)
    require_same_logits(_fit_model(replace(instance), context)[0], "must be deterministic given context.seed")
    for state in states[:-1]:
        resumed, _ = _fit_model(replace(instance), replace(context, resume_state=state))
        require_same_logits(resumed, "must resume exactly from context.resume_state")
    build_network = context.build_network
    if context.cross_validated:
        build_network = partial(build_fold_ensemble, build_network, context.folds)
        _check_folds(*_prepare_trial(learner, _make_data(images, signal=0), options))
    require_same_logits(learner.load(instance.save(model), build_network), "must load the model that it saved")
    with tempfile.TemporaryDirectory() as directory:
        probabilities = tune(data, learner, n_trials=1, directory=directory, progress=False, **options).predict_proba
        model_function = options["model"] if callable(options.get("model")) else None
        loaded = load(directory, model=model_function).predict_proba(data.samples)
        _require(np.allclose(loaded, probabilities(data.samples), atol=1e-5), "must predict the same after a reload")


def _make_data(images: bool, signal: float) -> Data:
    """Return noise plus `signal` times a pattern for each class."""
    noise = np.random.default_rng(0).uniform(0, 120, (len(TRUE_LABELS), 12, 12))
    x = (noise + 120 * signal * (np.indices((12, 12)) // 3 % 2)[TRUE_LABELS]).astype(np.uint8)
    y = np.where(np.arange(len(x)) < LABEL_COUNT, TRUE_LABELS, -1)
    return Data.from_arrays(x if images else x.reshape(len(x), -1).astype(np.float32), y)


def _prepare_trial(learner: type[Learner], data: Data, options: dict[str, Any]) -> tuple[Learner, FitContext]:
    """Return the learner and its context as in a study's first trial."""
    study = Objective(data, learner, **options).build_context()
    sampler: Any = RandomSampler(seed=0)  # for a default outside the search space; it ignores the study and the trial
    point = study.space.sample_point(partial(sampler.sample_independent, None, None))
    instance = study.space.build_learner(point | study.config.initial_trials[0])
    return instance, study.get_resources(study.config.build_trial_spec(instance)).fit_context


def _fit_model(learner: Learner, context: FitContext) -> tuple[Any, list[dict[str, Tensor]]]:
    """Return the last checkpoint's model, and a copy of each checkpoint's resume state."""
    steps = []
    states = []
    for checkpoint in learner.fit(context):
        check_checkpoint(learner, checkpoint, context)
        steps.append(checkpoint.step)
        if checkpoint.get_state:
            states.append({name: tensor.clone() for name, tensor in checkpoint.get_state().items()})
    is_ordered = steps and steps == sorted(set(steps)) and 0 < steps[0] <= steps[-1] <= context.steps
    _require(steps == [0] or is_ordered, "must yield one checkpoint at step 0, or increasing steps up to context.steps")
    return checkpoint.model, states


def _predict_logits(model: nn.Module, context: FitContext, count: int = len(TRUE_LABELS)) -> Tensor:
    with use_eval_mode(model):
        return model(context.data.inputs(np.arange(count)))


def _check_folds(learner: Learner, context: FitContext) -> None:
    """On pure noise, only a model that has trained on a label can predict it."""
    model, _ = _fit_model(learner, context)
    logits = select_out_of_fold(_predict_logits(model.members, context, LABEL_COUNT), context.folds)
    is_correct = logits.argmax(1) == torch.as_tensor(context.data.labels)
    _require(is_correct.double().mean() < 0.75, "must not train a fold's model on that fold's labels")


def _require(condition: Any, requirement: str) -> None:
    if not condition:
        raise AssertionError(f"The learner {requirement}.")
