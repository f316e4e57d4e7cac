"""Target leakage: columns that were filled in while labeling, and that new samples therefore lack."""

import math
import re

import numpy as np
import pandas as pd

from slamtune.data.readers.cells import Cells

SIGNIFICANCE_LEVEL = 0.005  # for all of a table's columns together
MIN_FILLED_COUNT = 3
MIN_FILLED_COUNT_BY_ID = 5  # active learning selects outliers, so it may label every row of a very sparse feature
MIN_UNLABELED_COUNT = 5
MIN_ROWS_PER_CLASS = 3  # on average, for a one-to-one mapping to count as a copy of the labels
PRESCREEN_ROW_COUNT = 50  # unlabeled rows that are checked first, which rules out most columns
ONLY_LABELED_REASON = "filled only in labeled rows, so it leaks the label"
COPY_REASON = "a copy of the labels"


def find_leaks(frame: pd.DataFrame, indices: np.ndarray, label_name: str) -> dict[str, str]:
    """Return the reason for each column that leaks a table's own labels. `indices` is -1 where there is none.

    Labels by ID are not considered, so a later labeling round gets the same result.
    """
    is_labeled = indices >= 0
    if not is_labeled.any():
        return {}
    leaks = {}
    exclusive = {} if is_labeled.all() else list_exclusive_columns(frame, is_labeled)
    for name in frame.columns:
        if name in exclusive and _is_significant(int(exclusive[name].sum()), int(is_labeled.sum()), frame.shape):
            leaks[name] = ONLY_LABELED_REASON
        elif (name in exclusive or _is_named_like_label(name, label_name)) and _is_copy(frame[name], indices):
            leaks[name] = COPY_REASON
    return leaks


def find_leaks_by_id(
    exclusive: dict[str, np.ndarray], has_table_label: np.ndarray, added_rows: list[int], shape: tuple[int, int]
) -> dict[str, str]:
    """Return the reason for each of the `exclusive` columns that leaks labels by ID, which `added_rows` has in order.

    A column is tested against the shortest prefix of `added_rows` that covers it, so appended labels change nothing.
    Its fill rate among the table's own labels must be at least half of that in the prefix: otherwise it is a sparse
    feature whose rows were selected for labeling.
    """
    table_label_count = int(has_table_label.sum())
    new_rows = [row for row in dict.fromkeys(added_rows) if not has_table_label[row]]
    ranks = np.zeros(shape[0], int)
    ranks[new_rows] = np.arange(1, len(new_rows) + 1)
    leaks = {}
    for name, is_filled in exclusive.items():
        filled_count = int(is_filled.sum())
        prefix_length = int(ranks[is_filled].max())
        table_filled_count = int((is_filled & has_table_label).sum())
        is_similar = 2 * table_filled_count * prefix_length >= (filled_count - table_filled_count) * table_label_count
        is_testable = prefix_length > 0 and is_similar and filled_count >= MIN_FILLED_COUNT_BY_ID
        if is_testable and _is_significant(filled_count, table_label_count + prefix_length, shape):
            leaks[name] = ONLY_LABELED_REASON
    return leaks


def list_exclusive_columns(frame: pd.DataFrame, is_labeled: np.ndarray) -> dict[str, np.ndarray]:
    """Return the mask of filled rows for each column that has values, but none in an unlabeled row."""
    unlabeled_rows = np.flatnonzero(~is_labeled)
    subset = frame.iloc[unlabeled_rows[:: 1 + len(unlabeled_rows) // PRESCREEN_ROW_COUNT]]
    masks = {name: _mark_filled(frame[name]) for name, column in subset.items() if not _mark_filled(column).any()}
    return {name: mask for name, mask in masks.items() if mask.any() and not mask[unlabeled_rows].any()}


def _is_significant(filled_count: int, labeled_count: int, shape: tuple[int, int]) -> bool:
    """Test whether random rows would all be labeled (hypergeometric), with a Bonferroni correction for the columns."""
    row_count, column_count = shape
    if filled_count < MIN_FILLED_COUNT or row_count - labeled_count < MIN_UNLABELED_COUNT:
        return False
    drawn = np.arange(filled_count)
    log_probability = np.log((labeled_count - drawn) / (row_count - drawn)).sum()
    return bool(log_probability < math.log(SIGNIFICANCE_LEVEL / column_count))


def _is_named_like_label(name: str, label_name: str) -> bool:
    """Return whether `name` is a variant of `label_name`: label_text for label, or species_name for species_id."""
    stem = re.sub(r"[ _.-](id|index|code)$", "", label_name.casefold())
    pattern = rf"(label|{re.escape(stem)})([ _.-]?(text|name|str|string|id|index|code))?"
    return bool(re.fullmatch(pattern, name.casefold()))


def _is_copy(column: pd.Series, indices: np.ndarray) -> bool:
    """Return whether the values of the labeled rows map one-to-one to the classes."""
    labels = indices[indices >= 0]
    codes = Cells(column[indices >= 0]).codes
    class_count = len(np.unique(labels))
    pair_count = len(np.unique(codes * (labels.max() + 1) + labels))
    has_enough_rows = class_count > 1 and len(labels) >= MIN_ROWS_PER_CLASS * class_count
    return has_enough_rows and pair_count == class_count == len(np.unique(codes))


def _mark_filled(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "iufbMm":
        return column.notna().to_numpy()
    cells = Cells(column)
    return cells.is_present[cells.codes]
