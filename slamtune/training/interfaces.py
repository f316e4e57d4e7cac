"""What the training loop and a loss exchange."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from slamtune.training.network import Network

ADAPTIVE_DECAY = 1.0  # an average with this decay would never move, so it selects a decay from the trial's length


class Task(NamedTuple):
    """What `Algorithm.setup` may know before training.

    Args:
        label_counts: The number of labeled samples of each class.
        n_unlabeled: The number of unlabeled samples.
        n_features: The width of the last layer's input.
        steps: The trial's training steps.
        published: Whether the study has `recipe="published"`.
    """

    label_counts: Tensor
    n_unlabeled: int
    n_features: int
    steps: int
    published: bool = False

    @property
    def ema_window(self) -> float:
        """The horizon of a moving average, in steps: the published 1,000, or 3% of a shorter trial."""
        return 1000 if self.published else min(1000, max(1, 0.03 * self.steps))


class Batch(NamedTuple):
    """The samples of one step, not yet augmented.

    Args:
        labeled: Labeled inputs.
        labels: Their class indices.
        unlabeled: Unlabeled inputs.
        unlabeled_ids: Their indices, from 0 to `Task.n_unlabeled`.
        weak: The weak augmentation.
        strong: The strong augmentation.
        progress: The fraction of the trial's steps that is done.
        published: Whether to use the papers' forward passes, whatever they cost.
    """

    labeled: Tensor
    labels: Tensor
    unlabeled: Tensor
    unlabeled_ids: Tensor
    weak: Callable[[Tensor], Tensor]
    strong: Callable[[Tensor], Tensor]
    progress: float
    published: bool = False


class Checkpoint(NamedTuple):
    """A model for the study to score, which `Learner.fit` yields.

    Args:
        step: The number of completed steps, or 0 for a learner that is not iterative.
        model: A module from a batch of inputs to logits. It need not be a copy, and may change as training continues.
        loss: The mean loss since the previous checkpoint. If it is not finite, the trial ends as diverged.
        get_state: Returns all that is needed to resume from here, as `FitContext.resume_state`.
    """

    step: int
    model: nn.Module
    loss: float = 0.0
    get_state: Callable[[], dict[str, Tensor]] | None = None


class Loss(nn.Module):
    """The part of `slamtune.algorithms.Algorithm` that the training loop uses. That class documents each member."""

    optimizer: str
    learning_rate: float
    momentum: float
    weight_decay: float
    batch_size: int
    unlabeled_ratio: int
    growth_share: float
    ema_decay: float
    augment_strength: float
    unlabeled_views: Any
    learns_views: ClassVar[bool]
    setup: Callable[[Task], None]
    loss: Callable[[Network, Batch], Tensor]


def compute_ramp(progress: float, ramp_fraction: float) -> float:
    """Return a factor that rises linearly from 0 to 1 over the first `ramp_fraction` of a trial."""
    return min(1.0, progress / ramp_fraction) if ramp_fraction else 1.0
