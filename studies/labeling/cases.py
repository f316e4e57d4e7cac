"""The labeling experiments. Each takes a task and a study directory, and returns one row for each measurement."""

import numpy as np
from sklearn.linear_model import LogisticRegression

import slamtune
from studies.labeling.tasks import Task

LABELS_PER_CLASS = 4
MIN_TABLE_LABELS = 16  # fewer random labels of a two-class table may all have the same class
NO_ROWS = np.empty(0, int)


def compute_label_budget(task: Task) -> int:
    label_count = LABELS_PER_CLASS * len(np.unique(task.y_train))
    return max(label_count, MIN_TABLE_LABELS) if task.kind == "tables" else label_count


def evaluate_labels(task: Task, rows: np.ndarray, directory: str) -> dict:
    """Return the metrics of a study with `rows` labeled. If they have one class, evaluate that constant prediction."""
    if len(set(task.y_train[rows])) > 1:
        _, metrics = task.run_study(task.build_data(rows), directory)
        return metrics
    return {"labels": len(rows), "accuracy": 100 * np.mean(task.y[task.test_indices] == task.y_train[rows[0]])}


def run_random_labels(task: Task, directory: str) -> list[dict]:
    return [evaluate_labels(task, np.arange(compute_label_budget(task)), directory)]


def run_hundred_labels(task: Task, directory: str) -> list[dict]:
    return [evaluate_labels(task, np.arange(100), directory)]


def run_balanced_labels(task: Task, directory: str) -> list[dict]:
    return [evaluate_labels(task, task.select_balanced_rows(5), directory)]


def run_selected_labels(task: Task, directory: str) -> list[dict]:
    """Let `to_label` select the whole label budget at once, before any label exists."""
    rows = slamtune.to_label(task.build_data(NO_ROWS), compute_label_budget(task))
    return [evaluate_labels(task, rows, directory)]


def run_labeling_rounds(task: Task, directory: str) -> list[dict]:
    """Select half of the label budget, and the rest by active learning: in one round on tables, and else in two."""
    budget = compute_label_budget(task)
    round_size = budget // (2 if task.kind == "tables" else 4)
    rows = slamtune.to_label(task.build_data(NO_ROWS), budget // 2)
    rounds: list[dict] = []
    while len(set(task.y_train[rows])) > 1:
        result, metrics = task.run_study(task.build_data(rows), directory)
        rounds.append(metrics | {"round": len(rounds) + 1, "last": len(rows) == budget})
        if len(rows) == budget:
            return rounds
        rows = np.r_[rows, result.to_label(round_size)]
    remaining_rows = slamtune.to_label(task.build_data(rows), budget - len(rows))
    return [evaluate_labels(task, np.r_[rows, remaining_rows], directory)]


def run_flipped_label(task: Task, directory: str) -> list[dict]:
    """Corrupt one of 40 labels, and record whether it is among the first three of `suspects`."""
    rows = np.arange(40)
    labels = task.y_train[rows]
    other_classes = np.setdiff1d(labels, labels[0])
    if len(other_classes) == 0:
        return []
    labels[0] = np.random.default_rng(task.train_indices[0]).choice(other_classes)
    result, metrics = task.run_study(task.build_data(rows, labels), directory)
    return [metrics | {"found": 0 in result.suspects()["row"][:3].tolist()}]


def run_missing_class(task: Task, directory: str) -> list[dict]:
    """Leave a class with 10% of the samples unlabeled, and record the warning and whether `to_label(5)` finds it."""
    class_sizes = np.bincount(task.y_train)
    if (class_sizes > 0).sum() < 3:
        return []
    large_classes = np.flatnonzero(class_sizes >= np.median(class_sizes))
    missing_class = int(np.random.default_rng(task.train_indices[0]).choice(large_classes))
    task = task.subsample_to_tenth(missing_class)
    rows = task.select_balanced_rows(LABELS_PER_CLASS)
    result, metrics = task.run_study(task.build_data(rows[task.y_train[rows] != missing_class]), directory)
    return [{"warned": metrics["warned"], "found": bool(missing_class in task.y_train[result.to_label(5)])}]


def run_logistic_regression(task: Task, features: np.ndarray) -> list[dict]:
    """Return the mean test accuracy of logistic regression on `features`, over ten random samples of labels."""
    rng = np.random.default_rng(0)
    accuracies = []
    for _ in range(10):
        indices = rng.permutation(task.train_indices)[: compute_label_budget(task)]
        if len(set(task.y[indices])) > 1:
            model = LogisticRegression(alpha=0.01, max_iter=1000).fit(features[indices], task.y[indices])
            accuracies.append(100 * model.score(features[task.test_indices], task.y[task.test_indices]))
    return [{"accuracy": np.mean(accuracies)}]


CASES = {  # by their names in --cases and in the CSV files
    "picked": run_selected_labels,
    "rounds": run_labeling_rounds,
    "random": run_random_labels,
    "hundred": run_hundred_labels,
    "even": run_balanced_labels,
    "flipped": run_flipped_label,
    "missing": run_missing_class,
}
