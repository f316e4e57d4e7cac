"""One interface to the table, image and text datasets of the labeling benchmark."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import slamtune
from slamtune.encoders import caching
from studies.encoders import tasks as encoder_tasks
from studies.encoders.methods import DEFAULT_IMAGE_SIZE, IMAGE_ENCODER
from studies.tables import tasks as table_tasks

HELD_OUT_DATASETS = [*table_tasks.HELD_OUT_TABLES, *encoder_tasks.HELD_OUT_DATASETS]
DEVELOPMENT_DATASETS = [*table_tasks.DEVELOPMENT_TABLES, "flowers", "cifar10", "ag_news", "snips", "trec"]
MAX_TRAINING_ROWS = 1500
MAX_TEST_ROWS = 2000
TRAINING_FRACTION = 0.8  # of the training samples of an image or text dataset


@dataclass(frozen=True)
class Task:
    """A random split of a dataset. The `rows` that its methods take and return are indices into `train_indices`.

    Attributes:
        kind: "tables", "images" or "text".
        x: All samples of the dataset.
        y: All their labels.
        train_indices: The indices of the training samples in `x`, in random order.
        test_indices: The indices of the test samples in `x`.
    """

    kind: str
    x: Any
    y: np.ndarray
    train_indices: np.ndarray
    test_indices: np.ndarray

    @property
    def y_train(self) -> np.ndarray:
        return self.y[self.train_indices]

    def select_balanced_rows(self, rows_per_class: int) -> np.ndarray:
        return np.flatnonzero(pd.Series(self.y_train).groupby(self.y_train).cumcount() < rows_per_class)

    def subsample_to_tenth(self, label: int) -> Task:
        """Return the task with a subset of its training samples, of which the class `label` makes up a tenth."""
        class_indices = self.train_indices[self.y_train == label]
        other_indices = self.train_indices[self.y_train != label]
        class_size = min(len(class_indices), len(other_indices) // 9)
        indices = np.r_[class_indices[:class_size], other_indices[: 9 * class_size]]
        return replace(self, train_indices=np.random.default_rng(0).permutation(indices))

    def build_data(self, rows: np.ndarray, labels: np.ndarray | None = None) -> slamtune.Data:
        """Return the training set in which only `rows` are labeled, with `labels` or else with their true labels."""
        if labels is None:
            labels = self.y_train[rows]
        labels_by_row = dict(zip(rows.tolist(), labels.tolist(), strict=True))
        x = self._get_samples(self.train_indices)
        if self.kind == "text":
            return slamtune.Data.from_texts(x, labels=labels_by_row)
        if isinstance(x, pd.DataFrame):
            return slamtune.Data.from_table(x, labels=labels_by_row, id=None if self.kind == "tables" else "row")
        return slamtune.Data.from_arrays(x, labels=labels_by_row)

    def run_study(self, data: slamtune.Data, directory: str) -> tuple[slamtune.Result, dict]:
        """Return a default study's result and metrics. Images use only the encoder that the baseline uses."""
        model = f"timm:{IMAGE_ENCODER}@{DEFAULT_IMAGE_SIZE}" if self.kind == "images" else None
        start = time.process_time()
        result = slamtune.tune(data, model=model, directory=directory, progress=False)
        metrics = {"labels": len(data.labeled), "seconds": time.process_time() - start}
        with caching():
            evaluation = result.evaluate(self._get_samples(self.test_indices), self.y[self.test_indices])
        metrics["accuracy"] = 100 * evaluation.accuracy
        if estimate := result.estimate:
            metrics |= {"estimate": 100 * estimate.accuracy, "low": 100 * estimate.low, "high": 100 * estimate.high}
        return result, metrics | {"warned": "far from every label" in result.summary()}

    def _get_samples(self, indices: np.ndarray) -> Any:
        """Return samples as slamtune takes them. Image paths become a table with the ID column "row"."""
        if self.kind == "tables":
            return self.x.iloc[indices].reset_index(drop=True)  # so that labels are keyed by row number
        if self.kind == "images" and self.x.dtype == object:
            return pd.DataFrame({"row": range(len(indices)), "path": self.x[indices]})
        return self.x[indices]


def build_task(name: str, data_directory: Path, seed: int) -> Task:
    """Split a table at random. Of another dataset, keep the test set and take a random part of the training set."""
    rng = np.random.default_rng(1000 + seed)
    if name in table_tasks.PATHS:
        frame = table_tasks.load_table(name, data_directory).reset_index(drop=True)
        test_indices, train_indices = np.split(rng.permutation(len(frame)), [min(len(frame) // 3, MAX_TEST_ROWS)])
        y = pd.factorize(frame["class"], sort=True)[0]
        return Task("tables", frame.drop(columns="class"), y, train_indices[:MAX_TRAINING_ROWS], test_indices)
    dataset = encoder_tasks.load_dataset(name, data_directory)
    kind = "text" if name in encoder_tasks.TEXT_DATASETS else "images"
    x = np.concatenate([dataset.x, dataset.x_test])
    y = np.concatenate([dataset.y, dataset.y_test])
    train_count = len(dataset.y)
    train_indices = rng.permutation(train_count)[: int(TRAINING_FRACTION * train_count)]
    return Task(kind, x, y, train_indices, np.arange(train_count, len(y)))
