"""The CSV file in which labels are filled in. Rows are only ever appended."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from slamtune.checks import InputError
from slamtune.data import Data
from slamtune.data.ids.entries import LabelOptions, get_copy_name, read_entries
from slamtune.data.ids.matching import MAX_COPIED_COLUMNS, format_cell
from slamtune.data.readers.cells import get_cell_text
from slamtune.data.readers.header import NUMBER
from slamtune.data.tables.spreadsheets import escape_formula, escape_id
from slamtune.storage.files import check_writable, write_atomically

BYTE_ORDER_MARK = "\ufeff"  # Excel needs it to read a file as UTF-8


@dataclass(frozen=True)
class LabelingFile:
    """A labeling file. Each method rereads it, because the user may save it while samples are being selected.

    Attributes:
        encoding: The file's text encoding, if it is not UTF-8.
    """

    path: Path
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.path.suffix.lower() != ".csv":
            raise InputError(f"Cannot write {self.path}. The labeling file must have the suffix .csv.")
        check_writable(self.path)

    def read_entries(self) -> pd.DataFrame | None:
        """Return the file's rows, indexed by line; None if there is no file yet."""
        if not self.path.exists() or not self.path.stat().st_size:
            return None
        return read_entries(self.path, LabelOptions(encoding=self.encoding))

    def find_pending_rows(self, data: Data, cells: pd.DataFrame | None) -> dict[int, int]:
        """Return the rows of `data` that the file lists and that still need a label, by line."""
        entries = self.read_entries()
        if entries is None:
            return {}
        entries = entries[entries["id"].map(get_cell_text) != ""]
        rows = pd.Series(data.locate_entries(entries, cells), entries.index).drop_duplicates()
        return dict(rows[rows.isin(data.unlabeled) & ~rows.isin(data.skipped)].items())

    def append_rows(self, data: Data, rows: np.ndarray, cells: pd.DataFrame | None) -> None:
        """Add `rows` of `data`, in the file's own columns and separator. The file is replaced atomically."""
        new_entries = _build_entries(data.ids, rows, cells)
        entries = self.read_entries()
        added = io.StringIO()
        if entries is None:
            existing = BYTE_ORDER_MARK
            csv.writer(added).writerows([new_entries.columns, *new_entries.to_numpy()])
        else:
            existing = self._read_text()
            new_entries = new_entries.reindex(columns=entries.columns, fill_value="")
            csv.writer(added, delimiter=entries.attrs["separator"]).writerows(new_entries.to_numpy())
        try:
            write_atomically(self.path, (existing + added.getvalue()).encode(errors="backslashreplace"))
        except OSError as error:
            hint = "Close it in other programs, or free disk space, and run again."
            raise InputError(f"Cannot write {self.path}: {error.strerror}. It is unchanged. {hint}") from None

    def _read_text(self) -> str:
        """Return the file's text, ending in a line break, to be written back as UTF-8, which holds any character."""
        content = self.path.read_bytes()
        try:
            text = content.decode()
        except UnicodeError:
            text = BYTE_ORDER_MARK + content.decode(self.encoding or "utf-8").removeprefix(BYTE_ORDER_MARK)
        return text if text.endswith(("\r", "\n")) else f"{text}\r\n"


def _build_entries(ids: np.ndarray, rows: np.ndarray, cells: pd.DataFrame | None) -> pd.DataFrame:
    """Return the new rows: `id`, an empty `label`, and a copy of the sample's `cells` other than its ID."""
    columns = {"id": [escape_id(get_cell_text(value)) for value in ids[rows]], "label": [""] * len(rows)}
    all_ids = ids.tolist()
    for name, column in [] if cells is None else cells.iloc[:, :MAX_COPIED_COLUMNS].items():
        if column.tolist() != all_ids:
            texts = [format_cell(value) for value in column.iloc[rows].tolist()]
            escaped = [text if NUMBER.fullmatch(text) else escape_formula(text) for text in texts]
            columns[get_copy_name(str(name))] = escaped
    return pd.DataFrame(columns)
