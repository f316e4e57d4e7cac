"""The base class of learners that train a network on a semi-supervised loss."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from slamtune.algorithms.hyperparameters import choice, setting
from slamtune.algorithms.learner import FitContext, Learner
from slamtune.models.members import StackedMLP
from slamtune.seeding import use_seed
from slamtune.training import PublishedTrainer, Trainer
from slamtune.training.cross_validation import SequentialTrainer, StackedTrainer
from slamtune.training.interfaces import ADAPTIVE_DECAY, Batch, Checkpoint, Loss, Task
from slamtune.training.network import Network


@dataclass(eq=False, kw_only=True)
class Algorithm(Learner, Loss):
    """A semi-supervised loss, trained by the shared loop. Its buffers are checkpointed and its parameters are trained.

    Args:
        optimizer: "sgd", or "muon" for the convolutions with SGD for all other parameters.
        learning_rate: The initial learning rate, which decays on a cosine schedule.
        momentum: The Nesterov momentum.
        weight_decay: The L2 penalty on the weight matrices that SGD trains.
        batch_size: Labeled samples in a step.
        unlabeled_ratio: Unlabeled samples in a step for each labeled one.
        growth_share: The fraction of the trial over which the ratio grows from 1 to `unlabeled_ratio`.
        ema_decay: The decay of the weights' moving average. 1 selects a decay that suits the number of steps.
        augment_strength: A factor on the magnitude of the built-in strong augmentation.

    Attributes:
        learns_views: Whether its published strong augmentation is CTAugment.

    Example:
        >>> from dataclasses import dataclass
        >>> import torch.nn.functional as F
        >>> from slamtune.algorithms import Algorithm, setting
        >>> @dataclass(eq=False, kw_only=True)
        ... class Consistency(Algorithm):
        ...     name = "consistency"
        ...     weight: float = setting(1.0)
        ...
        ...     def loss(self, network, batch):
        ...         targets = network.guess(batch.weak(batch.unlabeled))
        ...         consistency = F.cross_entropy(network(batch.strong(batch.unlabeled)), targets)
        ...         return F.cross_entropy(network(batch.labeled), batch.labels) + self.weight * consistency
        >>> Consistency.get_hyperparameters()["weight"].default
        1.0
    """

    learns_views: ClassVar[bool] = False

    optimizer: str = choice("sgd", "muon")
    learning_rate: float = setting(0.03, low=1e-8)
    momentum: float = setting(0.9, high=0.999)
    weight_decay: float = setting(5e-4)
    batch_size: int = setting(64, low=2, high=8192, on_cpu=32)
    unlabeled_ratio: int = setting(1, low=1, high=64)
    growth_share: float = setting(0.0, high=1)
    ema_decay: float = setting(ADAPTIVE_DECAY, high=1)
    augment_strength: float = setting(1.0, high=2)

    def __post_init__(self) -> None:
        nn.Module.__init__(self)

    @property
    def unlabeled_views(self) -> int:
        """How many augmentations of each unlabeled sample run with gradients. It determines the micro-batch size."""
        return 1

    @property
    def supports_stacking(self) -> bool:
        """Whether `loss` accepts an extra axis, so that all folds can train as one network. Built-in losses do."""
        return type(self).__module__.startswith(f"{__package__}.") and not self.fine_tunes

    def setup(self, task: Task) -> None:
        """Create buffers and parameters before the first step.

        Args:
            task: The sizes of the data, the network and the trial.
        """

    def loss(self, network: Network, batch: Batch) -> Tensor:
        """Compute the loss of one step.

        Args:
            network: The network in training.
            batch: The samples, not yet augmented, and the augmentations.

        Returns:
            A scalar with gradients.

        Raises:
            NotImplementedError: If the subclass does not override it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define loss(network, batch).")

    def fit(self, context: FitContext) -> Iterator[Checkpoint]:
        """Train `context.build_network()` on `loss`, once for each fold if the trial is cross-validated.

        Args:
            context: The data, the budget and the seed.

        Yields:
            The moving average of the weights, at evenly spaced steps.
        """
        trainer = build_trainer(self, context)
        if context.resume_state is not None:
            trainer.load_state_dict(context.resume_state)
        for checkpoint in trainer.run_training(context.checkpoints, context.on_step):
            yield checkpoint._replace(get_state=trainer.state_dict)


def build_trainer(algorithm: Algorithm, context: FitContext) -> Trainer | SequentialTrainer:
    """Return the trainer that `context` asks for. The folds of a built-in MLP train as one stacked network."""
    trainer_class: type[Trainer | SequentialTrainer] = PublishedTrainer if context.published else Trainer
    if context.cross_validated:
        with use_seed(context.seed):
            is_builtin = algorithm.supports_stacking and not context.has_custom_network
            can_stack = is_builtin and StackedMLP.can_stack(context.build_network())
        trainer_class = StackedTrainer if can_stack else SequentialTrainer
    arguments = (algorithm, context.build_network, context.batch_sampler, context.augmentations)
    return trainer_class(*arguments, steps=context.steps, seed=context.seed)
