"""MixMatch (Berthelot et al., 2019, arXiv:1905.02249)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution
from torch import Tensor

from slamtune.algorithms.base import Algorithm
from slamtune.algorithms.hyperparameters import setting
from slamtune.algorithms.neural.functional import (
    apply_mixup,
    encode_one_hot,
    forward_interleaved,
    sharpen_probabilities,
)
from slamtune.training.interfaces import Batch, compute_ramp
from slamtune.training.network import Network


@dataclass(eq=False, kw_only=True)
class MixMatch(Algorithm):
    """Pseudo-labels averaged over several weak augmentations and sharpened, then MixUp over the whole batch.

    Args:
        unlabeled_weight: The weight of the unlabeled loss, a mean squared error between probabilities.
        temperature: The sharpening temperature of the pseudo-labels. Raising it makes them softer; 1 is no sharpening.
        mixup_alpha: The parameter of MixUp's Beta distribution. Raising it mixes two samples more evenly.
        views: The number of weak augmentations of each unlabeled sample, K in the paper.
        ramp_share: The fraction of the trial over which the weight of the unlabeled loss rises linearly from 0.
    """

    name = "mixmatch"

    unlabeled_weight: float = setting(75.0, search=FloatDistribution(1, 150, log=True))
    temperature: float = setting(0.5, low=0.01)
    mixup_alpha: float = setting(0.75, low=0.01)
    views: int = setting(2, low=1, high=16)
    ramp_share: float = setting(0.4, high=1)

    @property
    def unlabeled_views(self) -> int:
        return self.views

    def loss(self, network: Network, batch: Batch) -> Tensor:
        label_count = len(batch.labels)
        inputs = batch.weak(torch.cat([batch.labeled, *[batch.unlabeled] * self.views]))
        pass_count = self.views if batch.published else 1
        probabilities = torch.cat([network.guess(x) for x in inputs[label_count:].chunk(pass_count)])
        pseudo_labels = sharpen_probabilities(probabilities.unflatten(0, (self.views, -1)).mean(0), self.temperature)
        targets = torch.cat([encode_one_hot(batch.labels, pseudo_labels.shape[1]), *[pseudo_labels] * self.views])
        inputs, targets = apply_mixup(inputs, targets, self.mixup_alpha)

        logits = forward_interleaved(network, inputs, label_count) if batch.published else network(inputs)
        labeled_loss = F.cross_entropy(logits[:label_count], targets[:label_count])
        unlabeled_loss = F.mse_loss(logits[label_count:].softmax(1), targets[label_count:])
        return labeled_loss + self.unlabeled_weight * compute_ramp(batch.progress, self.ramp_share) * unlabeled_loss
