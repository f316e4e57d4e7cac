"""The score of any model, for a study's trials and for users' own training loops."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import optuna
import torch
from torch import Tensor, nn

from slamtune.augment import Augment
from slamtune.calibration import remove_temperature
from slamtune.checks import check_name
from slamtune.config.arguments import DEFAULT_SCORE
from slamtune.config.validation import check_data
from slamtune.data import Data, Label
from slamtune.encoders import Encoder
from slamtune.ensemble.modules import split_encoder
from slamtune.scores import SCORES, OutputCollector, Outputs, Score, ScoreFunction
from slamtune.search.pruner import check_study_direction, get_stop_reason, should_mark_complete


class Scorer:
    """Scores models from the training data alone. Lower is better.

    Args:
        data: The training data.
        score: The name of a score, or a function from `Outputs` to a number or a `Score`.
        augment: As for `tune`. It determines the strong augmentation that the score uses.
        preprocess: Converts a batch from slamtune (images are float32 in [0, 1]) to what the model expects.
        classes: The labels in the order of the model's logits, if that is not `data.classes`.
        balanced: Whether all classes are weighted equally.

    Raises:
        InputError: If an argument is invalid.

    Example:
        >>> import slamtune, torch
        >>> data = slamtune.Data.from_arrays(torch.randn(40, 3), [0, 1] * 4 + [-1] * 32)
        >>> score = slamtune.Scorer(data)(torch.nn.Linear(3, 2))
        >>> score.value == score.error + 1 / (score.spread * score.margin)
        True
    """

    def __init__(
        self,
        data: Data,
        score: str | ScoreFunction = DEFAULT_SCORE,
        *,
        augment: Any = None,
        preprocess: Callable[[Tensor], Tensor] | None = None,
        classes: Sequence[Label] | None = None,
        balanced: bool = False,
    ) -> None:
        check_data(data)
        if not callable(score):
            check_name("score", score, SCORES)
        self._function = score if callable(score) else SCORES[score]
        self._data = data
        self._augment = Augment.from_argument(augment)
        self._balanced = balanced
        self._adapters = (preprocess, classes)
        if data.preprocessor.kind != "texts":
            _ = self.collector  # raises now if an argument is invalid

    @cached_property
    def collector(self) -> OutputCollector:
        """A function from a model and a checkpoint index to the `Outputs` that scores take."""
        strong = self._augment.build_augmentations(self._data).strong
        return OutputCollector(self._data, strong, *self._adapters, balanced=self._balanced)

    def __call__(self, model: nn.Module, checkpoint: int = 1) -> Score:
        """Score a model. Its mode and buffers, and the random generators, are left as they were.

        Args:
            model: A module from a batch of inputs to logits.
            checkpoint: The model's index within its run, from 1: the k of the paper's formula.

        Returns:
            The score with its parts.
        """
        encoder, head = split_encoder(model)
        if encoder:  # on its features, as its trial was scored
            features = encode_data(encoder, self._data, self._augment)
            return Scorer(features, self._function, balanced=self._balanced)(head, checkpoint)
        model = remove_temperature(model, self._data.preprocessor.shape, len(self._data.classes))
        return self.score_outputs(self.collector(model, checkpoint))

    @torch.autocast("cpu", enabled=False)
    def score_outputs(self, outputs: Outputs) -> Score:
        """Score a model's outputs.

        Args:
            outputs: The result of `collector`.

        Returns:
            The chosen score, which is infinite for outputs that are not finite. Beside its own parts it has both SLAM
            scores, as "slam" and "calibrated", and their parts under those prefixes.
        """
        if not outputs.is_finite():
            return Score(math.inf)
        chosen = self._function(outputs)
        parts = dict(chosen.parts) if isinstance(chosen, Score) else {}
        for prefix, function in (("slam", SCORES["slam"]), ("calibrated", SCORES[DEFAULT_SCORE])):
            score: Any = chosen if function is self._function else function(outputs)
            parts |= {prefix: score.value} | {f"{prefix}_{name}": part for name, part in score.parts.items()}
        value = float(chosen)
        return Score(math.inf if math.isnan(value) else value, {name: float(part) for name, part in parts.items()})

    def report(self, trial: optuna.Trial, model: nn.Module, step: int) -> Score:
        """Score a model and report the value to an Optuna trial. Return the lowest value from your objective.

        Args:
            trial: A trial of a study that minimizes.
            model: A module from a batch of inputs to logits.
            step: The training step.

        Returns:
            The score with its parts.

        Raises:
            optuna.TrialPruned: If the model has diverged or is behind its peers. A trial that leads the study, or was
                only stopped early, counts as complete: leave the loop when `trial.should_prune()`.
            InputError: If the study maximizes.
        """
        check_study_direction(trial.study)
        trials = trial.study.get_trials(deepcopy=False)
        earlier = list(trials[trial.number].intermediate_values.values())
        score = self(model, checkpoint=len(earlier) + 1)
        trial.report(score.value, step)
        if not score.parts:
            raise optuna.TrialPruned(f"The model's outputs are not finite at step {step}.")
        if (stop := get_stop_reason(trial, trial.study)) and not should_mark_complete(
            stop, min([score.value, *earlier]), trials
        ):
            raise optuna.TrialPruned(f"Pruned at step {step} with a score of {score.value:.4g}.")
        return score


def encode_data(encoder: Encoder, data: Data, augment: Augment) -> Data:
    """Return the data's features. Augmented images are encoded too only if the user chose the augmentations."""
    return encoder.encode(data, augmentations=None if augment == Augment() else augment.build_augmentations(data))
