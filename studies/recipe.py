"""One step of the published recipe against semilearn's, with the same network, batch, augmentations and MixUp.

Run it with semilearn's interpreter, after `make peer`: .venv-peer/bin/python -m studies.recipe
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits
from torch import Tensor

import slamtune
from slamtune.algorithms import LEARNERS, Batch, Network
from slamtune.seeding import use_seed
from slamtune.training import BatchSampler, Hardware, PublishedTrainer
from studies import common
from studies.speed import peer

TOTAL_STEPS = 1000
COMPARED_STEP = 200  # halfway through the ramp-up of the loss weights
MIXUP_COEFFICIENT = 0.7  # fixed, because semilearn samples one for the batch and slamtune one for each sample
LOGIT_SCALE = 60  # makes some pseudo-labels of an untrained network exceed FixMatch's threshold


@dataclass
class StepInputs:
    """The labels of one step, and the output of each call of its weak and strong augmentation."""

    labels: Tensor = field(default_factory=Tensor)
    weak: list[Tensor] = field(default_factory=list)
    strong: list[Tensor] = field(default_factory=list)


def compare_step(name: str, x: np.ndarray, y: np.ndarray, *, interleave: bool) -> dict:
    """Return the relative errors of slamtune's loss and gradient against semilearn's, for the algorithm `name`.

    Without `interleave`, slamtune runs semilearn's forward passes instead of the papers' interleaved ones.
    """
    algorithm: Any = LEARNERS[name]()
    options = {"steps": TOTAL_STEPS, "batch_size": 64, "ulb_loss_ratio": algorithm.unlabeled_weight}
    with use_seed(0):
        reference, _ = peer.build_training(name, "cnn", x, y, unlabeled_ratio=algorithm.unlabeled_ratio, **options)
    reference.model.double()  # float32 rounding would flip a few ReLUs and confidence masks
    backbone = getattr(reference.model, "backbone", reference.model)
    backbone.body.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    if name == "fixmatch":
        backbone.head.weight.data *= LOGIT_SCALE
    network = torch.nn.Sequential(backbone.body, backbone.head)
    data = slamtune.Data.from_arrays(x, y, unlabeled=-1)
    sampler = BatchSampler(data, Hardware.from_arguments("cpu", "float32"))
    augmentations = slamtune.Augment().build_augmentations(data, published=True)
    build_network = partial(copy.deepcopy, network)
    trainer = PublishedTrainer(algorithm, build_network, sampler, augmentations, steps=TOTAL_STEPS, seed=0)
    parameters = list(network.parameters())
    if name == "remixmatch":
        parameters += reference.model.rot_classifier.parameters()
        reference.model.rot_classifier.load_state_dict(algorithm.rotation_head.state_dict())
        algorithm.recent[:] = torch.linspace(1, 3, 10) / 20  # not uniform, so that distribution alignment has an effect

    patches = build_mixup_patches()
    if not interleave:
        patches[f"slamtune.algorithms.neural.{name}.forward_interleaved"] = forward_sequentially
    with ExitStack() as stack:
        for target, replacement in patches.items():
            stack.enter_context(mock.patch(target, replacement))
        loss, gradient, inputs = record_step(trainer)
        if name == "remixmatch":  # use the same estimate of the class distribution
            alignment = reference.hooks_dict["DistAlignHook"]
            alignment.p_model = algorithm.recent.mean(0)
            alignment.m = 1
        reference.it = COMPARED_STEP
        outputs, log = reference.train_step(**build_semilearn_batch(name, inputs))
    reference_loss = outputs["loss"].item()
    reference_gradient = flatten_tensors(torch.autograd.grad(outputs["loss"], parameters))
    return {
        "algorithm": name,
        "passes": "ours" if interleave else "semilearn's",
        "loss": loss,
        "semilearn's loss": reference_loss,
        "loss error": f"{abs(loss / reference_loss - 1):.1e}",
        "gradient error": f"{(gradient - reference_gradient).norm() / reference_gradient.norm():.1e}",
        "gradient cosine": float(torch.cosine_similarity(gradient, reference_gradient, 0)),
        "confident": log.get("train/util_ratio"),
    }


def build_mixup_patches() -> dict[str, Callable]:
    """Return replacements, by `mock.patch` target, that give both libraries the same MixUp coefficient and pairs."""
    return {
        "numpy.random.beta": lambda *_: MIXUP_COEFFICIENT,
        "torch.distributions.Beta.sample": lambda self: torch.full(self.batch_shape, MIXUP_COEFFICIENT),
        "torch.randperm": lambda count, **_: torch.as_tensor(np.random.default_rng(0).permutation(count)),
    }


def forward_sequentially(network: Network, x: Tensor, batch_size: int) -> Tensor:
    """Run the labeled part of a mixed batch and each unlabeled part in separate forward passes, as semilearn does."""
    return torch.cat([network(part) for part in x.split(batch_size)])


def record_step(trainer: PublishedTrainer) -> tuple[float, Tensor, StepInputs]:
    """Run step COMPARED_STEP of the real training loop, and return its loss, its flat gradient and its inputs."""
    algorithm = trainer.algorithm
    compute_loss = algorithm.loss
    parameters = [*trainer.network.model.parameters(), *algorithm.parameters()]
    gradients: dict[int, Tensor] = {}
    inputs = StepInputs()

    def record_gradient(index: int, gradient: Tensor) -> None:
        gradients[index] = gradient.clone()

    def record_augmentation(augment: Callable[[Tensor], Tensor], outputs: list[Tensor], x: Tensor) -> Tensor:
        outputs.append(augment(x))
        return outputs[-1]

    def record_loss(network: Network, batch: Batch) -> Tensor:
        inputs.labels = batch.labels
        weak = partial(record_augmentation, batch.weak, inputs.weak)
        strong = partial(record_augmentation, batch.strong, inputs.strong)
        return compute_loss(network, batch._replace(weak=weak, strong=strong))

    for index, parameter in enumerate(parameters):
        parameter.register_hook(partial(record_gradient, index))
    algorithm.loss = record_loss
    trainer.step = COMPARED_STEP
    checkpoint = next(trainer.run_training(checkpoints=TOTAL_STEPS))
    return checkpoint.loss, flatten_tensors(gradients[index] for index in range(len(parameters))), inputs


def build_semilearn_batch(name: str, inputs: StepInputs) -> dict[str, Tensor]:
    """Return the keyword arguments of semilearn's `train_step` that hold the same tensors as `inputs`."""
    batch_size = len(inputs.labels)
    if name == "fixmatch":
        batch = {"x_ulb_w": inputs.weak[0], "x_lb": inputs.weak[1], "x_ulb_s": inputs.strong[0]}
    elif name == "mixmatch":
        batch = dict(zip(["x_lb", "x_ulb_w", "x_ulb_s"], inputs.weak[0].split(batch_size), strict=True))
    else:
        batch = dict(zip(["x_lb", "x_ulb_s_0", "x_ulb_s_1"], inputs.strong[0].split(batch_size), strict=True))
        batch["x_ulb_w"] = inputs.weak[0]
        batch["x_ulb_s_0_rot"], batch["rot_v"] = rotate_images(batch["x_ulb_s_0"])
    return batch | {"y_lb": inputs.labels}


def rotate_images(images: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate a quarter of `images` by each multiple of 90 degrees. Return the images and their multiples."""
    parts = [part.rot90(rotation, (2, 3)) for rotation, part in enumerate(images.chunk(4))]
    return torch.cat(parts), torch.arange(4).repeat_interleave(len(images) // 4)


def flatten_tensors(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors]).double()


def main() -> None:
    args = common.build_parser(__doc__).parse_args()
    digits = load_digits()
    x = np.kron(digits.images * 15, np.ones((4, 4))).astype(np.uint8)
    y = np.where(np.arange(len(x)) < 45, digits.target, -1)
    rows = [compare_step(name, x, y, interleave=True) for name in ("fixmatch", "mixmatch", "remixmatch")]
    rows += [compare_step(name, x, y, interleave=False) for name in ("mixmatch", "remixmatch")]
    common.save_table(pd.DataFrame(rows), args.out, "recipe")


if __name__ == "__main__":
    main()
