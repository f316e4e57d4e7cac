"""Encoders: frozen feature extractors, such as pretrained networks and TF-IDF, and their registry.

`__all__` is the public API. The other names are exported for the rest of the package.
"""

from slamtune.encoders.base import Encoder
from slamtune.encoders.cache import caching
from slamtune.encoders.defaults import get_default_encoders
from slamtune.encoders.registry import EncoderSpec, create_encoder, get_encoder_spec, is_encoder, register_encoder
from slamtune.encoders.vision import list_resolution_variants
from slamtune.models.hub import ModelUnavailableError

__all__ = ["Encoder", "EncoderSpec", "caching", "get_encoder_spec", "register_encoder"]
