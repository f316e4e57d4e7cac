"""Data without labels, the IDs of rows, and labels that are given by ID."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import slamtune
from slamtune import Data, InputError
from slamtune.data.tables.spreadsheets import escape_formula, escape_id, unescape_cell
from tests.helpers import run_short_study
from tests.inputs import get_labels_by_id

X = np.random.default_rng(0).normal(size=(6, 2))


def build_table(ids, **columns):
    return pd.DataFrame({"id": ids, "size": X[: len(ids), 0], **columns})


def write_labels(text, encoding="utf-8"):
    Path("labels.csv").write_bytes(text.encode(encoding))
    return "labels.csv"


def write_photos(*names, side=8):
    for index, name in enumerate(names):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (side, side), 20 * index).save(Path("photos", name))
    return "photos"


@pytest.mark.parametrize(
    ("load_data", "message"),
    [
        (lambda: Data.from_arrays(X), "no labels"),
        (lambda: Data.from_arrays(X, [-1] * 6), "no labels"),
        (lambda: Data.from_arrays(X, [3, 3, -1, -1, -1, -1]), "only one class, 3"),
        (lambda: Data.from_texts(["a b", "c d"]), "no labels"),
        (lambda: Data.from_table(build_table(list("abc"))), "no labels"),
        (lambda: Data.from_table(build_table(list("abc"), kind=np.nan), "kind"), "no labels"),
        (lambda: Data.from_folder(write_photos("a.png", "trip/b.png")), "no labels.*labeled/<class>"),
        (lambda: Data.from_folder(write_photos("labeled/cat/a.png", "unlabeled/b.png")), "only one class, 'cat'"),
    ],
)
def test_data_may_lack_labels_until_it_is_trained_on(load_data, message):
    data = load_data()
    assert f"{len(data.labeled)} labeled" in data.describe()
    for train in (run_short_study, slamtune.Scorer):
        with pytest.raises(InputError, match=message):
            train(data)
    assert not Path("study").exists()


def test_image_id_matches_any_spelling_of_its_path():
    directory = write_photos("labeled/cat/a.png", "unlabeled/b.png", "unlabeled/x/c.png", "unlabeled/d.png", side=80)
    labels = {"labeled/cat/a.png": "dog", "unlabeled\\x\\C.png": "cat", "photos/unlabeled/b.png": "fox"}
    data = Data.from_folder(directory, labels=labels)
    expected = {"labeled/cat/a.png": "dog", "unlabeled/b.png": "fox", "unlabeled/x/c.png": "cat"}
    assert get_labels_by_id(data) == get_labels_by_id(data.with_resolution(224)) == expected
    assert "2 added, 1 corrected" in data.describe()


def test_id_column_is_inferred_from_name_and_uniqueness():
    frame = build_table(list("abc")).drop(columns="id").assign(shop_id=[1, 1, 2], code=list("xyz"))
    assert all(value.startswith("row-") for value in Data.from_table(frame).ids)
    assert Data.from_table(frame.assign(order_id=[7, 5, 9])).ids.tolist() == [7, 5, 9]
    assert Data.from_table(frame.set_index("code")).ids.tolist() == list("xyz")
    named = Data.from_table(frame, id="code")
    assert (named.ids.tolist(), named.preprocessor.names) == (list("xyz"), ["size"])
    with pytest.raises(InputError, match="repeated"):
        Data.from_table(frame, id="shop_id")


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n'007,cat\n'=b,'-dog\n12,\n",
        "\ufeffID;Label;note\r\n7;cat ;x\r\n'=b;'-dog;\r\n;;\r\n",
        "My labels\n\nlabel\tid\ncat\t007\n-dog\t=b\ncat\t7.0\n\tgone\n",
    ],
)
def test_labels_are_read_from_spreadsheet_csv_variants(text):
    data = Data.from_table(build_table(["007", "=b", "12"]), labels=write_labels(text))
    assert get_labels_by_id(data) == {"007": "cat", "=b": "-dog"}


@pytest.mark.parametrize(
    ("y", "text", "classes"),
    [
        ([0, 1, None], "2.0", [0, 1, 2]),
        (["0", "1", None], "2", ["0", "1", "2"]),
        (["01", "02", None], "2", ["01", "02"]),
        ([True, False, None], "TRUE", [False, True]),
        ([0.5, 1.5, None], '"0,5"', [0.5, 1.5]),
        (None, "4", [4]),
    ],
)
def test_label_from_a_file_is_cast_to_the_type_of_the_classes(y, text, classes):
    data = Data.from_arrays(X[:3], y, labels=write_labels(f"id,label\n2,{text}\n"))
    assert [(label, type(label)) for label in data.classes] == [(label, type(label)) for label in classes]
    assert not len(data.unlabeled) or y is None


def test_labels_accept_the_id_and_label_column_names_of_the_table():
    frame = build_table(list("abc"), kind=["x", None, None]).rename(columns={"id": "ticket_id"})
    data = Data.from_table(frame, "kind", labels=pd.DataFrame({"ticket_id": ["c"], "kind": ["y"]}))
    assert get_labels_by_id(data) == {"a": "x", "c": "y"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\nz,cat\n", "No sample has the ID 'z'"),
        ("id,label\n,cat\n", "No sample has the ID ''"),
        ("id,label\n1,cat\n", "No sample has the ID '1'"),
        ("id,label\n1.23457E+11,cat\n", "spreadsheet has rounded"),
        ("id,label\n01,cat\n'01,dog\n", "01.* is labeled both 'cat' and 'dog'"),
        ("id,label\n01,Cat\n", "differ only in case"),
        ("id,label\n01,?\n", "leave its label empty"),
        ("name,class\n01,cat\n", "columns id and label"),
    ],
)
def test_invalid_label_entries_are_rejected(text, message):
    with pytest.raises(InputError, match=message):
        Data.from_table(
            build_table(["01", "001", "123457000000"], kind=["", "cat", ""]), "kind", labels=write_labels(text)
        )


def test_undeclared_label_column_is_rejected():
    frame = build_table(list("abcdef"), kind=["x", "y", *[None] * 4])
    with pytest.raises(InputError, match="'kind' seems to hold labels"):
        Data.from_table(frame, labels={"c": "x", "d": "y"})


def test_series_is_rejected_if_index_and_row_number_differ():
    with pytest.raises(InputError, match="index or by row number"):
        Data.from_table(pd.DataFrame(X, columns=["a", "b"])[::-1], labels=pd.Series({0: "x"}))


@pytest.mark.parametrize("text", ["007", "1-2", "MAR1", "1e5", "123456789012", "1.50", "TRUE", "@a"])
def test_ids_that_a_spreadsheet_would_reformat_are_escaped(text):
    assert escape_id(text) == f"'{text}"


@given(st.text("'=-0 1a", max_size=4))
def test_apostrophe_escaping_round_trips(text):
    assert unescape_cell(escape_id(text)) == text
    assert not escape_formula(text).lstrip().startswith(("=", "-"))
