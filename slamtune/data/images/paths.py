"""Paths of image files, from a directory tree or from a table's column."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from slamtune.checks import InputError
from slamtune.data.readers.binary import IMAGE_SUFFIXES
from slamtune.data.readers.cells import Cells

CONTACT_SHEET_SUFFIX = ".sheet.png"  # the suffix of a contact sheet, which is not a sample
SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir")


def list_image_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the sorted image files below `directory`, and its other files. Hidden files are in neither list."""
    images: list[Path] = []
    others: list[Path] = []
    for path in map(Path, sorted(_walk_files(directory, {directory.resolve()}))):
        is_image = path.suffix.lower() in IMAGE_SUFFIXES and not path.name.endswith(CONTACT_SHEET_SUFFIX)
        (images if is_image else others).append(path)
    return images, others


def describe_skipped_files(paths: list[Path]) -> list[str]:
    """Return a note on `paths`, or no note if there are none."""
    return [f"Skipped {len(paths):,} files that are not images, such as {paths[0]}"] if paths else []


def resolve_paths(column: pd.Series, table: Any) -> list[Path]:
    """Return each row's path. A path may omit its suffix.

    Paths are relative to the directory of `table` if that is a path, and else to the working directory.
    """
    base = Path(table).expanduser().resolve().parent if isinstance(table, str | os.PathLike) else Path.cwd()
    cells = Cells(column)
    cells.reject_rows([not text for text in cells.texts], "names no image. Fill it in, or remove the row.")
    group_by_stem = cache(_group_by_stem)
    paths = []
    for value, text in zip(cells.values, cells.texts, strict=True):
        name = value if isinstance(value, str) else text
        path = base / os.path.expanduser(name.strip().replace("\\", "/"))  # noqa: PTH111
        is_complete = path.suffix.lower() in IMAGE_SUFFIXES or path.is_file()
        matches = [path] if is_complete else group_by_stem(path.parent).get(path.name, [path])
        if len(matches) > 1:
            raise InputError(f"{name!r} could be {matches[0]} or {matches[1]}. List the files with their suffixes.")
        paths.append(matches[0])
    return [paths[code] for code in cells.codes]


def list_entries(directory: str | Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory`, without hidden files and system directories."""
    try:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if entry.name[0] != "." and entry.name not in SYSTEM_DIRECTORIES]
    except OSError as error:
        raise InputError(f"Cannot read the directory {directory}: {error.strerror}. Allow access or move it.") from None


def _group_by_stem(directory: Path) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in map(Path, list_entries(directory) if directory.is_dir() else []):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            groups[path.stem].append(path)
    return groups


def _walk_files(directory: str | Path, ancestors: set[Path]) -> Iterator[str]:
    """Yield the files below `directory`. Symbolic links are followed, except those to one of `ancestors`."""
    for entry in list_entries(directory):
        if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
            raise InputError(f"The symbolic link {entry.path} is broken or unreadable. Repair or remove it.")
        if not entry.is_dir():
            yield entry.path
        elif (target := Path(entry).resolve()) not in ancestors:
            yield from _walk_files(entry.path, ancestors | {target})
