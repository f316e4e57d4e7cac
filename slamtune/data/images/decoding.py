"""Decoding of image files to pixel arrays."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from slamtune.checks import InputError
from slamtune.data.images.arrays import resize_images
from slamtune.data.readers.binary import EmbeddedFile

PILLOW_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000"]
GRAY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
DECODING_ERRORS = (OSError, ValueError, SyntaxError, RuntimeError, EOFError, Image.DecompressionBombError)
IMAGES_PER_TASK = 64
UINT16_MAX = 65535
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
ImageSource = Path | EmbeddedFile | Image.Image | np.ndarray


class ImageHeader(NamedTuple):
    size: tuple[int, int]  # (height, width), after the EXIF rotation
    is_color: bool
    dtype: str


def read_header(source: ImageSource) -> ImageHeader:
    """Return an image's properties without decoding its pixels."""
    if isinstance(source, np.ndarray):
        height, width, channels = np.atleast_3d(source).shape
        dtype = {"bool": "uint8", "uint8": "uint8", "uint16": "uint16"}.get(source.dtype.name, "float32")
        return ImageHeader((height, width), channels >= 3, dtype)
    with _open_image(source) as image:
        is_transposed = image.format not in ("PNG", "TIFF") and _get_orientation(image) > 4
        size = image.size if is_transposed else image.size[::-1]
        return ImageHeader(size, image.mode not in GRAY_MODES, _get_dtype(image))


def decode_image(source: ImageSource, size: tuple[int, int], channels: int) -> np.ndarray:
    """Return (H, W, C) pixels in the header's dtype, with the EXIF rotation applied and composited on white."""
    if isinstance(source, np.ndarray):
        if (dtype := read_header(source).dtype) != "uint8":
            return _convert_high_depth(source, size, channels, dtype)
        source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    with _open_image(source) as image:
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise ValueError("a stack of several pages; save each as a file")
        if (dtype := _get_dtype(image)) != "uint8":
            return _convert_high_depth(_decode_high_depth(image), size, channels, dtype)
        if not isinstance(source, Image.Image):
            image.draft(None, (2 * max(size),) * 2)  # a large JPEG then decodes at a fraction of its size
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data:
            upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
        converted = upright.convert("RGB" if channels == 3 else "L")
        return np.atleast_3d(np.asarray(converted.resize(size[::-1], Image.Resampling.BILINEAR)))


def map_images[T](
    func: Callable[[ImageSource], T], sources: Sequence[ImageSource], errors: list[str]
) -> Iterator[T | None]:
    """Apply `func` in threads, and yield the results in order. For a failure, yield None and append to `errors`."""

    def try_call(source: ImageSource) -> T | None:
        try:
            return func(source)
        except DECODING_ERRORS as error:
            reason = "not an image in a supported format" if isinstance(error, Image.UnidentifiedImageError) else error
            errors.append(f"{'an array' if isinstance(source, np.ndarray) else source}: {reason}")
            return None

    thread_count = os.process_cpu_count() or 1
    with ThreadPoolExecutor(thread_count) as pool:
        batches = (sources[start : start + IMAGES_PER_TASK] for start in range(0, len(sources), IMAGES_PER_TASK))
        for results in pool.map(lambda batch: list(map(try_call, batch)), batches, buffersize=thread_count):
            yield from results


def check_decoding_errors(errors: list[str]) -> None:
    """Raise one `InputError` that lists the `errors` from `map_images`, if there are any."""
    if distinct := sorted(set(errors)):
        lines = "\n  ".join(distinct[:50]) + (f"\n  and {len(distinct) - 50} more" if len(distinct) > 50 else "")
        raise InputError(f"Cannot read {len(distinct)} of the images. Convert, replace or remove them:\n  {lines}")


def _open_image(source: Path | EmbeddedFile | Image.Image) -> AbstractContextManager[Image.Image]:
    """Open a file with Pillow, or else as HEIF. A PIL image is returned as it is, and is not closed.

    The HEIF plugin's class works without registration, which would change `Image.open` for the whole process. libheif
    applies the file's rotation, and the class resets the EXIF orientation that duplicates it.
    """
    if isinstance(source, Image.Image):
        return nullcontext(source)
    content = source if isinstance(source, Path) else source.content
    try:
        return Image.open(content if isinstance(content, Path) else io.BytesIO(content), formats=PILLOW_FORMATS)
    except Image.UnidentifiedImageError:
        import pi_heif  # needed only for these files

        if not pi_heif.is_supported(content):
            raise
    image = pi_heif.HeifImageFile(content if isinstance(content, Path) else io.BytesIO(content))
    if Image.MAX_IMAGE_PIXELS and image.width * image.height > 2 * Image.MAX_IMAGE_PIXELS:
        image.close()
        raise Image.DecompressionBombError(f"it has more than {2 * Image.MAX_IMAGE_PIXELS:,} pixels")
    return image


def _get_dtype(image: Image.Image) -> str:
    if image.mode in ("F", "I"):
        return "float32"
    return "uint16" if image.mode.startswith("I;16") or _is_16_bit_color(image) else "uint8"


def _get_orientation(image: Image.Image) -> int:
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)  # the PNG override would decode the pixels


def _is_16_bit_color(image: Image.Image) -> bool:
    """Return whether `image` has 16-bit color channels, of which Pillow would keep only the top 8 bits."""
    tiles = getattr(image, "tile", [])
    if not tiles or image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImageFile):
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    return image.format == "PNG" and ";16" in str(tiles[0][3])


def _decode_high_depth(image: Any) -> np.ndarray:
    """Decode an image of more than 8 bits to (H, W) or (H, W, C), where a second or fourth channel is alpha."""
    if not _is_16_bit_color(image):
        gray = np.asarray(ImageOps.exif_transpose(image))
        return np.where(gray == image.info["transparency"], UINT16_MAX, gray) if "transparency" in image.info else gray
    import imagecodecs  # slow to import, and needed only for these files

    orientation = _get_orientation(image)
    image.fp.seek(0)
    if image.format == "PNG":
        pixels = imagecodecs.png_decode(image.fp.read())
    else:
        pixels = imagecodecs.tiff_decode(image.fp.read())
        if image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2:
            pixels = np.moveaxis(pixels, 0, 2)
        pixels = pixels[..., : len(image.mode)]
        if image.tag_v2.get(ExifTags.Base.ExtraSamples) == (1,):  # premultiplied alpha
            pixels = np.minimum(pixels[..., :3] + (float(UINT16_MAX) - pixels[..., 3:]), UINT16_MAX)
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _convert_high_depth(pixels: np.ndarray, size: tuple[int, int], channels: int, dtype: str) -> np.ndarray:
    """Composite pixels of more than 8 bits on white, and convert them to `size`, `channels` and `dtype`."""
    pixels = np.atleast_3d(pixels).astype(np.float32)
    if not np.isfinite(pixels).all():
        raise ValueError("it has NaN or infinite pixels")
    if pixels.shape[2] in (2, 4):
        if dtype != "uint16":
            raise ValueError("it has an alpha channel on an unknown scale; convert it to uint8 or uint16")
        pixels = UINT16_MAX + (pixels[..., :-1] - UINT16_MAX) * (pixels[..., -1:] / UINT16_MAX)
    if pixels.shape[2] != channels:
        pixels = pixels.repeat(3, 2) if channels == 3 else (pixels @ LUMA_WEIGHTS)[..., None]
    resized = resize_images(pixels[None], size)[0]
    return resized if dtype == "float32" else resized.round().astype(dtype)
