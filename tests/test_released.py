"""Studies that released versions stored, in tests/studies, still load, predict the same and resume."""

import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from PIL import Image
from torch import nn

import slamtune
from slamtune import Data, InputError
from tests.helpers import generate_blobs, generate_stripes
from tests.studies.version_2 import LABELING_FILE, SPECIES, STUDIES, STUDY_DIRECTORY

SHORT_TRIAL_OPTIONS = {"steps": 20, "checkpoints": 2}


def build_linear_network(n_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, n_classes))


def create_feature_data():
    x, y, _ = generate_blobs()
    return Data.from_arrays(x, y), x


def create_table_data():
    x, y, true_labels = generate_blobs()
    frame = pd.DataFrame(x.round(3)).add_prefix("f").assign(soil=np.array(["clay", "sand", "loam"])[true_labels])
    frame.loc[::7, "f0"] = np.nan
    frame.assign(kind=np.array(["oak", "elm", "fir", ""])[y]).to_csv("table.csv", index=False)
    return Data.from_table("table.csv", "kind"), "table.csv"


def create_image_directory_data():
    for index, (image, label) in enumerate(zip(*generate_stripes()[:2], strict=True)):
        directory = Path("photos", "unlabeled" if label < 0 else f"labeled/kind{label}")
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{index:02}.png")
    return Data.from_folder("photos"), "photos/unlabeled"


def create_image_array_data():
    x, y, _ = generate_stripes()
    return Data.from_arrays(x, y), x


# For each study: a function that returns its data and the samples to predict on, and its arguments to `tune`.
VERSION_1_STUDIES = {
    "arrays": (create_feature_data, {}),
    "table": (create_table_data, {}),
    "folder": (create_image_directory_data, {"algorithm": "fixmatch", "model": "wrn-10-1"}),
    "frozen": (create_image_array_data, {"algorithm": "fixmatch", "model": "timm:test_resnet.r160_in1k"}),
    "memory": (create_image_array_data, {"algorithm": "fixmatch", "model": build_linear_network}),
}


def copy_version_1_study(name):
    return shutil.copytree(Path(__file__).parent / "studies" / "version-1" / name, "old")


@pytest.mark.parametrize("name", VERSION_1_STUDIES)
def test_a_version_1_study_predicts_the_same_and_resumes_in_a_new_round(name, offline_timm):
    create_data, options = VERSION_1_STUDIES[name]
    options = SHORT_TRIAL_OPTIONS | options
    data, x = create_data()
    directory = copy_version_1_study(name)
    model = build_linear_network if name == "memory" else None
    expected = np.load("old/expected.npy")
    old = slamtune.load(directory, model=model)
    assert (len(old.trials), len(old.checkpoints), old.members["weight"].tolist()) == (2, 4, [1])
    np.testing.assert_allclose(old.predict_proba(x), expected, atol=1e-5)

    if name == "memory":  # its InMemoryStorage was lost when the process exited
        with pytest.raises(InputError, match="another study"):
            slamtune.tune(data, directory=directory, storage=optuna.storages.InMemoryStorage(), **options)
    else:
        for _ in range(2):
            new = slamtune.tune(data, directory=directory, n_trials=2, progress=False, device="cpu", **options)
            assert (new.round, len(new.trials), slamtune.load(directory).round) == (2, 2, 2)
    np.testing.assert_allclose(slamtune.load(directory, model=model, round=1).predict_proba(x), expected, atol=1e-5)


def test_a_version_1_study_with_a_custom_network_on_features_loads():
    def build_network(n_classes):
        return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, n_classes))

    x, _, true_labels = generate_blobs()
    result = slamtune.load(copy_version_1_study("own"), model=build_network)
    assert (len(result.trials), len(result.checkpoints), result.classes) == (2, 8, [0, 1, 2])
    assert np.mean(result.predict(x) == true_labels) > 0.95


def test_an_objective_rejects_a_version_1_study():
    study = slamtune.load_study(copy_version_1_study("arrays"))
    data, _ = create_feature_data()
    with pytest.raises(InputError, match="earlier slamtune"):
        study.optimize(slamtune.Objective(data, directory="old", **SHORT_TRIAL_OPTIONS), n_trials=1)


def copy_version_2_study(name):
    """Copy the stored study into the working directory, write its inputs, and return the samples to predict on."""
    shutil.copytree(Path(__file__).parent / "studies" / "version-2" / name, STUDY_DIRECTORY)
    if name == "table":
        shutil.move(STUDY_DIRECTORY / LABELING_FILE, LABELING_FILE)
    return STUDIES[name].write_inputs(STUDIES[name].label_count)


def assert_stored_probabilities(samples, round_number):
    probabilities = slamtune.load(STUDY_DIRECTORY, round=round_number, device="cpu").predict_proba(samples)
    expected = np.load(STUDY_DIRECTORY / f"expected-round-{round_number}.npy")
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)


@pytest.mark.parametrize("name", STUDIES)
def test_a_version_2_study_predicts_the_same_and_resumes_in_the_same_round(name):
    study = STUDIES[name]
    samples = copy_version_2_study(name)
    stored_result = slamtune.load(STUDY_DIRECTORY)
    assert stored_result.round == study.round_count
    stored_scores = stored_result.trials["score"].tolist()
    assert len(stored_scores) == study.trial_count
    for round_number in range(1, study.round_count + 1):
        assert_stored_probabilities(samples, round_number)

    study.run_trials(study.trial_count + 1)
    resumed_result = slamtune.load(STUDY_DIRECTORY)
    assert resumed_result.round == study.round_count
    assert len(resumed_result.trials) == study.trial_count + 1
    assert set(stored_scores) <= set(resumed_result.trials["score"])


@pytest.mark.parametrize("name", STUDIES)
def test_a_version_2_study_starts_a_new_round_with_more_labels(name):
    study = STUDIES[name]
    copy_version_2_study(name)
    samples = study.write_inputs(study.label_count + 6)
    study.run_trials(2)
    result = slamtune.load(STUDY_DIRECTORY)
    assert result.round == study.round_count + 1
    assert len(result.trials) == 2
    assert result.rounds["labels"].tolist()[-2:] == [study.label_count, study.label_count + 6]
    assert_stored_probabilities(samples, study.round_count)
    if name == "table":  # the row numbers in the labeling file must still identify the same rows
        assert np.mean(result.predict(samples) == SPECIES[generate_blobs(60)[2]]) > 0.85
