"""Table files and DataFrames: parsing, type inference, labels and feature encoding."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slamtune import Data, InputError
from slamtune.data import Preprocessor
from slamtune.data.tables.numbers import parse_float
from tests.test_arrays import preprocess_inputs

TABLE = "id,height,soil,species\n7,1.5,clay,NA\n3,2.5,sand,None\n9,,clay,\n4,3.5,,\n"
Z_SCORE = 1.5**0.5 / (1 + 1.5 / 9) ** 0.5  # the soft-clipped z-score of 1 at a standard deviation of sqrt(2/3)
# Features: height, its missing-value indicator, and one-hot soil (missing, clay, sand).
EXPECTED = [[-Z_SCORE, 0, 0, 1, 0], [0, 0, 0, 0, 1], [0, 1, 0, 1, 0], [Z_SCORE, 0, 1, 0, 0]]


def load_csv(text, **options):
    Path("table.csv").write_bytes(text.encode(options.get("encoding", "utf-8")) if isinstance(text, str) else text)
    return Data.from_table("table.csv", label="species", **options)


def assert_expected_data(data):
    assert (data.classes, data.labels.tolist()) == (["NA", "None"], [0, 1])
    np.testing.assert_allclose(preprocess_inputs(data), EXPECTED, atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", "\t"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace("1.5", '"1,5"').replace("2.5", '"2,5"').replace("3.5", '"3,5"'),
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        "Survey of species, 2020\n\n" + TABLE,
        "sep=;\n" + TABLE.replace(",", ";"),
        TABLE.replace(",", " , ").replace("species", "Species"),
        TABLE.replace("\n", "\n\n  \n") + ",,,\n,,,,,\n",
        TABLE.replace("\n", ",\n").replace("species,", "species"),
        TABLE.replace("clay,\n", "clay\n").replace("id,", '"plant\nid",'),
        "species\n" + TABLE.replace("sand", '"sand\n"') + "\x1a",
        TABLE.replace("\n", ",\n"),
        TABLE.replace("9,,", "9,n/a,"),
        TABLE.replace(".5,", ".5 €,"),
    ],
)
def test_csv_dialects_give_the_same_data(text):
    data = load_csv(text)
    assert_expected_data(data)
    np.testing.assert_allclose(preprocess_inputs(data, "table.csv"), EXPECTED, atol=1e-6)


def test_other_file_types_give_the_same_data():
    frame = pd.read_csv(io.StringIO(TABLE), keep_default_na=False, na_values=[""])
    frame.to_excel("table.xlsx", index=False, startrow=2)
    frame.to_parquet("table.parquet")
    for source in (frame, "table.xlsx", "table.parquet"):
        assert_expected_data(Data.from_table(source, label="species"))
    assert_expected_data(load_csv(TABLE, encoding="utf-16"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("None", "na"), "'NA' and 'na' .* differ only in case"),
        (TABLE.replace("species", "specie"), "Did you mean 'specie'"),
        (TABLE.replace("soil", "height"), "several columns named 'height'"),
        (TABLE.replace("clay", "löss").encode("cp1252"), "not utf-8"),
        (TABLE.encode("utf-16-le"), "not utf-8"),
        (TABLE + "1,2,3,4,5\n", "Expected 4 fields in line 6"),
        (TABLE.replace(",\n", ",-1\n"), "unlabeled=-1"),
        (TABLE.replace(",", ";").replace(".5", ",500"), "'1,500' in column 'height', row 2, could have"),
        (
            TABLE + "".join(f"0,{height},clay,\n" for height in [*range(9), "12 cm"]),
            "'12 cm' in column 'height', row 15",
        ),
        ("id,species\n1,a\n2,b\n3,\n", "No column can serve"),
        (TABLE + "Total,7.5,,\n", "Row 6 .* 'Total', looks like"),
        ("a,b,species\n-,-,-\n" + "1,2,x\n3,4,y\n5,6,\n" * 2, "Row 2 .* looks like units"),
        ("a,b,c,species\n" + "p,1,2,x\nq,3,4,y\nq,5,6,\n" * 2 + "From a survey\n", "Row 8 .* a note"),
        (TABLE.replace("clay,NA", '"clay,NA').replace(",clay,", ',clay",'), "quote in line 2"),
        (TABLE.replace(",clay,\n", ',"clay,\n'), "quote in line 4"),
        (TABLE.replace(",clay,\n", ",clay, wet,\n"), "Expected 4 fields in line 4"),
        (TABLE.partition("\n")[2], "No header names the column 'species'"),
        ("1,1.5,species\n3,2.5,other\n9,1,species\n", "No header names"),
        (TABLE.replace("None", "NA."), "differ only in formatting"),
        (TABLE.replace(",\n", ",NA\n"), "'NA' could be a class"),
        ("", "empty"),
        ("species" + ",x" * 10_000, "limit is 10,000"),
    ],
)
def test_ambiguous_or_malformed_table_raises_a_specific_error(text, message):
    with pytest.raises(InputError, match=message):
        load_csv(text)


def test_options_resolve_ambiguities():
    assert_expected_data(load_csv(TABLE.replace(",\n", ",-1\n"), unlabeled=-1))
    assert_expected_data(load_csv(TABLE.replace(",", ";").replace(".5", ",500"), decimal=","))
    assert load_csv(TABLE.replace("None", "na"), case_sensitive=True).classes == ["NA", "na"]
    assert load_csv(TABLE.replace("NA", "-1").replace("None", "1.0")).classes == [-1, 1]
    assert load_csv(TABLE, ignore=["soil"], categorical=["height"]).preprocessor.shape == (4,)


def test_describe_lists_used_and_dropped_columns():
    rows = np.arange(30)
    frame = pd.DataFrame(
        {
            "n": rows,
            "size": rows % 7,
            "who": [f"p{row}" for row in rows],
            "same": 1,
            "day": "2020-01-0" + pd.Series(rows % 5 + 1).astype(str),
        }
    )
    frame["species"] = ["a", "a", "b", *[None] * 27]
    text = Data.from_table(frame, label="species").describe()
    for part in (
        "a (2), b (1)",
        "Numeric columns: size",
        "n (a row number)",
        "who (nearly all",
        "same (one",
        "Date and time columns: day",
    ):
        assert part in text


def test_prediction_matches_columns_by_name_and_keeps_every_row():
    data = load_csv(TABLE)
    new_rows = pd.DataFrame({"extra": 1, "Soil": ["peat", None, " Clay"], "height": [2.5, None, 1.5]}, index=[5, 5, 0])
    np.testing.assert_allclose(preprocess_inputs(data, new_rows), [[0] * 5, [0, 1, 1, 0, 0], EXPECTED[0]], atol=1e-6)
    with pytest.raises(InputError, match="column 'height'"):
        preprocess_inputs(data, new_rows.drop(columns="height"))


def test_row_of_missing_values_keeps_its_index():
    data = load_csv(TABLE.replace("9,,", ",,,\n9,,"))
    assert (data.preprocessor, data.unlabeled.tolist()) == (load_csv(TABLE).preprocessor, [2, 3, 4])
    Path("new.csv").write_text("height,soil\n,\n1.5,clay\n\nNA,NA\n,\n2.5,sand\n,\n")
    all_missing = [0, 1, 1, 0, 0]
    np.testing.assert_allclose(
        preprocess_inputs(data, "new.csv"), [all_missing, EXPECTED[0], all_missing, all_missing, EXPECTED[1]], atol=1e-6
    )


def test_class_name_may_equal_the_column_name():
    data = load_csv(",height,species\n0,1.5,other\n1,2.5,species\n2,0.5,\n")
    assert (data.classes, len(data)) == (["other", "species"], 3)


def test_line_breaks_in_quoted_text_are_not_stray_quotes():
    notes = ["Hello, you\nbye", "one\ntwo\nthree", "a, b, c\nd", "plain"]
    assert len(load_csv(pd.DataFrame({"note": notes, "species": ["a", "b", "", ""]}).to_csv(index=False))) == 4


@pytest.mark.parametrize(
    ("labels", "from_frame", "from_file"),
    [
        (["0", "1"], ["0", "1"], [0, 1]),
        ([2.0, 10.0], [2, 10], [2, 10]),
        ([b"elm", b"oak"], ["elm", "oak"], None),
        (["1", "1,000"], ["1", "1,000"], ["1", "1,000"]),
        (["1.0", "1.5"], ["1.0", "1.5"], ["1.0", "1.5"]),
        (["01", "1"], ["01", "1"], ["01", "1"]),
        (["a  b", "c "], ["a  b", "c "], ["a b", "c"]),
        ([False, True], [False, True], ["False", "True"]),
    ],
)
def test_label_values_and_types_are_preserved(labels, from_frame, from_file):
    frame = pd.DataFrame({"x": [1, 5, 2], "species": [*labels, None]})
    assert repr(Data.from_table(frame, "species").classes) == repr(from_frame)
    assert from_file is None or repr(load_csv(frame.to_csv(index=False)).classes) == repr(from_file)


def test_unlabeled_marker_matches_any_number_format():
    for marker in (255, "255", 255.0):
        assert load_csv("x,species\n1,0.0\n5,1.0\n2,255.0\n", unlabeled=marker).classes == [0, 1]


def test_training_decimal_mark_applies_unless_another_is_detected():
    data = load_csv("price\tweight\tspecies\n1.200\t1,5\ta\n4.500\t5\tb\n2.000\t2\t\n")
    for text in ("price\tweight\n4.500\t5\n", "price;weight\n4500;5,0\n", 'price,weight\n"4,500",5.0\n'):
        Path("new.csv").write_text(text)
        assert preprocess_inputs(data, "new.csv").tolist() == preprocess_inputs(data)[1:2].tolist()


def test_units_and_accounting_negatives_are_parsed():
    values = [-3.5, *range(2, 40, 4)]
    expected = preprocess_inputs(Data.from_table(pd.DataFrame({"x": values, "y": ["a", "b", *[None] * 9]}), "y"))
    for cells in ([f"{value} kg" for value in values], ["(3.5)", *values[1:]], ["3.5-", *values[1:]]):
        data = Data.from_table(pd.DataFrame({"x": cells, "y": ["a", "b", *[None] * 9]}), "y")
        assert preprocess_inputs(data).tolist() == preprocess_inputs(data, {"x": values}).tolist() == expected.tolist()


def test_categories_match_after_a_pandas_round_trip():
    data = load_csv("code,flag,land,species\n007,TRUE,NA,a\n010,FALSE,DE,b\n,,DE,\n", categorical=["code"])
    pd.read_csv("table.csv").to_csv("new.csv")
    for source in ("new.csv", pd.read_csv("table.csv"), pd.read_csv("table.csv").astype({"flag": float})):
        assert preprocess_inputs(data, source).tolist() == preprocess_inputs(data).tolist()


def test_unknown_categories_are_counted_and_an_all_unknown_column_is_rejected(capsys):
    data = load_csv(TABLE)
    preprocess_inputs(data, {"height": [1] * 25, "soil": ["clay", None, *["peat"] * 23]})
    assert capsys.readouterr().err.count("23 in 'soil'") == 1
    with pytest.raises(InputError, match="'peat' in column 'soil', row 1, is not a category"):
        preprocess_inputs(data, {"height": [1] * 21, "soil": [None, *["peat"] * 20]})


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_prediction_reuses_the_training_encoding_and_sheet():
    data = load_csv(TABLE.replace("clay", "löss"), encoding="cp1252")
    Path("new.csv").write_text(TABLE.replace("clay", "löss"), encoding="utf-8")
    for name in ("table.csv", "new.csv"):
        assert preprocess_inputs(data, name).tolist() == preprocess_inputs(data).tolist()
    frame = pd.read_csv("new.csv", keep_default_na=False)
    with pd.ExcelWriter("two.xlsx") as book:
        frame[::-1].to_excel(book, sheet_name="old")
        frame.to_excel(book, sheet_name="plants")
    frame.to_excel("one.xlsx")
    with pytest.raises(InputError, match="with the sheet option"):
        Data.from_table("two.xlsx", "kind")
    data = Data.from_table("two.xlsx", "species", sheet="plants")
    for name in ("two.xlsx", "one.xlsx"):
        assert preprocess_inputs(data, name).tolist() == preprocess_inputs(data).tolist()


def test_unknown_suffix_is_read_as_text_and_a_corrupt_workbook_is_rejected():
    for name in ("table.data", "table.csv.gz"):
        pd.read_csv(io.StringIO(TABLE), keep_default_na=False).to_csv(name, index=False)
        assert_expected_data(Data.from_table(name, "species"))
    Path("table.xlsx").write_text(TABLE)
    with pytest.raises(InputError, match=r"Cannot read table\.xlsx"):
        Data.from_table("table.xlsx", "species")


def test_header_may_exceed_the_csv_field_size_limit():
    names = [f"a long name of a gene, {index}" for index in range(5000)]
    frame = pd.DataFrame(np.eye(3)[:, [0] * 5000], columns=names).assign(species=["a", "b", ""])
    assert load_csv(frame.to_csv()).preprocessor.shape == (5000,)


def test_serialized_preprocessor_matches_format_version_1():
    columns = [
        {"name": "height", "mean": 2.5, "scale": 0.816496580928, "flags_missing": True},
        {"name": "soil", "categories": ["", "clay", "sand"]},
    ]
    serialized = {"kind": "table", "columns": columns, "case_sensitive": False, "decimal": None}
    assert load_csv(TABLE).preprocessor.to_json() == serialized
    np.testing.assert_allclose(next(Preprocessor.from_json(serialized).transform("table.csv")), EXPECTED, atol=1e-6)


@given(st.decimals(-(10**9), 10**9, places=2))
def test_numbers_round_trip_with_both_decimal_marks(value):
    point = f"{value:,}"
    for text, mark in [(point, "."), (point.translate(str.maketrans(",.", ".,")), ","), (f"{value}", ".")]:
        assert parse_float(text, mark) == float(value)
