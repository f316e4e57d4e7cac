"""A study never overwrites the user's files, and can be moved and renamed."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import psutil
import pytest
import safetensors.torch

import slamtune
from slamtune import InputError
from tests.helpers import generate_blobs, have_equal_weights, run_python, run_short_study

X, Y, _ = generate_blobs()


@pytest.mark.parametrize("name", ["model.safetensors", "study.db", "slamtune.json"])
@pytest.mark.parametrize("content", [b"mine", b"{}", b"[1]", b""])
def test_conflicting_file_raises_and_is_not_modified(features, name, content):
    Path("study").mkdir()
    Path("study", name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        run_short_study(features)
    assert [(path.name, path.read_bytes()) for path in Path("study").iterdir()] == [(name, content)]


def test_weights_file_replaced_by_the_user_is_not_overwritten(features):
    safetensors.torch.save_file(run_short_study(features, n_trials=1).model.state_dict(), "study/model.safetensors")
    original = Path("study/model.safetensors").read_bytes()
    with pytest.raises(InputError, match="did not write it"):
        run_short_study(features)
    assert (Path("study/model.safetensors").read_bytes(), len(slamtune.load("study").trials)) == (original, 1)


def test_a_moved_directory_loads_in_a_new_process(features):
    result = run_short_study(features, "auto", directory="odd ?%20 name", n_trials=4)
    shutil.move("odd ?%20 name", "moved")
    np.save("x.npy", X)
    code = "import numpy, slamtune; print(slamtune.load('moved').predict_proba(numpy.load('x.npy')).tolist())"
    np.testing.assert_allclose(json.loads(run_python("-c", code)), result.predict_proba(X), atol=1e-6)
    assert safetensors.torch.load_file("moved/model.safetensors").keys() == result.model.state_dict().keys()


@pytest.mark.parametrize("kind", ["embedded", "outside", "inside", "postgres"])
def test_moved_directory_loads_and_resumes_with_any_storage(features, kind, request):
    options = {
        "embedded": dict,
        "outside": lambda: {"storage": "sqlite:///outside.db"},
        "inside": lambda: {"storage": "sqlite:///study/own.db", "artifacts": "study/weights"},
        "postgres": lambda: {"storage": request.getfixturevalue("postgres").create_database()},
    }[kind]()
    result = run_short_study(features, n_trials=1, **options)
    url = options["storage"] if kind == "postgres" else None
    shutil.move("study", "moved")
    assert have_equal_weights(slamtune.load("moved", storage=url).model, result.model)
    resumed = run_short_study(features, directory="moved", storage=url)
    assert (len(resumed.trials), Path("study").exists()) == (2, False)
    if kind in ("outside", "postgres"):
        assert have_equal_weights(slamtune.load(storage=options["storage"]).model, resumed.model)


def rename_study(name):
    """Rename the study as optuna-dashboard does: copy it, and delete the original."""
    old = slamtune.load_study("study")
    new = optuna.create_study(storage="sqlite:///study/study.db", study_name=name)
    new.add_trials(old.trials)
    for key, value in old.user_attrs.items():
        new.set_user_attr(key, value)
    optuna.delete_study(study_name=old.study_name, storage="sqlite:///study/study.db")


def test_renamed_study_loads_and_resumes(features):
    original = run_short_study(features, "auto", n_trials=3)
    rename_study("better name")
    for result in (slamtune.load("study"), slamtune.load(storage="sqlite:///study/study.db", name="better name")):
        np.testing.assert_allclose(result.predict_proba(X), original.predict_proba(X), atol=1e-6)
    resumed = run_short_study(features, "auto", n_trials=4)
    assert resumed.study.study_name == "better name"
    assert resumed.trials["score"][:3].tolist() == [*original.trials["score"]]


def test_deleted_study_does_not_overwrite_its_files(features):
    run_short_study(features, n_trials=1)
    original = Path("study/model.safetensors").read_bytes()
    optuna.delete_study(study_name="study", storage="sqlite:///study/study.db")
    with pytest.raises(InputError, match="was deleted"):
        run_short_study(features, seed=1)
    assert Path("study/model.safetensors").read_bytes() == original


def test_no_file_descriptor_is_leaked(features):
    result = run_short_study(features, n_trials=1)
    result.predict(X)
    _ = slamtune.load("study").trials
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(Path.cwd()))]


def test_attributes_of_a_wide_table_fit_in_mysql_text_columns():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 900))).add_prefix("a long column name ")
    run_short_study(slamtune.Data.from_table(frame.assign(y=Y), "y", unlabeled=-1), "auto", n_trials=2)
    with closing(sqlite3.connect("study/study.db")) as database:
        tables = [f"{owner}_{kind}_attributes" for owner in ("study", "trial") for kind in ("user", "system")]
        for table in tables:
            assert database.execute(f"SELECT max(length(value_json)) FROM {table}").fetchone()[0] < 2**16
