"""Escaping, with a leading apostrophe, of cells that a spreadsheet would evaluate or convert."""

import re
from typing import Any

FORMULA = re.compile(r"'* *[=+\-@\t\r\n].*", re.DOTALL)
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DATE = rf"\d*\W?{MONTH}\W?\d+|\d+\W?{MONTH}|[\d:]+ ?[ap]m?"
AUTO_CONVERTED = re.compile(rf"'*([\d\W]+|[\d.,]+e[+-]?\d+|true|false|{DATE})", re.IGNORECASE)
SAFE_NUMBER = re.compile(r"0|[1-9]\d{0,10}")  # a longer one is shown, and saved, as 1.23457E+11


def escape_formula(value: Any) -> str:
    """Return `value` as text, escaped if a spreadsheet would evaluate it as a formula."""
    return f"'{value}" if isinstance(value, str) and FORMULA.fullmatch(value) else str(value)


def escape_id(text: str) -> str:
    """Escape a formula, and text that a spreadsheet would convert to a number or a date, such as 007 or 3-4."""
    return f"'{text}" if AUTO_CONVERTED.fullmatch(text) and not SAFE_NUMBER.fullmatch(text) else escape_formula(text)


def unescape_cell(value: Any) -> Any:
    """Undo `escape_formula` and `escape_id`."""
    return value[1:] if isinstance(value, str) and value[:1] == "'" and escape_id(value[1:]) == value else value
