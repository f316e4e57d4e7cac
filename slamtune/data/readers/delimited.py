"""Reading delimited text files into rows of cells."""

import bz2
import csv
import gzip
import io
import lzma
import re
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from slamtune.checks import EncodingError, InputError
from slamtune.data.preprocessor import format_list
from slamtune.data.readers.header import MAX_HEADER_ROW, find_header_index, score_header_rows
from slamtune.data.readers.rows import RowsByLine

NO_SEPARATOR = "\x1f"  # the ASCII unit separator, which texts do not contain
QUOTED_CELL = re.compile(r'\s*"(?:[^"]|"")*+"\s*')
MAX_RARE_FRACTION = 0.05  # of the rows of a one-column file: up to this, multi-line rows are exceptions
MIN_SUSPECT_LINE_COUNT = 6
ENCODING_HINT = "Save it as CSV UTF-8, or name its encoding, such as cp1252 or utf-16, with the {option} option."


def _open_zstd(path: Path, mode: str, encoding: str) -> io.TextIOWrapper:
    from compression import zstd  # optional in a Python build, so other files must not need it

    try:
        return io.TextIOWrapper(io.BytesIO(zstd.decompress(path.read_bytes())), encoding)
    except zstd.ZstdError as error:
        raise OSError(str(error)) from None


OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _open_zstd}


def read_text(path: Path, given_encoding: str | None, fallback: Mapping[str, Any]) -> list[str]:
    """Return the lines of a text file, which may be compressed.

    Without `given_encoding`, try UTF-8 and then the "encoding" of `fallback`, which is that of `read_table`.
    """
    for encoding in [given_encoding] if given_encoding else ["utf-8", fallback.get("encoding", "utf-8")]:
        with OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file, suppress(UnicodeError):
            if "\0" not in (first := file.readline()):  # null bytes indicate UTF-16
                return [first.lstrip("\ufeff"), *file]
    hint = ENCODING_HINT.format(option="encoding")
    raise EncodingError(f"{path} is not {encoding} text, Excel or Parquet. {hint}", encoding)


def split_rows(lines: list[str], expected_names: Sequence[str]) -> tuple[RowsByLine, str]:
    """Parse `lines` with the separator that gives the best header. Return the rows and that separator."""
    read_rows = partial(csv.reader, lines, skipinitialspace=True)
    previous_limit = csv.field_size_limit(2**31 - 1)
    try:
        heads = {separator: list(islice(read_rows(delimiter=separator), MAX_HEADER_ROW)) for separator in ",;\t|"}
        separator = max(heads, key=lambda candidate: max(score_header_rows(heads[candidate], expected_names)))
        if _is_single_column(heads[separator], expected_names):
            separator = NO_SEPARATOR
        reader = read_rows(delimiter=separator)
        rows = {}
        first_line = 1
        for row in reader:
            rows[first_line] = row
            first_line = reader.line_num + 1
    finally:
        csv.field_size_limit(previous_limit)
    if len(rows) < len(lines):
        _check_quotes(rows, lines, separator)
    return rows, separator


def describe_multiline_rows(frame: pd.DataFrame) -> list[str]:
    """Return a note on the rare multi-line rows of a one-column file, which two stray quotes would give too."""
    if frame.shape[1] != 1:
        return []
    rows = [str(row) for row, cell in frame.iloc[:, 0].items() if isinstance(cell, str) and "\n" in cell.strip()]
    if not rows or not _is_rare(len(rows), len(frame)):
        return []
    lines = format_list(rows, 10)
    return [f"Quoted texts that span several lines, each read as one row, start in these lines: {lines}"]


def _is_single_column(rows: list[list[str]], expected_names: Sequence[str]) -> bool:
    """Return whether the header has one cell and so do some rows. A separator in the others is then part of a text."""
    header, *body = rows[find_header_index(rows, expected_names) :]
    return len(header) == 1 and any(len(row) == 1 for row in body)


def _check_quotes(rows: RowsByLine, lines: list[str], separator: str) -> None:
    """Raise `InputError` if the quoted line breaks mostly separate whole rows, which indicates an unclosed quote."""
    width = max(map(len, islice(rows.values(), MAX_HEADER_ROW)))
    spans = {start: lines[start - 1 : end - 1] for start, end in pairwise([*rows, len(lines) + 1]) if end - start > 1}
    if width == 1:
        stray_lines = _find_stray_quotes(spans, [lines[start - 1] for start in rows if start not in spans])
    else:
        cells = {start: max(rows[start], key=lambda cell: cell.count("\n")) for start in spans}
        stray_lines = [start for start, cell in cells.items() if _contains_rows(cell, separator, width)]
        if 2 * sum(len(spans[start]) - 1 for start in stray_lines) <= len(lines) - len(rows):
            return
    if stray_lines:
        raise InputError(
            f"A quote in line {min(stray_lines)} is not closed there, so the rows after it would be read as one cell. "
            "Remove it or close it. If they are one cell, read the file with pandas and pass the DataFrame."
        )


def _find_stray_quotes(spans: dict[int, list[str]], single_lines: list[str]) -> list[int]:
    """Return the first lines of those multi-line rows of a one-column file that a CSV writer probably did not write."""
    if malformed := [start for start, span in spans.items() if not QUOTED_CELL.fullmatch("".join(span))]:
        return malformed
    if any('"' in line and not QUOTED_CELL.fullmatch(line) for line in single_lines):  # a writer escapes every quote
        return list(spans)
    lengths = [len(line) for line in single_lines[1:] if line.strip()]
    if not lengths or not _is_rare(len(spans), len(spans) + len(lengths)):
        return []
    row_length = statistics.median(lengths)
    return list(spans) if all(_resembles_rows(span, row_length) for span in spans.values()) else []


def _resembles_rows(span: list[str], row_length: float) -> bool:
    """Return whether the lines are as long as other rows, and either many or closed by an inch mark, as in 5"."""
    content = "".join(span).strip()[1:-1]
    if '"' in content or not all(map(str.strip, span)):
        return False
    is_like_rows = row_length / 2 <= statistics.median(map(len, span)) <= 2 * row_length
    return is_like_rows and (len(span) >= MIN_SUSPECT_LINE_COUNT or bool(re.search(r"\d\Z", content)))


def _is_rare(count: int, row_count: int) -> bool:
    return count <= max(1, MAX_RARE_FRACTION * row_count)


def _contains_rows(cell: str, separator: str, width: int) -> bool:
    """Return whether most lines within a cell, or else its two ends together, have as many fields as a row."""
    counts = [line.count(separator) for line in cell.split("\n") if line.strip()]
    if len(counts) < 2:
        return False
    counts = counts[1:-1] or [counts[-1] if cell.endswith("\n") else sum(counts)]
    return 2 * counts.count(width - 1) > len(counts)
