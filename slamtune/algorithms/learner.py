"""The interface between a study and everything that it can train."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from torch import Tensor, nn

from slamtune.algorithms.hyperparameters import Hyperparameter
from slamtune.augment import Augmentations
from slamtune.checks import InputError
from slamtune.data import Data
from slamtune.models.folds import assign_folds
from slamtune.training import BatchSampler, Checkpoint


@dataclass(frozen=True)
class FitContext:
    """The input of `Learner.fit`.

    Args:
        batch_sampler: Draws batches on the study's device. Its `balanced` says whether classes are weighted equally.
        augmentations: The weak and the strong augmentation.
        build_network: Returns a new, untrained instance of the network that `model=` names.
        steps: The training budget. No checkpoint may have a later step.
        checkpoints: How many checkpoints an iterative learner should yield.
        seed: The seed of all randomness in the trial.
        cross_validated: Whether each checkpoint's model must be a `FoldEnsemble`.
        published: Whether the study has `recipe="published"`.
        has_custom_network: Whether `build_network` calls a user's function.
        resume_state: What `Checkpoint.get_state` returned before the trial was interrupted, if it was.
        on_step: Call it with the step number after each step. It updates the progress display, and raises if the
            worker has to stop.
        cache: Shared by all trials on the same data in this process, for values that are expensive to compute.
    """

    batch_sampler: BatchSampler
    augmentations: Augmentations
    build_network: Callable[[], nn.Module]
    steps: int
    checkpoints: int
    seed: int = 0
    cross_validated: bool = False
    published: bool = False
    has_custom_network: bool = False
    resume_state: dict[str, Tensor] | None = None
    on_step: Callable[[int], None] = lambda step: None
    cache: dict[Any, Any] = field(default_factory=dict)

    @property
    def data(self) -> Data:
        """The training data: the encoder's features if the trial runs on a frozen encoder."""
        return self.batch_sampler.data

    @property
    def folds(self) -> Tensor:
        """For each of `data.labels`, the fold whose model must not train on it, or -1 for a class's only label."""
        return assign_folds(self.data.labels)


@dataclass(eq=False, kw_only=True)
class Learner:
    """A training method whose dataclass fields, declared with `setting` or `choice`, are its hyperparameters.

    A study creates one instance for each trial. It scores each model that `fit` yields, stores the best one through
    `save`, and restores it through `load`. A model is an `nn.Module` from a batch of inputs to logits.
    Subclass `Algorithm` for a loss, or `Classical` for an estimator on features, and run
    `slamtune.testing.check_learner` on the result.

    Attributes:
        name: The value of `algorithm=` that selects it.
        uses_unlabeled: False for a supervised baseline.
        requires_features: Whether it needs a table or a frozen encoder.
        trains_network: Whether it uses `FitContext.build_network` and the augmentations.
        fine_tunes: Whether it trains the image encoder that other trials keep frozen. Override it with a property to
            make that depend on a hyperparameter.
        cross_validates: Whether it is cross-validated on images and signals too, as every trial on features is. This
            can also be a property. Out-of-fold scores are higher than scores on training labels, so compare only
            learners that agree in this.
    """

    name: ClassVar[str] = ""
    uses_unlabeled: ClassVar[bool] = True
    requires_features: ClassVar[bool] = False
    trains_network: ClassVar[bool] = True
    fine_tunes: ClassVar[bool] = False
    cross_validates: ClassVar[bool] = False

    @classmethod
    def get_hyperparameters(cls) -> dict[str, Hyperparameter]:
        """Return the declaration of each hyperparameter.

        Returns:
            The declarations by name, inherited ones first.

        Raises:
            InputError: If a field was declared with neither `setting` nor `choice`.
        """
        if names := [declared.name for declared in fields(cls) if Hyperparameter not in declared.metadata]:
            raise InputError(f"Declare the field {names[0]} of {cls.__name__} with setting() or choice().")
        return {declared.name: declared.metadata[Hyperparameter] for declared in fields(cls)}

    def fit(self, context: FitContext) -> Iterator[Checkpoint]:
        """Train a model. The pruner may stop the iteration after any checkpoint.

        Args:
            context: The data, the budget and the seed.

        Yields:
            Checkpoints with increasing steps from 1, or a single one at step 0 if the learner is not iterative.

        Raises:
            NotImplementedError: If the subclass does not override it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define fit(context).")

    def save(self, model: nn.Module) -> dict[str, Tensor]:
        """Convert a checkpoint's model to tensors. Studies store safetensors and never pickles.

        Args:
            model: A model that `fit` yielded.

        Returns:
            Everything that `load` needs. The default is the state dict.
        """
        return model.state_dict()

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor], build_network: Callable[[], nn.Module]) -> nn.Module:
        """Restore a model without the training data. A learner that overrides this needs `register_learner`.

        Args:
            tensors: What `save` returned.
            build_network: Returns the study's untrained network, with one copy for each fold if the trial was
                cross-validated.

        Returns:
            A model with the same outputs as the one that was saved.

        Raises:
            InputError: If `tensors` do not fit the network.
        """
        network = build_network()
        try:
            network.load_state_dict(tensors)
        except RuntimeError as error:
            raise InputError(f"model= does not build the study's network. {error}") from None
        return network


def has_custom_loader(learner: Learner | type[Learner]) -> bool:
    """Return whether the class itself is needed to restore its models."""
    return learner.load.__func__ is not Learner.load.__func__  # type: ignore[attr-defined]
