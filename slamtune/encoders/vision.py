"""Image features from a frozen timm network."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn

from slamtune.data import Data, get_batch_size
from slamtune.encoders.base import Encoder
from slamtune.encoders.cache import CACHE_ENABLED, FeatureCache, compute_digest
from slamtune.encoders.projection import select_width
from slamtune.models import pretrained, use_eval_mode
from slamtune.seeding import use_seed
from slamtune.training.hardware import Hardware
from slamtune.training.threads import map_in_threads

PATCH_COUNTS = (8, 12, 16)  # along one side of a vision transformer's input: the default, then larger ones to try
PIXELS_PER_BATCH = {"cpu": 8 * 112**2, "cuda": 2**22, "mps": 2**21}


class ImageEncoder(Encoder):
    """A timm network. `backbone` resizes and normalizes the images, and runs the network.

    `config["blueprint"]` is the architecture config, and `config["part"]` the batch size.
    """

    def __init__(self, config: dict[str, Any], backbone: nn.Module | None = None) -> None:
        super().__init__(config)
        self.backbone = pretrained.build_network(config["blueprint"], 0) if backbone is None else backbone
        self.backbone.requires_grad_(False).to(memory_format=torch.channels_last)
        with use_eval_mode(self.backbone):  # fails early if the network cannot run at this input size
            self.backbone(torch.zeros(1, *config["blueprint"]["input_size"]))
        self.projection.power = config["power"]
        self.batch_size = config.get("part", 16)

    @classmethod
    def check_data(cls, name: str, data: Data) -> None:
        pretrained.check_channels(name, data.preprocessor.shape, pretrained.get_input_shape(name)[0])

    @classmethod
    def create(cls, name: str, data: Data, hardware: Hardware) -> Self:
        shape = data.preprocessor.shape
        config: dict[str, Any] = {
            "blueprint": pretrained.build_architecture_config(list_resolution_variants(name)[0], shape),
            "width": select_width(data),
            "power": 1,
            "part": min(256, get_batch_size(shape)),
            "bfloat16": hardware.bfloat16,
        }
        return cls(config, pretrained.build_network(config["blueprint"], 0, name))

    def embed(self, inputs: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not CACHE_ENABLED.get() or not len(inputs):
            return self._run_backbone(inputs)
        variant = repr([self._uses_bfloat16, list(inputs.shape[1:])])
        cache = FeatureCache(compute_digest([self._backbone_digest, variant.encode()]))
        keys = [compute_digest([image]) for image in inputs.numpy(force=True)]
        return cache.get_or_compute(keys, lambda indices: self._run_backbone(inputs[indices])).to(inputs.device)

    def _run_backbone(self, images: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self.backbone(images)
        _, height, width = self.config["blueprint"]["input_size"]
        micro_batch_size = max(1, PIXELS_PER_BATCH[self.device.type] // (height * width))
        return map_in_threads(self._bind_precision(self.backbone), images.split(micro_batch_size), self.device)

    @cached_property
    def _backbone_digest(self) -> bytes:
        weights = [tensor.numpy(force=True) for tensor in self.backbone.state_dict().values()]
        return compute_digest([json.dumps(self.config["blueprint"]).encode(), *weights])


def list_resolution_variants(name: str) -> list[str]:
    """Return `name` at each resolution to try, the default first. Only timm's vision transformers have several."""
    is_resizable = pretrained.is_timm_model(name) and pretrained.split_resolution(name)[1] is None
    patch_size = is_resizable and pretrained.get_patch_size(name)
    return [f"{name}@{count * patch_size}" for count in PATCH_COUNTS] if patch_size else [name]


def restore_legacy_encoder(tensors: Mapping[str, Tensor], model: str, shape: tuple[int, ...]) -> Encoder:
    """Rebuild the encoder of a study in storage format 1, which stores `model` and the image `shape` separately."""
    architecture_config = pretrained.build_legacy_architecture_config(model, shape)
    config = {"blueprint": architecture_config, "width": tensors["axes"].shape[1], "power": 0.5, "bfloat16": False}
    state_dict = {name if "." in name else f"projection.{name}": tensor for name, tensor in tensors.items()}
    with use_seed(0):
        encoder = ImageEncoder.restore(config, state_dict)
    encoder.fitted = True
    return encoder.eval()
