"""Default studies on MNIST: one for each number of labels per class and each random sample of labels.

This is the experiment of Hamid's talk "Semi-supervised learning" (2025).
Concurrent processes, each started with --threads 1, share the studies.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd
import torch

import slamtune
from studies import common
from studies.datasets import Split, hide_labels, load_dataset


def run_study(dataset: Split, algorithm: str, labels_per_class: int, seed: int, study_directory: Path) -> dict:
    """Return the test accuracy and the cost of one study. For "auto", add two untuned baselines."""
    split = hide_labels(dataset, labels_per_class, seed)
    start = time.perf_counter()
    data = slamtune.Data.from_arrays(split.x, split.y)
    result = slamtune.tune(data, algorithm, directory=study_directory, progress=False)
    row = {
        "algorithm": algorithm,
        "labels": labels_per_class,
        "draw": seed,
        "chosen": result.best_algorithm,
        "minutes": (time.perf_counter() - start) / 60,
        "pick": common.measure_accuracy(result, split),
        "top 3": common.measure_accuracy(result.ensemble(min(3, len(result.trials))), split),
        "steps (%)": 100 * result.trials["steps"].mean() / result.trials["steps"].max(),
    }
    if algorithm == "auto":
        row |= {name: common.measure_untuned_accuracy(split, name) for name in ("supervised", "fixmatch")}
    return row


def run_fully_supervised(dataset: Split) -> dict:
    """Return the test accuracy of supervised training on all labels."""
    accuracy = common.measure_untuned_accuracy(dataset, "supervised")
    return {"algorithm": "supervised", "labels": 6000, "supervised": accuracy}


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--algorithms", nargs="+", default=["auto"])
    parser.add_argument("--labels", nargs="+", type=int, default=[1, 10], help="labels per class")
    parser.add_argument("--draws", type=int, default=3, help="number of random label samples")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--name", default="mnist", help="name of the CSV file")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    dataset = load_dataset("mnist", args.data)
    work_directory = args.work / "mnist"
    jobs: dict[str, Callable[[], dict]] = {}
    for seed, algorithm, labels_per_class in product(range(args.draws), args.algorithms, args.labels):
        key = f"{algorithm}-{labels_per_class}-{seed}"
        jobs[key] = partial(run_study, dataset, algorithm, labels_per_class, seed, work_directory / key)
    if "auto" in args.algorithms:
        jobs["all-labels"] = partial(run_fully_supervised, dataset)
    runs = pd.DataFrame(common.run_cached_jobs(work_directory, jobs))
    common.save_table(runs.sort_values("labels"), args.out, args.name)


if __name__ == "__main__":
    main()
