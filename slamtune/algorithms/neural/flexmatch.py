"""FlexMatch (Zhang et al., 2021, arXiv:2110.08263)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from slamtune.algorithms.neural.fixmatch import FixMatch
from slamtune.algorithms.neural.functional import WeakToStrong
from slamtune.training.interfaces import Batch, Task
from slamtune.training.network import Network


@dataclass(eq=False, kw_only=True)
class FlexMatch(FixMatch):
    """FixMatch with curriculum pseudo-labeling: a lower threshold for classes with few confident samples so far.

    It has the hyperparameters of `FixMatch`. `threshold` is the upper bound of the per-class thresholds.

    Attributes:
        assigned: Each unlabeled sample's last confident pseudo-label, or `class_count` if it never had one.
    """

    name = "flexmatch"

    def setup(self, task: Task) -> None:
        self.class_count = len(task.label_counts)
        self.assigned = nn.Buffer(torch.full((task.n_unlabeled, *task.label_counts.shape[1:]), self.class_count))

    def loss(self, network: Network, batch: Batch) -> Tensor:
        step = WeakToStrong(network, batch)
        counts = self.assigned.new_zeros(self.class_count + 1, *self.assigned.shape[1:])
        counts.scatter_add_(0, self.assigned, counts.new_ones(()).expand_as(self.assigned))
        progress = (counts / counts.amax(0)).gather(0, step.pseudo_labels)  # the paper's learning effect
        weights = self.unlabeled_weight * (step.confidence >= self.threshold * progress / (2 - progress)).float()
        ids = batch.unlabeled_ids
        self.assigned[ids] = torch.where(step.confidence >= self.threshold, step.pseudo_labels, self.assigned[ids])
        return step.compute_loss(weights, self.smoothing)[0]
