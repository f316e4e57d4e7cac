"""Training for `recipe="published"`, without the optimizations of the default recipe."""

from slamtune.augment.policies import CTAugment, RandAugment
from slamtune.training.interfaces import Batch
from slamtune.training.trainer import Trainer


class PublishedTrainer(Trainer):
    """Runs every augmented batch in the papers' forward passes. An algorithm with a learned policy uses CTAugment."""

    _published = True
    _policy: CTAugment | None = None

    def __post_init__(self) -> None:
        if self.algorithm.learns_views and isinstance(self.augmentations.strong, RandAugment):
            self._policy = CTAugment(self.augmentations.strong.weak).to(self.sampler.device)
            self.augmentations = self.augmentations._replace(strong=self._policy)
        super().__post_init__()
        if self._policy:
            self._modules["augment"] = self._policy

    def _update_augmentation(self, batch: Batch) -> None:
        if self._policy:
            strength = self.algorithm.augment_strength
            self._policy.update_matches(batch.labeled, batch.labels, self.network.teacher, strength)
