"""The baseline that ignores unlabeled data."""

from dataclasses import dataclass

from torch import Tensor

from slamtune.algorithms.base import Algorithm
from slamtune.algorithms.hyperparameters import setting
from slamtune.algorithms.neural.functional import compute_smoothed_loss
from slamtune.training.interfaces import Batch
from slamtune.training.network import Network


@dataclass(eq=False, kw_only=True)
class Supervised(Algorithm):
    """Cross-entropy on weak augmentations of the labeled samples.

    Args:
        smoothing: Label smoothing: the fraction of each target that is spread over all classes, from 40% of the trial.
    """

    name = "supervised"
    uses_unlabeled = False
    unlabeled_views = 0

    smoothing: float = setting(0.0, high=1)

    def loss(self, network: Network, batch: Batch) -> Tensor:
        logits = network(batch.weak(batch.labeled))
        return compute_smoothed_loss(logits, batch.labels, self.smoothing, batch.progress, "mean")
