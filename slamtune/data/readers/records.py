"""JSON Lines, JSON arrays and lists of dicts. Values keep their types, so "007" is text and a long integer is exact."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from slamtune.checks import InputError
from slamtune.data.readers.delimited import OPENERS
from slamtune.data.readers.label_studio import are_tasks, convert_tasks

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
JSON_START = re.compile(r'\s*(\{\s*("[^\n]*"\s*:|\})|\[\s*(\{\s*["}]|\[\s*[-\d"]|"[^\n]*"\s*[,\]]|-?[\d.]+\s*,))')
VALUE_START = re.compile(r"[^\s\ufeff\x1a]")  # concatenated files have a byte order mark at each boundary
TYPED_KINDS = {"floating", "mixed-integer-float", "datetime", "timedelta"}


def is_json(path: Path, lines: Sequence[str]) -> bool:
    """Return whether the file's suffix, which may precede that of a compression, or its first lines show JSON."""
    start = "".join(line[:1000] for line in islice(filter(str.strip, lines), 5))
    suffix = (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()
    return suffix in JSON_SUFFIXES or bool(JSON_START.match(start))


def read_json(path: Path, lines: Sequence[str], expected_names: Collection[str]) -> pd.DataFrame:
    """Return the records, indexed by their line, or by their position from 1 if the file is an array."""
    documents = list(_parse_documents(path, "".join(lines)))
    if len(documents) == 1 and isinstance(documents[0][1], list):
        documents = list(enumerate(documents[0][1], 1))
    elif len(documents) == 1 and _is_container(documents[0][1], expected_names):
        raise InputError(
            f"{path} contains one JSON object, with the keys {list(documents[0][1])[:5]}, and not a list of records. "
            "Write an array of objects or one object per line, as DataFrame.to_json(orient='records') does."
        )
    if not documents:
        raise InputError("The table is empty.")
    for row, record in documents:
        if not isinstance(record, dict):
            raise InputError(
                f"Row {row} of {path} is {json.dumps(record)[:40]}, not a JSON object. Write each sample as an object "
                'with a key for each column, such as {"text": "..."}.'
            )
    frame = convert_records([record for _, record in documents], expected_names)
    return frame.set_axis([row for row, _ in documents])


def convert_records(records: Sequence[Mapping[Any, Any]], expected_names: Collection[str]) -> pd.DataFrame:
    """Return a row for each record. A key that a record lacks is a missing value."""
    notes: list[str] = []
    if are_tasks(records, expected_names):
        records, notes = convert_tasks(records)
    frame = build_frame(records, pd.RangeIndex(len(records)))
    frame.attrs = {"from_records": True, "notes": notes}
    return frame


def build_frame(records: Sequence[Mapping[Any, Any]], index: pd.Index) -> pd.DataFrame:
    """Return a column for each key, with a numeric or temporal dtype where that loses no precision."""
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        column = pd.Series([record.get(name) for record in records], dtype=object)
        kind = pd.api.types.infer_dtype(column)
        is_typed = kind in TYPED_KINDS or (kind == "integer" and not column.hasnans)  # float64 would round integers
        columns[name] = column.infer_objects() if is_typed else column
    return pd.DataFrame(columns, pd.RangeIndex(len(records))).set_axis(index)


def _parse_documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line in which it starts."""
    decoder = json.JSONDecoder()
    line = 1
    start = 0
    end = 0
    while match := VALUE_START.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"{path} is not valid JSON in the value that starts in line {line}: {error}"
            raise InputError(f"{problem}. Correct or remove it.") from None
        yield line, document


def _is_container(document: Any, expected_names: Collection[str]) -> bool:
    """Return whether a file's only object contains a whole table, as {"data": [...]} does, and not one sample."""
    if not isinstance(document, dict) or are_tasks([document], expected_names):
        return False
    nested_values = [value for value in document.values() if isinstance(value, list | dict)]
    is_by_column = all(isinstance(value, list) or "".join(value).isdecimal() for value in nested_values)
    if nested_values and len(nested_values) == len(document) and is_by_column:
        return True
    roots = {part.casefold() for name in expected_names for part in (name, name.partition(".")[0])}
    return bool(nested_values) and not roots & {key.casefold() for key in document}
