"""Inspect an arbitrary model by running it: its layers, logits, features, device and dtype."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from slamtune.checks import InputError

FINAL_ACTIVATION_MESSAGE = (
    "The model ends in a {0}, but losses and scores take logits and apply a softmax themselves. "
    "Remove the final {0}. Use predict_proba to get probabilities."
)


class LayerInfo(NamedTuple):
    """The layers of a model that produce its logits.

    Attributes:
        layers: The linear and convolutional layers that run up to the logits, in call order.
        head: The last of `layers`, whose input is the feature vector. None if there are no such layers.
        n_features: The width of the feature vector.
    """

    layers: list[nn.Module]
    head: nn.Module | None
    n_features: int


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Run `model` in eval mode and full precision, without gradients. Restore each submodule's mode on exit.

    By default cuDNN rounds float32 to 10-bit mantissas (TF32). This sets `fp32_precision` directly, because
    `torch.backends.cudnn.flags` raises once that attribute has been set.
    """
    device_type = get_device(model).type
    cudnn: Any = torch.backends.cudnn
    with torch.no_grad(), ExitStack() as stack:
        for autocast_type in {"cpu", device_type}:
            stack.enter_context(torch.autocast(autocast_type, enabled=False))
        if device_type == "cuda":
            for operation in (cudnn.conv, cudnn.rnn):
                stack.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
                operation.fp32_precision = "ieee"
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        yield


def get_logits(output: Any) -> Any:
    """Return the `logits` key or attribute of a model's output, or else its first element, with a batch axis."""
    if isinstance(output, Mapping):
        output = output.get("logits", tuple(output.values()))
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list):
        output = output[0]
    return output[None] if isinstance(output, Tensor) and output.ndim == 1 else output


def check_logits(logits: Any, n_samples: int, n_classes: int) -> None:
    """Raise `InputError` if `logits` is not a tensor of shape (n_samples, n_classes), or holds probabilities."""
    if not isinstance(logits, Tensor) or logits.shape != (n_samples, n_classes):
        actual = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(
            f"The model's output is {actual} for {n_samples} samples, but the data has {n_classes} classes. "
            f"Make it return one logit per class: a tensor of shape ({n_samples}, {n_classes})."
        )
    if (logits > 0).all() and ((logits.float().sum(1) - 1).abs() < 1e-6).all():
        raise InputError(FINAL_ACTIVATION_MESSAGE.format("softmax"))


def inspect_layers(model: nn.Module, inputs: Tensor, n_classes: int) -> LayerInfo:
    """Run `model` on `inputs`, validate its output, and return the layers that produce the logits."""
    calls: list[tuple[nn.Module, tuple[Tensor, ...], Tensor]] = []
    with ExitStack() as stack, use_eval_mode(model):
        for module in model.modules():
            if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
                stack.enter_context(module.register_forward_hook(lambda *call: calls.append(call)))
        logits = model(inputs)
    check_logits(logits, len(inputs), n_classes)
    if not calls:
        return LayerInfo([], None, n_classes)
    head_index = next((index for index, (_, _, output) in enumerate(calls) if output is logits), len(calls) - 1)
    head, head_inputs, _ = calls[head_index]
    layers = list(dict.fromkeys(module for module, _, _ in calls[: head_index + 1]))
    return LayerInfo(layers, head, _pool_input(head, head_inputs[0]).shape[1])


def select_memory_format(model: nn.Module, inputs: Tensor) -> torch.memory_format:
    """Return channels-last for images, unless `model` fails in that format, as it does if it calls `view`."""
    if inputs.ndim == 4:
        with suppress(RuntimeError), use_eval_mode(model):
            model(inputs.clone(memory_format=torch.channels_last))
            return torch.channels_last
    return torch.contiguous_format


def get_device(model: nn.Module) -> torch.device:
    """Return the device of the first parameter or buffer, or the CPU if there is none."""
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def get_dtype(model: nn.Module) -> torch.dtype:
    """Return the dtype to cast inputs to: that of the first floating-point parameter, or float32 if there is none."""
    return next((parameter.dtype for parameter in model.parameters() if parameter.is_floating_point()), torch.float32)


@contextmanager
def capture_features(head: nn.Module | None) -> Iterator[list[Tensor]]:
    """Yield a list that receives the (N, features) input of each call of `head`. It stays empty if `head` is None."""
    features: list[Tensor] = []
    with ExitStack() as stack:
        if head is not None:
            stack.enter_context(head.register_forward_pre_hook(lambda _, x: features.append(_pool_input(head, x[0]))))
        yield features


def _pool_input(head: nn.Module, x: Tensor) -> Tensor:
    """Reduce the input of `head` to (N, features), by averaging over positions if `head` is applied at each one."""
    if x.ndim <= 2:
        return torch.atleast_2d(x)  # a model's `squeeze()` removes the batch axis of a single sample
    return (x.movedim(-1, 1) if isinstance(head, nn.Linear) else x).flatten(2).mean(2)
