"""Columns with the same name, as Jira exports a field with several values."""

import csv
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slamtune import Data, InputError
from tests.inputs import assert_same_samples, generate_tickets, read_samples

TAGS = ["api", "mobile", "web"]
TAG_LISTS = [TAGS[: row % 4] for row in range(40)]


def write_export(path, tag_lists, header=("Summary", "Type")):
    repeat_count = max(1, *map(len, tag_lists))
    tickets = generate_tickets().fillna("").to_numpy()
    rows = [[*row, *tags, *[""] * (repeat_count - len(tags))] for row, tags in zip(tickets, tag_lists, strict=False)]
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([[*header, *["Labels"] * repeat_count], *rows])
    return path


@given(st.lists(st.lists(st.sampled_from(TAGS), unique=True), min_size=1, max_size=4))
def test_prediction_accepts_any_number_of_repeats(tag_lists):
    data = Data.from_table(write_export("train.csv", TAG_LISTS), "Type")
    expected = [[not tags, *(tag in tags for tag in TAGS)] for tags in tag_lists]
    write_export("new.csv", tag_lists)
    for source in ("new.csv", pd.read_csv("new.csv")):
        assert read_samples(data, source)["columns"].tolist() == expected


def test_ignore_covers_every_repeat():
    data = Data.from_table(write_export("train.csv", TAG_LISTS), "Type", ignore=["Labels"])
    assert data.preprocessor.names == ["Summary"]
    assert_same_samples(read_samples(data, write_export("new.csv", [["a", "b"]] * 40)), data.samples)


def test_training_without_repeats_reads_an_export_with_them():
    data = Data.from_table(write_export("train.csv", [[TAGS[row % 3]] for row in range(40)]), "Type")
    assert read_samples(data, write_export("new.csv", [["web", "api"]]))["columns"].tolist() == [[1, 0, 1]]


def test_repeated_text_columns_are_joined():
    comments = [[f"first remark on issue {row}", f"second remark on issue {row}"][: 1 + row % 2] for row in range(40)]
    data = Data.from_table(write_export("train.csv", comments), "Type", ignore=["Summary"])
    assert data.samples["text"][:2].tolist() == [comments[0][0], " | ".join(comments[1])]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("x,y,y\n1,a,\n2,b,\n", {}),
        ("id,x,y,id\n1,5,a,1\n2,7,b,2\n", {}),
        ("key,x,y,key\n1,5,a,3\n2,7,b,4\n", {"id": "key"}),
        ("Issue id,x,y,Issue id\n1,5,a,3\n2,7,b,4\n", {}),
        ("x,x,y\n1.5,7,a\n2.5,9,b\n", {}),
    ],
)
def test_repeated_label_id_or_measurement_column_is_rejected(content, options):
    Path("a.csv").write_text(content)
    with pytest.raises(InputError, match="several columns named"):
        Data.from_table("a.csv", "y", **options)


def test_a_repeated_foreign_key_is_not_the_id():
    Path("a.csv").write_text("Watchers Id,Watchers Id,Issue id,x,y\nu1,u2,10,5,a\nu3,,11,7,b\n")
    data = Data.from_table("a.csv", "y")
    assert data.ids.tolist() == data.preprocessor.load_file(Path("a.csv"), {}).ids == ["10", "11"]
