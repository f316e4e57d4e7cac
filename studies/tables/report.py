"""The metrics of the table benchmark, and their summary."""

from pathlib import Path

import numpy as np
import pandas as pd

from studies import common
from studies.tables.methods import Predictions
from studies.tables.tasks import LABEL_BUDGETS

CALIBRATION_BINS = 10
MAX_ACCURACY_GAP = 3  # percentage points


def compute_metrics(predictions: Predictions, y_true: np.ndarray) -> dict[str, float]:
    """Return the test metrics in percent, and the training time.

    "calibration floor" is the calibration error that a perfectly calibrated model would show on this many test rows.
    """
    confidence = predictions.probabilities.max(1)
    is_correct = np.asarray(predictions.classes)[predictions.probabilities.argmax(1)] == y_true
    simulations = np.random.default_rng(0).random((20, len(y_true))) < confidence
    simulated_errors = [compute_calibration_error(confidence, simulation) for simulation in simulations]
    return {
        "accuracy": 100 * float(is_correct.mean()),
        "balanced accuracy": 100 * float(pd.Series(is_correct).groupby(y_true).mean().mean()),
        "calibration error": compute_calibration_error(confidence, is_correct),
        "calibration floor": float(np.mean(simulated_errors)),
        "seconds": predictions.fit_seconds,
    }


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error in percent, over CALIBRATION_BINS bins of equal width."""
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return 100 * float(np.abs(np.bincount(bins, is_correct - confidence)).sum()) / len(is_correct)


def summarize_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the mean metrics of each label budget and method. A task is a table and a budget, averaged over splits.

    "lead" is slamtune's accuracy minus the method's, and "lead error" is its standard error over the tables.
    "far behind" counts the tasks in which the method is more than MAX_ACCURACY_GAP points below the better of the
    random forest and logistic regression.
    """
    tasks = runs.drop(columns="draw").groupby(["labels", "table", "method"], sort=False).mean()
    accuracies = tasks["accuracy"].unstack("method").reindex(tasks.index.droplevel("method"))
    best_baseline = accuracies[["random forest", "logistic regression"]].max(axis=1).to_numpy()
    tasks["lead"] = accuracies["slamtune"].to_numpy() - tasks["accuracy"]
    exceeds_gap = best_baseline - tasks["accuracy"] > MAX_ACCURACY_GAP
    groups = tasks.groupby(["labels", "method"], sort=False)
    summary = groups.mean()
    summary["lead error"] = groups["lead"].sem()
    summary["tasks"] = groups.size()
    summary["far behind"] = exceeds_gap.groupby(["labels", "method"]).sum()
    budgets = list(LABEL_BUDGETS)
    return summary.reset_index().sort_values("labels", key=lambda column: column.map(budgets.index), kind="stable")


def write_report(runs: pd.DataFrame, output_directory: Path, name: str) -> None:
    """Write NAME.csv and NAME-by-table.csv, and print how slamtune compares with the baselines."""
    summary = summarize_runs(runs)
    accuracies = runs.pivot_table("accuracy", ["labels", "table"], "method", sort=False)
    common.save_table(accuracies.reset_index(), output_directory, f"{name}-by-table")
    common.save_table(summary, output_directory, name)
    slamtune_rows = summary[summary["method"] == "slamtune"]
    baseline_rows = summary[~summary["method"].str.startswith("slamtune")]
    print(
        f"\nMore than {MAX_ACCURACY_GAP} points below the random forest or logistic regression "
        f"in {slamtune_rows['far behind'].sum()} of {slamtune_rows['tasks'].sum()} tasks."
    )
    for budget, error in zip(slamtune_rows["labels"], slamtune_rows["calibration error"], strict=True):
        gains = baseline_rows[baseline_rows["labels"] == budget].set_index("method")["lead"]
        print(
            f"Labels: {budget}. Accuracy gain over the random forest {gains['random forest']:+.1f}, "
            f"and over the best baseline ({gains.idxmin()}) {gains.min():+.1f}. Calibration error {error:.1f}."
        )
