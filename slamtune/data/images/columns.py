"""A table's column of images: paths, encoded files or PIL images."""

import hashlib
from contextlib import suppress
from typing import Any

import pandas as pd
from PIL import Image

from slamtune.checks import InputError
from slamtune.data.images.decoding import DECODING_ERRORS, ImageSource, read_header
from slamtune.data.images.paths import resolve_paths
from slamtune.data.readers.binary import EmbeddedFile, format_checksum, wrap_file
from slamtune.data.readers.nested import may_contain_objects

SAMPLED_CELL_COUNT = 20
Embedded = EmbeddedFile | Image.Image


def contains_files(column: pd.Series) -> bool:
    """Return whether `column` contains embedded files or PIL images."""
    return may_contain_objects(column) and any(isinstance(value, Embedded) for value in column)


def find_embedded_column(frame: pd.DataFrame) -> str | None:
    """Return the column whose cells are images, or that a Hugging Face dataset declares as such, if there is one."""
    if frame.attrs.get("from_file"):
        return None
    names = [str(name) for name, column in frame.items() if contains_files(column) and _contains_images(column)]
    names += [name for name in frame.attrs.get("image_columns", []) if name in frame and name not in names]
    if len(names) > 1:
        raise InputError(f"The columns {names} contain images. Choose one with the images option, or remove the rest.")
    return names[0] if names else None


def list_images(column: pd.Series, table: Any) -> list[ImageSource]:
    """Return each row's image. `table` is what `column` was read from; paths are relative to its directory."""
    values = [wrap_file(value, row) for row, value in column.items()]
    is_path = [not isinstance(value, Embedded) for value in values]
    paths = iter(resolve_paths(column[is_path], table) if any(is_path) else [])
    return [value if isinstance(value, Embedded) else next(paths) for value in values]


def list_file_names(column: pd.Series) -> pd.Series | None:
    """Return the path that each cell gives for its image, or None if no cell has one."""
    names = [value.name if isinstance(value, EmbeddedFile) else value for value in column]
    names = [name if isinstance(name, str) else "" for name in names]
    return pd.Series(names, column.index, object, f"{column.name}.path") if any(names) else None


def replace_with_checksum(value: Any) -> Any:
    """Return the checksum of an embedded file or a PIL image, and any other value unchanged."""
    if isinstance(value, Image.Image):
        return format_checksum(hashlib.sha256(value.tobytes()).hexdigest())
    return format_checksum(value.digest) if isinstance(value, EmbeddedFile) else value


def _contains_images(column: pd.Series) -> bool:
    """Return whether one of the first filled cells is a PIL image, or an embedded file with an image header."""
    for value in column.dropna().head(SAMPLED_CELL_COUNT):
        with suppress(*DECODING_ERRORS):
            if isinstance(value, Image.Image) or (isinstance(value, EmbeddedFile) and read_header(value)):
                return True
    return False
