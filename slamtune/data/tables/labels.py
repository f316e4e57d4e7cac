"""Parsing and validation of a table's label column."""

from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.labels import Label, check_fully_labeled, list_spellings
from slamtune.data.readers.cells import INTEGER, Cells, get_cell_text, strip_zero_fraction
from slamtune.data.tables.categories import check_spellings
from slamtune.data.tables.class_names import PLACEHOLDERS, find_misspelling, find_placeholder


def read_label_column(frame: pd.DataFrame, name: str, unlabeled: Any, case_sensitive: bool) -> np.ndarray:
    """Return each row's label from the column `name`: None where the cell is empty or has the `unlabeled` marker.

    Raises:
        InputError: If the marker is ambiguous, or a label looks like a placeholder or a typo.
    """
    cells = Cells(frame[name])
    keys = [strip_zero_fraction(text) for text in cells.texts]
    counts = cells.count_rows(keys)
    max_class_count = max((count for key, count in counts.items() if key not in ("", "-1")), default=0)
    if unlabeled == "auto" and counts["-1"] and (not counts[""] or counts["-1"] > 2 * max_class_count):
        raise InputError(
            f"-1 in column {name!r} could be a class, or the marker of an unlabeled row. If it is the marker, "
            "pass unlabeled=-1. If it is a class, leave unlabeled rows empty and pass unlabeled=None."
        )
    markers = {"", *([] if unlabeled == "auto" else map(get_cell_text, list_spellings(unlabeled)))}
    is_label = [key not in markers and text not in markers for key, text in zip(keys, cells.texts, strict=True)]
    values = {text: value for text, value, keep in zip(cells.texts, cells.values, is_label, strict=True) if keep}
    if all(is_label):
        check_fully_labeled(list(values), unlabeled)
    labels = parse_labels(values, from_file=frame.attrs.get("from_file", False))
    _check_class_names(cells, [text for text in labels if isinstance(labels[text], str)], unlabeled, case_sensitive)
    return np.array([labels.get(text) for text in cells.texts], dtype=object)[cells.codes]


def check_no_labels(frame: pd.DataFrame, classes: list[Label]) -> None:
    """Raise `InputError` if a table without a label option has a column of labels, which would become a feature."""
    class_names = [label for label in classes if isinstance(label, str)]
    for name, column in frame.items():
        is_sparse = (column.isna() | column.isin([""])).mean() > 0.5
        has_labels = is_sparse and class_names and column[column.isin(class_names)].nunique() > 1
        if has_labels or str(name).casefold() == "label":
            raise InputError(
                f"The column {name!r} seems to hold labels. Name it with the label option; or, if it is a feature, "
                "with the categorical option."
            )


def _check_class_names(cells: Cells, names: list[str], unlabeled: Any, case_sensitive: bool) -> None:
    """Raise `InputError` for two spellings of a class, a placeholder beside two or more classes, and a typo."""
    if not case_sensitive:
        check_spellings(names, cells.name)
    all_counts = cells.count_rows(cells.texts)
    counts = {name: all_counts[name] for name in names}
    problem = None
    if unlabeled == "auto" and sum(name.casefold() not in PLACEHOLDERS for name in names) > 1:
        problem = find_placeholder(counts, {"-1", "skip"} & counts.keys())
    hint = "Correct it, or clear it to leave the row unlabeled. If it is a class, pass unlabeled=None."
    if problem is None and not case_sensitive:
        problem = find_misspelling({name: count for name, count in counts.items() if not name.isdecimal()})
        hint = "Correct it. If it is a class, set the case_sensitive option."
    if problem:
        cells.reject_rows([text == problem.name for text in cells.texts], f"{problem.reason}. {hint}")


def parse_labels(values: dict[str, Any], *, from_file: bool) -> dict[str, Label]:
    """Return the label for each text, from a mapping of normalized text to cell value.

    Typed values are unchanged. The text of a file is converted to integers if all of it can be.
    """
    values = {text: value.item() if isinstance(value, np.generic) else value for text, value in values.items()}
    for kind in (int | float,) if from_file else (int | float, str):
        if all(isinstance(value, kind) for value in values.values()):
            return values
    are_integers = all(map(INTEGER.fullmatch, values))
    return {text: int(strip_zero_fraction(text)) if are_integers else text for text in values}
