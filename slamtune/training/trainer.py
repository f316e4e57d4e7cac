"""The training loop."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from slamtune.augment import Augmentations
from slamtune.seeding import derive_seed, use_seed
from slamtune.training.batch_sampler import BatchSampler
from slamtune.training.hardware import reuse_freed_memory
from slamtune.training.interfaces import ADAPTIVE_DECAY, Batch, Checkpoint, Loss, Task, compute_ramp
from slamtune.training.memory import plan_micro_batches
from slamtune.training.network import Network
from slamtune.training.optimizers import Muon, NesterovSGD, list_muon_parameters

MUON_EMA_FACTOR = 3  # Muon's updates stay large, so the weights are averaged over a window this many times as long


@dataclass(eq=False, repr=False)
class BaseTrainer:
    """The constructor arguments of every trainer.

    Attributes:
        algorithm: The loss and its hyperparameters.
        build_network: Returns a new, untrained network.
        sampler: The source of batches.
        augmentations: The weak and strong augmentation, before `algorithm.augment_strength` is applied.
        steps: The total number of optimizer steps.
        seed: Determines the initial weights and all random numbers of the run.
    """

    algorithm: Loss
    build_network: Callable[[], nn.Module]
    sampler: BatchSampler
    augmentations: Augmentations
    steps: int = field(kw_only=True)
    seed: int = field(kw_only=True)

    def __post_init__(self) -> None:
        """Initialize the training state. The generated `__init__` calls overrides only if this base method exists."""


class Trainer(BaseTrainer):
    """Trains one network with one algorithm.

    The random number generators are reseeded after every checkpoint, so `state_dict` holds all that resuming needs.

    Attributes:
        step: The number of completed steps.
        network: The network in training, with its moving average.
    """

    _model_count = 1  # the loss is a mean over this many models, so the gradient is scaled up by it
    _published = False

    def __post_init__(self) -> None:
        algorithm = self.algorithm
        sampler = self.sampler
        self.step = 0
        self._scaled_augmentations = self.augmentations.with_strength(algorithm.augment_strength)
        with use_seed(self.seed, sampler.device):
            self.network, sample = self._initialize_network()
            n_features = self.network.layer_info.n_features
            task = Task(sampler.label_counts, len(sampler.data.unlabeled), n_features, self.steps, self._published)
            algorithm.setup(task)
        algorithm.to(sampler.device)
        model = self.network.model
        self._micro_batch_sizes = plan_micro_batches(algorithm, model, sample, self._published)
        filters = list_muon_parameters(model) if algorithm.optimizer == "muon" else []
        self._muon = Muon(filters, algorithm.momentum, torch.bfloat16 if sampler.hardware.bfloat16 else torch.float32)
        parameters = [*model.parameters(), *algorithm.parameters()]
        self._sgd = NesterovSGD(parameters, algorithm.weight_decay, algorithm.momentum)
        self._ema_window = task.ema_window * (MUON_EMA_FACTOR if filters else 1)
        self._modules = nn.ModuleDict({"model": model, "average": self.network.ema_model, "algorithm": algorithm})

    def run_training(
        self, checkpoints: int, on_step: Callable[[int], None] = lambda step: None
    ) -> Iterator[Checkpoint]:
        """Train the remaining steps, and yield up to `checkpoints` evenly spaced checkpoints.

        `on_step` is called after each step, with the number of completed steps.
        """
        device = self.sampler.device
        reserve_heap = len(self._micro_batch_sizes) == 1  # the large blocks of micro-batches would fragment a reserve
        for end_step in sorted({math.ceil(self.steps * (index + 1) / checkpoints) for index in range(checkpoints)}):
            if (step_count := end_step - self.step) <= 0:
                continue
            total_loss = torch.zeros((), device=device)
            seed = derive_seed(self.seed, self.step)
            with use_seed(seed, device), torch.enable_grad(), reuse_freed_memory(reserve_heap):
                for _ in range(step_count):
                    total_loss += self._train_step()
                    on_step(self.step)
            yield Checkpoint(self.step, self.network.ema_model, total_loss.item() / step_count)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the weights, the algorithm and optimizer state, and the step. The tensors are not copies."""
        optimizer_state = self._muon.state_dict() | self._sgd.state_dict()
        return {**self._modules.state_dict(), **optimizer_state, "step": torch.tensor(self.step)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state_dict().items():
            if not name.endswith(".blueprint"):  # a constant, which a state of format version 2 may lack
                tensor.copy_(state[name])
        self.step = int(state["step"])

    def _initialize_network(self) -> tuple[Network, Tensor]:
        """Return the network, and an input batch of one sample for it."""
        data = self.sampler.data
        network = Network.from_model(self.build_network(), self.sampler.hardware, data)
        return network, data.inputs(data.labeled[:1]).to(self.sampler.device)

    def _train_step(self) -> Tensor:
        """Run one optimizer step with the cosine learning rate schedule, and return the loss."""
        progress = self.step / self.steps
        first_loss, *other_losses = (self._accumulate_gradients(size, progress) for size in self._micro_batch_sizes)
        self._clip_gradients()
        learning_rate = self.algorithm.learning_rate * math.cos(7 * math.pi * progress / 16)
        self._muon.step(learning_rate)
        self._sgd.step(learning_rate)  # updates the parameters whose gradients Muon has not cleared
        self.step += 1
        if self.algorithm.ema_decay == ADAPTIVE_DECAY:
            self.network.update_ema(1 / max(1, min(self.step / 4, self._ema_window)))
        else:
            self.network.update_ema(1 - self.algorithm.ema_decay)
        return sum(other_losses, first_loss)

    def _accumulate_gradients(self, labeled_count: int, progress: float) -> Tensor:
        """Add the gradient of one micro-batch, and return its contribution to the step's loss.

        The unlabeled ratio ramps up from 1, because early pseudo-labels are too inaccurate to justify their cost.
        """
        max_ratio = self.algorithm.unlabeled_ratio
        ratio = min(max_ratio, 1 + int(max_ratio * compute_ramp(progress, self.algorithm.growth_share)))
        samples = self.sampler.sample_batch(labeled_count, labeled_count * ratio)
        batch = Batch(*samples, *self._scaled_augmentations, progress, self._published)
        loss = self.algorithm.loss(self.network, batch)
        fraction = labeled_count / self.algorithm.batch_size
        loss.backward(torch.full_like(loss, fraction * self._model_count))
        self._update_augmentation(batch)
        return loss.detach() * fraction

    def _update_augmentation(self, batch: Batch) -> None:
        """Hook for a learned augmentation policy, called after each backward pass."""

    def _clip_gradients(self) -> None:
        """Hook that is called before each optimizer step. The published algorithms do not clip gradients."""
