"""A PyTorch Lightning callback for scoring, pruning and restoring the best weights."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import optuna
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from slamtune.checks import InputError, check_number
from slamtune.data import PathLike
from slamtune.search.pruner import get_stop_reason, should_mark_complete
from slamtune.search.scorer import Scorer
from slamtune.storage.artifacts import to_safetensors
from slamtune.storage.files import check_replaceable, write_atomically
from slamtune.storage.record import StopReason


class SlamCallback(Callback):
    """A Lightning callback that scores a module during training, and restores its best weights when `fit` ends.

    The module's `forward` must return logits. Each score is logged as "slamtune_score" and reported to `trial`. Return
    `best_score` from the Optuna objective. When the pruner stops a trial, `fit` returns normally if the cause is early
    stopping or the trial has the best score of the study, and raises `optuna.TrialPruned` otherwise.

    Args:
        scorer: The `Scorer` of the training data.
        trial: The Optuna trial to report to, or None to score without pruning.
        every_n_steps: The number of optimizer steps between scores, or None to score after each epoch.
        path: A safetensors file that is updated with the best weights. Missing parent directories are created.

    Attributes:
        best_score: The lowest score so far, or infinity before the first.
        best_step: The global step of `best_score`.
        best_weights: A CPU copy of the state dict at `best_step`, or None before the first score.

    Raises:
        InputError: If `every_n_steps` is not a positive integer.

    Example:
        >>> import lightning
        >>> import numpy as np
        >>> import torch
        >>> import slamtune
        >>> class Classifier(lightning.LightningModule):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.linear = torch.nn.Linear(4, 2)
        ...     def forward(self, x):
        ...         return self.linear(x)
        ...     def training_step(self, batch):
        ...         return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])
        ...     def configure_optimizers(self):
        ...         return torch.optim.SGD(self.parameters(), lr=0.1)
        >>> x = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
        >>> y = np.where(np.arange(60) < 20, x[:, 0] > 0, -1)  # -1 means unlabeled
        >>> callback = slamtune.SlamCallback(slamtune.Scorer(slamtune.Data.from_arrays(x, y)))
        >>> loader = torch.utils.data.DataLoader(list(zip(x[:20], y[:20])), batch_size=20)
        >>> trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=[callback], barebones=True)
        >>> trainer.fit(Classifier(), loader)
        >>> sorted(callback.best_weights)
        ['linear.bias', 'linear.weight']
    """

    def __init__(
        self,
        scorer: Scorer,
        trial: optuna.Trial | None = None,
        *,
        every_n_steps: int | None = None,
        path: PathLike | None = None,
    ) -> None:
        check_number("every_n_steps", 1 if every_n_steps is None else every_n_steps, 1, integer=True)
        self.scorer = scorer
        self.trial = trial
        self.every_n_steps = every_n_steps
        self.path = None if path is None else Path(path).expanduser()
        self.best_score = math.inf
        self.best_step = 0
        self.best_weights: dict[str, Tensor] | None = None
        self._scored_steps: list[int] = []

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Validate `path` and the number of devices.

        Args:
            trainer: The Lightning trainer.
            module: The module in training.

        Raises:
            InputError: If `path` is not writable or is a file of the user's, or `trainer` uses several devices.
        """
        if self.path is not None:
            with suppress(OSError):  # check_replaceable reports it
                self.path.parent.mkdir(parents=True, exist_ok=True)
            check_replaceable(self.path)
        if trainer.world_size > 1:
            raise InputError("SlamCallback supports one device. Set devices=1, and run trials in parallel instead.")

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        """Score the module every `every_n_steps` steps, if that is set.

        Args:
            trainer: The Lightning trainer.
            module: The module in training.
            *args: The outputs, the batch and its index, which are unused.

        Raises:
            optuna.TrialPruned: If the trial is pruned.
        """
        if self.every_n_steps and trainer.global_step % self.every_n_steps == 0:
            self._score_checkpoint(trainer, module)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Score the module, unless `every_n_steps` is set.

        Args:
            trainer: The Lightning trainer.
            module: The module in training.

        Raises:
            optuna.TrialPruned: If the trial is pruned.
        """
        if not self.every_n_steps:
            self._score_checkpoint(trainer, module)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Score the final weights, and load the best weights into the module.

        Args:
            trainer: The Lightning trainer.
            module: The module in training.
        """
        self._score_checkpoint(trainer, module, is_final=True)
        if self.best_weights is not None:
            module.load_state_dict(self.best_weights)

    def _score_checkpoint(self, trainer: Trainer, module: LightningModule, *, is_final: bool = False) -> None:
        """Score and report each step at most once, save the best weights, and ask the pruner unless `is_final`."""
        step = trainer.global_step
        if step == 0 or step in self._scored_steps:
            return
        self._scored_steps.append(step)
        score = self.scorer(module, checkpoint=len(self._scored_steps))
        for logger in trainer.loggers:
            logger.log_metrics({"slamtune_score": score.value}, step)
        if score.parts and score.value <= self.best_score:
            self.best_score = score.value
            self.best_step = step
            self.best_weights = {key: value.detach().to("cpu", copy=True) for key, value in module.state_dict().items()}
            if self.path is not None:
                write_atomically(self.path, to_safetensors(self.best_weights))
        if self.trial is None:
            return
        self.trial.report(score.value, step)
        if is_final:
            return
        stop = get_stop_reason(self.trial, self.trial.study) if score.parts else StopReason.DIVERGED
        if stop:
            if not should_mark_complete(stop, self.best_score, self.trial.study.get_trials(deepcopy=False)):
                raise optuna.TrialPruned(f"Pruned at step {step} with a score of {score.value:.4g}.")
            trainer.should_stop = True
