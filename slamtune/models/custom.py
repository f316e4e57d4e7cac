"""Build and validate the network of a user-defined model function."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from slamtune.checks import InputError
from slamtune.models import inspection
from slamtune.models.inspection import check_logits, get_device, get_logits, inspect_layers, use_eval_mode
from slamtune.seeding import use_seed

ModelFunction = Callable[..., nn.Module]
ACTIVATION_NODES = ("Softmax", "Sigmoid", "Tanh")  # prefixes of autograd node names
SHAPE_NODES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Mean", "Select", "Slice")


def build_custom_model(function: ModelFunction, shape: tuple[int, ...], n_classes: int) -> nn.Module:
    """Build a float32 network that, in eval mode, returns only (N, classes) logits for any batch size."""
    network = _call_model_function(function, n_classes)
    if not isinstance(network, nn.Module):
        raise InputError(f"The model function must return a torch.nn.Module, not {type(network).__name__}.")
    network.float()
    with suppress(Exception), use_eval_mode(network):  # `check_custom_model` reports a failure
        output = network(torch.zeros(1, *shape, device=get_device(network)))  # also initializes lazy layers
        if get_logits(output) is not output:
            network.register_forward_hook(_replace_output_with_logits)
    return network


def check_custom_model(function: ModelFunction, sample_inputs: Tensor, n_classes: int) -> nn.Module:
    """Check that the networks of a model function can train on and predict samples like `sample_inputs`.

    Returns:
        A new network on the CPU, with the same weights on every call.

    Raises:
        InputError: If a check fails. The message says how to correct the model.
    """
    shape = tuple(sample_inputs.shape[1:])
    batch = sample_inputs[[0, -1]]
    with use_seed(0), torch.inference_mode(False):
        with _wrap_errors("The model function failed", "It is given the number of classes, and must return a network."):
            network, other = (build_custom_model(function, shape, n_classes).cpu() for _ in range(2))
        with _wrap_errors(f"The model fails on a batch of shape {tuple(batch.shape)}", _format_shape_hint(shape)):
            inspect_layers(network, batch.clone(), n_classes)
        with _wrap_errors("The model fails on one sample", "Use flatten(1), not squeeze(), to keep the batch axis."):
            inspect_layers(network, batch[:1].clone(), n_classes)
        _check_parameters(network, other)
        with _wrap_errors("The model cannot be copied", "Its moving average requires copy.deepcopy to work on it."):
            network_copy = copy.deepcopy(network)
        with _wrap_errors("The model fails in training mode", "It must take a batch and no other argument."):
            _check_gradients(network_copy, batch, n_classes)
    return network


def _call_model_function(function: ModelFunction, n_classes: int) -> Any:
    """Pass `n_classes` positionally, or by keyword if the first parameter has another meaning, as in torchvision."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return function(n_classes)
    kinds = {name: parameter.kind for name, parameter in parameters.items()}
    first = next((name for name, kind in kinds.items() if kind < inspect.Parameter.KEYWORD_ONLY), None)
    names = [name for name in ("num_classes", "n_classes") if name in kinds]
    if first in (None, "pretrained") and inspect.Parameter.VAR_KEYWORD in kinds.values():
        names.append("num_classes")
    return function(**{names[0]: n_classes}) if names and first not in names else function(n_classes)


def _replace_output_with_logits(network: nn.Module, inputs: Any, output: Any) -> Any:
    """Forward hook. It is a module-level function so that the network can be pickled."""
    return get_logits(output)


def _check_parameters(network: nn.Module, other: nn.Module) -> None:
    """Check that `network` has trainable, initialized parameters, and shares none of them with `other`."""
    trainable_ids = {id(parameter) for parameter in network.parameters() if parameter.requires_grad}
    if not trainable_ids:
        raise InputError("The model has no parameters to train. Leave at least its last layer unfrozen.")
    if trainable_ids & set(map(id, other.parameters())):
        raise InputError(
            "The model function returns the same weights on every call, so each trial would continue training the "
            "previous trial's network. Build the layers inside the function, or return copy.deepcopy of them."
        )
    if any(map(nn.parameter.is_lazy, network.parameters())):
        raise InputError("The model has a lazy layer that does not run in eval mode. Give it a size, or remove it.")


def _check_gradients(network: nn.Module, inputs: Tensor, n_classes: int) -> None:
    """Check that the last layer used in eval mode receives a gradient in training mode."""
    head = inspect_layers(network, inputs.clone(), n_classes).head
    in_eval = _find_parameters_with_gradients(network.eval(), inputs, n_classes)
    in_training = _find_parameters_with_gradients(network.train(), inputs, n_classes)
    if not in_training or in_eval.intersection(head.parameters() if head else []) - in_training:
        raise InputError(
            "In training mode, no gradient reaches the model's last layer. Return the logits first among its "
            "outputs, and neither detach them nor compute them under no_grad."
        )


@torch.enable_grad()
def _find_parameters_with_gradients(network: nn.Module, inputs: Tensor, n_classes: int) -> set[nn.Parameter]:
    """Return the parameters that the logits depend on. Raise `InputError` for a final softmax, sigmoid or tanh."""
    logits = get_logits(network(inputs.clone()))
    check_logits(logits, len(inputs), n_classes)
    if (node := logits.grad_fn) is None:
        return set()
    while node.name().startswith(SHAPE_NODES):
        node = node.next_functions[0][0]
    if node.name().startswith(ACTIVATION_NODES):
        raise InputError(inspection.FINAL_ACTIVATION_MESSAGE.format(node.name().partition("Backward")[0].lower()))
    network.zero_grad()
    logits.sum().backward()
    return {parameter for parameter in network.parameters() if parameter.grad is not None}


def _format_shape_hint(shape: tuple[int, ...]) -> str:
    if len(shape) == 1:
        return f"Make its first layer take {shape[0]} features."
    size = " x ".join(map(str, shape[1:]))
    resize_hint = ", or change their size with image_size=" if len(shape) == 3 else ""
    return f"Make it take samples with {shape[0]} channel{'s' if shape[0] > 1 else ''} of {size} values{resize_hint}."


@contextmanager
def _wrap_errors(summary: str, hint: str) -> Iterator[None]:
    """Convert any other exception to an `InputError` whose message starts with `summary` and ends with `hint`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{summary}: {type(error).__name__}: {str(error).rstrip('.')}. {hint}") from error
