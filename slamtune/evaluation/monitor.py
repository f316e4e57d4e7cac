"""Accuracy on the user's test data at each checkpoint. It is displayed, and never affects the study."""

import copy
from typing import Any

from torch import nn

from slamtune.checks import InputError
from slamtune.data import Data, FeaturePreprocessor, get_class_indices, iterate_batches
from slamtune.encoders import Encoder
from slamtune.evaluation.predictor import compute_probabilities
from slamtune.models import get_device, use_eval_mode
from slamtune.seeding import use_seed


class Monitor:
    """Computes a model's accuracy on `test_set`, a pair (x, y) that is read like `data`."""

    def __init__(self, data: Data, test_set: tuple[Any, Any]) -> None:
        if not isinstance(test_set, tuple | list) or len(test_set) != 2:
            raise InputError("monitor must be a pair: monitor=(x_test, y_test).")
        self._preprocessor = data.preprocessor
        self._n_classes = len(data.classes)
        self._chunks = list(data.preprocessor.transform(test_set[0]))
        self._labels = get_class_indices(test_set[1], data.classes)
        if (count := sum(map(len, self._chunks))) != len(self._labels):
            raise InputError(f"monitor has {count:,} samples but {len(self._labels):,} labels; they must match.")
        if not (self._labels >= 0).any():
            raise InputError(f"None of monitor's labels is one of the classes, {data.classes}. Spell them alike.")

    def with_encoder(self, encoder: Encoder) -> Monitor:
        """Return a monitor for models on the features of `encoder`."""
        monitor = copy.copy(self)
        batches = iterate_batches(self._preprocessor, self._chunks)
        with use_eval_mode(encoder):
            monitor._chunks = [encoder(batch.to(get_device(encoder))).cpu().numpy() for batch in batches]
        monitor._preprocessor = FeaturePreprocessor(encoder.width)
        return monitor

    def __call__(self, model: nn.Module) -> float:
        batches = iterate_batches(self._preprocessor, self._chunks)
        with use_seed(0):
            return float((compute_probabilities(model, batches, self._n_classes).argmax(1) == self._labels).mean())
