"""Default studies on images and texts, against SetFit, and logistic regression and Poisson learning on one encoder.

The defaults were chosen on nine datasets. Four are held out, to be evaluated once. tasks.py describes the data.
The methods "scratch" and "encoder" are studies of one fixed model, which show whether the better model was selected.
"""

import json
from argparse import Namespace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from studies import common
from studies.encoders import methods, tasks

METHODS = ["slamtune", "logistic", "poisson", "scratch", "encoder"]
STUDY_MODELS = {"slamtune": None, "scratch": "cnn", "encoder": f"timm:{methods.IMAGE_ENCODER}"}
FEATURE_BASELINES = {"logistic": methods.run_logistic_regression, "poisson": methods.run_poisson_learning}
SETFIT_DATASETS = ["ag_news", "snips", "trec"]
DISTRIBUTIONS = ["even", "long-tailed"]
TASK_COLUMNS = ["kind", "set", "labels", "classes"]


class Job(NamedTuple):
    """One method on one task. `distribution` is one of DISTRIBUTIONS."""

    dataset: str
    labels_per_class: int
    distribution: str
    seed: int
    method: str

    @property
    def key(self) -> str:
        return "-".join(map(str, self))


def run_job(args: Namespace, job: Job) -> dict:
    """Return the job's row of the runs table."""
    long_tail = job.distribution == "long-tailed"
    task = tasks.build_task(job.dataset, args.data, job.labels_per_class, job.seed, long_tail=long_tail)
    if job.method == "setfit":
        predictions, details = methods.run_setfit(task, args.setfit)
    elif job.method in FEATURE_BASELINES:
        features = methods.load_features(job.dataset, get_image_size(args.work, job), args.data, args.work)
        predictions, details = FEATURE_BASELINES[job.method](task, features)
    else:
        predictions, details = methods.run_slamtune(task, cold_cache=args.cold, model=STUDY_MODELS[job.method])
    return {
        "kind": "text" if job.dataset in tasks.TEXT_DATASETS else "images",
        "set": job.dataset,
        "labels": job.labels_per_class,
        "classes": job.distribution,
        "draw": job.seed,
        "method": job.method,
        "accuracy": 100 * np.mean(predictions == task.split.y_test),
        **details,
    }


def get_image_size(work_directory: Path, job: Job) -> int:
    """Return the encoder resolution that the default study of the same task selected, or else the default size."""
    path = work_directory / f"{job._replace(method='slamtune').key}.json"
    model = json.loads(path.read_text())["model"] if path.exists() else ""
    return int(model.partition("@")[2] or methods.DEFAULT_IMAGE_SIZE)


def is_applicable(job: Job, has_setfit: bool) -> bool:
    """Return whether the method runs on the task. SetFit runs on three tasks, and fixed models only on images."""
    if job.method == "setfit":
        is_setfit_split = (job.labels_per_class, job.distribution, job.seed) == (4, "even", 0)
        return has_setfit and job.dataset in SETFIT_DATASETS and is_setfit_split
    return job.dataset in tasks.IMAGE_DATASETS or job.method not in ("scratch", "encoder")


def write_report(runs: pd.DataFrame, output_directory: Path, name: str) -> None:
    """Write the runs, the mean accuracies by task and by dataset, and the comparison with SetFit if it ran."""
    accuracies = runs.pivot_table("accuracy", [*TASK_COLUMNS, "draw"], "method", sort=False)
    by_task = accuracies.drop(columns="setfit", errors="ignore").groupby(TASK_COLUMNS, sort=False).mean()
    common.save_table(runs, output_directory, f"{name}-runs")
    common.save_table(by_task.reset_index(), output_directory, f"{name}-by-task")
    by_dataset = by_task.groupby(["kind", "set"], sort=False).mean()
    if {"slamtune", "logistic"} <= set(by_dataset):
        by_dataset["fewer errors %"] = 100 * (1 - (100 - by_dataset["slamtune"]) / (100 - by_dataset["logistic"]))
    common.save_table(by_dataset.reset_index(), output_directory, name)
    if "setfit" in accuracies:
        comparison = runs.pivot_table(["accuracy", "seconds"], [*TASK_COLUMNS, "draw"], "method")
        comparison = comparison.dropna(subset=[("seconds", "setfit")])
        comparison = comparison.loc[:, comparison.columns.isin(["slamtune", "setfit"], level="method")]
        comparison.columns = [", ".join(levels) for levels in comparison.columns]
        common.save_table(comparison.reset_index(), output_directory, f"{name}-setfit")


def main() -> None:
    all_datasets = [*tasks.IMAGE_DATASETS, *tasks.TEXT_DATASETS]
    parser = common.build_parser(__doc__)
    parser.add_argument("--aside", action="store_true", help="evaluate the held-out datasets")
    parser.add_argument("--sets", nargs="+", choices=all_datasets, default=all_datasets, metavar="NAME")
    parser.add_argument("--labels", nargs="+", type=int, default=[1, 4, 25], help="labels per class")
    parser.add_argument("--classes", nargs="+", choices=DISTRIBUTIONS, default=DISTRIBUTIONS)
    parser.add_argument("--draws", type=int, default=3, help="number of random label samples")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS, help="poisson needs graphlearning")
    parser.add_argument("--setfit", type=Path, metavar="PYTHON", help="an interpreter that has SetFit")
    parser.add_argument("--cold", action="store_true", help="start each study with an empty cache, to time the encoder")
    args = parser.parse_args()
    report_name = "encoders-aside" if args.aside else "encoders-development"
    if args.cold:
        report_name += "-cold"
    args.work /= report_name
    datasets = [name for name in args.sets if (name in tasks.HELD_OUT_DATASETS) == args.aside]
    if not datasets:
        parser.error(f"--aside is required for {', '.join(tasks.HELD_OUT_DATASETS)}, and invalid for other datasets.")
    method_names = [*sorted(args.methods, key=METHODS.index), "setfit"]  # slamtune first, for get_image_size
    grid = product(range(args.draws), datasets, args.labels, args.classes, method_names)
    all_jobs = [Job(dataset, count, distribution, seed, method) for seed, dataset, count, distribution, method in grid]
    jobs = {job.key: partial(run_job, args, job) for job in all_jobs if is_applicable(job, bool(args.setfit))}
    write_report(pd.DataFrame(common.run_cached_jobs(args.work, jobs)), args.out, report_name)


if __name__ == "__main__":
    main()
