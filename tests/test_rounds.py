"""A new round must continue the same dataset, and a result rejects other samples."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import slamtune
from slamtune import Data, InputError
from tests.helpers import generate_blobs, generate_stripes, hide_labels, run_short_study

CLASS_NAMES = np.array(["elm", "fir", "oak", None])


def generate_table(row_count=150, seed=0, labels_per_class=4):
    x, _, true_labels = generate_blobs(row_count, seed)
    table = pd.DataFrame(x).add_prefix("f").assign(id=range(row_count))
    return table.assign(kind=CLASS_NAMES[hide_labels(true_labels, labels_per_class)])


def run_study(table, **options):
    return run_short_study(Data.from_table(table, "kind", **options), "linear", n_trials=1)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (generate_table(140, seed=1), "only 0% of the study's labeled samples"),
        (generate_table(140).rename(columns={"f0": "price"}), "not the study's data.*'f0'"),
        (generate_table(labels_per_class=2), "lacks 50% of the labels"),
        (generate_table().assign(kind=np.roll(generate_table()["kind"], 30)), "lacks 100% of the labels"),
    ],
)
def test_other_data_or_lost_labels_are_rejected(table, message):
    run_study(generate_table())
    with pytest.raises(InputError, match=message):
        run_study(table)
    assert slamtune.load_study("study").study_name == "study"


def test_other_kind_of_data_is_rejected(images):
    run_study(generate_table())
    with pytest.raises(InputError, match="it has images, and the study has features"):
        run_short_study(images)


@pytest.mark.parametrize("labels", [{20: "oak"}, {0: "oak"}], ids=["added", "corrected"])
def test_missing_labels_option_is_rejected(labels):
    table = generate_table()
    run_study(table, labels=labels)
    with pytest.raises(InputError, match="had labels by ID"):
        run_study(table)
    table.loc[list(labels), "kind"] = "oak"  # merged into the table
    table.loc[100, "kind"] = "fir"
    assert run_study(table).round == 2


def test_sorted_filtered_and_extended_table_starts_a_round_and_prints_the_changes(capsys):
    run_study(generate_table())
    assert "round" not in capsys.readouterr().err
    table = generate_table(400, labels_per_class=5).drop(index=range(30, 150)).sort_values("f1")
    assert run_study(table, labels={200: "ash"}, ignore=["f4"]).round == 2
    expected = "Starting round 2: 16 labels (before: 12), 280 samples (before: 150), new classes 'ash'."
    assert expected in capsys.readouterr().err


def test_skipping_withdraws_labels():
    run_study(generate_table())
    assert run_study(generate_table(), labels=dict.fromkeys(range(6), "(skip)")).round == 2


def test_to_label_and_suspects_accept_a_table_with_added_rows():
    generate_table().to_csv("plants.csv", index=False)
    result = run_study("plants.csv")
    generate_table(200).to_csv("plants.csv", index=False)
    extended = Data.from_table("plants.csv", "kind")
    assert extended.preprocessor != result.preprocessor
    assert sorted(result.to_label(188, extended)) == list(range(12, 200))
    assert result.suspects(extended).empty
    assert len(result.to_label(3, Data.from_table("plants.csv", "kind", labels={199: "ash"}))) == 3

    generate_table(210).to_csv("plants.csv", index=False)
    with pytest.raises(InputError, match="changed since it was read"):
        result.to_label(3, extended)


def test_suspects_rejects_other_samples_with_the_same_labels(features):
    x, y, _ = generate_blobs(seed=1)
    with pytest.raises(InputError, match="not the study's"):
        run_short_study(features, "linear", n_trials=1).suspects(Data.from_arrays(x, y))


def test_added_photos_may_change_the_median_size(tmp_path, capsys, offline_timm):
    def save_photos(rows, size):
        for row in rows:
            Image.fromarray(x[row]).resize(size).save(tmp_path / "photos" / f"{row}.png")
        return Data.from_folder("photos", labels={f"{row}.png": row % 2 for row in range(6)})

    x = generate_stripes()[0]
    (tmp_path / "photos").mkdir()
    options = {"model": "timm:test_resnet.r160_in1k", "n_trials": 1, "progress": True}
    result = run_short_study(save_photos(range(10), (320, 240)), "linear", **options)
    stderr = capsys.readouterr().err
    assert "Resized 10 images to 168 x 224" in stderr
    assert "48 x 64" not in stderr
    extended = save_photos(range(10, 30), (240, 320))
    assert len(result.to_label(3, extended)) == 3
    assert run_short_study(extended, "linear", **options).round == 2


def test_estimator_with_a_directory_refits_on_an_extended_table():
    estimator = slamtune.SlamSearch("linear", n_trials=1, directory="study")
    for table in (generate_table(), generate_table(200)):
        estimator.fit(table.drop(columns="kind"), table["kind"])
    assert slamtune.load("study").round == 2
