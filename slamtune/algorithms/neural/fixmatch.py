"""FixMatch (Sohn et al., 2020, arXiv:2001.07685)."""

from dataclasses import dataclass

from optuna.distributions import FloatDistribution
from torch import Tensor

from slamtune.algorithms.base import Algorithm
from slamtune.algorithms.hyperparameters import setting
from slamtune.algorithms.neural.functional import WeakToStrong
from slamtune.training.interfaces import Batch
from slamtune.training.network import Network


@dataclass(eq=False, kw_only=True)
class FixMatch(Algorithm):
    """A confident prediction on a weak augmentation is the pseudo-label of a strong augmentation.

    Args:
        threshold: The minimum confidence of a pseudo-label. Raising it keeps fewer, more accurate pseudo-labels.
        unlabeled_weight: The weight of the unlabeled loss, relative to the supervised loss.
        smoothing: Label smoothing: the fraction of each target that is spread over all classes, from 40% of the trial.
        unlabeled_ratio: The number of unlabeled samples per labeled sample in a batch.
    """

    name = "fixmatch"

    threshold: float = setting(0.95, high=1, search=FloatDistribution(0.5, 0.99))
    unlabeled_weight: float = setting(1.0, search=FloatDistribution(0.25, 4, log=True))
    smoothing: float = setting(0.0, high=1)
    unlabeled_ratio: int = setting(7, low=1, high=64, on_cpu=3)

    def loss(self, network: Network, batch: Batch) -> Tensor:
        step = WeakToStrong(network, batch)
        weights = self.unlabeled_weight * (step.confidence >= self.threshold).float()
        return step.compute_loss(weights, self.smoothing)[0]
