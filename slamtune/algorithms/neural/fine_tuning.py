"""Fine-tuning an image encoder, as a learner that competes with the learners on its frozen features."""

from dataclasses import dataclass

from optuna.distributions import FloatDistribution

from slamtune.algorithms.hyperparameters import setting
from slamtune.algorithms.neural.fixmatch import FixMatch


@dataclass(eq=False, kw_only=True)
class FineTuning(FixMatch):
    """FixMatch on the images, through all layers of the encoder, once per cross-validation fold.

    It also has the hyperparameters of `FixMatch`.

    Args:
        learning_rate: The initial learning rate. Raising it moves the encoder further from its pretrained weights.
        batch_size: The number of labeled samples in a batch.
        unlabeled_ratio: The number of unlabeled samples per labeled sample in a batch.
    """

    name = "fine-tuning"
    fine_tunes = True

    learning_rate: float = setting(0.002, low=1e-8, search=FloatDistribution(1e-4, 1e-2, log=True))
    batch_size: int = setting(16, low=2, high=8192)
    unlabeled_ratio: int = setting(3, low=1, high=64)
