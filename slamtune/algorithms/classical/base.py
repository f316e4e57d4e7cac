"""The base class of classical estimators, which are fitted on features in one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from slamtune.algorithms.classical.layers import ChunkedSequential, Layer, Scale
from slamtune.algorithms.classical.problem import Problem
from slamtune.algorithms.learner import FitContext, Learner
from slamtune.models.folds import FoldEnsemble
from slamtune.training import Checkpoint


@dataclass(eq=False, kw_only=True)
class Classical(Learner):
    """An estimator on features. `solve` fits all folds and returns layers that hold only tensors.

    Attributes:
        layers: The types of the layers that `solve` returns, in order.
    """

    requires_features = True
    trains_network = False
    layers: ClassVar[tuple[type[Layer], ...]]

    def solve(self, problem: Problem, seed: int) -> Sequence[Layer]:
        """Fit one model for each fold.

        Args:
            problem: The standardized features, the labels and the folds.
            seed: The seed of any randomness.

        Returns:
            Layers that map standardized rows to (folds, N, classes) logits.

        Raises:
            NotImplementedError: If the subclass does not override it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define solve(problem, seed).")

    def fit_problem(self, problem: Problem, seed: int) -> FoldEnsemble:
        """Call `solve` and wrap its layers.

        Args:
            problem: The standardized features, the labels and the folds.
            seed: The seed of any randomness.

        Returns:
            A model of the unscaled inputs, exactly as `load` restores it.
        """
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            members = nn.Sequential(problem.scale, *self.solve(problem, seed))
        return self.load(FoldEnsemble(members, problem.folds).state_dict())

    def fit(self, context: FitContext) -> Iterator[Checkpoint]:
        """Fit the estimator on a `Problem` that all trials on the same data share.

        Args:
            context: The data and the seed.

        Yields:
            One checkpoint, at step 0.
        """
        if Problem not in context.cache:
            context.cache[Problem] = Problem(context.data, balanced=context.batch_sampler.balanced)
        yield Checkpoint(0, self.fit_problem(context.cache[Problem], context.seed))

    @classmethod
    def load(cls, tensors: Mapping[str, Tensor], build_network: Callable[[], nn.Module] | None = None) -> FoldEnsemble:
        """Rebuild the layers from their buffers.

        Args:
            tensors: The model's state dict.
            build_network: Unused.

        Returns:
            The model, in eval mode.
        """
        members = ChunkedSequential()
        layers: list[type[Layer]] = [Scale, *cls.layers]
        for index, layer in enumerate(layers):
            prefix = f"members.{index}."
            buffers = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
            members.append(layer(**buffers))
        return FoldEnsemble(members, tensors["folds"]).eval()
