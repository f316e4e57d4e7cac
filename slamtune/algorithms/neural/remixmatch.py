"""ReMixMatch (Berthelot et al., 2020, arXiv:1911.09785)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution
from torch import Tensor, nn

from slamtune.algorithms.base import Algorithm
from slamtune.algorithms.hyperparameters import setting
from slamtune.algorithms.neural.functional import (
    apply_mixup,
    encode_one_hot,
    forward_interleaved,
    sharpen_probabilities,
)
from slamtune.training.interfaces import Batch, Task, compute_ramp
from slamtune.training.network import Network

MAX_ALIGNMENT_BATCHES = 128


@dataclass(eq=False, kw_only=True)
class ReMixMatch(Algorithm):
    """MixMatch with distribution alignment, augmentation anchoring and a self-supervised rotation loss.

    Args:
        unlabeled_weight: The weight of the cross-entropy on the mixed unlabeled samples.
        rotation_weight: The weight of the loss for predicting an image's rotation. 0 disables it.
        unmixed_weight: The weight of the cross-entropy on one strong augmentation without MixUp.
        alignment: The exponent of distribution alignment, which moves the pseudo-labels towards the class frequencies
            of the labels. 0 disables it, and 1 is the paper's.
        temperature: The sharpening temperature of the pseudo-labels. Raising it makes them softer; 1 is no sharpening.
        mixup_alpha: The parameter of MixUp's Beta distribution. Raising it mixes two samples more evenly.
        views: The number of strong augmentations of each unlabeled sample, K in the paper.
        ramp_share: The fraction of the trial over which the weight of the unlabeled loss rises linearly from 0.

    Attributes:
        prior: The class frequencies of the labels.
        recent: The mean class probabilities of each of the last batches, up to MAX_ALIGNMENT_BATCHES.
    """

    name = "remixmatch"
    learns_views = True

    unlabeled_weight: float = setting(1.5, search=FloatDistribution(0.5, 6, log=True))
    rotation_weight: float = setting(0.5, search=FloatDistribution(0.1, 2, log=True))
    unmixed_weight: float = setting(0.5)
    alignment: float = setting(1.0, high=1)
    temperature: float = setting(0.5, low=0.01)
    mixup_alpha: float = setting(0.75, low=0.01)
    views: int = setting(2, low=1, high=16, on_cpu=1)
    ramp_share: float = setting(0.4, high=1, on_cpu=1.0)

    @property
    def unlabeled_views(self) -> int:
        return self.views + 2 + bool(self.rotation_weight)

    def setup(self, task: Task) -> None:
        self.prior = nn.Buffer(task.label_counts / task.label_counts.sum(0))
        self.recent = nn.Buffer(torch.stack([self.prior] * min(MAX_ALIGNMENT_BATCHES, round(task.ema_window))))
        self.rotation_head = nn.Linear(task.n_features, 4)

    def loss(self, network: Network, batch: Batch) -> Tensor:
        label_count = len(batch.labels)
        anchors = batch.weak(batch.unlabeled)
        pseudo_labels = sharpen_probabilities(self.align_distribution(network.guess(anchors)), self.temperature)
        strong = batch.strong(torch.cat([batch.labeled, *[batch.unlabeled] * self.views]))
        targets = torch.cat([encode_one_hot(batch.labels, len(self.prior)), *[pseudo_labels] * (self.views + 1)])
        mixed, targets = apply_mixup(torch.cat([strong, anchors]), targets, self.mixup_alpha)
        unmixed = strong[label_count : label_count + len(anchors)]
        rotated, rotations = rotate_images(unmixed) if self.rotation_weight else (unmixed[:0], None)

        unmixed_end = len(mixed) + len(unmixed)
        if batch.published:
            logits = torch.cat([forward_interleaved(network, mixed, label_count), network(unmixed)])
            features = network.with_features(rotated)[1] if len(rotated) else rotated
        else:
            logits, features = network.with_features(torch.cat([mixed, unmixed, rotated]))
            features = features[unmixed_end:]
        unlabeled = self.unlabeled_weight * F.cross_entropy(logits[label_count : len(mixed)], targets[label_count:])
        unlabeled += self.unmixed_weight * F.cross_entropy(logits[len(mixed) : unmixed_end], pseudo_labels)
        labeled = F.cross_entropy(logits[:label_count], targets[:label_count])
        loss = labeled + compute_ramp(batch.progress, self.ramp_share) * unlabeled
        if rotations is not None:
            loss += self.rotation_weight * F.cross_entropy(self.rotation_head(features), rotations)
        return loss

    def align_distribution(self, probabilities: Tensor) -> Tensor:
        """Scale `probabilities` by the ratio of `prior` to the mean of `recent`, which it updates."""
        self.recent.copy_(torch.cat([self.recent[1:], probabilities.mean(0, keepdim=True)]))
        ratio = self.prior / self.recent.mean(0).clamp_min(1e-6)
        return F.normalize(probabilities * ratio**self.alignment, p=1, dim=1)


def rotate_images(images: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate a quarter of the batch by each multiple of 90 degrees. Return the images and their multiples.

    Non-square images are resized to a square and back, rotated or not, so that resizing does not reveal the rotation.
    """
    order = range(4) if len(images) >= 4 else torch.randperm(4).tolist()
    quarters = list(zip(order, images.tensor_split(4), strict=True))[: len(images)]
    parts = [part.rot90(rotation, (2, 3)) for rotation, part in quarters]
    labels = [torch.full((len(part),), rotation, device=images.device) for rotation, part in quarters]
    size = images.shape[2:]
    if size[0] != size[1]:
        device = "cpu" if images.device.type == "mps" else images.device  # MPS averages only by integer factors
        squares = [F.interpolate(part.to(device), min(size), mode="area").to(images.device) for part in parts]
        parts = [F.interpolate(square, size, mode="bilinear") for square in squares]
    return torch.cat(parts), torch.cat(labels)
