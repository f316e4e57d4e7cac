"""Target leakage: columns that are filled only in labeled rows, or that copy the labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slamtune import Data

ROW_COUNT = 100
TRUE_LABELS = np.array(["rose", "tulip"] * (ROW_COUNT // 2), object)


def build_table(label_count, filled_rows):
    """The column extra is filled in `filled_rows`, and the first `label_count` rows are labeled."""
    rows = np.arange(ROW_COUNT)
    columns = {"id": rows + 500, "height": rows * 37 % 11, "kind": np.where(rows < label_count, TRUE_LABELS, None)}
    return pd.DataFrame(columns | {"extra": np.where(np.isin(rows, filled_rows), rows * 7 % 13, np.nan)})


def select_labels(rows):
    return {500 + row: TRUE_LABELS[row] for row in rows}


@pytest.mark.parametrize("filled_rows", [range(20), range(0, 20, 4)])
@pytest.mark.parametrize("table_label_count", [20, 8, 0])
def test_leak_is_dropped_regardless_of_added_labels(table_label_count, filled_rows):
    build_table(table_label_count, filled_rows).to_csv("a.csv", index=False, na_rep="" if table_label_count else "NA")
    options = {"label": "kind"} if table_label_count else {"ignore": ["kind"]}
    for label_count in (20, 60, ROW_COUNT):
        data = Data.from_table("a.csv", labels=select_labels(range(table_label_count, label_count)), **options)
        assert data.preprocessor.names == ["height"]
        assert "extra (filled only in labeled rows" in data.describe()


@pytest.mark.parametrize("option", ["categorical", "text"])
def test_column_type_option_overrides_leak_detection(option):
    assert "extra" in Data.from_table(build_table(20, range(20)), "kind", **{option: ["extra"]}).preprocessor.names


@pytest.mark.parametrize(
    ("label_count", "filled_rows"),
    [(20, [1, 2]), (50, [1, 2, 3, 4]), (20, range(21)), (98, range(98)), (90, range(0, 90, 5)), (100, range(50))],
)
def test_a_sparse_feature_is_kept(label_count, filled_rows):
    assert "extra" in Data.from_table(build_table(label_count, filled_rows), "kind").preprocessor.names


@given(st.integers(2, ROW_COUNT), st.integers(2, ROW_COUNT), st.integers(0, 2**32))
def test_a_randomly_filled_feature_is_kept_even_after_its_rows_are_labeled(label_count, filled_count, seed):
    filled_rows = [0, 1, *np.random.default_rng(seed).choice(ROW_COUNT, filled_count, replace=False)]
    table = build_table(label_count, filled_rows)
    first = Data.from_table(table, "kind")
    assert "extra" in first.preprocessor.names
    if 2 * table["extra"].head(label_count).count() < label_count:
        assert Data.from_table(table, "kind", labels=select_labels(filled_rows)).preprocessor == first.preprocessor


def test_empty_rows_do_not_count_as_unlabeled():
    table = build_table(ROW_COUNT, range(ROW_COUNT)).reindex(range(-10, ROW_COUNT))
    assert Data.from_table(table, "kind").preprocessor.names == ["extra", "height"]


@pytest.mark.parametrize(("name", "filled_count"), [("flower", 98), ("kind_name", ROW_COUNT)])
def test_a_copy_of_the_labels_is_dropped_from_a_nearly_labeled_table(name, filled_count):
    table = build_table(98, []).assign(**{name: pd.Series(TRUE_LABELS[:filled_count]).str.upper()})
    data = Data.from_table(table, "kind")
    assert data.preprocessor.names == ["height"]
    assert f"{name} (a copy of the labels" in data.describe()


def test_a_feature_that_predicts_the_labels_is_kept():
    assert "shape" in Data.from_table(build_table(20, []).assign(shape=TRUE_LABELS), "kind").preprocessor.names
