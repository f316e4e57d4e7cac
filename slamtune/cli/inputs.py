"""Loading of the commands' input files, as training data or as a test set."""

from pathlib import Path
from typing import Any

import slamtune
from slamtune.checks import InputError
from slamtune.cli.arguments import select_options
from slamtune.cli.options import DATA_OPTIONS

TABLE_OPTIONS = [name for name in DATA_OPTIONS if name not in ("unlabeled", "kind", "layout")]
Options = dict[str, Any]  # a command's options, by name


def load_data(path: Path, options: Options, *, labeled: bool = True) -> slamtune.Data:
    """Load training data from a table, an image directory or an array file.

    Args:
        labeled: Whether labels are required. If not, they will be given by ID, so the subdirectories of an image
            directory may be arbitrary.
    """
    from slamtune.data.preprocessor import load_array

    marker = _parse_unlabeled_marker(options, "auto")
    if _is_table(path):
        if labeled and options["label"] is None and options["labels"] is None:
            raise InputError(f"Name the column of {path} that holds the labels with --label, or a file with --labels.")
        return slamtune.Data.from_table(path, unlabeled=marker, **select_options(options, *TABLE_OPTIONS))
    labels = {"labels": options["labels"], "labels_encoding": get_labels_encoding(options)}
    if path.is_dir():
        if not labeled and options["labels"] is None:
            labels["labels"] = {}
        return slamtune.Data.from_folder(path, **labels, **select_options(options, "image_size", "layout"))
    y = load_array(path, "y", required=labeled and options["labels"] is None)
    array_options = select_options(options, "kind", "image_size")
    return slamtune.Data.from_arrays(load_array(path, "x"), y, unlabeled=marker, **labels, **array_options)


def get_labels_encoding(options: Options) -> str | None:
    return options["labels_encoding"] or options["encoding"]


def load_test_set(path: Path, result: slamtune.Result, options: Options) -> tuple[Any, Any]:
    """Return the samples and labels of a directory with one subdirectory per class, a table, or an .npz file."""
    from slamtune.data import Dialect, read_table
    from slamtune.data.loaders.directory import scan_evaluation_directory
    from slamtune.data.preprocessor import load_array
    from slamtune.data.readers.header import find_columns
    from slamtune.data.tables.labels import read_label_column

    if path.is_dir() and result.preprocessor.kind == "images":
        return scan_evaluation_directory(path)
    if not _is_table(path):
        return result.preprocessor.load_file(path, options).samples, load_array(path, "y")
    if (label := options["label"]) is None:
        raise InputError(f"Name the column of {path} that holds the true labels, with --label.")
    frame = read_table(path, [label], Dialect.from_options(options), getattr(result.preprocessor, "opening", {}))
    marker = _parse_unlabeled_marker(options, None)
    labels = read_label_column(frame, find_columns(frame, [label])[0], marker, case_sensitive=True)
    return result.preprocessor.load_file(path, options).samples, labels


def _is_table(path: Path) -> bool:
    from slamtune.data.preprocessor import ARRAY_SUFFIXES

    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return not path.is_dir() and path.suffix.lower() not in ARRAY_SUFFIXES


def _parse_unlabeled_marker(options: Options, default: str | None) -> Any:
    return {None: default, "none": None, "None": None, "-1": -1}.get(options["unlabeled"], options["unlabeled"])
