"""Mean Teacher (Tarvainen and Valpola, 2017, arXiv:1703.01780)."""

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
class MeanTeacher(Algorithm):
    """Consistency regularization against the moving average of the weights, which sees another weak augmentation.

    Args:
        unlabeled_weight: The weight of the consistency loss, a mean squared error between probabilities.
        ramp_share: The fraction of the trial over which the weight of the unlabeled loss rises linearly from 0.
    """

    name = "mean-teacher"

    unlabeled_weight: float = setting(50.0, search=FloatDistribution(3, 100, log=True))
    ramp_share: float = setting(0.4, high=1)

    def loss(self, network: Network, batch: Batch) -> Tensor:
        targets = network.teacher(batch.weak(batch.unlabeled))
        logits = network(batch.weak(torch.cat([batch.labeled, batch.unlabeled])))
        labeled, unlabeled = logits.tensor_split([len(batch.labels)])
        weight = self.unlabeled_weight * compute_ramp(batch.progress, self.ramp_share)
        return F.cross_entropy(labeled, batch.labels) + weight * F.mse_loss(unlabeled.softmax(1), targets)
