"""The accuracy with and without the two optimizations that change the arithmetic: bfloat16, and skipping masked rows.

A masked row is a strongly augmented sample whose pseudo-label is below FixMatch's confidence threshold.
"""

from contextlib import nullcontext
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import pandas as pd

from slamtune.algorithms.neural import functional
from studies import common, datasets

LABELS_PER_CLASS = {"mnist": 4, "cifar10": 25}
VARIANTS = ["default", "float32", "no skipping"]
SGD_SPACE = {"optimizer": "sgd", "growth_share": 0, "augment_strength": 1, "smoothing": 0}


def run_variant(data_directory: Path, dataset: str, variant: str, seed: int) -> dict:
    """Return FixMatch's test accuracy after 600 steps of SGD, with one of VARIANTS."""
    split = datasets.hide_labels(datasets.load_dataset(dataset, data_directory), LABELS_PER_CLASS[dataset], seed)
    precision = "float32" if variant == "float32" else "bfloat16"
    select_all_rows = mock.patch.object(functional, "select_unmasked_rows", lambda weights: slice(None))
    with select_all_rows if variant == "no skipping" else nullcontext():
        accuracy = common.measure_untuned_accuracy(split, "fixmatch", steps=600, space=SGD_SPACE, precision=precision)
    return {"data": dataset, "variant": variant, "seed": seed, "accuracy": accuracy}


def main() -> None:
    args = common.build_parser(__doc__).parse_args()
    jobs = {
        f"{dataset}-{variant}-{seed}": partial(run_variant, args.data, dataset, variant, seed)
        for dataset, variant, seed in product(LABELS_PER_CLASS, VARIANTS, range(3))
    }
    runs = pd.DataFrame(common.run_cached_jobs(args.work / "shortcuts", jobs))
    summary = runs.groupby(["data", "variant"])["accuracy"].agg(["mean", "std"])
    common.save_table(summary.reset_index(), args.out, "shortcuts")


if __name__ == "__main__":
    main()
