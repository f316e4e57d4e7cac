"""Temporal columns: dates, times of day and durations, all parsed to seconds."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from slamtune.data.readers.cells import Cells
from slamtune.data.tables.numbers import INVALID_CELL_HINT, StandardizedColumn

DAY_SECONDS = 86_400
PERIODS = {"day": DAY_SECONDS, "week": 7 * DAY_SECONDS, "year": 365.2425 * DAY_SECONDS}
DATE_ORDERS = ("dmy", "mdy", "ymd")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:length]: month for month, name in enumerate(MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
CLOCK = re.compile(r"(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?")
DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<day>\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/])\d\d?\3\d\d(?:\d\d)?|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d"
    r"|(?:\d\d?(?:st|nd|rd|th|\.)?|\d{4})[-/ ]?[a-z]{3,9}[-/., ]*\d\d(?:\d\d)?"
    r"|[a-z]{3,9}[-/. ]+(?:\d\d?(?:st|nd|rd|th)?[-/, ]+)?\d{4}|\d{4}-\d\d|\d\d/(?:19|20)\d\d)"
    r"(?:(?:,? |t| at )(?P<clock>\d\d?:[\d:.,]+(?: ?[ap]\.?m\.?)?)"
    r" ?(?P<zone>z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?)?"
)
AMOUNT = r"[\d.]+ ?(?:days?|d|hours?|hr|h|minutes?|min|(?<=[a-z ][\d.])m|(?<=[a-z ][\d.]{2})m|seconds?|sec|ms|s),? ?"
DURATION = re.compile(rf"-?(?:{AMOUNT})+(?:\+?\d+:\d\d:[\d.]+)?|p(?=t?\d)(?:\d+d)?(?:t(?:[\d.]+[hms])+)?")


@dataclass(frozen=True)
class TemporalColumn(StandardizedColumn):
    """An encoder that gives the standardized seconds, and the sine and cosine of each cycle that varied in training.

    Attributes:
        time: "date" or "duration". A time of day is a duration.
        cycles: Keys of `PERIODS`.
        order: One of `DATE_ORDERS`, if the date_order option or the training data determined it.
        zoned: Whether the dates had a time zone. Such dates are converted to UTC.
    """

    time: str
    cycles: Sequence[str] = ()
    order: str | None = None
    zoned: bool = False

    @classmethod
    def fit(cls, cells: Cells, order: str | None) -> tuple[TemporalColumn, np.ndarray] | None:
        """Return the encoder and each row's seconds, or None if the column is not temporal."""
        if (kind := _infer_kind(cells)) is None:
            return None
        seconds, order, zoned = _parse_dates(cells, order) if kind == "date" else (_parse_durations(cells), None, False)
        present = seconds[~np.isnan(seconds)]
        if not len(present):
            return None
        cycles = _find_cycles(present) if kind == "date" else []
        if kind == "duration" and cells.column.dtype.kind != "m" and _are_times_of_day(cells):
            cycles = ["day"]
        return cls.from_values(cells.name, seconds, time=kind, cycles=cycles or (), order=order, zoned=zoned), seconds

    @property
    def width(self) -> int:
        return super().width + 2 * len(self.cycles)

    def parse_rows(self, cells: Cells, order: str | None) -> np.ndarray:
        """Return each row's seconds, or NaN if it is missing. Raise `InputError` for any other value."""
        if self.time == "duration":
            return _parse_durations(cells)
        seconds, _, zoned = _parse_dates(cells, order or self.order)
        if zoned != self.zoned and not np.isnan(seconds).all():
            problem = "a time zone, but training had none. Remove" if zoned else "no time zone, unlike training. Add"
            cells.reject_rows(cells.is_present, f"has {problem} it, for example with Series.dt.tz_localize.")
        return seconds

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        super().encode(values, out)
        for index, cycle in zip(range(super().width, self.width, 2), self.cycles, strict=True):
            seconds = values if cycle == "day" else np.floor(values / DAY_SECONDS) * DAY_SECONDS
            angles = np.mod(seconds / PERIODS[cycle], 1) * 2 * np.pi
            out[:, index : index + 2] = np.where(np.isnan(values), 0, [np.sin(angles), np.cos(angles)]).T


def list_time_candidates(text: str) -> list[float]:
    """Return each value in seconds that lowercase `text` can have: as a date in any order, or else as a duration."""
    dates = filter(None, (_parse_date(text, order) for order in DATE_ORDERS))
    return list(map(_get_epoch_seconds, dates)) or [_parse_duration(text)]


def _infer_kind(cells: Cells) -> str | None:
    """Return "date", "duration", or None if the column is neither."""
    if kind := {"M": "date", "m": "duration"}.get(cells.column.dtype.kind):
        return kind
    sample = cells.subsample_values()
    values = _lowercase_values(sample)
    is_date = [any(_parse_date(value, order) for order in DATE_ORDERS) for value in values]
    if sample.is_mostly_parsable(np.array(is_date, bool), 0.8):
        return "date"
    return "duration" if sample.is_mostly_parsable(~np.isnan(list(map(_parse_duration, values))), 0.8) else None


def _find_cycles(seconds: np.ndarray) -> list[str]:
    """Return the cycles whose phase varies over more than one period. Within one, the trend has the same signal."""
    days = np.floor(seconds / DAY_SECONDS)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    is_monthly = not np.ptp((days.astype("datetime64[D]") - months).astype(int))
    phases = {"day": seconds % DAY_SECONDS, "week": 0 if is_monthly else days % 7, "year": months.astype(int) % 12}
    return [cycle for cycle, phase in phases.items() if np.ptp(phase) and np.ptp(seconds) > PERIODS[cycle]]


def _parse_dates(cells: Cells, order: str | None) -> tuple[np.ndarray, str | None, bool]:
    """Return each row's seconds since the epoch, the date order if it is known, and whether there is a time zone."""
    if cells.column.dtype.kind == "M":
        timestamps = pd.DatetimeIndex(cells.column)
        seconds = timestamps.to_numpy("datetime64[us]").astype(np.int64) / 1e6  # in UTC
        return np.where(timestamps.isna(), np.nan, seconds), order, timestamps.tz is not None
    dates, order = _resolve_date_order(cells, order)
    if zoned := any(value and value.tzinfo for value in dates):
        is_naive = [bool(value and not value.tzinfo) for value in dates]
        cells.reject_rows(is_naive, "has no time zone, unlike other values in the column. Add one.")
    seconds = np.array([_get_epoch_seconds(value) if value else np.nan for value in dates], float)
    return seconds[cells.codes], order, zoned


def _resolve_date_order(cells: Cells, order: str | None) -> tuple[list[datetime | None], str | None]:
    """Parse all distinct values in one date order. Return them, and the order if it is given or makes a difference.

    Most dates with a two-digit year also parse as "ymd". That order is rare, so it makes a column ambiguous only if
    it gives a shorter span.
    """
    values = _lowercase_values(cells)
    parsed = {name: [_parse_date(value, name) for value in values] for name in ([order] if order else DATE_ORDERS)}
    failed = {name: cells.is_present & np.array([not value for value in dates], bool) for name, dates in parsed.items()}
    best = min(parsed, key=lambda name: failed[name].sum())
    orders_differ = any(dates != parsed[best] for dates in parsed.values())
    detail = f" in the order {best}, which the date_order option sets" if order or orders_differ else ""
    cells.reject_rows(failed[best], f"is not a date{detail}, in a date column. {INVALID_CELL_HINT}")
    for name, dates in parsed.items():
        if orders_differ and not failed[name].any() and (name != "ymd" or _get_span(dates) < _get_span(parsed[best])):
            differs = [first != second for first, second in zip(parsed[best], dates, strict=True)]
            cells.reject_rows(differs, f"could have the order {best!r} or {name!r}. Set the date_order option.")
    return parsed[best], best if order or orders_differ else None


def _get_span(dates: list[datetime | None]) -> int:
    """Return the number of days from the earliest date to the latest."""
    return int(np.ptp([value.toordinal() for value in dates if value]))


def _get_epoch_seconds(value: datetime) -> float:
    return (value.replace(tzinfo=value.tzinfo or UTC) - EPOCH).total_seconds()


def _parse_date(value: Any, order: str) -> datetime | None:
    """Parse a typed date or lowercase text, or return None. `order` applies only where the text leaves it open."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if isinstance(value, date):
        return value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    if isinstance(value, str) and value[4:11:3] in ("--", "-- ", "--t"):
        with suppress(ValueError):  # ISO 8601, the usual format, parses ten times faster this way
            return datetime.fromisoformat(value.upper())
    if not (match := DATE.fullmatch(str(value))):
        return None
    parts = re.findall(r"\d+|[a-z]{3,}", match["day"])
    if len(parts) == 2:  # a month and a year
        parts.append("1")
        order = "myd" if parts[1][2:] else "ymd"
    elif parts[0].isalpha() or len(parts[0]) == 4:
        order = "mdy" if parts[0].isalpha() else "ymd"
    elif parts[1].isalpha():
        order = "dmy"
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    with suppress(ValueError, OverflowError):
        century = 1900 if int(year) >= 69 else 2000
        full_year = int(year) if len(year) == 4 else century + int(year)
        midnight = datetime(full_year, MONTHS.get(month) or int(month), int(day))
        zone = datetime.fromisoformat(f"2000-01-01T00:00{match['offset'] or 'Z'}").tzinfo
        timestamp = midnight + timedelta(seconds=_parse_duration(match["clock"] or "0:00"))
        return timestamp.replace(tzinfo=zone) if match["zone"] or match["offset"] else timestamp
    return None


def _parse_durations(cells: Cells) -> np.ndarray:
    """Return each row's seconds, or NaN if it is missing. Raise `InputError` for any other value."""
    if cells.column.dtype.kind == "m":
        return pd.TimedeltaIndex(cells.column).total_seconds().to_numpy()
    seconds = np.array([_parse_duration(value) for value in _lowercase_values(cells)], float)
    cells.reject_rows(cells.is_present & np.isnan(seconds), f"is not a time, in a time column. {INVALID_CELL_HINT}")
    clocks = [CLOCK.fullmatch(text) for text in cells.texts]
    if any(clock and clock[4] for clock in clocks):
        problem = "could be hours and minutes, or minutes and seconds. Format the whole column as H:MM:SS."
        cells.reject_rows([bool(clock and not clock[4] and int(clock[2]) >= 24) for clock in clocks], problem)
    return seconds[cells.codes]


def _parse_duration(value: Any) -> float:
    """Return the seconds of a typed duration, a time of day or lowercase text, or NaN."""
    if isinstance(value, timedelta | np.timedelta64):
        return pd.Timedelta(value).total_seconds()
    text = value.replace(tzinfo=None).isoformat() if isinstance(value, time) else str(value)
    if clock := CLOCK.fullmatch(text):
        minus, hours, minutes, seconds, meridiem = clock.groups("")
        hour = int(hours) % 12 + 12 * (meridiem == "p") if meridiem else int(hours)
        return (-1 if minus else 1) * (3600 * hour + 60 * int(minutes) + float(seconds.replace(",", ".") or 0))
    if not DURATION.fullmatch(text):
        return math.nan
    duration = pd.to_timedelta(text.upper() if text.startswith("p") else re.sub(r"d\b", "days", text), errors="coerce")
    return math.nan if pd.isna(duration) else duration.total_seconds()


def _are_times_of_day(cells: Cells) -> bool:
    values = [value for value in compress(_lowercase_values(cells), cells.is_present) if not isinstance(value, time)]
    return all(CLOCK.fullmatch(str(value)) and 0 <= _parse_duration(value) < DAY_SECONDS for value in values)


def _lowercase_values(cells: Cells) -> list[Any]:
    pairs = zip(cells.values, cells.texts, strict=True)
    return [text.lower() if isinstance(value, str) else value for value, text in pairs]
