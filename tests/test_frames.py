"""polars frames and Hugging Face datasets."""

import datetime

import datasets
import numpy as np
import polars as pl
import pytest

from slamtune import Data, InputError
from slamtune.data.labels import encode_true_labels
from tests.inputs import (
    assert_same_samples,
    encode_image,
    generate_tickets,
    get_labels_by_id,
    read_samples,
    write_images,
)

TEXTS = generate_tickets()["text"].tolist()
INDICES = [0, 1] * 6 + [-1] * 28
CLASS_LABEL = datasets.ClassLabel(names=["unknown", "shipping"])
EXPECTED_LABELS = ["unknown", "shipping"] * 6


def list_labels(data):
    return [data.classes[index] for index in data.labels]


def build_dataset(**columns):
    return datasets.Dataset.from_dict(columns).cast_column("label", CLASS_LABEL)


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.LazyFrame])
def test_polars_frames_are_tables(convert):
    columns = {
        "id": [2**60 + 1, 2**60 + 2, None, 2**60 + 3],
        "day": [datetime.date(2024, month, 1) for month in (1, 2, 5, 9)],
        "soil": pl.Series(["clay", "sand", None, "clay"], dtype=pl.Categorical),
        "size": [{"height": 1.5}, {"height": 0.5}, {"height": None}, {"height": 4.0}],
        "kind": ["a", "b", None, None],
    }
    data = Data.from_table(convert(columns), "kind", labels=convert({"id": [2**60 + 3], "label": ["b"]}))
    assert data.preprocessor.names == ["day", "size.height", "soil"]
    assert get_labels_by_id(data) == {2**60 + 1: "a", 2**60 + 2: "b", 2**60 + 3: "b"}
    assert_same_samples(read_samples(data, convert(columns)), data.samples)


@pytest.mark.parametrize("convert", [pl.Series, pl.DataFrame, pl.LazyFrame])
def test_polars_columns_are_texts_and_labels(convert):
    data = Data.from_texts(convert(pl.Series("text", TEXTS)), convert(pl.Series([3, 5, *[None] * 38])))
    assert (data.samples["text"].tolist(), data.classes) == (TEXTS, [3, 5])
    assert_same_samples(read_samples(data, convert(pl.Series("text", TEXTS))), data.samples)


def test_polars_features_are_matched_by_name():
    frame = pl.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})
    data = Data.from_arrays(frame.lazy(), pl.Series([True, False]))
    assert read_samples(data, frame.select("b", "a").lazy()).tolist() == [[1, 3], [2, 4]]


def test_class_label_gives_names_in_every_form():
    dataset = build_dataset(text=TEXTS, label=INDICES)
    dataset.to_parquet("train.parquet")
    with_hidden_labels = build_dataset(text=TEXTS[12:], label=[0] * 28)
    for data in (
        Data.from_table(dataset, "label"),
        Data.from_table(dataset.to_iterable_dataset(), "label"),
        Data.from_table("train.parquet", "label"),
        Data.from_datasets(dataset.select(range(12)), with_hidden_labels),
        Data.from_texts(dataset["text"], dataset["label"]),
    ):
        assert (list_labels(data), data.samples["text"].tolist()) == (EXPECTED_LABELS, TEXTS)
        for source in (dataset, dataset["text"], dataset.to_iterable_dataset()):
            assert_same_samples(read_samples(data, source), data.samples)
    assert encode_true_labels(dataset["label"], ["shipping", "unknown"])[1][[0, 1, -1]].tolist() == [1, 0, -1]
    assert encode_true_labels(dataset["label"], [0, 1])[1][[0, 1, -1]].tolist() == [0, 1, -1]


def test_a_selection_keeps_its_order():
    data = Data.from_table(build_dataset(text=TEXTS, label=INDICES).select(range(39, -1, -1)), "label")
    assert (data.samples["text"].tolist(), list_labels(data)) == (TEXTS[::-1], EXPECTED_LABELS[::-1])


@pytest.mark.parametrize("is_embedded", [True, False])
def test_image_datasets_give_the_pixels_of_their_files(is_embedded, tmp_path):
    expected = Data.from_folder(write_images("photos", [f"{row}.png" for row in range(6)])).samples
    cells = [encode_image(row) if is_embedded else str(tmp_path / f"photos/{row}.png") for row in range(6)]
    dataset = build_dataset(image=cells, label=[0, 1, -1, -1, -1, -1], width=[1, 2] * 3)
    dataset = dataset.cast_column("image", datasets.Image())
    unlabeled = dataset.select(range(2, 6)).remove_columns("label")
    for data in (Data.from_table(dataset, "label"), Data.from_datasets(dataset.select(range(2)), unlabeled)):
        np.testing.assert_array_equal(data.samples, expected)
        assert list_labels(data) == EXPECTED_LABELS[:2]
        for source in (dataset, dataset["image"], dataset[:], [dataset[row] for row in range(6)]):
            np.testing.assert_array_equal(read_samples(data, source), expected)


def test_ambiguous_datasets_are_rejected():
    dataset = build_dataset(text=TEXTS, label=INDICES)
    for load in (Data.from_table, Data.from_datasets):
        with pytest.raises(InputError, match=r"dataset\['train'\]"):
            load(datasets.DatasetDict(train=dataset))
    with pytest.raises(InputError, match="has the labels"):
        Data.from_datasets(datasets.Dataset.from_dict({"text": TEXTS, "topic": INDICES}))
    with pytest.raises(InputError, match="one type for both"):
        Data.from_datasets(dataset, TEXTS)


@pytest.mark.parametrize(("indices", "classes"), [(INDICES, [0, 1]), ([-1, 1] * 20, [-1, 1])])
def test_minus_one_without_a_class_label_is_unlabeled_unless_it_is_one_of_two_classes(indices, classes):
    assert Data.from_datasets(datasets.Dataset.from_dict({"text": TEXTS, "label": indices})).classes == classes
