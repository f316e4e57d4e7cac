"""Parsing and encoding of dates, times of day and durations in tables."""

import datetime as dt
import math
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from slamtune import Data, InputError
from tests.test_arrays import preprocess_inputs

TIMESTAMPS = pd.Series(pd.to_datetime(["2020-01-31 06:00", "2020-07-02 18:30", "2022-03-04 00:00", None]))


def load_column(values, **options):
    labels = ["a", "b", *[None] * (len(values) - 2)]
    frame = pd.DataFrame({"when": values}).assign(y=labels, z=np.arange(len(values)) % 2)
    return Data.from_table(frame, "y", **options)


def get_features(data, values=None):
    return preprocess_inputs(data, None if values is None else pd.DataFrame({"when": values}).assign(z=0))[
        :, :-1
    ].numpy()


def test_date_is_encoded_as_a_trend_and_cyclical_features():
    # 1970-01-01 starts every cycle. The days are 0, 8 and 16; the hours 6, 12 and 18.
    inputs = get_features(load_column(["1970-01-01 06:00", "1970-01-09 12:00", "1970-01-17 18:00"]))
    trend = 1.5**0.5 / (1 + 1.5 / 9) ** 0.5
    day_angle = 2 * math.pi / 7
    expected = [
        [-trend, 1, 0, 0, 1],
        [0, 0, -1, math.sin(day_angle), math.cos(day_angle)],
        [trend, -1, 0, math.sin(2 * day_angle), math.cos(2 * day_angle)],
    ]
    np.testing.assert_allclose(inputs, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "cycles"),
    [
        (pd.date_range("2020-01-01", periods=5), ()),
        (pd.date_range("2020-01-01", periods=60, freq="7D"), ["year"]),
        (pd.date_range("2020-01-01", periods=60, freq="h"), ["day"]),
        (["2019-01", "06/2020", "March 2021"], ["year"]),
        (pd.Series(pd.date_range("2020-01-01", periods=9)).astype("date32[pyarrow]"), ["week"]),
        ([dt.time(1), dt.time(23, 30), dt.time(12)], ["day"]),
        (["1:00", "25:30", "12:00"], ()),
        (pd.to_timedelta([1, 5, 2], unit="h"), ()),
    ],
)
def test_cycles_that_do_not_repeat_are_omitted(values, cycles):
    assert load_column(values).preprocessor.columns[0].get("cycles", ()) == cycles


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y, %H:%M:%S",
        "%d-%b-%y %H:%M",
        "%a, %d %B %Y %H:%M",
        "%B %d, %Y at %I:%M%p",
    ],
)
def test_every_date_format_gives_the_same_features(pattern):
    typed = load_column(TIMESTAMPS)
    texts = TIMESTAMPS.dt.strftime(pattern)
    data = load_column(texts)
    for inputs in (get_features(data), get_features(data, TIMESTAMPS), get_features(typed, texts)):
        np.testing.assert_array_equal(inputs, get_features(typed))
    np.testing.assert_array_equal(get_features(data, texts[1:2]), get_features(typed)[1:2])


def test_ambiguous_date_order_requires_the_option():
    texts = ["01/02/2020", "03/04/2020", "05/01/2020"]
    days = pd.to_datetime(["2020-02-01", "2020-04-03", "2020-01-05"])
    for invalid_call in (lambda: load_column(texts), lambda: get_features(load_column(days), texts)):
        with pytest.raises(InputError, match=r"'01/02/2020' in column 'when', row 0, could have .* date_order"):
            invalid_call()
    data = load_column(texts, date_order="dmy")
    np.testing.assert_array_equal(get_features(data), get_features(load_column(days)))
    np.testing.assert_array_equal(get_features(data, texts[:1]), get_features(data)[:1])
    with pytest.raises(InputError, match="is not a date in the order dmy"):
        get_features(data, ["01/31/2020"])
    year_first = ["20/02/01", "20/04/03", "20/01/05"]
    with pytest.raises(InputError, match="'dmy' or 'ymd'"):
        load_column(year_first)
    np.testing.assert_array_equal(get_features(load_column(year_first, date_order="ymd")), get_features(data))
    with pytest.raises(InputError, match="is not a date"):
        load_column(["31/01/2020", "01/31/2020", "01/02/2020"])


def test_timestamp_features_are_independent_of_the_time_zone():
    berlin = TIMESTAMPS.dt.tz_localize("Europe/Berlin")
    data = load_column(berlin)
    utc = berlin.dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%MZ")
    for values in (
        berlin.dt.tz_convert("Asia/Kolkata"),
        berlin.dt.strftime("%Y-%m-%d %H:%M%z"),
        utc,
        berlin.astype(object),
    ):
        np.testing.assert_array_equal(get_features(data, values), get_features(data))
    for invalid_call in (
        lambda: get_features(data, TIMESTAMPS),
        lambda: get_features(load_column(TIMESTAMPS), utc),
        lambda: load_column([utc[0], "2020-01-01"]),
    ):
        with pytest.raises(InputError, match="time zone"):
            invalid_call()


def test_every_duration_format_gives_the_same_feature():
    typed = pd.to_timedelta([90, 36 * 60, -30], unit="min")
    expected = get_features(load_column([90, 36 * 60, -30]))
    for values in (
        typed,
        typed.astype(str),
        ["1:30", "36:00", "-0:30"],
        ["1h 30m", "1.5 days", "-30 min"],
        ["PT1H30M", "P1DT12H", "-30min"],
    ):
        np.testing.assert_allclose(get_features(load_column(values)), expected, atol=1e-6)


def test_excel_dates_times_and_durations():
    rows = [
        [dt.datetime(2020, 1, day), dt.time(day), dt.timedelta(hours=10 * day), label]
        for day, label in [(1, "a"), (9, "b"), (2, None)]
    ]
    book = openpyxl.Workbook()
    for row in [["day", "hour", "wait", "y"], *rows]:
        book.active.append(row)
    book.save("table.xlsx")
    Path("table.csv").write_text(
        "day,hour,wait,y\n2020-01-01,1:00,10:00,a\n2020-01-09,9:00,90:00,b\n2020-01-02,2:00,20:00,\n"
    )
    excel, text = (Data.from_table(name, "y") for name in ("table.xlsx", "table.csv"))
    assert (excel.preprocessor.shape, preprocess_inputs(excel).tolist()) == ((7,), preprocess_inputs(text).tolist())


def test_date_like_codes_stay_categorical():
    for values in (["1.2.10", "10.4.12", "1.2.11"], ["12-34-56", "20-45-77", "40-00-01"], ["16:9", "4:3", "1:1"]):
        assert load_column(values).preprocessor.columns[0]["categories"] == sorted(values)


def test_word_or_number_in_a_date_column_is_rejected():
    days = pd.date_range("2020-01-01", periods=12).astype(str).tolist()
    with pytest.raises(InputError, match="'soon' in column 'when', row 12"):
        load_column([*days, "soon"])
    with pytest.raises(InputError, match="43831 in column 'when'"):
        get_features(load_column(days), [43831])
