"""Tables and figures from the recordings. Confidence intervals are 95% bootstrap intervals over tasks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from optuna import pruners

from slamtune import SlamPruner
from studies import common
from studies.selection import plots
from studies.selection.replay import (
    ABLATIONS,
    DEFAULT_SELECTOR,
    PAPER_BASELINES,
    get_selected_accuracy,
    load_checkpoints,
    replay_pruner,
)
from studies.selection.tasks import CHECKPOINT_COUNT, PRESETS, Task, list_preset_tasks

SELECTORS = [DEFAULT_SELECTOR, "slam", "slam without k", *PAPER_BASELINES]
SELECTORS += ["infomax", "nuclear-norm", "not tuning", "true labels"]
PRUNERS: dict[str, Callable[[], pruners.BasePruner]] = {
    "SlamPruner": SlamPruner,
    "median": pruners.MedianPruner,
    "successive halving": partial(pruners.SuccessiveHalvingPruner, min_resource=1),
    "hyperband": partial(pruners.HyperbandPruner, min_resource=1, max_resource=CHECKPOINT_COUNT),
}
TRIAL_ORDER_COUNT = 10

type CheckpointTables = dict[Task, pd.DataFrame]


def format_confidence_interval(values) -> str:
    """Return "mean [low, high]", or an empty string if there are no values."""
    values = np.asarray(values, dtype=float)
    if not len(values):
        return ""
    bootstrap_means = np.random.default_rng(0).choice(values, (5000, len(values))).mean(1)
    low, high = np.quantile(bootstrap_means, [0.025, 0.975])
    return f"{values.mean():.1f} [{low:.1f}, {high:.1f}]"


def compute_regrets(tables: CheckpointTables) -> pd.DataFrame:
    """Return each selector's regret on each task: the best test accuracy minus that of the selected checkpoint."""
    rows = []
    for task, table in tables.items():
        best = table["accuracy"].max()
        row = {"task": task.name, "aside": task.is_held_out, "tail": task.distribution == "tail", "best": best}
        rows.append(row | {name: best - get_selected_accuracy(table, name) for name in SELECTORS + ABLATIONS})
    return pd.DataFrame(rows)


def summarize_regrets(regrets: pd.DataFrame, selectors: list[str]) -> pd.DataFrame:
    """Return one row for each selector. All columns but "development" cover the held-out tasks."""
    held_out = regrets[regrets["aside"]]
    summary = pd.DataFrame({"selector": selectors})
    for title, group in {"set aside": held_out, "long tail": held_out[held_out["tail"]]}.items():
        summary[f"{title} ({len(group)})"] = [format_confidence_interval(group[name]) for name in selectors]
    differences = [held_out[name] - held_out[DEFAULT_SELECTOR] for name in selectors]
    summary["minus default"] = [format_confidence_interval(difference) for difference in differences]
    summary["worst"] = held_out[selectors].max().round(1).to_numpy()
    summary["development"] = regrets[~regrets["aside"]][selectors].mean().round(1).to_numpy()
    return summary


def summarize_early_stopping(tables: CheckpointTables) -> pd.DataFrame:
    """Return the paper's Tables 2, 3 and 5: the selected checkpoint's accuracy with the published hyperparameters."""
    key_columns = ["dataset", "algorithm", "per_class", "kind", "steps"]
    rows = []
    for task, table in tables.items():
        first_trial = table[table["trial"] == 0]
        if task.algorithm == "all" or first_trial.empty:
            continue
        key = (task.dataset, task.algorithm, task.labels_per_class, task.distribution, task.steps)
        row: dict = dict(zip(key_columns, key, strict=True))
        row |= {name: get_selected_accuracy(first_trial, name) for name in [DEFAULT_SELECTOR, "slam", *PAPER_BASELINES]}
        rows.append(row | {"optimal": first_trial["accuracy"].max()})
    return pd.DataFrame(rows).groupby(key_columns, dropna=False, as_index=False).mean()


def summarize_validation(tables: CheckpointTables, validation_tables: CheckpointTables) -> pd.DataFrame:
    """Return the paper's Table 4. Regret is relative to the best checkpoint that was trained on all labels."""
    rows = []
    for task, validation_table in validation_tables.items():
        if (table := tables.get(task.with_validation(0.0))) is None:
            continue
        best = table["accuracy"].max()
        row = {"held out": task.validation_fraction}
        row["split"] = best - get_selected_accuracy(validation_table, "validation")
        row |= {name: best - get_selected_accuracy(table, name) for name in (DEFAULT_SELECTOR, "slam")}
        rows.append(row | {"difference": row["split"] - row[DEFAULT_SELECTOR]})
    groups = pd.DataFrame(rows).groupby("held out")
    return groups.agg(format_confidence_interval).assign(tasks=groups.size()).reset_index()


def summarize_pruners(tables: CheckpointTables) -> pd.DataFrame:
    """Return each pruner's percentage of trained steps, and its "cost": the accuracy that pruning loses.

    Both are means over random trial orders, in which the trials with published hyperparameters come first.
    """
    rows = []
    for task, table in tables.items():
        if not task.is_held_out or (task.trials < 30 and task.algorithm != "all"):
            continue
        group = "across algorithms" if task.algorithm == "all" else "30 trials"
        orders = [sample_trial_order(task, seed) for seed in range(TRIAL_ORDER_COUNT)]
        for name, build_pruner in PRUNERS.items():
            runs = [replay_pruner(table, build_pruner(), order) for order in orders]
            pruned_accuracy = np.mean([get_selected_accuracy(run, DEFAULT_SELECTOR) for run in runs])
            cost = get_selected_accuracy(table, DEFAULT_SELECTOR) - pruned_accuracy
            step_percentage = 100 * np.mean([len(run) for run in runs]) / len(table)
            rows.append({"studies": group, "pruner": name, "steps (%)": step_percentage, "cost": cost})
    groups = pd.DataFrame(rows).groupby(["studies", "pruner"], sort=False)
    return groups.agg(format_confidence_interval).assign(tasks=groups.size()).reset_index()


def sample_trial_order(task: Task, seed: int) -> np.ndarray:
    """Return the task's trial numbers, shuffled except for each algorithm's first trial."""
    fixed_count = len(task.algorithms)
    return np.r_[:fixed_count, fixed_count + np.random.default_rng(seed).permutation(task.trials - fixed_count)]


def summarize_rank_bias(tables: CheckpointTables) -> pd.DataFrame:
    """For each search over all algorithms, return each algorithm's mean rank by score minus its rank by accuracy."""
    rows = []
    for task, table in tables.items():
        if task.algorithm == "all":
            best = table.loc[table.groupby("trial")[DEFAULT_SELECTOR].idxmin()]
            rank_differences = best[DEFAULT_SELECTOR].rank() - best["accuracy"].rank(ascending=False)
            rows.append({"task": task.name, **rank_differences.groupby(best["algorithm"]).mean()})
    return pd.DataFrame(rows)


def write_report(tasks: list[Task], recordings_directory: Path, output_directory: Path) -> None:
    """Write the tables and figures for those of `tasks` whose last trial is recorded."""
    recorded = [task for task in tasks if (recordings_directory / task.name / f"{task.trials - 1}.npz").exists()]
    print(f"{len(recorded)} of {len(tasks)} tasks are recorded")
    tables: CheckpointTables = {}
    validation_tables: CheckpointTables = {}
    for task in recorded:
        destination = validation_tables if task.validation_fraction else tables
        destination[task] = load_checkpoints(task, recordings_directory)
    regrets = compute_regrets(tables)
    common.save_table(regrets, output_directory, "regret-by-task")
    common.save_table(summarize_regrets(regrets, SELECTORS), output_directory, "regret")
    common.save_table(summarize_regrets(regrets, [DEFAULT_SELECTOR, *ABLATIONS]), output_directory, "ablations")
    common.save_table(summarize_early_stopping(tables), output_directory, "early-stopping")
    if any(task.algorithm == "all" for task in tables):
        common.save_table(summarize_rank_bias(tables), output_directory, "fairness")
    if validation_tables:
        common.save_table(summarize_validation(tables, validation_tables), output_directory, "validation-split")
    if any(task.trials >= 30 for task in tables):
        common.save_table(summarize_pruners(tables), output_directory, "pruners")
    plots.plot_regret(regrets.loc[regrets["aside"], SELECTORS]).savefig(output_directory / "regret.png", dpi=90)
    plots.plot_training_curves(tables).savefig(output_directory / "courses.png", dpi=90)
    plots.plot_grids(tables).savefig(output_directory / "grids.png", dpi=90)


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="images")
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    output_directory = args.out if args.preset == "images" else args.out / args.preset
    write_report(list_preset_tasks(args.preset), args.work / args.preset, output_directory)


if __name__ == "__main__":
    main()
