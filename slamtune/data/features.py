"""Preprocessors of feature matrices and 1D signals, which a model receives unscaled, in float32."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from slamtune.checks import InputError
from slamtune.data.preprocessor import Preprocessor, as_array, check_finite, convert_to_pandas

MAX_FEATURES = 50_000


@dataclass(frozen=True)
class FeaturePreprocessor(Preprocessor):
    tag = "features"

    width: int
    names: list[str] | None = None  # a DataFrame's column names, by which prediction matches columns

    @classmethod
    def fit(cls, x: Any) -> FeaturePreprocessor:
        width = np.shape(x)[1]
        if not 0 < width <= MAX_FEATURES:
            raise InputError(
                f"x has {width:,} features; the supported range is 1 to {MAX_FEATURES:,}. "
                "Pass images as (N, H, W), or reduce the dimensionality first, for example with PCA."
            )
        return cls(width, [str(name) for name in x.columns] if hasattr(x, "columns") else None)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    def _transform(self, x: Any) -> Iterator[np.ndarray]:
        x = convert_to_pandas(x)
        if self.names and hasattr(x, "columns") and list(map(str, x.columns)) != self.names:
            x = x.rename(columns=str)
            if missing := [name for name in self.names if name not in x.columns]:
                raise InputError(f"x lacks columns that the model was trained on: {missing}. Add them.")
            x = x[self.names]
        array = as_array(x)
        if array.shape[1:] != self.shape:
            raise InputError(f"x has shape {array.shape}, not (N, {self.width}). For a single sample, pass x[None].")
        check_finite(array)
        yield array


@dataclass(frozen=True)
class ViewsPreprocessor(Preprocessor):
    """Precomputed features of each sample: unaugmented, weakly augmented, and then strongly augmented."""

    tag = kind = "views"

    views: int
    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.views, self.width)

    def _transform(self, x: Any) -> Iterator[np.ndarray]:
        yield as_array(x)


@dataclass(frozen=True)
class SignalPreprocessor(Preprocessor):
    tag = kind = "signals"

    channels: int
    length: int
    channels_last: bool = False

    @classmethod
    def fit(cls, x: np.ndarray, channel_axis: int | None) -> SignalPreprocessor:
        if channel_axis not in (None, 1, -2, 2, -1):
            raise InputError(f"channel_axis must be 1 (channels first) or -1 (channels last), not {channel_axis!r}.")
        channels_last = channel_axis in (2, -1)
        _, channels, length = _move_channels_first(x, channels_last).shape
        if length < 2 or (channel_axis is None and length <= 16 and channels > 4 * length):
            raise InputError(
                f"x has shape {x.shape}, which gives {channels:,} channels of length {length}. "
                "Pass channel_axis=-1 for (N, length, channels) or channel_axis=1 for (N, channels, length)."
            )
        return cls(channels, length, channels_last)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, self.length)

    def _transform(self, x: Any) -> Iterator[np.ndarray]:
        array = as_array(x)
        signals = _move_channels_first(array, self.channels_last)
        if signals.shape[1:] != self.shape:
            first, second = self.shape[::-1] if self.channels_last else self.shape
            problem = f"x has shape {array.shape}, but the model takes signals as (N, {first}, {second})"
            raise InputError(f"{problem}. For a single signal, pass x[None].")
        check_finite(signals)
        yield signals


def _move_channels_first(x: np.ndarray, channels_last: bool) -> np.ndarray:
    if x.ndim == 2:
        return x[:, None]
    return x.transpose(0, 2, 1) if channels_last and x.ndim == 3 else x
