"""The accuracy that a default study loses in an aggregated export, and the reported agreement against test data.

The method was developed on 30 tables, three text datasets and the flower photos. The other 15 tables are held out, to
be evaluated once. tables/tasks.py and encoders/tasks.py describe the data. Each study is cached in --work.
"""

import copy
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import slamtune
from slamtune.encoders import caching
from slamtune.export import aggregate_model
from studies import common
from studies.encoders import tasks as encoder_tasks
from studies.tables import tasks as table_tasks

LABEL_BUDGETS = ["5 a class", "100"]
ENCODED_DATASETS = ["ag_news", "snips", "trec", "flowers"]
MAX_TRAINING_SAMPLES = 1500  # of texts or photos


def load_task(name: str, data_directory: Path, budget: str, seed: int) -> table_tasks.Task:
    """Return a table task. Texts and photos become a table with the one column "input"."""
    if name not in ENCODED_DATASETS:
        return table_tasks.build_task(name, data_directory, budget, seed)
    split = encoder_tasks.load_dataset(name, data_directory)
    rows = np.random.default_rng(seed).permutation(len(split.y))[:MAX_TRAINING_SAMPLES]
    x = pd.DataFrame({"input": split.x[rows]})
    x_test = pd.DataFrame({"input": split.x_test})
    return table_tasks.Task(x, table_tasks.apply_label_budget(split.y[rows], budget), x_test, split.y_test)


def load_or_tune(name: str, task: table_tasks.Task, study_directory: Path) -> slamtune.Result:
    """Load the study in `study_directory`, after running it if it has not finished."""
    if not (study_directory / "model.safetensors").exists():
        options: dict[str, Any] = {}
        if name in ENCODED_DATASETS:
            options["images" if name == "flowers" else "text"] = "input"
        data = slamtune.Data.from_table(task.x.assign(label=task.y), "label", unlabeled=-1, **options)
        slamtune.tune(data, directory=study_directory, progress=False)
    return slamtune.load(study_directory)


def compare_models(name: str, budget: str, seed: int, data_directory: Path, work_directory: Path) -> dict:
    """Return the test accuracy and agreement of both models in percent, and the CPU time of the aggregation."""
    task = load_task(name, data_directory, budget, seed)
    exact = load_or_tune(name, task, work_directory / f"{name}-{budget}-{seed}")
    aggregated = copy.copy(exact)
    start = time.process_time()
    aggregated.model, agreement = aggregate_model(exact.model)
    seconds = time.process_time() - start
    x_test = list(task.x_test["input"]) if name in ENCODED_DATASETS else task.x_test
    with caching():  # the encoders run once
        expected = exact.predict(x_test)
        actual = aggregated.predict(x_test)
    return {
        "set": name,
        "labels": budget,
        "draw": seed,
        "exact accuracy": 100 * np.mean(expected == task.y_test),
        "aggregated accuracy": 100 * np.mean(actual == task.y_test),
        "test agreement": 100 * np.mean(actual == expected),
        "reported agreement": 100 * agreement.fraction if agreement else 100.0,
        "seconds": seconds,
    }


def summarize_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each group of datasets and label budget."""
    runs = runs.assign(
        change=runs["aggregated accuracy"] - runs["exact accuracy"],
        error=(runs["reported agreement"] - runs["test agreement"]).abs(),
    )
    columns = {
        "studies": ("set", "size"),
        "exact accuracy": ("exact accuracy", "mean"),
        "aggregated accuracy": ("aggregated accuracy", "mean"),
        "change": ("change", "mean"),
        "standard error": ("change", "sem"),
        "worst change": ("change", "min"),
        "test agreement": ("test agreement", "mean"),
        "lowest test agreement": ("test agreement", "min"),
        "reported agreement": ("reported agreement", "mean"),
        "mean absolute error of the report": ("error", "mean"),
        "seconds": ("seconds", "mean"),
        "max seconds": ("seconds", "max"),
    }
    return runs.groupby(["group", "labels"], sort=False).agg(**columns).reset_index()


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--aside", action="store_true", help="also evaluate the held-out tables")
    parser.add_argument("--draws", type=int, default=1, help="number of random label samples")
    args = parser.parse_args()
    groups = {"development tables": table_tasks.DEVELOPMENT_TABLES, "texts and photos": ENCODED_DATASETS}
    if args.aside:
        groups["tables set aside"] = table_tasks.HELD_OUT_TABLES
    frames = []
    for group, names in groups.items():
        jobs = {
            f"{name}-{budget}-{seed}": partial(compare_models, name, budget, seed, args.data, args.work / "export")
            for seed in range(args.draws)
            for name in names
            for budget in LABEL_BUDGETS
            if name in ENCODED_DATASETS or budget in table_tasks.list_label_budgets(name, args.data)
        }
        frames.append(pd.DataFrame(common.run_cached_jobs(args.work / "export-runs", jobs)).assign(group=group))
    runs = pd.concat(frames)
    common.save_table(runs, args.out, "export-runs")
    common.save_table(summarize_runs(runs), args.out, "export")


if __name__ == "__main__":
    main()
