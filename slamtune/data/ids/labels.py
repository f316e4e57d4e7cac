"""Adding and correcting labels by ID."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data.ids.entries import LabelOptions, locate_entries
from slamtune.data.ids.index import SampleIndex
from slamtune.data.labels import Label, encode_labels, list_spellings
from slamtune.data.preprocessor import format_list
from slamtune.data.readers.cells import Cells, get_cell_text, strip_zero_fraction
from slamtune.data.tables.categories import check_spellings
from slamtune.data.tables.class_names import find_misspelling, find_placeholder, parse_number
from slamtune.data.tables.labels import parse_labels
from slamtune.data.tables.spreadsheets import unescape_cell

SKIP = "(skip)"
PADDED_NUMBER = re.compile(r"0\d+|\d*\.\d*[1-9]0+")
SUFFIXED_NAME = re.compile(r"(.+?) ?\(([^()]+)\)")


class AppliedLabels(NamedTuple):
    classes: list[Label]
    indices: np.ndarray  # each row's index in `classes`, or -1
    entry_rows: list[int]  # of the filled entries, in their order
    changed_rows: np.ndarray  # whose label was added or corrected
    skipped_rows: np.ndarray
    numbered_rows: list[int]  # that were given by their row number alone
    notes: list[str]


def apply_labels(
    entries: pd.DataFrame,
    options: LabelOptions,
    classes: list[Label],
    indices: np.ndarray,
    index: SampleIndex,
    table: pd.DataFrame | None,
) -> AppliedLabels:
    """Apply the labels in `entries` to data that has `classes` and `indices`. An empty label changes nothing."""
    entries = _drop_unlabeled(entries, options.unlabeled)
    located = locate_entries(entries, index, table)
    values = _resolve_labels(entries["label"], classes, options)
    labels = np.array([*classes, None], object)[indices]
    original_labels = labels.copy()
    given: dict[int, Label | None] = {}
    for id_value, rows, value in zip(entries["id"], located.rows, values, strict=True):
        if given.setdefault(rows[0], value) != value:
            first, second = (SKIP if label is None else label for label in (given[rows[0]], value))
            raise InputError(f"The ID {id_value!r} is labeled both {first!r} and {second!r}. Keep one of them.")
        labels[rows] = value
    new_classes, new_indices = encode_labels(labels, None)
    changed = (labels != original_labels) & (new_indices >= 0)
    skipped_rows = np.unique([row for rows in located.rows if given[rows[0]] is None for row in rows]).astype(int)

    added_count = (changed & (indices < 0)).sum()
    notes = [f"Labels by ID: {added_count:,} added, {changed.sum() - added_count:,} corrected"]
    if len(skipped_rows):
        notes[0] += f", {len(skipped_rows):,} skipped"
    added_classes = [str(label) for label in new_classes if label not in classes]
    if classes and added_classes:
        notes.append(f"New classes: {format_list(added_classes)}")
    if located.relocated_count:
        notes.append(f"Found {located.relocated_count:,} labeled samples by their cells, because their IDs changed.")
    if located.numbered_rows and index.digests is not None:
        notes.append(f"{len(located.numbered_rows):,} labels use row numbers, which sorting or filtering changes.")
    entry_rows = [row for rows in located.rows for row in rows]
    changed_rows = np.flatnonzero(changed)
    return AppliedLabels(new_classes, new_indices, entry_rows, changed_rows, skipped_rows, located.numbered_rows, notes)


def _drop_unlabeled(entries: pd.DataFrame, unlabeled: Any) -> pd.DataFrame:
    """Return the entries whose label is neither empty nor the marker `unlabeled`."""
    entries = entries.assign(label=entries["label"].astype(object).map(unescape_cell))
    cells = Cells(entries["label"])
    markers = {"", *([] if unlabeled == "auto" else map(get_cell_text, list_spellings(unlabeled)))}
    is_filled = np.array([strip_zero_fraction(text) not in markers for text in cells.texts], bool)
    return entries[is_filled[cells.codes]]


def _resolve_labels(column: pd.Series, classes: list[Label], options: LabelOptions) -> list[Label | None]:
    """Return each label as the class that it spells, as a new class of the same type, or as None for SKIP."""
    cells = Cells(column)
    known = {get_cell_text(label): label for label in classes}
    declarations = _find_declarations(cells.texts, known)
    declared = set(declarations.values())
    names = []
    new_values: dict[str, Any] = {}
    for text, value in zip(cells.texts, cells.values, strict=True):
        name = declarations.get(text, text)
        if name.casefold() == SKIP:
            name = SKIP
        elif name not in declared:
            name = _find_known_name(name, known)
        names.append(name)
        if name != SKIP and name not in known:
            new_values[name] = declarations.get(text, value)

    counts = cells.count_rows(names)
    counts.pop(SKIP, None)
    accepted = {*known, *declared}
    if not options.case_sensitive:
        undeclared = [name for name in new_values if name not in declared]
        check_spellings(undeclared, "label")
        for name in accepted:  # accepted names may differ from each other in case alone
            check_spellings([name, *undeclared], "label")
    problem = find_placeholder(counts, accepted) if options.unlabeled == "auto" else None
    problem = problem or (None if options.case_sensitive else find_misspelling(counts, accepted))
    if problem:
        hint = f"Correct it, leave its label empty, or write {SKIP} to skip the sample permanently."
        hint += f" If it is a class, write '{problem.name} (new)' once."
        cells.reject_rows([name == problem.name for name in names], f"{problem.reason}. {hint}")
    labels: dict[str, Label | None] = {**known, **_parse_new_classes(new_values, classes, column), SKIP: None}
    return [labels[names[code]] for code in cells.codes]


def _find_declarations(texts: list[str], known: dict[str, Label]) -> dict[str, str]:
    """Return the class that each "NAME (new)" declares. If "NAME (used)" exists too, the suffix is part of the name."""
    matches = [match for text in {*texts, *known} if (match := SUFFIXED_NAME.fullmatch(text))]
    qualified_names = {match[1] for match in matches if match[2].casefold() != "new" or match[0] in known}
    return {match[0]: match[1] for match in matches if match[1] not in qualified_names}


def _find_known_name(text: str, known: dict[str, Label]) -> str:
    """Undo a spreadsheet's rewriting of a known class: TRUE for True, 7 for 007, 0.5 or 0,5 for 0.50."""
    if text in known:
        return text
    if PADDED_NUMBER.fullmatch(text) and any(isinstance(label, str) for label in known.values()):
        return text  # 1.10 may be a different class from 1.1, so it is rejected until it is declared
    value = parse_number(text)
    booleans = {name for name, label in known.items() if isinstance(label, bool) and name.upper() == text.upper()}
    matches = [name for name in known if parse_number(name) == value or name in booleans]
    return matches[0] if len(matches) == 1 else strip_zero_fraction(text)


def _parse_new_classes(values: dict[str, Any], classes: list[Label], column: pd.Series) -> dict[str, Label]:
    """Convert `values`, the raw value of each new class by name, to the type of the existing `classes`."""
    if not classes:
        return parse_labels(values, from_file=column.attrs.get("from_file", False))
    if isinstance(classes[0], str):
        return {name: name for name in values}
    is_valid = math.isfinite if any(isinstance(label, float) for label in classes) else float.is_integer
    numbers = {name: parse_number(name) for name in values}
    return {name: number if is_valid(number) else values[name] for name, number in numbers.items()}
