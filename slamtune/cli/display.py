"""The output of the commands: CSV, tables and plots."""

import csv
import io
import sys
from pathlib import Path
from typing import Any

import slamtune
from slamtune.checks import check_name

PROBABILITY_PREFIXES = ("confidence", "probability")  # of column names


def write_csv(columns: dict[str, Any]) -> None:
    """Write `columns` to standard output as UTF-8: probabilities with 4 decimals, the rest as spreadsheet-safe text."""
    from slamtune.data.tables.spreadsheets import escape_formula

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    formatters = ["{:.4f}".format if name.startswith(PROBABILITY_PREFIXES) else escape_formula for name in columns]
    writer.writerows(zip(*map(map, formatters, columns.values(), strict=True), strict=True))


def print_trials(result: slamtune.Result) -> None:
    """Print a table of the finished trials, followed by the summary."""
    from slamtune.report.progress import describe_params

    table = result.trials.rename(columns={"monitor_accuracy": "accuracy", "best_step": "at step"})
    table = table.filter(["trial", "algorithm", "score", "at step", "accuracy", "stop"])
    trials = result.study.get_trials(deepcopy=False)
    table["hyperparameters"] = [describe_params(trials[number].params) for number in table["trial"]]
    print(table.to_string(index=False, float_format="{:.4g}".format, na_rep=""))
    print(f"\n{result.summary()}")


def save_plot(result: slamtune.Result, path: Path) -> None:
    """Write `result.plot()` to `path`, with the signature in its metadata that lets a later call replace the file."""
    from slamtune.storage.files import SIGNATURE, check_replaceable, write_atomically

    options_by_format: dict[str, Any] = {name: {"metadata": {"Title": SIGNATURE}} for name in ("png", "svg", "pdf")}
    options_by_format |= {name: {"pil_kwargs": {"comment": SIGNATURE}} for name in ("jpg", "jpeg")}
    file_format = path.suffix.lower().removeprefix(".")
    check_name("image format", file_format, options_by_format)
    check_replaceable(path)
    buffer = io.BytesIO()
    result.plot().savefig(buffer, format=file_format, **options_by_format[file_format])
    write_atomically(path, buffer.getvalue())
