"""Default studies of the small CNN in this checkout and in another, each on one thread.

git worktree add --detach ../first-release 77e9fca
python -m studies.speed.release --before ../first-release
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from studies import common, datasets

LABELS_PER_CLASS = {"mnist": 4, "fashion": 10, "cifar10": 25, "digits": 2}
STUDY_SCRIPT = Path(__file__).with_name("one_study.py")


def run_study(data_directory: Path, dataset: str, seed: int, version: str, checkout: Path) -> dict:
    """Run STUDY_SCRIPT in a subprocess that imports slamtune from `checkout`, and return its measurements."""
    split = datasets.hide_labels(datasets.load_dataset(dataset, data_directory), LABELS_PER_CLASS[dataset], seed)
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as directory:
        arrays_path = Path(directory, "arrays.npz")
        np.savez(arrays_path, split.x, split.y, split.x_test, split.y_test)
        output = subprocess.check_output([sys.executable, STUDY_SCRIPT, arrays_path], env=environment)
    return {"data": dataset, "draw": seed, "version": version} | json.loads(output)


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--before", type=Path, required=True, help="the checkout to compare with")
    parser.add_argument("--sets", nargs="+", default=list(LABELS_PER_CLASS), choices=LABELS_PER_CLASS)
    args = parser.parse_args()
    checkouts = {"before": args.before, "now": STUDY_SCRIPT.parents[2]}
    jobs = {
        f"{version}-{dataset}-{seed}": partial(run_study, args.data, dataset, seed, version, checkouts[version])
        for version, seed, dataset in product(checkouts, range(3), args.sets)
    }
    runs = pd.DataFrame(common.run_cached_jobs(args.work / "release", jobs))
    common.save_table(runs, args.out, "release-runs")
    means = runs.groupby(["data", "version"], sort=False)[["accuracy", "CPU seconds"]].mean()
    common.save_table(means.reset_index(), args.out, "release")


if __name__ == "__main__":
    main()
