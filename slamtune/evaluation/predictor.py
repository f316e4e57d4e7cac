"""From a trained model to predictions of the user's labels."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from slamtune.data import Label, Preprocessor, iterate_batches
from slamtune.ensemble.modules import EnsembleWeights, build_ensemble
from slamtune.evaluation.assessment import Assessment, assess_predictions
from slamtune.models.inspection import get_device, select_memory_format, use_eval_mode
from slamtune.training import Hardware


class Predictor:
    """Preprocesses samples as the training data was, and runs one model on them.

    Args:
        preprocessor: The training data's preprocessor.
        classes: The labels, in the order of the model's logits.
        device: Where to predict, or None for the fastest available device.

    Attributes:
        model: A plain `nn.Module`, on the CPU and in eval mode.
    """

    model: nn.Module

    def __init__(self, preprocessor: Preprocessor, classes: list[Label], device: str | torch.device | None) -> None:
        self.preprocessor = preprocessor
        self.classes = classes
        self._device = device

    def predict_proba(self, x: Any) -> np.ndarray:
        """Predict class probabilities.

        Args:
            x: Samples in any form that the training data could have had, such as an array, a DataFrame or a path.

        Returns:
            An (N, classes) array whose columns follow `classes`.

        Raises:
            InputError: If `x` cannot be read like the training data.
        """
        device = Hardware.from_arguments(self._device).device
        model = self.model if device.type == "cpu" else copy.deepcopy(self.model).to(device)
        batches = iterate_batches(self.preprocessor, self.preprocessor.transform(x))
        return compute_probabilities(model, batches, len(self.classes))

    def predict(self, x: Any) -> np.ndarray:
        """Predict labels.

        Args:
            x: Samples, as for `predict_proba`.

        Returns:
            The most probable label of each sample.

        Raises:
            InputError: If `x` cannot be read like the training data.
        """
        return np.asarray(self.classes)[self.predict_proba(x).argmax(1)]

    def evaluate(self, x: Any, y: Any) -> Assessment:
        """Measure accuracy on a test set that training has not seen.

        Args:
            x: Samples, as for `predict_proba`.
            y: Their true labels. Samples without one are left out.

        Returns:
            The accuracy with its confidence interval, the confusion matrix and other metrics.

        Raises:
            InputError: If the lengths of `x` and `y` differ, or no label is one of `classes`.
        """
        return assess_predictions(self.predict_proba(x), y, self.classes)


class AveragingPredictor(Predictor):
    """Averages the probabilities of `models`."""

    def __init__(
        self,
        models: list[nn.Module],
        preprocessor: Preprocessor,
        classes: list[Label],
        device: str | torch.device | None,
    ) -> None:
        super().__init__(preprocessor, classes, device)
        self.models = models
        uniform = EnsembleWeights([1 / len(models)] * len(models), [1.0] * len(models), 1.0, [0.0] * len(classes))
        self.model = models[0] if len(models) == 1 else build_ensemble(models, uniform)


def compute_probabilities(model: nn.Module, batches: Iterable[Any], n_classes: int) -> np.ndarray:
    """Return the softmax of the model's logits, in full precision."""
    chunks = [np.empty((0, n_classes), np.float32)]
    device = get_device(model)
    layout = None
    with use_eval_mode(model):
        for batch in batches:
            inputs = batch.to(device)
            if isinstance(inputs, Tensor):
                layout = layout or select_memory_format(model, inputs[:1])
                inputs = inputs.clone(memory_format=layout)
            chunks.append(model(inputs).float().softmax(1).cpu().numpy())
    return np.concatenate(chunks)
