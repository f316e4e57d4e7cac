"""Inference and conversion of the pixel value range, from black to white."""

from collections.abc import Sequence

import numpy as np

from slamtune.checks import InputError

ValueRange = Sequence[float]  # the values of black and white
UINT8_RANGE = [0.0, 255.0]


def infer_value_range(images: np.ndarray) -> ValueRange:
    """Return the range of training images. For integers it is a bit depth, so 12-bit data in uint16 fills [0, 1]."""
    if images.dtype == np.uint8:
        return UINT8_RANGE
    high = float(images.max())
    if (low := float(images.min())) < 0:
        return [low, high if high > low else 0.0]
    if high <= 1:
        return [0.0, 1.0]
    if images.dtype.kind != "f":
        return [0.0, 2.0 ** int(high).bit_length() - 1]
    return [0.0, 255.0 if 128 <= high <= 255 else high]


def compute_limits(images: np.ndarray, white: float) -> dict[str, float]:
    """Return the smallest positive per-image maximum under "dimmest", if `match_value_range` needs it."""
    if images.dtype == np.uint8 or white < 16:
        return {}
    peaks = images.max((1, 2, 3))
    min_peak = float(peaks[peaks > 0].min())
    return {"dimmest": min_peak} if white > 255 or min_peak <= 1 else {}


def match_value_range(images: np.ndarray, training_range: ValueRange, limits: dict[str, float]) -> ValueRange:
    """Return the range of new images: `training_range`, or that of another known bit depth.

    `limits` is the result of `compute_limits` for the training images.

    Raises:
        InputError: If the images are on any other scale.
    """
    black, white = training_range
    low = float(images.min())
    high = float(images.max())
    if images.dtype == np.uint8 and black == 0 and (white + 1) in [2**bits for bits in range(9, 17)]:
        return UINT8_RANGE
    if images.dtype.name == "uint16" and [black, white] == UINT8_RANGE and high >= 2**14:
        return [0.0, 65535.0]
    span = white - black
    margin = span if white == 255 else 3 * span
    if "dimmest" not in limits:
        is_too_small = images.dtype.kind == "f" and white >= 16 and low >= 0 and 0 < high <= 1
    else:
        is_too_small = low >= 0 and 0 < high < min(limits["dimmest"] / 8, white / 15)
    is_standardized = black == 0 and low < 0 and (high < span / 32 or (low < -span / 2 and span <= 1))
    if high > white + margin or low < black - margin or is_too_small or is_standardized:
        raise InputError(
            f"The images have values from {low:g} to {high:g}, but the training images had the range {black:g} to "
            f"{white:g}. Pass new images on the same scale."
        )
    return training_range


def rescale_images(images: np.ndarray, source: ValueRange, target: ValueRange) -> np.ndarray:
    """Map `images` linearly from the range `source` to `target`, as float32 unless the ranges are equal."""
    if list(source) == list(target):
        return images
    factor = (target[1] - target[0]) / (source[1] - source[0])
    return (target[0] + (images.astype(np.float64) - source[0]) * factor).astype(np.float32)
