"""Arrays as training input: features, images or signals."""

from typing import Any

import numpy as np

from slamtune.checks import InputError, check_name
from slamtune.data.features import FeaturePreprocessor, SignalPreprocessor
from slamtune.data.images.arrays import ImagePreprocessor, ImageSize
from slamtune.data.preprocessor import Preprocessor, as_array, convert_to_pandas
from slamtune.data.sources import Source

SHAPES = {
    "features": {2: "(N, features)"},
    "images": {3: "(N, H, W)", 4: "(N, H, W, C) or (N, C, H, W)"},
    "signals": {2: "(N, length)", 3: "(N, channels, length)"},
}


def load_arrays(
    x: Any, kind: str | None, image_size: ImageSize | None, channel_axis: int | None
) -> tuple[np.ndarray, Preprocessor, Source]:
    """Fit a preprocessor to `x`, and return the stored samples, the preprocessor and the source.

    The parameters are those of `Data.from_arrays`.
    """
    x = convert_to_pandas(x)
    array = as_array(x)
    if kind is None:
        kind = "images" if array.ndim > 2 else "features"
    check_name("kind", kind, SHAPES)
    if array.ndim == 5:
        raise InputError(
            f"x has shape {array.shape}, but volumes and videos are not supported. Pass their slices as image "
            "channels, (N, slices, H, W) with channel_axis=1, or pass features computed from them."
        )
    if array.ndim not in SHAPES[kind] or not array.size:
        raise InputError(f"x has shape {array.shape}. Pass {kind} as {' or '.join(SHAPES[kind].values())}.")
    if kind == "images":
        preprocessor: Preprocessor = ImagePreprocessor.fit(array, image_size, channel_axis)
    elif image_size is not None or (channel_axis is not None and array.ndim == 2):
        raise InputError(f"image_size and channel_axis do not apply to {kind} of shape {array.shape}.")
    else:
        preprocessor = SignalPreprocessor.fit(array, channel_axis) if kind == "signals" else FeaturePreprocessor.fit(x)
    parts = list(preprocessor.transform(array))
    samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return samples, preprocessor, Source(x if hasattr(x, "columns") else array)
