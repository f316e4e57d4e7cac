"""Label encoding: from class labels to class indices."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.preprocessor import convert_to_pandas, is_torch_instance
from slamtune.data.readers.nested import decode_class_indices

MAX_CLASSES = 2000
LIKELY_MARKERS = {"?", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unknown", "unlabeled", "unlabelled", "tbd"}
Label = str | int | float | bool


def encode_labels(y: Any, unlabeled: Any = "auto") -> tuple[list[Label], np.ndarray]:
    """Return the sorted classes, and each sample's class index, which is -1 if it is unlabeled.

    Args:
        y: One label per sample. None, NaN and "" always mean unlabeled.
        unlabeled: Another value that marks unlabeled samples; "auto" for -1, or None for no other value.
    """
    codes, values = _factorize_labels(_decode_class_label(y))
    counts: Counter[Any] = Counter({None: int((codes < 0).sum())})
    for value, count in zip(values, np.bincount(codes[codes >= 0]), strict=True):
        counts[value] += int(count)
    is_default = isinstance(unlabeled, str) and unlabeled == "auto"
    markers = _get_default_markers(counts) if is_default else list_spellings(unlabeled)
    classes = [value for value in counts if value is not None and value not in markers]
    if sum(counts[label] for label in classes) == len(codes) and not _is_class_label(y):
        check_fully_labeled(classes, unlabeled)
    _check_classes(classes)
    return sorted(classes), _map_to_indices(codes, values, sorted(classes))


def get_class_indices(y: Any, classes: Sequence[Label]) -> np.ndarray:
    """Return each label's index in `classes`, or -1 if it is not in `classes`."""
    return _map_to_indices(*_factorize_labels(y), classes)


def encode_true_labels(y: Any, known: Sequence[Label]) -> tuple[list[Label], np.ndarray]:
    """Encode the ground truth `y` for evaluation. A number and its string form are the same class.

    Returns:
        The `known` classes followed by any others in `y`, and each sample's class index, or -1 if it has no label.
    """
    codes, values = _factorize_labels(_decode_class_label(y) if any(isinstance(label, str) for label in known) else y)
    aliases = {spelling: label for label in known for spelling in list_spellings(label)}
    aliases |= {label: label for label in known}
    values = [aliases.get(value, None if value in (-1, "-1") else value) for value in values]
    classes = list(dict.fromkeys([*known, *(value for value in values if value is not None)]))
    return classes, _map_to_indices(codes, values, classes)


def list_spellings(value: Any) -> list[Any]:
    """Return a label both as a number and as a string, since a command line can pass only strings."""
    value = None if pd.isna(value) else _normalize_label(value)
    if not isinstance(value, str):
        return [] if value is None else [value, str(value)]
    try:
        return [value, _normalize_label(float(value))]
    except ValueError:
        return [value]


def check_fully_labeled(classes: Sequence[Any], unlabeled: Any) -> None:
    """For data without unlabeled samples, reject a misspelled `unlabeled` marker, or a class that looks like one."""
    if unlabeled == "auto":
        if markers := [label for label in classes if str(label).casefold() in LIKELY_MARKERS]:
            raise InputError(
                f"{markers[0]!r} could be a class, or the marker of unlabeled samples. Pass unlabeled={markers[0]!r} "
                "if it is the marker, or unlabeled=None if it is a class."
            )
    elif (markers := list_spellings(unlabeled)) and -1 not in markers:
        raise InputError(f"No label is {unlabeled!r}, the value of the unlabeled option. Check its spelling.")


def _map_to_indices(codes: np.ndarray, values: list[Label | None], classes: Sequence[Label]) -> np.ndarray:
    indices: dict[Label | None, int] = {label: index for index, label in enumerate(classes)}
    return np.array([*(indices.get(value, -1) for value in values), -1])[codes]


def _is_class_label(y: Any) -> bool:
    """Return whether `y` is a Hugging Face dataset's column of the type ClassLabel."""
    return hasattr(getattr(y, "features", None), "int2str")


def _decode_class_label(y: Any) -> Any:
    if not _is_class_label(y):
        return y
    return decode_class_indices([index.item() if hasattr(index, "item") else index for index in y[:]], y.features.names)


def _factorize_labels(y: Any) -> tuple[np.ndarray, list[Label | None]]:
    """Return each sample's index into the distinct labels (-1 if missing), and those labels as Python values."""
    y = convert_to_pandas(y)
    if is_torch_instance(y, "Tensor"):
        y = y.numpy(force=True)
    if np.ma.is_masked(y):
        y = y.tolist()
    array = y if isinstance(y, np.ndarray) else np.asarray(y, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"y must have one label per sample, but has shape {array.shape}. Decode one-hot labels.")
    if array.dtype.kind == "U":  # NumPy converts NaN to "nan" in an array of strings
        array = np.where(array == "nan", "", array)
    codes, values = pd.factorize(array.astype(object))
    return codes, [_normalize_label(value) for value in values]


def _normalize_label(value: Any) -> Label | None:
    if isinstance(value, np.generic) or is_torch_instance(value, "Tensor"):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if not isinstance(value, Label):
        raise InputError(f"Labels must be strings or numbers, not {value!r}. Convert them with str().")
    if isinstance(value, float) and value.is_integer():  # an array with NaN stores integers as floats
        return int(value)
    return None if value == "" else value


def _get_default_markers(counts: Counter[Any]) -> list[Label]:
    """Return -1 as the marker of unlabeled samples. Raise InputError if the label `counts` suggest it is a class."""
    others = {value: count for value, count in counts.items() if value not in (None, -1, "-1")}
    if counts[-1] and others and not any(isinstance(value, str) for value in others):
        has_class_frequency = counts[None] and counts[-1] <= 2 * max(others.values())
        if set(others) == {1} or has_class_frequency:
            raise InputError(
                "-1 could be a class here, or the marker of unlabeled samples. Pass unlabeled=-1 if it is the "
                "marker. If it is a class, mark unlabeled samples with None or NaN and pass unlabeled=None."
            )
    return [-1, "-1"]


def _check_classes(classes: list[Any]) -> None:
    if len(classes) > MAX_CLASSES:
        problem = f"The labels have {len(classes):,} classes; the limit is {MAX_CLASSES:,}"
        raise InputError(f"{problem}. Check that they are classes, not IDs or measurements.")
    if len({isinstance(label, str) for label in classes}) > 1:
        text = next(label for label in classes if isinstance(label, str))
        number = next(label for label in classes if not isinstance(label, str))
        problem = f"The labels mix strings ({text!r}) and numbers ({number!r})"
        raise InputError(f"{problem}. Use one type, and pass any other marker of unlabeled samples as unlabeled=.")
