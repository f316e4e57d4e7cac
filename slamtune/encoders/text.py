"""The base class of the built-in text encoders, and the encoder of a table's non-text columns."""

from typing import Any, Self

import torch

from slamtune.checks import InputError
from slamtune.data import Data
from slamtune.data.tensors import TextBatch
from slamtune.encoders.base import EncodedPreprocessor, Encoder
from slamtune.training.hardware import Hardware


class TextEncoder(Encoder):
    """A built-in text encoder. Its batches are large, so that sorting a batch by length saves padding."""

    batch_size = 1024


class ColumnsEncoder(Encoder):
    """Returns a table's non-text columns, and ignores its text."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self.register_buffer("place", torch.empty(0))  # tracks the device; its name is in stored state dicts

    @classmethod
    def check_data(cls, name: str, data: Data) -> None:
        if not data.preprocessor.feature_groups:
            raise InputError(f"The model {name!r} needs a table with text and other columns. Remove it from model=.")

    @classmethod
    def create(cls, name: str, data: Data, hardware: Hardware) -> Self:
        return cls({"groups": data.preprocessor.feature_groups})

    @property
    def preprocessor(self) -> EncodedPreprocessor:
        return EncodedPreprocessor(self.width, columns=self.config["groups"])

    def forward(self, inputs: TextBatch) -> torch.Tensor:
        return inputs.columns.to(self.device)
