"""FixMatch studies on MNIST with 4 labels per class, against Optuna's defaults around semilearn's training step.

slamtune runs with several numbers of steps, to find the time that it needs to reach the baseline's accuracy.
"""

import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import slamtune
from studies import common
from studies.datasets import Split, hide_labels, load_dataset

N_TRIALS = 20


def run_semilearn_study(split: Split, steps: int, device: str, python: str) -> dict:
    """Run peer_study.py with `python`, an interpreter that has semilearn, and return its measurements."""
    with tempfile.TemporaryDirectory() as directory:
        arrays_path = Path(directory, "arrays.npz")
        np.savez(arrays_path, split.x, split.y, split.x_test, split.y_test)
        arguments = [str(arrays_path), str(N_TRIALS), str(steps), device]
        output = subprocess.check_output([python, "-W", "ignore", "-m", "studies.speed.peer_study", *arguments])
    return {"study": "Optuna and semilearn", "steps": steps} | json.loads(output.splitlines()[-1])


def run_slamtune_study(split: Split, steps: int, device: str) -> dict:
    start = time.perf_counter()
    data = slamtune.Data.from_arrays(split.x, split.y)
    result = common.run_temporary_study(data, "fixmatch", model="cnn", n_trials=N_TRIALS, steps=steps, device=device)
    return {
        "study": "slamtune",
        "steps": steps,
        "seconds": time.perf_counter() - start,
        "accuracy": common.measure_accuracy(result, split),
        "steps (%)": 100 * result.trials["steps"].mean() / steps,
    }


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--peer", default=".venv-peer/bin/python", help="an interpreter that has semilearn")
    parser.add_argument("--steps", nargs="+", type=int, default=[400, 200, 150, 100], help="semilearn uses the first")
    parser.add_argument("--device", default="cpu", help="with cuda, semilearn uses loader workers and mixed precision")
    parser.add_argument("--name", default="study", help="name of the CSV file")
    args = parser.parse_args()
    peer_steps = args.steps[0]
    jobs = {}
    for seed in range(3):
        split = hide_labels(load_dataset("mnist", args.data), 4, seed)
        jobs[f"peer-{peer_steps}-{seed}"] = partial(run_semilearn_study, split, peer_steps, args.device, args.peer)
        jobs |= {f"ours-{steps}-{seed}": partial(run_slamtune_study, split, steps, args.device) for steps in args.steps}
    groups = pd.DataFrame(common.run_cached_jobs(args.work / args.name, jobs)).groupby(["study", "steps"], sort=False)
    table = groups.mean().assign(worst=groups["accuracy"].min()).reset_index()
    common.save_table(table.assign(ratio=table["seconds"][0] / table["seconds"]), args.out, args.name)


if __name__ == "__main__":
    main()
