"""FreeMatch (Wang et al., 2023, arXiv:2205.07246)."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution
from torch import Tensor, nn

from slamtune.algorithms.base import Algorithm
from slamtune.algorithms.hyperparameters import setting
from slamtune.algorithms.neural.functional import WeakToStrong, encode_one_hot
from slamtune.training.interfaces import Batch, Task
from slamtune.training.network import Network


@dataclass(eq=False, kw_only=True)
class FreeMatch(Algorithm):
    """FixMatch with self-adaptive thresholds, which follow the model's confidence, and a class fairness term.

    Args:
        unlabeled_weight: The weight of the unlabeled loss, relative to the supervised loss.
        fairness_weight: The weight of the fairness term, which regularizes the mean prediction of a batch.
        smoothing: Label smoothing: the fraction of each target that is spread over all classes, from 40% of the trial.
        unlabeled_ratio: The number of unlabeled samples per labeled sample in a batch.

    Attributes:
        confidence: The moving average of the mean confidence, which is the global threshold.
        probabilities: The moving average of the mean class probabilities.
        shares: The moving average of each class's fraction of the pseudo-labels.
    """

    name = "freematch"

    unlabeled_weight: float = setting(1.0, search=FloatDistribution(0.25, 4, log=True))
    fairness_weight: float = setting(0.001)
    smoothing: float = setting(0.0, high=1)
    unlabeled_ratio: int = setting(7, low=1, high=64, on_cpu=3)

    def setup(self, task: Task) -> None:
        uniform = torch.full(task.label_counts.shape, 1 / len(task.label_counts))
        self.rate = 1 / task.ema_window
        self.confidence = nn.Buffer(uniform[0].clone())
        self.probabilities = nn.Buffer(uniform.clone())
        self.shares = nn.Buffer(uniform.clone())

    def loss(self, network: Network, batch: Batch) -> Tensor:
        step = WeakToStrong(network, batch)
        self.confidence.lerp_(step.confidence.mean(0), self.rate)
        self.probabilities.lerp_(step.probabilities.mean(0), self.rate)
        self.shares.lerp_(encode_one_hot(step.pseudo_labels, len(self.shares)).mean(0), self.rate)
        thresholds = self.confidence * self.probabilities / self.probabilities.amax(0)
        weights = self.unlabeled_weight * (step.confidence >= thresholds.gather(0, step.pseudo_labels)).float()

        loss, logits, weights = step.compute_loss(weights, self.smoothing)
        sum_unmasked = partial(torch.einsum, "n...,nc...->c...", (weights > 0).float())
        histogram = sum_unmasked(encode_one_hot(logits.argmax(1), len(self.shares)))
        strong = _divide_by_histogram(sum_unmasked(logits.softmax(1)), histogram)
        fairness = (_divide_by_histogram(self.probabilities, self.shares) * (strong + 1e-12).log()).sum(0)
        return loss + self.fairness_weight * fairness.mean()


def _divide_by_histogram(probabilities: Tensor, histogram: Tensor) -> Tensor:
    """Divide each class's probability by its frequency, and renormalize. A class with frequency 0 gets 0."""
    return F.normalize(probabilities * torch.where(histogram > 1e-12, 1 / histogram, 0), p=1, dim=0)
