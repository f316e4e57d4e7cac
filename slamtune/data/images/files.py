"""The preprocessor of individual images: from directories, lists of paths, tables and PIL."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from slamtune.checks import InputError
from slamtune.data.images.arrays import ImagePreprocessor
from slamtune.data.images.columns import Embedded, contains_files, find_embedded_column, list_file_names, list_images
from slamtune.data.images.decoding import ImageSource, check_decoding_errors, decode_image, map_images, read_header
from slamtune.data.images.paths import describe_skipped_files, list_image_files
from slamtune.data.images.scale import UINT8_RANGE, ValueRange, match_value_range, rescale_images
from slamtune.data.preprocessor import InputFile, as_array, convert_to_pandas, get_batch_size, is_torch_instance
from slamtune.data.readers.binary import IMAGE_SUFFIXES, is_file_struct, wrap_file
from slamtune.data.readers.frames import is_table_object
from slamtune.data.readers.header import find_columns, match_columns
from slamtune.data.tables.files import TABLE_SUFFIXES, Dialect, list_output_ids, read_table
from slamtune.data.tables.multivalued import find_single_id_column
from slamtune.terminal import print_message


@dataclass(frozen=True)
class ImageFilePreprocessor(ImagePreprocessor):
    """Decodes and resizes images one by one.

    Attributes:
        column: The training table's image column, if there was a table.
        opening: `Dialect.open_options` of that table.
        ranges: The value range of each dtype, if training had several.
    """

    tag = "pictures"

    column: str | None = None
    opening: dict[str, Any] = field(default_factory=dict, compare=False)
    ranges: dict[str, ValueRange] = field(default_factory=dict, hash=False)

    def _load_file(self, path: Path, options: Mapping[str, Any]) -> InputFile:
        dialect = Dialect.from_options(options)
        if self._is_table(path):
            frame, column = self._read_column(path, dialect)
            sources: Sequence[ImageSource] = list_images(column, path)
            if contains_files(column):
                ids = find_single_id_column(frame, options.get("id"))
                ids = list_file_names(column) if ids is None else ids
                return InputFile(sources, "id", list_output_ids(ids, len(frame)))
        else:
            sources = self._list_sources(path)
        return InputFile(sources, "file", [str(source) for source in sources])

    def _transform(self, x: Any) -> Iterator[np.ndarray]:
        sources = self._list_sources(x)
        errors: list[str] = []
        decode = partial(decode_image, size=(self.height, self.width), channels=self.channels)
        ranges = {"uint8": UINT8_RANGE} | self.ranges | self._match_high_depth_ranges(sources, decode)
        for batch in batched(map_images(decode, sources, errors), get_batch_size(self.shape), strict=False):
            if not errors:
                images = [image for image in batch if image is not None]
                yield np.stack([rescale_images(image, ranges[image.dtype.name], self.value_range) for image in images])
        check_decoding_errors(errors)

    def _match_high_depth_ranges(self, sources: Sequence[ImageSource], decode: Callable) -> dict[str, ValueRange]:
        """Return the range of each dtype with more than 8 bits. It is inferred from all images, never from a batch."""
        extremes: dict[str, list[list[Any]]] = {}
        for image in map_images(lambda item: None if read_header(item).dtype == "uint8" else decode(item), sources, []):
            if image is not None:
                extremes.setdefault(image.dtype.name, []).append([image.min(), image.max()])
        ranges = dict.fromkeys(extremes, self.value_range) | self.ranges
        return {dtype: match_value_range(np.array(extremes[dtype]), ranges[dtype], self.limits) for dtype in extremes}

    def _list_sources(self, x: Any) -> Sequence[ImageSource]:
        """Return the images in `x`, in the order of their predictions."""
        path = Path(x).expanduser() if isinstance(x, str | os.PathLike) else None
        if is_table_object(x) or (path and self._is_table(path)):
            return list_images(self._read_column(x, Dialect())[1], x)
        if path is None:
            is_single = isinstance(x, Image.Image | bytes) or is_file_struct(x)
            return _collect_sources([x] if is_single else convert_to_pandas(x)) or self._split_arrays(x)
        paths, skipped = list_image_files(path) if path.is_dir() else ([path], [])
        if not paths:
            raise InputError(f"{path} contains no images.")
        for note in describe_skipped_files(skipped):
            print_message(note)
        return paths

    def _read_column(self, table: Any, dialect: Dialect) -> tuple[pd.DataFrame, pd.Series]:
        """Return the table and its images: the column of training, or else the only one with embedded images."""
        names = [] if self.column is None else [self.column]
        frame = read_table(table, names, dialect, self.opening)
        name = None if match_columns(frame, names) else find_embedded_column(frame)
        if name is None and self.column is None:
            raise InputError("This model was not trained from a table of paths. Pass a directory or a list of files.")
        return frame, frame[name or find_columns(frame, names)[0]]

    def _is_table(self, path: Path) -> bool:
        suffix = path.suffix.lower()
        return suffix in TABLE_SUFFIXES or bool(self.column and suffix not in {"", *IMAGE_SUFFIXES} and path.is_file())

    def _split_arrays(self, x: Any) -> list[ImageSource]:
        """Return one array per image. They go through `decode_image`, so that they are converted as files are."""
        images: list[Any] = list(map(as_array, x if isinstance(x, list | tuple) else np.atleast_1d(as_array(x))))
        for image in images:
            is_gray = image.ndim == 2 and (image.shape[1] > 4 or self.width <= 4)
            if not image.size or not (is_gray or (image.ndim == 3 and image.shape[2] <= 4)):
                raise InputError(
                    f"x has images of shape {image.shape}, but the model takes files, or images as (N, H, W) or "
                    "(N, H, W, C). For a single image, pass x[None]."
                )
        return images


def _collect_sources(x: Any) -> list[ImageSource] | None:
    """Return the paths, encoded images and PIL images of any iterable, or None if it contains anything else."""
    if is_torch_instance(x, "Tensor") or not isinstance(x, Iterable) or getattr(x, "ndim", 1) != 1:
        return None
    items = [wrap_file(item, row) for row, item in enumerate(x)]
    if not items:
        raise InputError("There are no samples. If they come from a glob pattern, check that it matches.")
    if not all(isinstance(item, str | os.PathLike | Embedded) for item in items):
        return None
    return [item if isinstance(item, Embedded) else Path(item).expanduser() for item in items]
