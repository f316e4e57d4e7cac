"""Validate the `model=` argument, and build a network from it."""

import re

import torch
from torch import Tensor, nn

from slamtune.checks import InputError, check_name
from slamtune.models.architectures import build_image_cnn, build_mlp, build_signal_cnn, build_wide_resnet
from slamtune.models.custom import ModelFunction, build_custom_model
from slamtune.models.layers import Standardize
from slamtune.models.pretrained import build_fine_tuned_network, is_timm_model

WIDE_RESNET_PATTERN = re.compile(r"wrn-(\d+)-(\d+)")
MAX_WIDE_RESNET_SIDE = 64
KIND_BY_NDIM = {1: "features", 2: "signals", 3: "images"}
BUILDER_BY_NDIM = {1: build_mlp, 2: build_signal_cnn, 3: build_image_cnn}


def get_default_model(kind: str, shape: tuple[int, ...], on_cpu: bool) -> str:
    """Return the name of the built-in network for this kind of data, sample shape and device."""
    if kind == "features":
        return "mlp"
    return "wrn-28-2" if kind == "images" and not on_cpu and max(shape[1:]) <= MAX_WIDE_RESNET_SIDE else "cnn"


def check_model(model: object, shape: tuple[int, ...]) -> None:
    """Raise `InputError` unless `model` is a function, or a built-in network that accepts samples of `shape`.

    `check_encoder` checks the names of pretrained networks.
    """
    if isinstance(model, nn.Module):
        raise InputError(
            "Every trial needs a new network, so model= takes a function, not a network: "
            "model=lambda n_classes: MyNetwork(n_classes)."
        )
    if callable(model):
        return
    kind = KIND_BY_NDIM[len(shape)]
    if match := WIDE_RESNET_PATTERN.fullmatch(str(model)):
        if int(match[1]) not in range(10, 101, 6) or int(match[2]) not in range(1, 17):
            raise InputError(f"{model} needs a depth of 10, 16, 22, 28, ... 100 and a width of 1 to 16.")
    else:
        check_name("model", model, ["cnn", "mlp", "wrn-28-2", "timm:resnet18.a1_in1k"])
    default = get_default_model(kind, shape, on_cpu=True)
    if model != default and (model == "mlp" or kind != "images"):
        raise InputError(f"The model {model!r} does not take {kind}. Use model={default!r}.")


def build_model(
    model: str | ModelFunction, shape: tuple[int, ...], n_classes: int, scaling: tuple[Tensor, Tensor] | None = None
) -> nn.Module:
    """Build a new network.

    Args:
        model: The name of a built-in or pretrained network, or a user-defined model function.
        shape: The shape of one sample.
        n_classes: The number of logits.
        scaling: The mean and standard deviation by which a built-in network standardizes its input. Omit it when
            stored weights will be loaded: pretrained weights are then not downloaded.
    """
    if callable(model):
        return build_custom_model(model, shape, n_classes)
    if is_timm_model(model):
        return build_fine_tuned_network(model, shape, n_classes, download=scaling is not None)
    if match := WIDE_RESNET_PATTERN.fullmatch(model):
        layers = build_wide_resnet(shape, n_classes, depth=int(match[1]), widen_factor=int(match[2]))
    else:
        layers = BUILDER_BY_NDIM[len(shape)](shape, n_classes)
    return nn.Sequential(Standardize(*(scaling or (torch.zeros(shape[0]), torch.ones(shape[0])))), *layers)
