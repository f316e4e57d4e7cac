"""Decoding of the training images, once, into the cache."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slamtune.data.cache import Allocate, load_cached_array
from slamtune.data.images.arrays import ImageSize, validate_size
from slamtune.data.images.decoding import ImageSource, check_decoding_errors, decode_image, map_images, read_header
from slamtune.data.images.files import ImageFilePreprocessor
from slamtune.data.images.scale import ValueRange, compute_limits, infer_value_range, rescale_images
from slamtune.data.readers.binary import EmbeddedFile

DEFAULT_MAX_SIDE = 64
SIDE_MULTIPLE = 16


def load_images(
    images: Sequence[ImageSource], size: ImageSize | None, *, cache_key: Any, max_side: int | None = None, **fields: Any
) -> tuple[np.ndarray, ImageFilePreprocessor, str]:
    """Decode each image once, and fit the preprocessor.

    Args:
        images: The training images.
        size: The size to resize to. None selects the median size, reduced to `max_side`.
        cache_key: The `source` for `load_cached_array`, or None to decode into memory.
        max_side: A limit for the longer side, in place of `DEFAULT_MAX_SIDE`. With it, if the images differ in size,
            each side is rounded to a multiple of `SIDE_MULTIPLE`.
        **fields: The preprocessor's `column` and `opening`, for images from a table.

    Returns:
        The stored samples, the preprocessor, and a note on resizing, which is empty if no image was resized.

    Raises:
        InputError: If an image cannot be decoded, or the size is out of range.
    """
    errors: list[str] = []
    headers = [header for header in map_images(read_header, images, errors) if header is not None]
    if not headers:
        check_decoding_errors(errors)
    sizes = [header.size for header in headers]
    size = validate_size(_compute_default_size(sizes, max_side) if size is None else size)
    channels = 3 if any(header.is_color for header in headers) else 1
    dtypes = [header.dtype for header in headers]
    digests = None if cache_key is None else list(map_images(_hash_file, images, errors))

    def load_cached(fill: Callable[[Allocate], np.ndarray], *stage: str) -> np.ndarray:
        is_cacheable = cache_key is not None and not errors
        return load_cached_array([cache_key, size, *stage], digests, fill) if is_cacheable else fill(np.empty)

    def decode_images(allocate: Allocate) -> np.ndarray:
        decoded = allocate((len(images), *size, channels), np.result_type(*set(dtypes)))
        for row, image in enumerate(map_images(partial(decode_image, size=size, channels=channels), images, errors)):
            if image is not None:
                decoded[row] = image
        check_decoding_errors(errors)
        return decoded

    samples = load_cached(decode_images)
    ranges = _infer_ranges(samples, dtypes)
    black, white = ranges[samples.dtype.name]
    if len(ranges) > 1:
        row_ranges = [ranges[dtype] for dtype in dtypes]
        samples = load_cached(partial(_rescale_rows, samples, row_ranges, [black, white]), "on one scale")
    fields |= {"limits": compute_limits(samples, white), "ranges": ranges if len(ranges) > 1 else {}}
    resized_count = len(sizes) - sizes.count(size)
    note = f"Resized {resized_count:,} images to {size[0]} x {size[1]}; set image_size to change that."
    preprocessor = ImageFilePreprocessor(channels, *size, black, white, resizes=True, **fields)
    return samples, preprocessor, note if resized_count else ""


def get_cache_key(images: Sequence[ImageSource]) -> Any:
    """Return the `cache_key` for the images of a table: its first file, or None if some image is not a file."""
    if not images or not all(isinstance(image, Path | EmbeddedFile) for image in images):
        return None
    return images[0].digest if isinstance(images[0], EmbeddedFile) else images[0]


def _hash_file(image: Any) -> str:
    """Return the SHA-256 of a file. Its modification time cannot show a change: copies and archives preserve it."""
    if isinstance(image, EmbeddedFile):
        return image.digest
    with image.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _infer_ranges(samples: np.ndarray, dtypes: list[str]) -> dict[str, ValueRange]:
    """Return the value range of the files of each dtype. `dtypes` has the original dtype of each row."""
    if len(set(dtypes)) == 1:
        return {dtypes[0]: infer_value_range(samples)}
    extremes = np.stack([samples.min((1, 2, 3)), samples.max((1, 2, 3))], 1)
    return {dtype: infer_value_range(extremes[np.equal(dtypes, dtype)].astype(dtype)) for dtype in sorted(set(dtypes))}


def _rescale_rows(samples: np.ndarray, ranges: list[ValueRange], target: ValueRange, allocate: Allocate) -> np.ndarray:
    rescaled = allocate(samples.shape, np.float32)
    for row, value_range in enumerate(ranges):
        rescaled[row] = rescale_images(samples[row], value_range, target)
    return rescaled


def _compute_default_size(sizes: list[tuple[int, int]], max_side: int | None) -> tuple[int, int]:
    height, width = np.median(sizes, axis=0)
    factor = min(1, (max_side or DEFAULT_MAX_SIDE) / max(height, width))
    step = SIDE_MULTIPLE if max_side and len(set(sizes)) > 1 else 1
    return max(2, step, round(height * factor / step) * step), max(2, step, round(width * factor / step) * step)
