"""Predictions of a study's models on its training data."""

from collections import Counter
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from slamtune.data import Data, get_batch_size
from slamtune.data.preprocessor import iterate_chunks
from slamtune.encoders import Encoder
from slamtune.ensemble.modules import EnsembleWeights, split_encoder
from slamtune.models import get_logits, use_eval_mode
from slamtune.models.folds import select_out_of_fold
from slamtune.seeding import use_seed
from slamtune.training import Hardware

Augmentation = Callable[[Tensor], Tensor]


class TrainingSetPredictor:
    """Predicts on rows of the training data.

    Unlike a `Predictor`, it reads an encoder's features from the cache, and can predict out of fold.

    Args:
        members: The models of the weighted ensemble, or a single model. A member with weight 0 may be None.
        weights: The ensemble weights; None for a single model.
        device: Where to predict; None for the fastest device.

    Attributes:
        encoder: The encoder with the largest total weight; None if the members have no encoder.
    """

    def __init__(
        self, members: Sequence[Any], weights: EnsembleWeights | None, device: str | torch.device | None
    ) -> None:
        self._device = Hardware.from_arguments(device).device
        if self._device.type != "cpu":
            members = [member and member.to(self._device) for member in deepcopy(members)]
        self._members = {index: split_encoder(member) for index, member in enumerate(members) if member is not None}
        self._member_count = len(members)
        self._weights = weights
        totals: Counter[Encoder | None] = Counter()
        for index, (encoder, _) in self._members.items():
            totals[encoder] += weights.weights[index] if weights else 1  # type: ignore[assignment]
        self.encoder = totals.most_common(1)[0][0]

    def predict_rows(
        self, data: Data, rows: np.ndarray, *, out_of_fold: bool = False, augment: Augmentation = lambda x: x
    ) -> np.ndarray:
        """Return the class probabilities at `rows` of `data`, with shape (rows, classes).

        Args:
            out_of_fold: Predict each row with the fold that did not train on it. The members must be cross-validated,
                and `rows` must be `data.labeled`.
            augment: Applied to the inputs of each member.
        """
        batch_size = self.encoder.batch_size if self.encoder else get_batch_size(data.preprocessor.shape)
        probabilities = []
        for batch in iterate_chunks(np.arange(len(rows)), batch_size):
            inputs = {encoder: self._get_inputs(encoder, data, rows[batch]) for encoder in dict(self._members.values())}
            outputs = {}
            for index, (encoder, model) in self._members.items():
                with use_eval_mode(model):
                    x = augment(inputs[encoder])
                    if out_of_fold:
                        outputs[index] = select_out_of_fold(model.members(x), model.folds[batch])
                    else:
                        outputs[index] = get_logits(model(x))
            zeros = torch.zeros_like(next(iter(outputs.values())))
            logits = torch.stack([outputs.get(index, zeros) for index in range(self._member_count)]).float().cpu()
            combined = self._weights.combine_logits(logits) if self._weights else logits[0]
            probabilities.append(combined.softmax(1).numpy())
        return np.concatenate(probabilities)

    def compute_augmentation_agreement(self, data: Data, rows: np.ndarray, augment: Augmentation) -> float:
        """Return the fraction of `rows` whose predicted class is unchanged by `augment`."""
        with use_seed(0, self._device):
            augmented = self.predict_rows(data, rows, augment=augment)
        return float(np.mean(augmented.argmax(1) == self.predict_rows(data, rows).argmax(1)))

    def _get_inputs(self, encoder: Encoder | None, data: Data, rows: np.ndarray) -> Tensor:
        if encoder is None:
            return data.inputs(rows).to(self._device)
        with use_eval_mode(encoder):
            return encoder.compute_features(data, rows)
