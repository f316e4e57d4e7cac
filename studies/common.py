"""Command-line options, job caching, measurement and output that all benchmarks share."""

import argparse
import json
import multiprocessing
import platform
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from filelock import FileLock, Timeout

import slamtune
from studies.datasets import Split

RESULTS_DIRECTORY = Path(__file__).parent / "results"
WORK_DIRECTORY = Path(__file__).parent / "recordings"


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Return an argument parser with the options --data, --out and --work."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("studies/data"), help="data directory (studies/datasets.py)")
    parser.add_argument("--out", type=Path, default=RESULTS_DIRECTORY, help="output directory of the CSV files")
    parser.add_argument("--work", type=Path, default=WORK_DIRECTORY, help="cache directory of completed jobs")
    return parser


def run_cached_jobs(cache_directory: Path, jobs: Mapping[str, Callable[[], dict]]) -> list[dict]:
    """Run each job that has no result in `cache_directory`, and return all available results in the order of `jobs`.

    A job that another process has locked is skipped, so several processes can share the jobs of one benchmark.
    """
    cache_directory.mkdir(parents=True, exist_ok=True)
    paths = {key: cache_directory / f"{key}.json" for key in jobs}
    for key, job in jobs.items():
        with suppress(Timeout), FileLock(cache_directory / f"{key}.lock", timeout=0):
            if not paths[key].exists():
                paths[key].write_text(json.dumps(job()))
    return [json.loads(path.read_text()) for path in paths.values() if path.exists()]


def run_in_new_process[T](function: Callable[..., T], *args) -> T:
    """Return `function(*args)` from a spawned process, which inherits no imports, caches or peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *args).result()


def run_temporary_study(data: slamtune.Data, *args, **options) -> slamtune.Result:
    """Call `slamtune.tune` in a temporary directory, and load the result's model before that is deleted."""
    with tempfile.TemporaryDirectory() as directory:
        result = slamtune.tune(data, *args, directory=directory, progress=False, **options)
        _ = result.model
    return result


def measure_seconds(function: Callable[..., object], *args, repeats: int = 1) -> float:
    """Return the median wall-clock time of `repeats` calls of `function(*args)`."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*args)
        durations.append(time.perf_counter() - start)
    return float(np.median(durations))


def measure_accuracy(predictor, split: Split) -> float:
    """Return the test accuracy of `predictor.predict`, in percent."""
    return 100 * float(np.mean(predictor.predict(split.x_test) == split.y_test))


def measure_untuned_accuracy(split: Split, algorithm: str, **options) -> float:
    """Train the small CNN for one trial with the default hyperparameters, and return its final test accuracy."""
    data = slamtune.Data.from_arrays(split.x, split.y, unlabeled=-1)
    result = run_temporary_study(data, algorithm, model="cnn", n_trials=1, checkpoints=1, **options)
    return measure_accuracy(result, split)


def save_table(table: pd.DataFrame, output_directory: Path, name: str) -> None:
    """Write `table` to NAME.csv in `output_directory`, and print it with a description of the hardware."""
    output_directory.mkdir(parents=True, exist_ok=True)
    table.to_csv(output_directory / f"{name}.csv", index=False, float_format="%.4g")
    print(f"\n{name} ({describe_hardware()})\n{table.round(2).to_string(index=False)}", flush=True)


def describe_hardware() -> str:
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{platform.machine()}, {psutil.cpu_count()} cores{gpu}, torch {torch.__version__}"
