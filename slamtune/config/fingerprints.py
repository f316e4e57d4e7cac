"""Fingerprints of user code: its outputs on fixed input. Code is never stored, so a resumed study compares these."""

import copy
import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from slamtune.algorithms import Algorithm, FitContext, Learner
from slamtune.algorithms.registry import BUILTIN_LEARNERS
from slamtune.augment import Augment
from slamtune.config.arguments import TrialArguments
from slamtune.config.models import get_requested_learners
from slamtune.data import Data
from slamtune.models import check_custom_model, get_device, get_logits, use_eval_mode
from slamtune.scores import Neighbours, Outputs, ScoreFunction
from slamtune.seeding import use_seed
from slamtune.training import BatchSampler, Hardware
from slamtune.training.threads import is_small_network

type Fingerprint = list[float] | str

TOLERANCE = 2e-4  # relative, and far above the rounding differences between processors
SAMPLE_COUNT = 256


class CustomCode(NamedTuple):
    """The user's code in a study.

    Attributes:
        fingerprints: By the argument that holds the code.
        model_name: A description of the user's network, if there is one.
        is_model_small: Whether that network gains little from a second thread.
    """

    fingerprints: dict[str, Fingerprint]
    model_name: str | None
    is_model_small: bool


def inspect_custom_code(arguments: TrialArguments) -> CustomCode:
    """Run each of the user's functions and classes in validated `arguments` on a small input."""
    data = arguments.data
    code = CustomCode({}, None, False)
    if callable(arguments.model):
        samples = data.inputs(data.labeled[:2])
        network = check_custom_model(arguments.model, samples, len(data.classes))
        name = _describe_network(network)
        fingerprint = _fingerprint_network(network, data)
        code = CustomCode({"model": fingerprint}, name, is_small_network(network, samples[:1].to(get_device(network))))
    if callable(arguments.score):
        code.fingerprints["score"] = _fingerprint_score(arguments.score, data)
    for name in ("weak", "strong"):
        if function := getattr(arguments.augment, name):
            code.fingerprints[f"augment: {name}"] = _fingerprint_augmentation(function, data)
    for name, learner in get_requested_learners(arguments).items():
        if learner is not BUILTIN_LEARNERS.get(name):
            code.fingerprints[f"algorithm: {name}"] = _fingerprint_learner(learner, data, arguments.augment)
    return code


def is_same_fingerprint(first: Fingerprint, second: Fingerprint) -> bool:
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return bool(np.linalg.norm(np.subtract(first, second)) <= TOLERANCE * np.linalg.norm(first))
    return first == second


def get_display_name(value: Any) -> Any:
    """Return the name under which a function is stored, or any other `value` unchanged."""
    return f"your own {getattr(value, '__name__', type(value).__name__)}" if callable(value) else value


def _describe_network(network: nn.Module) -> str:
    """Describe a network by its layers and shapes, which do not depend on where its function is defined."""
    layers = [type(module).__name__ for module in network.modules()]
    shapes = [(name, tuple(tensor.shape)) for name, tensor in network.state_dict().items()]
    size = sum(parameter.numel() for parameter in network.parameters())
    return f"{layers[0]} with {size:,} parameters ({_hash_value([layers, shapes])})"


def _fingerprint_network(network: nn.Module, data: Data) -> Fingerprint:
    """Perturb `network` in place, so that a layer initialized to zero hides nothing, and run it in both modes."""
    with use_seed(0), torch.no_grad():
        for parameter in network.parameters():
            parameter.add_(torch.randn(parameter.shape), alpha=0.01)
    return _fingerprint_outputs(
        network.forward,
        lambda: [get_logits(copy.deepcopy(network).train(mode)(_get_batch(data))) for mode in (False, True)],
    )


def _fingerprint_augmentation(augmentation: Callable[[Tensor], Tensor], data: Data) -> Fingerprint:
    return _fingerprint_outputs(augmentation, lambda: [augmentation(_get_batch(data)) for _ in range(4)])


def _fingerprint_score(score: ScoreFunction, data: Data) -> Fingerprint:
    labels = torch.as_tensor(data.labels[:SAMPLE_COUNT])
    count = len(labels)
    class_count = len(data.classes)

    def compute_score(checkpoint: int) -> Tensor:
        def sample_logits(*shape: int) -> Tensor:
            return 3 * checkpoint * torch.randn(*shape, class_count)

        moments = (torch.randn(8), torch.rand(8), 8)
        neighbours = Neighbours(torch.rand(count, SAMPLE_COUNT), torch.randint(SAMPLE_COUNT, (SAMPLE_COUNT, 2)))
        logits = sample_logits(count) + 6 * nn.functional.one_hot(labels, class_count)
        labeled = (logits, torch.rand(count, 8), sample_logits(2, count))
        unlabeled = (sample_logits(SAMPLE_COUNT), torch.rand(SAMPLE_COUNT, 8))
        weights = [torch.randn(8, 8), torch.randn(class_count, 8)]
        outputs = Outputs(labels, *labeled, *unlabeled, weights, checkpoint, lambda: moments, neighbours)
        return torch.tensor(float(score(outputs)))

    return _fingerprint_outputs(score, lambda: [compute_score(1), compute_score(2)])


def _fingerprint_learner(learner: type[Learner], data: Data, augment: Augment) -> Fingerprint:
    """Use the losses of four steps for an `Algorithm`, and the logits on random features for any other learner."""
    is_loss = issubclass(learner, Algorithm)
    if not is_loss:
        data = Data.from_arrays(np.random.default_rng(0).normal(size=(60, 16)), np.arange(60) % 3 - 1)
        augment = Augment()

    def build_network() -> nn.Module:
        return nn.Sequential(nn.Flatten(), nn.AdaptiveAvgPool1d(16), nn.Linear(16, len(data.classes)))

    def run_learner() -> list[Tensor]:
        sampler = BatchSampler(data, Hardware.from_arguments("cpu", "float32"))
        context = FitContext(sampler, augment.build_augmentations(data), build_network, steps=4, checkpoints=4)
        if issubclass(learner, Algorithm):
            return [torch.tensor(step.loss) for step in learner(batch_size=4, learning_rate=0.1).fit(context)]
        with torch.enable_grad():
            *_, checkpoint = learner().fit(context)
        with use_eval_mode(checkpoint.model):
            return [checkpoint.model(_get_batch(data))]

    return _fingerprint_outputs(getattr(learner, "loss", learner.fit), run_learner)


def _get_batch(data: Data) -> Tensor:
    return data.inputs(np.linspace(0, len(data) - 1, 4 if np.prod(data.preprocessor.shape) > 2**14 else 16).astype(int))


@torch.no_grad()
def _fingerprint_outputs(function: Any, compute_outputs: Callable[[], list[Tensor]]) -> Fingerprint:
    """Return random projections of the outputs, or a hash of the bytecode if they fail or are not reproducible."""
    projections = []
    try:
        for _ in range(2):
            with use_seed(0):
                outputs = torch.cat([output.flatten() for output in compute_outputs()])
            values = outputs.double().nan_to_num(0, 1e9, -1e9).numpy()
            rng = np.random.default_rng(0)
            projections.append([float(values @ rng.uniform(-1, 1, len(values))) for _ in range(4)])
    except Exception:
        return _hash_bytecode(function)
    return projections[0] if is_same_fingerprint(*projections) else _hash_bytecode(function)


def _hash_bytecode(function: Any) -> str:
    if not (code := getattr(function, "__code__", None)):
        return _hash_value(function)
    values = [*code.co_consts, *(function.__defaults__ or ())]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    values += [function.__globals__.get(name) for name in code.co_names]
    constants = [value for value in values if isinstance(value, int | float | str)]
    return _hash_value([code.co_code, code.co_names, constants])


def _hash_value(value: Any) -> str:
    return hashlib.sha256(re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).encode()).hexdigest()[:8]
