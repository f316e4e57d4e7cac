"""A label stays with its sample when a table is sorted, filtered, extended or saved again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slamtune import Data, InputError
from slamtune.labeling.labeling_file import LabelingFile

ROW_COUNT = 40
LABELED_ROWS = np.array([3, 31, 17, 0, 22, 39, 8, 12])
ID_COLUMNS = {
    "none": lambda table: table,
    "unique": lambda table: table.assign(id=range(100, 100 + len(table))),
    "repeated": lambda table: table.assign(ticket_id=[7, *range(1, len(table))]),
    "empty": lambda table: table.assign(id=[None, *(f"t{row}" for row in range(1, len(table)))]),
    "foreign key": lambda table: table.assign(shop_id=np.arange(len(table)) % 3),
}


def generate_table(seed=0, row_count=ROW_COUNT):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.integers(0, 300, row_count), "D")
    columns = {"height": rng.normal(size=row_count), "count": rng.integers(0, 4, row_count), "day": days}
    return pd.DataFrame(columns | {"soil": rng.choice(["clay", "=sand", None], row_count)})


def get_true_labels(table):
    return np.where(table["height"] > 0, "tall", "short")


def assert_labels_match_rows(data, table, count=None):
    assert len(data.labeled) == (count or len(LABELED_ROWS))
    assert [data.classes[label] for label in data.labels] == get_true_labels(table)[data.labeled].tolist()


def write_labeling_file(table):
    """Write plants.csv, and a filled labeling file for it."""
    table.to_csv("plants.csv", index=False)
    Path("todo.csv").unlink(missing_ok=True)
    data = Data.from_table("plants.csv")
    LabelingFile(Path("todo.csv")).append_rows(data, LABELED_ROWS, data.load_cells())
    entries = pd.read_csv("todo.csv", dtype=str, keep_default_na=False)
    entries.assign(label=get_true_labels(table)[LABELED_ROWS]).to_csv("todo.csv", index=False)


def write_row_number_file(table, **options):
    """Write a labeling file whose IDs are row numbers, as format version 2 had them."""
    cells = table.iloc[LABELED_ROWS].rename(columns={"id": "id_"})
    cells.assign(id=LABELED_ROWS, label=get_true_labels(cells)).to_csv("todo.csv", index=False, **options)


def rearrange_table(table, seed):
    """Shuffle rows and columns, remove unlabeled rows, and append new ones."""
    rng = np.random.default_rng(seed)
    kept_rows = np.union1d(LABELED_ROWS, rng.permutation(len(table))[: rng.integers(20, len(table))])
    appended = generate_table(seed + 1, rng.integers(0, 5))
    table = pd.concat([table.iloc[kept_rows], appended, table.iloc[kept_rows[: rng.integers(0, 2)]]], ignore_index=True)
    return table.sample(frac=1, random_state=rng, ignore_index=True)[rng.permutation(table.columns)]


WRITERS = [
    lambda table: table.to_csv("plants.csv", index=False),
    lambda table: table.to_csv("plants.csv", index=False, float_format="%.9g", date_format="%m/%d/%Y"),
    lambda table: table.to_csv("plants.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
]


@pytest.mark.parametrize("write_labels", [write_labeling_file, write_row_number_file])
@given(st.sampled_from(list(ID_COLUMNS)), st.sampled_from(WRITERS), st.integers(0, 2**16))
def test_labeling_file_follows_rearranged_rows(write_labels, id_kind, write_table, seed):
    table = ID_COLUMNS[id_kind](generate_table(seed))
    write_labels(table)
    table = rearrange_table(table, seed)
    write_table(table)
    assert_labels_match_rows(Data.from_table("plants.csv", labels="todo.csv"), table)


@given(st.sampled_from(list(ID_COLUMNS)), st.integers(0, 2**16))
def test_mapping_of_ids_follows_rearranged_rows_or_is_rejected(id_kind, seed):
    table = ID_COLUMNS[id_kind](generate_table(seed))
    labels = dict(zip(Data.from_table(table).ids[LABELED_ROWS], get_true_labels(table)[LABELED_ROWS], strict=True))
    table = rearrange_table(table, seed)
    assert_labels_match_rows(Data.from_table(table, labels=labels), table)


def test_content_ids_never_change():
    table = pd.DataFrame({"size": [1.5, 2, 1.5], "Name": ["Ann ", None, "Ann"], "ok": [True, False, True]})
    Path("table.csv").write_text("name,OK,size,note\nAnn,TRUE,1.50,\nNA,false,2.0,\nAnn,True,15e-1,\n")
    expected = ["row-51807c868407", "row-06c6c58f4695", "row-51807c868407-2"]
    assert Data.from_table(table).ids.tolist() == Data.from_table("table.csv").ids.tolist() == expected


def test_identical_rows_take_one_label_each():
    table = pd.DataFrame({"size": [1, 2, 1, 1]})
    ids = Data.from_table(table).ids
    data = Data.from_table(table, labels={ids[0]: "a", ids[2]: "b"})
    assert (data.labeled.tolist(), data.labels.tolist()) == ([0, 2], [0, 1])


def test_regenerated_index_column_does_not_move_labels():
    table = generate_table()
    write_labeling_file(table.reset_index())
    table = table.sort_values("height", ignore_index=True)
    data = Data.from_table(table.reset_index(), labels="todo.csv")
    assert_labels_match_rows(data, table)
    assert "by their cells" in data.describe()


def test_spreadsheet_may_round_the_copied_cells():
    table = generate_table()
    write_row_number_file(table, float_format="%.6g", date_format="%d/%m/%Y")
    table = table[::-1].reset_index(drop=True)
    assert_labels_match_rows(Data.from_table(table, labels="todo.csv"), table)


@pytest.mark.parametrize("write_labels", [write_labeling_file, write_row_number_file])
def test_removed_sample_is_rejected(write_labels):
    table = generate_table()
    write_labels(table)
    with pytest.raises(InputError, match="matches no sample"):
        Data.from_table(table.drop(index=17), labels="todo.csv")


def test_edited_row_keeps_its_label_by_id_and_another_table_is_rejected():
    table = ID_COLUMNS["unique"](generate_table())
    write_labeling_file(table)
    table.loc[17, "count"] = 99
    assert_labels_match_rows(Data.from_table(table, labels="todo.csv"), table)
    with pytest.raises(InputError, match="matches no sample"):
        Data.from_table(ID_COLUMNS["unique"](generate_table(seed=1)), labels="todo.csv")


def test_user_column_in_a_labeling_file_does_not_relocate_labels():
    table = ID_COLUMNS["unique"](generate_table())
    data = Data.from_table(table, labels=pd.DataFrame({"id": [100, 101], "label": ["a", "b"], "count": [3, 3]}))
    assert data.labeled.tolist() == [0, 1]


def test_repeated_id_affects_only_its_own_rows():
    table = ID_COLUMNS["repeated"](generate_table())
    assert Data.from_table(table, labels={1: "a", 39: "b"}).labeled.tolist() == [1, 39]
    with pytest.raises(InputError, match="2 different rows have the ID '7'"):
        Data.from_table(table, labels={7: "a"})


def test_spaces_do_not_make_an_id_unique():
    table = generate_table().assign(id=["7 ", " ", *map(str, range(2, ROW_COUNT))])
    assert [value[:4] for value in Data.from_table(table).ids[:3]] == ["row-", "row-", "2"]
    with pytest.raises(InputError, match="2 different rows have the ID '7'"):
        Data.from_table(table, labels={7: "a"})


def test_row_numbers_are_rejected_for_a_sorted_dataframe():
    table = generate_table().sort_values("height")
    with pytest.raises(InputError, match="index or by row number"):
        Data.from_table(table, labels={1: "a", 2: "b"})
    data = Data.from_table(table.rename_axis("key"), labels={1: "a", 2: "b"})
    assert sorted(table.index[data.labeled]) == [1, 2]


def test_ids_that_match_two_columns_are_rejected():
    table = ID_COLUMNS["repeated"](generate_table()).assign(order_id=np.arange(ROW_COUNT)[::-1])
    with pytest.raises(InputError, match="'order_id' or values of the column 'ticket_id'"):
        Data.from_table(table, labels={1: "a", 2: "b"})
    assert Data.from_table(table, id="order_id", labels={1: "a", 2: "b"}).labeled.tolist() == [37, 38]
    with pytest.raises(InputError, match="row numbers or values of the column 'shop_id'"):
        Data.from_table(ID_COLUMNS["foreign key"](generate_table()), labels={1: "a", 2: "b"})


def test_row_numbers_are_accepted_for_a_table_without_ids():
    data = Data.from_table(generate_table(), labels={1: "a", 39: "b"})
    assert data.labeled.tolist() == [1, 39]
    assert "2 labels use row numbers" in data.describe()


def test_labeling_file_follows_a_shuffled_array():
    x = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    data = Data.from_arrays(x)
    LabelingFile(Path("todo.csv")).append_rows(data, np.array([0, 5]), data.load_cells())
    entries = pd.read_csv("todo.csv").assign(label=["a", "b"])
    assert entries["id"].tolist() == [0, 5]
    data = Data.from_arrays(x[::-1], labels=entries)
    assert (data.labeled.tolist(), data.labels.tolist()) == ([34, 39], [1, 0])


def test_predictions_keep_ids_that_are_repeated_or_empty():
    preprocessor = Data.from_table(pd.DataFrame({"size": [1, 5]})).preprocessor
    Path("new.csv").write_text("id,size\n7,1\n7,2\n,3\n9,4\n12,4\n")
    assert preprocessor.load_file(Path("new.csv"), {}).ids == ["7", "7", "", "9", "12"]
