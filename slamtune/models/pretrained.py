"""Pretrained networks from timm, with the input size and normalization that each expects."""

import json
import math
import re
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from slamtune.checks import InputError, check_name, check_number
from slamtune.models.hub import check_model_directory, get_hub_snapshot
from slamtune.models.layers import INTERPOLATIONS, Resize, Standardize

TIMM_PREFIX = "timm:"
HUB_PREFIX = "hf-hub:"
DIRECTORY_PREFIX = "local-dir:"
TIMM_PREFIXES = (TIMM_PREFIX, HUB_PREFIX, DIRECTORY_PREFIX)
MAX_UPSCALING = 4  # further upscaling only adds blur, which costs both time and accuracy
OPTIONAL_KEYS = ("interpolation", "global_pool")  # of an architecture config; older stored networks lack them
MIN_COMMIT_LENGTH = 7  # of an abbreviated commit hash
ArchitectureConfig = dict[str, Any]  # JSON that rebuilds a network without the Hub


class FineTunedNetwork(nn.Sequential):
    """The layers of `build_network`, with their architecture config in the buffer "blueprint".

    Loading a state dict applies its architecture config. Existing layers are kept, since an optimizer may hold their
    parameters.
    """

    class_count: int

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        serialized = state_dict.get(f"{prefix}blueprint")
        config = _parse_architecture_config(serialized)
        if not len(self):
            self.extend(build_network(config, self.class_count))
        resize, standardize, network = cast(Any, self)
        resize.interpolation = config.get("interpolation")
        if "global_pool" in config or "global_pool" in _parse_architecture_config(getattr(self, "blueprint", None)):
            network.global_pool = config.get("global_pool", "avg")  # "avg" is timm's default for DINOv3
        buffer = None if serialized is None else serialized.to(standardize.mean.device, copy=True)
        self.register_buffer("blueprint", buffer)
        super()._load_from_state_dict(state_dict, prefix, *args)


def is_timm_model(model: object) -> bool:
    return isinstance(model, str) and model.startswith(TIMM_PREFIXES)


def split_resolution(model: str) -> tuple[str, int | None]:
    """Split "NAME@168" into the name and the resolution, if it has one. A Hub revision stays in the name."""
    match = re.fullmatch(r"(.+)@(\d+)", model)
    if not match or (HUB_PREFIX in match[1] and "@" not in match[1] and len(match[2]) >= MIN_COMMIT_LENGTH):
        return model, None
    check_number(f"The resolution in {model}", int(match[2]), 16, 1024, integer=True)
    return match[1], int(match[2])


def get_input_shape(model: str) -> tuple[int, ...]:
    """Return the (C, H, W) that `model` was pretrained on. Nothing is downloaded, so a Hub model gets the default."""
    is_on_hub = _get_timm_name(model).startswith(HUB_PREFIX)
    return (3, 224, 224) if is_on_hub else tuple(_read_published_config(model)["input_size"])


def check_channels(model: str, shape: tuple[int, ...], channels: int) -> None:
    """Raise `InputError` unless images of `shape` are grayscale or have the `channels` that `model` takes."""
    if shape[0] not in (1, channels):
        raise InputError(f"{model} takes images of 1 or {channels} channels, not {shape[0]}. Use model='cnn'.")


def get_patch_size(model: str) -> int | None:
    """Return the patch size of a plain vision transformer, which runs on any whole number of patches; else None."""
    import timm

    architecture = _read_published_config(model)["architecture"]
    match = re.search(r"patch(\d+)", architecture)
    is_plain_transformer = timm.models.is_model_in_modules(architecture, ["vision_transformer", "deit", "eva"])
    return int(match[1]) if match and is_plain_transformer else None


def build_architecture_config(model: str, shape: tuple[int, ...]) -> ArchitectureConfig:
    """Return the architecture config of `model` for images of `shape`.

    A resolution R in the name gives an input of about R * R pixels, in the aspect ratio of the images.
    """
    config = _read_published_config(model)
    channels, height, width = config["input_size"]
    check_channels(model, shape, channels)
    if resolution := split_resolution(model)[1]:
        patch_size = get_patch_size(model)
        if not patch_size and config["fixed_input_size"]:
            raise InputError(f"{model} has a fixed input size of {height} pixels. Remove '@{resolution}'.")
        step = patch_size or 16
        stretch = min(max(math.sqrt(shape[2] / shape[1]), 0.5), 2)
        height, width = (max(1, round(side / step)) * step for side in (resolution / stretch, resolution * stretch))
        if patch_size:
            config["arguments"]["img_size"] = [height, width]
    elif not config["fixed_input_size"]:
        side = max(64, *(config["min_input_size"] or []), MAX_UPSCALING * max(shape[1:]))
        height = width = math.ceil(side / 32) * 32 if side < max(height, width) else max(height, width)
    return config | {"input_size": [channels, height, width]}


def build_legacy_architecture_config(model: str, shape: tuple[int, ...]) -> ArchitectureConfig:
    """Return the architecture config of a network whose weights were stored without one."""
    return {key: value for key, value in build_architecture_config(model, shape).items() if key not in OPTIONAL_KEYS}


def build_network(config: ArchitectureConfig, n_classes: int, model: str | None = None) -> nn.Sequential:
    """Build the preprocessing layers and the timm network.

    Args:
        config: The architecture config.
        n_classes: The size of the new classification head. With 0, there is no head.
        model: The name whose pretrained weights are loaded. With None, the weights are random.
    """
    network = _create_timm_network(config) if model is None else _load_timm_network(_get_timm_name(model), config)
    if n_classes:
        network.reset_classifier(n_classes)  # type: ignore[operator]
    if "global_pool" in config:
        network.global_pool = config["global_pool"]
    standardize = Standardize(torch.tensor(config["mean"]), torch.tensor(config["std"]))
    channels, height, width = config["input_size"]
    return nn.Sequential(Resize(channels, height, width, config.get("interpolation")), standardize, network)


def build_fine_tuned_network(model: str, shape: tuple[int, ...], n_classes: int, *, download: bool) -> nn.Sequential:
    """Build a network to fine-tune. Without `download`, it reads no model files and must be given a state dict."""
    network = FineTunedNetwork()
    network.class_count = n_classes
    if download:
        config = build_architecture_config(model, shape)
        network.extend(build_network(config, n_classes, model))
        network.register_buffer("blueprint", bytes_to_tensor(json.dumps(config).encode()))
    elif not _get_timm_name(model).startswith((HUB_PREFIX, DIRECTORY_PREFIX)):
        network.extend(build_network(build_legacy_architecture_config(model, shape), n_classes))
    return network


def bytes_to_tensor(contents: bytes) -> Tensor:
    return torch.frombuffer(bytearray(contents), dtype=torch.uint8) if contents else torch.empty(0, dtype=torch.uint8)


def tensor_to_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy(force=True).tobytes()


def _parse_architecture_config(serialized: Tensor | None) -> ArchitectureConfig:
    return {} if serialized is None else json.loads(tensor_to_bytes(serialized))


def _get_timm_name(model: str) -> str:
    """Return `model` as timm spells it: without "timm:" and the resolution."""
    return split_resolution(model)[0].removeprefix(TIMM_PREFIX)


def _get_model_directory(name: str) -> Path:
    """Return the directory with the files of the timm model `name`, after downloading them if necessary."""
    import timm

    if name.startswith(DIRECTORY_PREFIX):
        return check_model_directory(name.removeprefix(DIRECTORY_PREFIX), ["config.json"])
    is_on_hub = name.startswith(HUB_PREFIX)
    repository = name.removeprefix(HUB_PREFIX) if is_on_hub else vars(timm.get_pretrained_cfg(name))["hf_hub_id"]
    if not repository:
        raise InputError(f"timm has no safetensors weights for {name}. Choose from timm.list_pretrained().")
    return get_hub_snapshot(repository)


def _read_published_config(model: str) -> ArchitectureConfig:
    """Return the architecture config that `model` is published with, from its config.json or timm's registry.

    DINOv3 gets class-token pooling, which it was trained with, while timm averages the patches by default. A trained
    head or an explicit `global_pool` argument keeps the published pooling.
    """
    import timm

    name = _get_timm_name(model)
    if name.startswith((HUB_PREFIX, DIRECTORY_PREFIX)):
        try:
            saved = json.loads((_get_model_directory(name) / "config.json").read_bytes())
            architecture = saved["architecture"]
        except FileNotFoundError, KeyError, json.JSONDecodeError:
            raise InputError(f"{name} is not a timm model: it has no config.json with an architecture.") from None
        check_name("timm model", architecture, timm.list_models())
    else:
        check_name("timm model", name, timm.list_pretrained() if "." in name else timm.list_models())
        architecture = name
        saved = vars(timm.get_pretrained_cfg(name))
    timm_config = saved.get("pretrained_cfg", saved)
    has_head = saved.get("num_classes", timm_config.get("num_classes"))
    timm_config = vars(timm.models.PretrainedCfg()) | timm_config
    check_name(f"interpolation of {name}", timm_config["interpolation"], INTERPOLATIONS)
    arguments = {key: value for key, value in saved.get("model_args", {}).items() if key != "num_classes"}
    keys = ("input_size", "min_input_size", "fixed_input_size", "mean", "std", "interpolation")
    config = {"architecture": architecture, "arguments": arguments} | {key: timm_config[key] for key in keys}
    if re.match(r"vit_\w+_dinov3", architecture) and not has_head and "global_pool" not in arguments:
        config["global_pool"] = "token"
    return config


def _create_timm_network(config: ArchitectureConfig, weights: dict[str, Tensor] | None = None) -> nn.Module:
    """Create the timm network without a head. timm adapts `weights`: it resamples the position embedding."""
    import timm

    if {"pretrained_cfg", "checkpoint_path"} & set(config["arguments"]) or ":" in config["architecture"]:
        raise InputError(f"The configuration of {config['architecture']} points to other files, which are not loaded.")
    overlay = None
    if weights:
        overlay = {"state_dict": weights, "custom_load": False, "input_size": config["input_size"]}
        if (head := weights.get("head.weight", weights.get("head.fc.weight"))) is not None:
            overlay["num_classes"] = len(head)  # timm expects no head in self-supervised weights, such as DINO's
    options: dict[str, Any] = {"pretrained": bool(weights), "pretrained_cfg_overlay": overlay, "num_classes": 0}
    return timm.create_model(config["architecture"], **options, **config["arguments"])


def _load_timm_network(name: str, config: ArchitectureConfig) -> nn.Module:
    path = _get_model_directory(name) / "model.safetensors"
    try:
        return _create_timm_network(config, load_file(path))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(f"Cannot load the weights in {path}: {error}") from None
