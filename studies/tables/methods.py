"""slamtune and the baselines. Each method trains on a task and predicts probabilities for its test rows."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier

import slamtune
from studies import common
from studies.tables.tasks import Task


class Predictions(NamedTuple):
    """A method's test probabilities, with one column for each of `classes`, and its training time."""

    classes: list
    probabilities: np.ndarray
    fit_seconds: float


type Method = Callable[[Task], Predictions]


def run_slamtune(task: Task, **options) -> Predictions:
    start = time.perf_counter()
    labels = task.y.astype(object)
    labels[task.y < 0] = None
    data = slamtune.Data.from_table(task.x.assign(label=labels), "label")
    result = common.run_temporary_study(data, **options)
    fit_seconds = time.perf_counter() - start
    return Predictions(result.classes, result.predict_proba(task.x_test), fit_seconds)


def run_random_forest(task: Task) -> Predictions:
    return _run_estimator(task, RandomForestClassifier(random_state=0), task.y >= 0)


def run_logistic_regression(task: Task) -> Predictions:
    return _run_estimator(task, LogisticRegression(max_iter=1000), task.y >= 0)


def run_self_training(task: Task) -> Predictions:
    return _run_estimator(task, SelfTrainingClassifier(LogisticRegression(max_iter=1000)), slice(None))


def run_autogluon(task: Task, python: Path) -> Predictions:
    """Train on the labeled rows in a subprocess of `python`, an interpreter that has AutoGluon."""
    with tempfile.TemporaryDirectory() as directory:
        task.x.assign(**{"class": task.y})[task.y >= 0].to_csv(Path(directory, "train.csv"), index=False)
        task.x_test.to_csv(Path(directory, "test.csv"), index=False)
        subprocess.run([python, Path(__file__).with_name("autogluon_peer.py"), directory], check=True)
        output = json.loads(Path(directory, "predictions.json").read_text())
    return Predictions(output["classes"], np.array(output["probabilities"]), output["seconds"])


def _run_estimator(task: Task, estimator, rows: np.ndarray | slice) -> Predictions:
    """Fit a scikit-learn estimator on `rows`. The preprocessor is fitted on all training rows, as slamtune's is."""
    start = time.perf_counter()
    scaler = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    preprocessor = make_column_transformer((scaler, make_column_selector(dtype_include="number")), remainder=one_hot)
    estimator.fit(preprocessor.fit_transform(task.x)[rows], task.y[rows])
    fit_seconds = time.perf_counter() - start
    return Predictions(estimator.classes_, estimator.predict_proba(preprocessor.transform(task.x_test)), fit_seconds)
