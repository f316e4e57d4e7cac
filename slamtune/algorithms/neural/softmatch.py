"""SoftMatch (Chen et al., 2023, arXiv:2301.10921)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution
from torch import Tensor, nn

from slamtune.algorithms.base import Algorithm
from slamtune.algorithms.hyperparameters import setting
from slamtune.algorithms.neural.functional import WeakToStrong
from slamtune.training.interfaces import Batch, Task
from slamtune.training.network import Network


@dataclass(eq=False, kw_only=True)
class SoftMatch(Algorithm):
    """FixMatch with sample weights instead of a threshold: a Gaussian of the confidence, truncated at its mean.

    Args:
        unlabeled_weight: The weight of the unlabeled loss, relative to the supervised loss.
        n_sigma: The divisor of the Gaussian's standard deviation. Raising it gives uncertain samples less weight.
        smoothing: Label smoothing: the fraction of each target that is spread over all classes, from 40% of the trial.
        unlabeled_ratio: The number of unlabeled samples per labeled sample in a batch.

    Attributes:
        mean: The moving average of the mean confidence, after alignment to uniform classes.
        variance: The moving average of its variance.
        probabilities: The moving average of the mean class probabilities.
    """

    name = "softmatch"

    unlabeled_weight: float = setting(1.0, search=FloatDistribution(0.25, 4, log=True))
    n_sigma: float = setting(2.0, low=0.01)
    smoothing: float = setting(0.0, high=1)
    unlabeled_ratio: int = setting(7, low=1, high=64, on_cpu=3)

    def setup(self, task: Task) -> None:
        uniform = torch.full(task.label_counts.shape, 1 / len(task.label_counts))
        self.rate = 1 / task.ema_window
        self.mean = nn.Buffer(uniform[0].clone())
        self.variance = nn.Buffer(torch.ones_like(uniform[0]))
        self.probabilities = nn.Buffer(uniform)

    def loss(self, network: Network, batch: Batch) -> Tensor:
        step = WeakToStrong(network, batch)
        self.probabilities.lerp_(step.probabilities.mean(0), self.rate)
        confidence = F.normalize(step.probabilities / self.probabilities.clamp_min(1e-6), p=1, dim=1).amax(1)
        self.mean.lerp_(confidence.mean(0), self.rate)
        self.variance.lerp_(confidence.var(0, correction=min(1, len(confidence) - 1)), self.rate)
        deviation = (self.mean - confidence).clamp_min(0) * self.n_sigma
        weights = self.unlabeled_weight * (-(deviation**2) / (2 * self.variance.clamp_min(1e-12))).exp()
        return step.compute_loss(weights, self.smoothing)[0]
