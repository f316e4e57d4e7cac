"""Files in a table's cells: embedded content, such as encoded images, and image paths."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2"}
IMAGE_SUFFIXES |= {".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"}
IMAGE_SUFFIXES |= {".dcm", ".cr2", ".nef", ".dng"}  # not decodable: listed so that they are reported and not skipped
MAX_KEY_BYTES = 32  # shorter binary values are UUIDs or hashes


@dataclass(frozen=True)
class EmbeddedFile:
    content: bytes = field(repr=False)
    name: str  # the path that the table gives, or ""
    row: Any = field(compare=False)  # for error messages

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def __str__(self) -> str:
        return f"row {self.row} ({self.name})" if self.name else f"row {self.row}"


def format_checksum(digest: str) -> str:
    """Return a short form of `digest` that a spreadsheet keeps as text."""
    return f"sha-{digest[:16]}"


def is_file_struct(value: Any) -> bool:
    """Return whether `value` is Hugging Face's representation of a file: a struct of bytes and path."""
    if not isinstance(value, Mapping) or "bytes" not in value:
        return False
    return value.keys() <= {"bytes", "path"} and isinstance(value["bytes"], bytes | None)


def is_binary(value: Any) -> bool:
    """Return whether `value` is a file's content. Old Parquet writers store text as bytes too."""
    if not isinstance(value, bytes) or len(value) <= MAX_KEY_BYTES:
        return False
    return b"\0" in value or "\ufffd" in value.decode(errors="replace")


def wrap_file(value: Any, row: Any) -> Any:
    """Return bytes or a file struct as an `EmbeddedFile`, a struct without bytes as its path, and others unchanged."""
    if isinstance(value, bytes):
        return EmbeddedFile(value, "", row)
    if not is_file_struct(value):
        return value
    return value.get("path") if value["bytes"] is None else EmbeddedFile(value["bytes"], value.get("path") or "", row)
