"""The table benchmark, on a generated table."""

import numpy as np
import pandas as pd
import pytest

from studies.tables import methods, report, tasks


@pytest.fixture
def data_directory(tmp_path):
    """A data directory in which "pima" has two separable classes, and a third that is too small to keep."""
    rng = np.random.default_rng(0)
    labels = np.repeat(["a", "b", "rare"], [200, 100, 3])
    numbers = 9 * (labels == "a") + rng.normal(size=303)
    frame = pd.DataFrame({"number": numbers, "category": rng.choice(list("xy"), 303), "label": labels})
    path = tmp_path / tasks.PATHS["pima"]
    path.parent.mkdir(parents=True)
    path.write_text("@data\n" + frame.to_csv(header=False, index=False))
    return tmp_path


def test_third_of_tables_are_held_out():
    assert len(tasks.HELD_OUT_TABLES) == 15
    assert len(tasks.DEVELOPMENT_TABLES) == 30
    assert len({*tasks.HELD_OUT_TABLES, *tasks.DEVELOPMENT_TABLES}) == 45


def test_task_follows_label_budget_and_has_disjoint_test_rows(data_directory):
    assert tasks.list_label_budgets("pima", data_directory) == ["1 a class", "5 a class", "100"]
    balanced_task = tasks.build_task("pima", data_directory, "5 a class", seed=0)
    random_task = tasks.build_task("pima", data_directory, "100", seed=0)
    assert np.bincount(balanced_task.y + 1).tolist() == [190, 5, 5]
    assert (random_task.y >= 0).sum() == len(random_task.y_test) == 100
    assert not set(balanced_task.x.index) & set(balanced_task.x_test.index)


@pytest.mark.parametrize(
    "run_baseline", [methods.run_random_forest, methods.run_logistic_regression, methods.run_self_training]
)
def test_baseline_learns_separable_classes(data_directory, run_baseline):
    task = tasks.build_task("pima", data_directory, "100", seed=0)
    assert report.compute_metrics(run_baseline(task), task.y_test)["accuracy"] == 100


def test_metrics_match_known_values():
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    metrics = report.compute_metrics(methods.Predictions([0, 2], probabilities, 1.0), np.array([0, 1, 2, 2]))
    assert metrics["accuracy"] == 75
    assert metrics["balanced accuracy"] == pytest.approx(200 / 3)
    assert metrics["calibration error"] == pytest.approx((45 + 35) / 2)


def test_summary_matches_known_values(tmp_path, capsys):
    accuracies = {"slamtune": (80, 60), "random forest": (70, 62), "logistic regression": (60, 64)}
    runs = pd.DataFrame(
        {"table": table, "labels": "100", "draw": offset, "method": method, "accuracy": accuracy + offset}
        for method, table_accuracies in accuracies.items()
        for table, accuracy in zip("ab", table_accuracies, strict=True)
        for offset in (-1, 1)
    )
    runs["calibration error"] = 4
    summary = report.summarize_runs(runs).set_index("method")
    assert summary["lead"].tolist() == [0, 4, 8]
    assert summary["far behind"].tolist() == [1, 0, 1]
    report.write_report(runs, tmp_path, "tables")
    assert "in 1 of 2 tasks" in capsys.readouterr().out
