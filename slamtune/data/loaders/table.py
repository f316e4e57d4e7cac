"""A training table: which columns hold its labels, IDs and images, and which ones must not become features."""

import os
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.ids.entries import LabelOptions, read_entries
from slamtune.data.ids.index import SampleIndex
from slamtune.data.ids.labels import AppliedLabels, apply_labels
from slamtune.data.images.columns import contains_files, find_embedded_column, list_file_names, replace_with_checksum
from slamtune.data.labels import Label, encode_labels
from slamtune.data.loaders.leakage import find_leaks, find_leaks_by_id, list_exclusive_columns
from slamtune.data.preprocessor import format_list
from slamtune.data.readers.header import find_columns
from slamtune.data.readers.label_studio import list_metadata_columns
from slamtune.data.readers.nested import LIST_TYPES, may_contain_objects
from slamtune.data.readers.rows import mark_empty_rows
from slamtune.data.sources import Source, TableFileSource
from slamtune.data.tables.files import read_table
from slamtune.data.tables.fitting import TableOptions, find_image_path_column, fit_table
from slamtune.data.tables.id_columns import find_id_column, is_unique
from slamtune.data.tables.labels import check_no_labels, read_label_column
from slamtune.data.tables.multivalued import check_not_repeated, find_single_id_column
from slamtune.data.tables.preprocessor import TablePreprocessor

OVERRIDE_HINT = "; name it with the categorical or text option to use it"


class TrainingTable:
    """Reads a table, and assigns each column its role. Call `apply_labels`, if at all, before `fit_features`.

    Attributes:
        labels: Each row's value in the label column, or None.
        cells: Every column except the labels, with a checksum in place of each embedded file.
        cells_source: The source from which `cells` can be loaded again.
        columns: Every column except the labels and the ignored ones.
        image_column: The column to learn from in place of the others, if there is one.
    """

    def __init__(self, source: Any, options: TableOptions) -> None:
        self._source = source
        self._options = options
        frame = read_table(source, options.key_names, options.dialect)
        label_names = find_columns(frame, [] if options.label is None else [options.label])
        ignored = _expand_names(frame, options.ignore)
        self._is_empty = mark_empty_rows(frame)
        self.cells = _select_cells(frame, label_names)
        self.cells_source = Source(self.cells)
        if isinstance(source, str | os.PathLike):
            self.cells_source = TableFileSource(
                source, lambda path: _select_cells(read_table(path, options.key_names, options.dialect), label_names)
            )
        self._id_column = find_single_id_column(self.cells, options.id)
        if self._id_column is None and frame.attrs.get("repeated"):
            merged_ids = find_id_column(self.cells.drop(columns=ignored, errors="ignore"))
            check_not_repeated(frame, None if merged_ids is None else merged_ids.name)
        self.labels = _read_labels(frame, label_names[0], options) if label_names else np.full(len(frame), None)
        self.classes, self.indices = encode_labels(self.labels, None)
        self.columns = frame.drop(columns=[*label_names, *ignored])
        self.notes = [f"Ignored columns: {format_list(ignored)}"] if ignored else []
        self.notes += frame.attrs.get("notes", [])

        self._forced = find_columns(self.columns, [] if options.images else [*options.categorical, *options.text])
        self._excluded = _find_unusable_columns(self.columns.drop(columns=self._forced), frame.columns)
        leaks = find_leaks(self._select_candidates(), self.indices[~self._is_empty], str(options.label))
        self._excluded |= {name: reason + OVERRIDE_HINT for name, reason in leaks.items()}
        self.image_column = self._find_image_column()
        self.index = self._build_index()

    def apply_labels(self, labels: Any, encoding: str | None) -> AppliedLabels:
        """Add the labels by ID to the table's own, and exclude the columns that leak them."""
        options = self._options
        encoding = encoding or options.dialect.encoding
        fields = (options.unlabeled, options.case_sensitive, encoding, options.dialect.sheet)
        label_options = LabelOptions(*fields, id_column=self.index.column_name, label_column=options.label)
        entries = read_entries(labels, label_options)
        applied = apply_labels(entries, label_options, self.classes, self.indices, self.index, self.cells)
        if isinstance(self._source, pd.DataFrame):
            _check_default_index(self._source.index, applied.numbered_rows)
        if self.image_column is None:
            self._exclude_leaks_by_id(applied)
        return applied

    def fit_features(self, classes: list[Label]) -> tuple[np.ndarray, TablePreprocessor, list[str]]:
        """Return the samples, their preprocessor and notes. `classes` includes those of the labels by ID."""
        options = self._options
        frame = self.columns.drop(columns=list(self._excluded))
        has_named_id = options.id is not None and self._id_column is not None
        features = frame.drop(columns=[self.index.column_name] if has_named_id else [], errors="ignore")
        fitted = fit_table(features, options, self._is_empty, self._excluded)
        if options.label is None:
            check_no_labels(frame.drop(columns=find_columns(frame, options.categorical)), classes)
        return fitted

    def _select_candidates(self) -> pd.DataFrame:
        """Return the columns that may leak, without the empty rows."""
        candidates = self.columns.drop(columns=[*self._forced, *self._excluded])
        return candidates[~self._is_empty] if self._is_empty.any() else candidates

    def _exclude_leaks_by_id(self, applied: AppliedLabels) -> None:
        is_kept = ~self._is_empty
        was_reviewed = (self.indices >= 0) | (applied.indices >= 0)
        was_reviewed[applied.skipped_rows] = True
        candidates = self._select_candidates()
        exclusive = list_exclusive_columns(candidates, was_reviewed[is_kept])
        if not exclusive:
            return
        positions = (np.cumsum(is_kept) - 1)[[row for row in applied.entry_rows if is_kept[row]]]
        leaks = find_leaks_by_id(exclusive, self.indices[is_kept] >= 0, positions.tolist(), candidates.shape)
        self._excluded |= {name: reason + OVERRIDE_HINT for name, reason in leaks.items()}

    def _find_image_column(self) -> str | None:
        if self._options.images:
            return find_columns(self.columns, [self._options.images])[0]
        embedded = None if self._forced else find_embedded_column(self.columns)
        return embedded or find_image_path_column(self.columns.drop(columns=list(self._excluded)))

    def _build_index(self) -> SampleIndex:
        ids = self._id_column
        if self.image_column is not None and (ids is None or not is_unique(ids, self.cells)):
            column = self.columns[self.image_column]
            if not contains_files(column):
                return SampleIndex(column.to_numpy(), self.image_column)
            ids = list_file_names(column) if ids is None else ids
        return SampleIndex.from_table(self.cells, ids, is_inferred=self._options.id is None)


def _select_cells(frame: pd.DataFrame, label_names: list[str]) -> pd.DataFrame:
    cells = frame.drop(columns=label_names)
    for name in _list_object_columns(cells):
        if contains_files(cells[name]):
            cells[name] = pd.Series(list(map(replace_with_checksum, cells[name])), cells.index, object)
    return cells


def _read_labels(frame: pd.DataFrame, name: str, options: TableOptions) -> np.ndarray:
    if name not in frame.attrs.get("class_names", {}):
        return read_label_column(frame, name, options.unlabeled, options.case_sensitive)
    unlabeled = None if options.unlabeled == "auto" else options.unlabeled  # declared names are not typos or markers
    return read_label_column(frame, name, unlabeled, case_sensitive=True)


def _expand_names(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the columns that `names` mean. The name of a nested object means all of its fields."""
    parents = {name.casefold(): name for name in frame.attrs.get("nested", [])}
    columns = find_columns(frame, [name for name in names if name.casefold() not in parents])
    for parent in filter(None, (parents.get(name.casefold()) for name in names)):
        columns += [column for column in frame.columns if f"{column}.".startswith(f"{parent}.")]
    return columns


def _find_unusable_columns(frame: pd.DataFrame, header: Collection[str]) -> dict[str, str]:
    reasons = {name: "Label Studio's metadata" for name in list_metadata_columns(header) if name in frame}
    for name in _list_object_columns(frame):
        if contains_files(frame[name]):
            reasons[name] = "binary data; if it holds images, name it with the images option"
        elif any(isinstance(value, LIST_TYPES) for value in frame[name]):
            reasons[name] = "lists; only one value per cell is supported"
    return reasons


def _list_object_columns(frame: pd.DataFrame) -> list[str]:
    if frame.attrs.get("from_file"):  # CSV and Excel have only scalars
        return []
    return [str(name) for name, column in frame.items() if may_contain_objects(column)]


def _check_default_index(index: pd.Index, numbered_rows: list[int]) -> None:
    """Reject row numbers as IDs if the DataFrame's index assigns them to other rows, as it does after sorting."""
    if pd.api.types.is_numeric_dtype(index) and (index[numbered_rows] != numbered_rows).any():
        raise InputError("labels could be keyed by the table's index or by row number. Name the index, or reset it.")
