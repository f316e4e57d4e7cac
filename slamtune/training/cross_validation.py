"""Train one network for each cross-validation fold."""

import copy
from collections.abc import Callable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from slamtune.models.folds import FoldEnsemble, assign_folds, build_training_masks
from slamtune.models.inspection import LayerInfo
from slamtune.models.members import FoldNetworks, StackedMLP, build_fold_ensemble
from slamtune.seeding import derive_seed
from slamtune.training.batch_sampler import StackedBatchSampler
from slamtune.training.interfaces import Checkpoint
from slamtune.training.network import Network
from slamtune.training.trainer import BaseTrainer, Trainer

MAX_GRADIENT_NORM = 1.0  # keeps the high learning rate of a short run stable on wide, correlated features


class FoldTrainer(Trainer):
    """Trains the network of one fold, with gradient clipping."""

    def _clip_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.network.model.parameters(), MAX_GRADIENT_NORM)


class SequentialTrainer(BaseTrainer):
    """Trains the folds one after another up to each checkpoint. It has the same public methods as `Trainer`."""

    def __post_init__(self) -> None:
        folds = assign_folds(self.sampler.data.labels)
        self._trainers: list[FoldTrainer] = []
        for fold, mask in enumerate(build_training_masks(folds)):
            sampler = self.sampler.select_labeled(mask)
            arguments = copy.deepcopy(self.algorithm), self.build_network, sampler, self.augmentations
            self._trainers.append(FoldTrainer(*arguments, steps=self.steps, seed=derive_seed(self.seed, fold)))
        networks = FoldNetworks(trainer.network.ema_model for trainer in self._trainers)
        self._model = FoldEnsemble(networks, folds).to(self.sampler.device).eval()

    @property
    def step(self) -> int:
        """The mean number of completed steps over the folds."""
        return sum(trainer.step for trainer in self._trainers) // len(self._trainers)

    def run_training(
        self, checkpoints: int, on_step: Callable[[int], None] = lambda step: None
    ) -> Iterator[Checkpoint]:
        iterators = [trainer.run_training(checkpoints, lambda _: on_step(self.step)) for trainer in self._trainers]
        for results in zip(*iterators, strict=True):
            yield Checkpoint(self.step, self._model, sum(result.loss for result in results) / len(results))

    def state_dict(self) -> dict[str, Tensor]:
        states = enumerate(trainer.state_dict() for trainer in self._trainers)
        return {f"{fold}.{name}": tensor for fold, state in states for name, tensor in state.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for fold, trainer in enumerate(self._trainers):
            trainer.load_state_dict({name: state[f"{fold}.{name}"] for name in trainer.state_dict()})


class StackedTrainer(Trainer):
    """Trains all folds as one `StackedMLP`, so that the Python overhead of a step is paid once."""

    def __post_init__(self) -> None:
        self._folds = assign_folds(self.sampler.data.labels)
        masks = build_training_masks(self._folds)
        self._model_count = len(masks)
        self.sampler = StackedBatchSampler(self.sampler, masks)
        super().__post_init__()

    def run_training(
        self, checkpoints: int, on_step: Callable[[int], None] = lambda step: None
    ) -> Iterator[Checkpoint]:
        for checkpoint in super().run_training(checkpoints, on_step):
            cast(StackedMLP, checkpoint.model).copy_weights_to(self._members)
            yield checkpoint._replace(model=self._model)

    def _initialize_network(self) -> tuple[Network, Tensor]:
        data = self.sampler.data
        self._model = build_fold_ensemble(self.build_network, self._folds).requires_grad_(False).to(self.sampler.device)
        self._members = list(self._model.members.children())
        sample = torch.stack([data.inputs(data.labeled[:1])] * self._model_count, 1).to(self.sampler.device)
        self._stacked_mlp = StackedMLP(self._members)
        return Network(self._stacked_mlp, LayerInfo([], None, len(data.classes))), sample

    def _clip_gradients(self) -> None:
        self._stacked_mlp.clip_gradients(MAX_GRADIENT_NORM)
