"""The figures of the model selection benchmark."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from studies.selection.replay import DEFAULT_SELECTOR
from studies.selection.tasks import PAPER_GRIDS, Task


def plot_regret(regrets: pd.DataFrame) -> Figure:
    """Plot each selector's regret, from a table with one row for each task and one column for each selector."""
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    means = regrets.mean().sort_values(ascending=False)
    axes.barh(means.index, means, color=["C3" if selector == DEFAULT_SELECTOR else "0.8" for selector in means.index])
    for index, selector in enumerate(means.index):
        axes.plot(regrets[selector], np.full(len(regrets), index), "o", color="0.2", markersize=3)
    ticks = [0, 1, 2, 5, 10, 20, 50]
    axes.set_xscale("symlog", linthresh=5)
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.set(xlabel="regret in points (bar: mean; dot: a task)", xlim=(0, 90))
    return figure


def plot_training_curves(tables: dict[Task, pd.DataFrame]) -> Figure:
    """Plot the paper's Figure 1 for the two longest tasks. Each curve is scaled to [0, 1]."""
    longest_tasks = sorted(tables, key=lambda task: (-task.steps, task.algorithm != "mixmatch"))[:2]
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, task in zip(figure.subplots(1, 2), longest_tasks, strict=False):
        trial = tables[task].query("trial == 0").assign(test_error=lambda rows: 100 - rows["accuracy"])
        for column in ("test_error", "labeled_margin", "unlabeled_margin", "log_spectral", DEFAULT_SELECTOR):
            scaled = (trial[column] - trial[column].min()) / np.ptp(trial[column])
            axes.plot(trial["step"], scaled, label=column.replace("_", " "))
        error_range = f"error {trial['test_error'].min():.0f} to {trial['test_error'].max():.0f}%"
        axes.set(title=f"{task.dataset}, {task.algorithm}: {error_range}", xlabel="step")
    figure.legend(handles=axes.get_lines(), loc="outside right")
    return figure


def plot_grids(tables: dict[Task, pd.DataFrame]) -> Figure:
    """Plot the paper's Figure 2: each trial's best score against that checkpoint's test error, on PAPER_GRIDS."""
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    for column, (algorithm, (hyperparameter, _)) in zip(figure.subplots(2, 3).T, PAPER_GRIDS.items(), strict=True):
        grid_tasks = [task for task in tables if task.algorithm == algorithm and task.space == "grid"]
        if not grid_tasks:
            continue
        task = min(grid_tasks, key=lambda task: task.dataset != "cifar10")
        for axes, score in zip(column, ["slam", DEFAULT_SELECTOR], strict=True):
            best = tables[task].loc[tables[task].groupby("trial")[score].idxmin()]
            axes.plot(best[score], 100 - best["accuracy"], "o")
            for _, row in best.iterrows():
                axes.annotate(f" {float(row[hyperparameter]):g}", (row[score], 100 - row["accuracy"]), fontsize=8)
            axes.set(xlabel=score, ylabel="test error (%)")
            axes.locator_params("x", nbins=4)
        column[0].set_title(f"{task.dataset}, {algorithm}: {hyperparameter}")
    return figure
