"""The registry that maps the names that `model=` takes to encoder classes."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from slamtune.checks import InputError, check_name, check_number
from slamtune.data import Data
from slamtune.encoders.base import Encoder
from slamtune.encoders.defaults import DEFAULT_RESOLUTION
from slamtune.encoders.sentences import SENTENCE_PREFIX, SentenceEncoder
from slamtune.encoders.text import ColumnsEncoder
from slamtune.encoders.tfidf import TfidfEncoder
from slamtune.encoders.vision import ImageEncoder
from slamtune.models.pretrained import TIMM_PREFIXES, split_resolution, tensor_to_bytes
from slamtune.seeding import use_seed
from slamtune.training.hardware import Hardware


@dataclass(frozen=True)
class EncoderSpec:
    """An entry of the encoder registry.

    Args:
        name: The value of `model=`, made of letters, digits, "_", "." and "-". A name that ends in ":" is a prefix:
            "hf:" matches every "hf:NAME", and `Encoder.create` receives the full name.
        encoder_class: The `Encoder` subclass that loads it.
        input_kind: "texts" or "images".
        resolution: For image files, the longer side in pixels up to which they are decoded, unless the data sets
            `image_size` or the name ends in a larger "@RESOLUTION". Arrays are never resized.
    """

    name: str
    encoder_class: type[Encoder]
    input_kind: str
    resolution: int = DEFAULT_RESOLUTION

    @property
    def storage_key(self) -> str:
        """The key under which a study stores the encoder."""
        return STORAGE_KEYS.get(self.name, self.name)

    @property
    def supports_fine_tuning(self) -> bool:
        """Whether `build_model` can build a trainable network from the name. Other encoders are always frozen."""
        return self.name in TIMM_PREFIXES


BUILT_IN_SPECS = [
    *(EncoderSpec(prefix, ImageEncoder, "images") for prefix in TIMM_PREFIXES),
    EncoderSpec(SENTENCE_PREFIX, SentenceEncoder, "texts"),
    EncoderSpec("tfidf", TfidfEncoder, "texts"),
    EncoderSpec("columns", ColumnsEncoder, "texts"),
]
STORAGE_KEYS = {SENTENCE_PREFIX: "sentences", **dict.fromkeys(TIMM_PREFIXES, "images")}
RESERVED_NAMES = re.compile(r"auto|cnn|mlp|wrn-\d+-\d+|images|sentences")  # built-in networks, and storage keys
_SPECS = {spec.name: spec for spec in BUILT_IN_SPECS}


def register_encoder(spec: EncoderSpec) -> None:
    """Register an encoder in this process, so that `model=` takes its name and `slamtune.load` can restore it.

    Registering a name again with a class of the same name replaces the entry, so a notebook cell can be rerun.

    Args:
        spec: The entry to add.

    Raises:
        InputError: If a field of `spec` is invalid, or its name is built in or registered to another class.

    Example:
        >>> from slamtune.encoders import Encoder, EncoderSpec, get_encoder_spec, register_encoder
        >>> class MeanColor(Encoder):
        ...     def embed(self, inputs):
        ...         return inputs.mean((2, 3))
        >>> register_encoder(EncoderSpec("mean-color", MeanColor, "images", resolution=32))
        >>> get_encoder_spec("mean-color").resolution
        32
    """
    if not (isinstance(spec, EncoderSpec) and Encoder in getattr(spec.encoder_class, "__mro__", ())[1:]):
        raise InputError(f"spec must be an EncoderSpec whose encoder_class is a subclass of Encoder, not {spec!r}.")
    if not (isinstance(spec.name, str) and re.fullmatch(r"[\w.-]+:?", spec.name)):
        raise InputError(f"name must be letters, digits, '_', '.' or '-', and may end in ':', not {spec.name!r}.")
    check_name("input_kind", spec.input_kind, ["texts", "images"])
    check_number("resolution", spec.resolution, 16, 1024, integer=True)
    existing = _SPECS.get(spec.name, spec)
    if existing in BUILT_IN_SPECS or RESERVED_NAMES.fullmatch(spec.name):
        raise InputError(f"The name {spec.name!r} is built in and cannot be replaced. Choose another name.")
    if existing.encoder_class.__qualname__ != spec.encoder_class.__qualname__:
        raise InputError(f"{spec.name!r} is already registered to {existing.encoder_class}. Choose another name.")
    _SPECS[spec.name] = spec


def get_encoder_spec(name: str) -> EncoderSpec:
    """Look up an encoder in the registry.

    Args:
        name: A value of `model=`, such as "tfidf" or "hf:OWNER/NAME".

    Returns:
        The entry with that name or prefix.

    Raises:
        InputError: If no entry matches `name`.

    Example:
        >>> get_encoder_spec("timm:resnet18.a1_in1k").input_kind
        'images'
    """
    check_name("encoder", _get_registry_key(name), _SPECS)
    return _SPECS[_get_registry_key(name)]


def get_custom_encoder_specs() -> list[EncoderSpec]:
    """Return the entries that users registered. A worker process passes each of them to `register_encoder`."""
    return [spec for spec in _SPECS.values() if spec not in BUILT_IN_SPECS]


def is_encoder(name: object) -> bool:
    return _get_registry_key(name) in _SPECS


def check_encoder(name: str, data: Data) -> None:
    """Raise `InputError` if `name` is unknown or does not support `data`. Nothing is downloaded."""
    spec = get_encoder_spec(name)
    if data.preprocessor.kind != spec.input_kind:
        raise InputError(f"The model {name!r} takes {spec.input_kind}, not {data.preprocessor.kind}. Omit model=.")
    spec.encoder_class.check_data(name, data)


def get_input_resolution(name: str) -> int | None:
    """Return the resolution to pass to `Data.with_resolution`, or None for a text encoder."""
    spec = get_encoder_spec(name)
    return max(spec.resolution, split_resolution(name)[1] or 0) if spec.input_kind == "images" else None


def create_encoder(name: str, data: Data, hardware: Hardware) -> Encoder:
    """Create an unfitted encoder on `hardware.device`. Raise `ModelUnavailableError` if its download fails."""
    check_encoder(name, data)
    spec = get_encoder_spec(name)
    with use_seed(0):
        encoder = spec.encoder_class.create(name, data, hardware)
    encoder.storage_key = spec.storage_key
    return encoder.to(hardware.device).eval()


def restore_encoder(state: Mapping[str, Tensor]) -> Encoder:
    """Rebuild an encoder on the CPU from the result of `Encoder.get_state`.

    The class comes from the registry alone: nothing is imported or unpickled.

    Raises:
        InputError: If the encoder is not registered, or its class does not match the stored tensors.
    """
    tensors = dict(state)
    header = json.loads(tensor_to_bytes(tensors.pop("encoder")))
    key = header["kind"]
    classes = {spec.storage_key: spec.encoder_class for spec in _SPECS.values()}
    if key not in classes:
        raise InputError(
            f"This study uses the custom encoder {key!r}, which is not registered in this process. "
            "Import the module that calls register_encoder for it, or name that module with slamtune --plugin."
        )
    try:
        with torch.random.fork_rng([]):
            encoder = classes[key].restore(header["config"], tensors)
    except RuntimeError as error:
        raise InputError(f"{classes[key].__name__} does not match the study's encoder {key!r}. {error}") from error
    encoder.storage_key = key
    encoder.fitted = header["fitted"]
    return encoder.eval()


def _get_registry_key(name: object) -> str:
    """Return `name` up to and including its first colon."""
    return "".join(name.partition(":")[:2]) if isinstance(name, str) else repr(name)
