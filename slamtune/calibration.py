"""Temperature scaling. Every temperature in slamtune is fitted here: the score's, the ensemble's and a network's."""

import copy
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slamtune.models import get_device, get_dtype, inspect_layers, use_eval_mode

TEMPERATURE_ATTRIBUTE = "slamtune_temperature"  # set on a model whose last layer was divided by it


class Calibrator(NamedTuple):
    """Fits a temperature under a log-normal prior.

    Attributes:
        prior_temperature: The prior's median, and the result if there are no labels.
        prior_std: The standard deviation of the temperature's log.
        radius: How many standard deviations the integration grid covers on each side.
    """

    prior_temperature: float = 1.0
    prior_std: float = 0.5
    radius: float = 3.5

    def fit_temperature(self, logits: Tensor, labels: Tensor, weights: Tensor) -> float:
        """Return exp of the log temperature's posterior mean, given (N, classes) out-of-fold `logits`."""
        deviations = torch.linspace(-self.radius, self.radius, round(4 * self.radius) + 1, dtype=logits.dtype)
        grid = math.log(self.prior_temperature) + self.prior_std * deviations
        losses = [F.cross_entropy(logits / value, labels, reduction="none") @ weights for value in grid.exp()]
        return math.exp((-torch.stack(losses) - deviations.square() / 2).softmax(0) @ grid)

    @staticmethod
    def match_accuracy(logits: Tensor, accuracy: float) -> float:
        """Without out-of-fold labels: return the temperature, from 0.5 to 32, whose mean confidence is `accuracy`."""
        temperatures = torch.logspace(-1, 5, 61, base=2)
        confidence = torch.stack([(logits / temperature).softmax(1).amax(1).mean() for temperature in temperatures])
        return float(temperatures[((confidence - accuracy).abs() + 0.002 * temperatures.log().abs()).argmin()])


def apply_temperature(model: nn.Module, temperature: float, shape: tuple[int, ...], n_classes: int) -> nn.Module:
    """Return a copy whose last layer divides the logits by `temperature`, or `model` if no layer can do that."""
    if temperature == 1:
        return model
    x = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)).to(get_device(model), get_dtype(model))
    scaled = copy.deepcopy(model)
    with use_eval_mode(model), use_eval_mode(scaled):
        head = inspect_layers(scaled, x, n_classes).head
        for parameter in head.parameters() if head else []:
            parameter.div_(temperature)
        if not torch.allclose(scaled(x).log_softmax(1), (model(x) / temperature).log_softmax(1), atol=1e-3):
            return model
    setattr(scaled, TEMPERATURE_ATTRIBUTE, temperature)
    return scaled


def remove_temperature(model: nn.Module, shape: tuple[int, ...], n_classes: int) -> nn.Module:
    """Undo `apply_temperature`."""
    return apply_temperature(model, 1 / getattr(model, TEMPERATURE_ATTRIBUTE, 1), shape, n_classes)
