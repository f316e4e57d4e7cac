"""The argument and the result of a score function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from slamtune.scores.neighbours import Neighbours


class OutOfFold(NamedTuple):
    """The out-of-fold predictions of a cross-validated model.

    Attributes:
        logits: (n, classes) logits, each row from the model that did not train on that sample.
        folds: (n,) validation folds. The only sample of a class has -1, because every model trains on it.
    """

    logits: Tensor
    folds: Tensor


@dataclass(frozen=True)
class Outputs:
    """The outputs of one model, which a score function receives.

    They cover n labeled samples and the unlabeled subset, a fixed random sample of m unlabeled samples (2,000 at most).
    Attributes that start with `probe_` belong to that subset. All tensors are on the CPU, and the columns of logits
    are in the order of `Data.classes`.

    Args:
        labels: (n,) class indices of the labeled samples.
        logits: (n, classes) logits of the labeled samples.
        features: (n, width) inputs of the last layer for the labeled samples.
        view_logits: (copies, n, classes) logits on fixed strong augmentations of the labeled samples.
        probe_logits: (m, classes) logits of the unlabeled subset.
        probe_features: (m, width) inputs of the last layer for the unlabeled subset.
        weights: The weights of the linear and convolutional layers that run up to the logits.
        checkpoint: The checkpoint's index within its trial, starting at 1.
        gradients: A function that returns the mean and the variance of the per-sample loss gradient for each
            parameter, and the number of labeled samples that they were computed on.
        neighbours: Nearest neighbours in input space (`similarities` and `nearest`). None for images and signals.
        held_out: Out-of-fold predictions (`logits` and `folds`). None unless the model is cross-validated and at least
            one labeled sample has a fold.
        balanced: Whether the score should weight all classes equally.

    Example:
        >>> import numpy as np
        >>> import torch
        >>> import slamtune
        >>> def least_confidence(outputs: slamtune.Outputs) -> float:
        ...     return 1 - outputs.probe_probabilities.amax(1).mean().item()
        >>> data = slamtune.Data.from_arrays(np.eye(6), [0, 1, 0, 1, -1, -1])
        >>> score = slamtune.Scorer(data, least_confidence)(torch.nn.Linear(6, 2))
        >>> 0 < score.value <= 0.5
        True
    """

    labels: Tensor
    logits: Tensor
    features: Tensor
    view_logits: Tensor
    probe_logits: Tensor
    probe_features: Tensor
    weights: list[Tensor]
    checkpoint: int = 1
    gradients: Callable[[], tuple[Tensor, Tensor, int]] | None = None
    neighbours: Neighbours | None = None
    held_out: OutOfFold | None = None
    balanced: bool = False

    @cached_property
    def probe_probabilities(self) -> Tensor:
        """The (m, classes) float64 class probabilities of the unlabeled subset."""
        return self.probe_logits.double().softmax(1)

    @cached_property
    def similarities(self) -> Tensor:
        """The (n, m) cosine similarities between `features` and `probe_features`."""
        return F.normalize(self.features) @ F.normalize(self.probe_features).T

    def is_finite(self) -> bool:
        """Check for divergence.

        Returns:
            True if no logit or feature is NaN or infinite.
        """
        tensors = [self.logits, self.features, self.view_logits, self.probe_logits, self.probe_features]
        return all(bool(tensor.double().sum().isfinite()) for tensor in tensors)


@dataclass(frozen=True)
class Score:
    """The result of a score function: a value to minimize, and named terms to record with it.

    Args:
        value: The value to minimize. `float(score)` also returns it.
        parts: Terms by name. Each is also an attribute of the score, and a column of `Result.checkpoints`.

    Raises:
        AttributeError: On access to a name that is not in `parts`.

    Example:
        >>> import slamtune
        >>> score = slamtune.Score(0.75, {"error": 0.25, "penalty": 0.5})
        >>> float(score), score.error
        (0.75, 0.25)
    """

    value: float
    parts: dict[str, float] = field(default_factory=dict)

    def __float__(self) -> float:
        return self.value

    def __getattr__(self, name: str) -> float:
        if name not in vars(self).get("parts", {}):  # `parts` is not yet set during unpickling
            raise AttributeError(f"This score has no part named {name!r}.")
        return self.parts[name]


ScoreFunction = Callable[[Outputs], Score | float]
