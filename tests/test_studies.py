"""Short versions of the fault benchmark, and the model selection benchmark on generated data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from slamtune.scores import collector
from studies import datasets, faults
from studies.selection import record, report, tasks


@pytest.mark.parametrize("fault", faults.FAULTS)
@pytest.mark.parametrize("storage", ["sqlite", "postgres"])
def test_study_is_consistent_after_fault(fault, storage, request):
    server = request.getfixturevalue("postgres") if storage == "postgres" else None
    assert faults.run_with_fault(fault, server, quick=True)["finished"] == 6


def write_paper_datasets(data_directory):
    """Write random images in the layouts of CIFAR-10, CIFAR-100 and Semi-Aves."""
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3
    for name in ("cifar10", "cifar100"):
        x = rng.integers(0, 256, (90, 8, 8, 3), np.uint8)
        np.savez(data_directory / name, x_train=x, y_train=y, x_test=x[:9], y_test=y[:9])
    for subset in ("trainval/0", "trainval/1", "test/0", "test/1", "u_in", "u_out"):
        directory = data_directory / "semi-aves" / subset
        directory.mkdir(parents=True)
        for index in range(2):
            Image.fromarray(x[index]).save(directory / f"{index}.jpg")


def test_paper_preset_runs_on_generated_data(tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "MAX_GRADIENT_SAMPLES", 2)
    write_paper_datasets(tmp_path)
    short_tasks = [
        replace(task, trials=min(task.trials, 2))
        for task in tasks.list_paper_tasks(steps=2, model="wrn-10-1")
        if task.seed == 0
        if task.space == "grid" or (task.algorithm == "mixmatch" and task.labels_per_class in (25, None))
    ]
    for task in short_tasks:
        Path(task.name).mkdir()
        record.record_task(task, tmp_path, Path(task.name))
    report.write_report(short_tasks, tmp_path, tmp_path / "out")

    table = pd.read_csv("out/early-stopping.csv")
    assert set(table["dataset"]) == {"cifar10", "cifar100", "semi-aves"}
    task = next(task for task in short_tasks if task.dataset == "semi-aves")
    recording = np.load(f"{task.name}/0.npz")
    accuracies = 100 * recording["accuracy"]
    row = table[table["dataset"] == "semi-aves"].iloc[0]
    assert row["optimal"] == pytest.approx(accuracies.max(), abs=0.1)
    assert row["slam"] == pytest.approx(accuracies[recording["slam"].argmin()], abs=0.1)
    assert pd.read_csv("out/validation-split.csv")["held out"].tolist() == [0.1, 0.2]


def test_third_of_tasks_are_held_out_and_quarter_are_long_tailed():
    all_tasks = tasks.list_benchmark_tasks()
    held_out_tasks = [task for task in all_tasks if task.is_held_out]
    assert len(held_out_tasks) >= len(all_tasks) / 3
    for group in (all_tasks, held_out_tasks):
        assert sum(task.distribution == "tail" for task in group) >= len(group) / 4


@pytest.fixture
def balanced_dataset():
    y = np.arange(5000) % 5
    return datasets.Split(y[:, None], y, y[:, None], y)


def test_long_tail_has_imbalance_ratio_of_ten(balanced_dataset):
    split = datasets.hide_labels(balanced_dataset, 4, seed=0, long_tail=True)
    assert sorted(np.bincount(split.y_true)) == sorted(np.bincount(split.y_test)) == [100, 178, 316, 562, 1000]


def test_unseen_classes_have_no_labels_or_test_samples(balanced_dataset):
    split = datasets.hide_labels(balanced_dataset, 4, seed=0, unseen_classes=True)
    assert set(split.y) - {-1} == set(split.y_test) < set(split.y_true)
