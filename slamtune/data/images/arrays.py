"""The preprocessor of image arrays. They are stored as (N, H, W, C) in their dtype, with one range per dataset."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from slamtune.checks import InputError, check_number
from slamtune.data.images.scale import ValueRange, compute_limits, infer_value_range, match_value_range, rescale_images
from slamtune.data.preprocessor import Preprocessor, as_array, check_finite, iterate_chunks

MAX_SIDE = 1024
ImageSize = int | tuple[int, int]


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor):
    """Converts image arrays to (N, C, H, W) values in [0, 1].

    Attributes:
        black: The stored value that is mapped to 0.
        white: The stored value that is mapped to 1.
        channels_first: Whether the user's arrays are (N, C, H, W).
        resizes: Whether images of another size are resized, and not rejected.
        limits: The result of `compute_limits` for the training images.
    """

    tag = kind = "images"

    channels: int
    height: int
    width: int
    black: float
    white: float
    channels_first: bool = False
    resizes: bool = False
    limits: dict[str, float] = field(default_factory=dict, compare=False)

    @classmethod
    def fit(cls, x: np.ndarray, image_size: ImageSize | None, channel_axis: int | None) -> ImagePreprocessor:
        """Infer the layout and the value range of `x`. None for `image_size` keeps the size."""
        channels_first = x.ndim == 4 and _has_channels_first(x.shape, channel_axis)
        images = _move_channels_last(x, channels_first)
        _, height, width, channels = images.shape
        size = validate_size((height, width) if image_size is None else image_size)
        check_finite(x)
        black, white = infer_value_range(x)
        return cls(channels, *size, black, white, channels_first, image_size is not None, compute_limits(images, white))

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, self.height, self.width)

    @property
    def value_range(self) -> ValueRange:
        return [self.black, self.white]

    def _transform(self, x: Any) -> Iterator[np.ndarray]:
        if isinstance(x[0] if isinstance(x, list | tuple) and x else x, str | os.PathLike):
            raise InputError("This model was trained on arrays. Load the files in the same way, and pass the array.")
        array = as_array(x)
        images = _move_channels_last(array, self.channels_first)
        size = (self.height, self.width)
        has_valid_size = self.resizes or images.shape[1:3] == size
        is_single_color_image = self.resizes and array.ndim == 3 and array.shape[2] <= 4 < self.width
        if images.ndim != 4 or images.shape[3] != self.channels or not has_valid_size or is_single_color_image:
            layout = "(N, {0}, {1}, {2})" if self.channels_first else "(N, {1}, {2}, {0})"
            problem = f"x has shape {array.shape}, but the model takes images as {layout.format(*self.shape)}"
            raise InputError(f"{problem}. For a single image, pass x[None].")
        check_finite(images)
        target_range = self.value_range
        source_range = match_value_range(images, target_range, self.limits) if len(images) else target_range
        if images.shape[1:3] == size and source_range == target_range:
            yield images
            return
        for chunk in iterate_chunks(images):
            resized = chunk if chunk.shape[1:3] == size else resize_images(chunk, size)
            yield rescale_images(resized, source_range, target_range)

    def transpose_batch(self, stored: Any) -> Any:
        return stored.swapaxes(1, 3).swapaxes(2, 3)

    def scale_batch(self, values: Any) -> Any:
        if self.black:
            values -= self.black
        values /= self.white - self.black
        return values.clip(0, 1)


def validate_size(size: ImageSize) -> tuple[int, int]:
    """Return `size` as (height, width). Raise `InputError` unless both are integers from 2 to `MAX_SIDE`."""
    height, width = size if isinstance(size, tuple | list) else (size, size)
    for side in (height, width):
        check_number("An image's side (set image_size= to resize)", side, 2, MAX_SIDE, integer=True)
    return int(height), int(width)


def resize_images(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize (N, H, W, C) images, keeping their dtype."""
    resized = _resize_axis(_resize_axis(images, 2, size[1]), 1, size[0])
    return (resized if images.dtype.kind == "f" else resized.round()).astype(images.dtype, order="C")


def _resize_axis(images: np.ndarray, axis: int, length: int) -> np.ndarray:
    """Resample every line along `axis` in one call, as the rows of one float32 image."""
    lines = np.ascontiguousarray(np.moveaxis(images, axis, -1), np.float32)
    image = Image.fromarray(lines.reshape(-1, lines.shape[-1]))
    resized = np.asarray(image.resize((length, image.height), Image.Resampling.BILINEAR))
    return np.moveaxis(resized.reshape(*lines.shape[:-1], length), -1, axis)


def _move_channels_last(x: np.ndarray, channels_first: bool) -> np.ndarray:
    if x.ndim == 3:
        return x[..., None]
    return x.transpose(0, 2, 3, 1) if channels_first and x.ndim == 4 else x


def _has_channels_first(shape: tuple[int, ...], channel_axis: int | None) -> bool:
    if channel_axis not in (None, 1, -3, 3, -1):
        raise InputError(f"channel_axis must be 1 (N, C, H, W) or -1 (N, H, W, C), not {channel_axis!r}.")
    if channel_axis is None and (shape[1] <= 4) == (shape[3] <= 4):
        problem = f"Cannot infer the channel axis of shape {shape}"
        raise InputError(f"{problem}. Pass channel_axis=1 for (N, C, H, W) or channel_axis=-1 for (N, H, W, C).")
    return shape[1] <= 4 if channel_axis is None else channel_axis in (1, -3)
