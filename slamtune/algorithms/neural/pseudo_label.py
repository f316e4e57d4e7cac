"""Pseudo-Label (Lee, 2013), with the confidence threshold of Oliver et al. (2018, arXiv:1804.09170)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution
from torch import Tensor

from slamtune.algorithms.base import Algorithm
from slamtune.algorithms.hyperparameters import setting
from slamtune.training.interfaces import Batch, compute_ramp
from slamtune.training.network import Network


@dataclass(eq=False, kw_only=True)
class PseudoLabel(Algorithm):
    """Self-training: a confident prediction is the pseudo-label of the same weakly augmented sample.

    Args:
        threshold: The minimum confidence of a pseudo-label. Raising it keeps fewer, more accurate pseudo-labels.
        unlabeled_weight: The weight of the unlabeled loss, relative to the supervised loss.
        ramp_share: The fraction of the trial over which the weight of the unlabeled loss rises linearly from 0.
    """

    name = "pseudo-label"

    threshold: float = setting(0.95, high=1, search=FloatDistribution(0.5, 0.99))
    unlabeled_weight: float = setting(1.0, search=FloatDistribution(0.25, 4, log=True))
    ramp_share: float = setting(0.4, high=1)

    def loss(self, network: Network, batch: Batch) -> Tensor:
        logits = network(batch.weak(torch.cat([batch.labeled, batch.unlabeled])))
        labeled, unlabeled = logits.tensor_split([len(batch.labels)])
        confidence, pseudo_labels = unlabeled.detach().softmax(1).max(1)
        losses = F.cross_entropy(unlabeled, pseudo_labels, reduction="none") * (confidence >= self.threshold)
        weight = self.unlabeled_weight * compute_ramp(batch.progress, self.ramp_share)
        return F.cross_entropy(labeled, batch.labels) + weight * losses.mean()
