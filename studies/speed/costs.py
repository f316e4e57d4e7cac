"""The cost of scoring, memory, loading, prediction, augmentation, workers and storage, on small and large inputs."""

import os
import resource
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import kornia.augmentation as K
import numpy as np
import optuna
import pandas as pd
import psutil
import torch
from PIL import Image

import slamtune
from slamtune.data import get_batch_size
from slamtune.models import build_model
from slamtune.scores import Outputs
from studies import common, datasets
from studies.common import measure_seconds, run_temporary_study
from studies.faults import build_synthetic_data
from studies.postgres import Postgres

type Measurements = Iterator[tuple[str, float]]


def build_random_images(image_count: int, shape: tuple[int, ...]) -> slamtune.Data:
    """Return images of uniform noise, with 4 labels for each of 10 classes."""
    indices = np.arange(image_count)
    x = np.random.default_rng(0).integers(0, 256, (image_count, *shape), np.uint8)
    return slamtune.Data.from_arrays(x, np.where(indices < 40, indices % 10, -1))


def measure_scoring(data_directory: Path) -> Measurements:
    """Time one score, and compare it with the training between two checkpoints."""
    model = build_model("cnn", (1, 28, 28), 10)
    for image_count in (6000, 600_000):
        scorer = slamtune.Scorer(build_random_images(image_count, (28, 28)))
        yield f"one score, {image_count:,} unlabeled (ms)", 1000 * measure_seconds(scorer, model, repeats=7)
    split = datasets.hide_labels(datasets.load_dataset("mnist", data_directory), 4, seed=0)
    study = slamtune.Objective(slamtune.Data.from_arrays(split.x, split.y), model="cnn").build_context()
    for name in ("fixmatch", "mixmatch", "remixmatch"):
        params = next(params for params in study.config.initial_trials if params["algorithm"] == name)
        learner = study.space.build_learner(params)
        resources = study.get_resources(study.config.build_trial_spec(learner))
        checkpoints = learner.fit(replace(resources.fit_context, seed=0, checkpoints=10))
        next(checkpoints)  # warm-up
        training_seconds = measure_seconds(next, checkpoints)
        scoring_seconds = measure_seconds(resources.scorer, model, repeats=5)
        percentage = 100 * scoring_seconds / (scoring_seconds + training_seconds)
        yield f"scoring's share of a default {name} trial (%)", percentage


def measure_memory(data_directory: Path) -> Measurements:
    """Measure the peak memory on large data, and the growth of memory over 200 trials."""
    yield from common.run_in_new_process(_measure_study_memory).items()


def _measure_study_memory() -> dict[str, float]:
    options = {"model": "cnn", "steps": 2, "checkpoints": 1, "space": {"batch_size": 32}}
    resident_megabytes = []

    def record_memory(outputs: Outputs) -> float:
        resident_megabytes.append(psutil.Process().memory_info().rss / 2**20)
        return 0.0

    run_temporary_study(build_random_images(300, (28, 28)), "fixmatch", n_trials=2, **options)
    baseline_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    data = build_random_images(600_000, (28, 28))
    run_temporary_study(data, "fixmatch", n_trials=200, score=record_memory, **options)
    added_bytes = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - baseline_kilobytes)
    return {
        "peak memory beyond a small study's, over the raw data (470 MB)": added_bytes / data.samples.nbytes,
        "memory at trial 20 (MB)": resident_megabytes[19],
        "memory at trial 200 (MB)": resident_megabytes[-1],
    }


def measure_prediction(data_directory: Path) -> Measurements:
    """Time `predict` against the forward passes alone."""
    result = run_temporary_study(build_random_images(200, (8, 8)), "fixmatch", n_trials=1, steps=2)
    batch_size = get_batch_size(result.preprocessor.shape)
    for image_count, repeats in ((100, 15), (1_000_000, 1)):
        x = np.zeros((image_count, 8, 8), np.uint8)
        batch = torch.rand(min(batch_size, image_count), 1, 8, 8).clone(memory_format=torch.channels_last)
        with torch.no_grad():
            forward_seconds = measure_seconds(result.model, batch, repeats=15) * image_count / len(batch)
        yield f"predict on {image_count:,} images of 8 x 8 (s)", measure_seconds(result.predict, x, repeats=repeats)
        yield f"the bare model on {image_count:,} (s)", forward_seconds


def measure_loading(data_directory: Path) -> Measurements:
    """Time loading and prediction on CSV and JPEG files, starting from an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SLAMTUNE_CACHE"] = directory
        yield from _measure_csv_loading(Path(directory, "table.csv"))
        yield from _measure_jpeg_loading(Path(directory))


def _measure_csv_loading(path: Path) -> Measurements:
    rng = np.random.default_rng(0)
    for row_count in (20_000, 200_000):
        frame = pd.DataFrame(rng.normal(size=(row_count, 15)).round(4)).add_prefix("x")
        frame = frame.assign(**{f"c{index}": rng.choice(list("abcdef"), row_count) for index in range(5)})
        frame.assign(y=["a", "b"] * 10 + [""] * (row_count - 20)).to_csv(path, index=False)
        result = run_temporary_study(slamtune.Data.from_table(path, "y"), "fixmatch", n_trials=1, steps=2)
        yield f"load a CSV of {row_count:,} x 20 (s)", measure_seconds(slamtune.Data.from_table, path, "y")
        yield f"predict on that CSV, {row_count:,} rows (s)", measure_seconds(result.predict, path)


def _measure_jpeg_loading(root: Path) -> Measurements:
    for label in range(2):
        image = Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50 + label)
        image.convert("RGB").save(root / f"{label}.jpg")
    for image_count in (1000, 10_000):
        directory = root / str(image_count)
        for index in range(image_count):
            parent = directory / (f"labeled/{index % 2}" if index < 20 else "unlabeled")
            parent.mkdir(parents=True, exist_ok=True)
            (parent / f"{index}.jpg").hardlink_to(root / f"{index % 2}.jpg")
        for attempt in ("first", "again"):
            seconds = measure_seconds(slamtune.Data.from_folder, directory)
            yield f"load {image_count:,} JPEGs of 640 x 480, {attempt} (s)", seconds
        result = run_temporary_study(slamtune.Data.from_folder(directory), "supervised", model="cnn", steps=1)
        yield f"predict on those {image_count:,} JPEGs (s)", measure_seconds(result.predict, directory)


def measure_augmentation(data_directory: Path) -> Measurements:
    """Time the strong augmentation of one FixMatch batch against a similar one in kornia."""
    x = torch.rand(448, 3, 32, 32)
    strong_augmentation = slamtune.Augment().build_augmentations(build_random_images(50, (32, 32, 3))).strong
    kornia_augmentation = torch.nn.Sequential(
        K.RandomAffine(30, (0.125, 0.125), (0.8, 1.25), 17, p=1),
        K.RandomBrightness((0.6, 1.4)),
        K.RandomContrast((0.6, 1.6)),
        K.RandomErasing(p=1),
    )
    yield "448 strong views, slamtune (ms)", 1000 * measure_seconds(strong_augmentation, x, repeats=15)
    yield "448 strong views, kornia (ms)", 1000 * measure_seconds(kornia_augmentation, x, repeats=15)


def measure_workers(data_directory: Path) -> Measurements:
    """Measure the throughput from the trials' timestamps, and the start-up time of the workers separately."""
    data = build_random_images(6000, (28, 28))
    tune = partial(slamtune.tune, data, "mixmatch", model="cnn", steps=600, progress=False)
    original_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for worker_count in (1, 2):
        n_trials = 3 * worker_count
        with tempfile.TemporaryDirectory() as directory:
            start = time.time()
            result = tune(
                n_trials=n_trials, workers=worker_count, directory=directory, pruner=optuna.pruners.NopPruner()
            )
            trials = result.study.trials
        first_start = min(trial.datetime_start.timestamp() for trial in trials if trial.datetime_start)
        last_end = max(trial.datetime_complete.timestamp() for trial in trials if trial.datetime_complete)
        yield f"trials a minute, {worker_count} single-threaded", 60 * n_trials / (last_end - first_start)
        yield f"seconds to the first trial, {worker_count} single-threaded", first_start - start
    torch.set_num_threads(original_threads)


def measure_storage(data_directory: Path) -> Measurements:
    """Time a trial of ten checkpoints that trains for only a few milliseconds, in studies of 100 and 1,000 trials."""
    with Postgres() as postgres, tempfile.TemporaryDirectory() as root:
        server = psutil.Process(postgres.pid)
        for backend, url in {"SQLite": None, "PostgreSQL": postgres.create_database()}.items():
            tune = partial(
                slamtune.tune,
                build_synthetic_data(),
                "fixmatch",
                steps=10,
                checkpoints=10,
                directory=Path(root, backend),
                storage=url,
                progress=False,
                pruner=slamtune.SlamPruner(keep=1, patience=None),
            )
            study = tune(n_trials=2).study
            for trial_count in (100, 1000):
                study.add_trials(study.trials[1:2] * (trial_count - len(study.trials)))
                tune(n_trials=trial_count + 2)  # warm-up
                start_cpu_seconds = _get_cpu_seconds(server)
                result = tune(n_trials=trial_count + 12)
                yield f"{backend}, a trial at {trial_count:,} trials (s)", result.trials["seconds"].tail(10).median()
                if url:
                    cpu_seconds = _get_cpu_seconds(server) - start_cpu_seconds
                    yield f"the PostgreSQL server's CPU time a trial at {trial_count:,} (s)", cpu_seconds / 10


def _get_cpu_seconds(process: psutil.Process) -> float:
    """Return the user and system time of `process` and of its terminated and running children."""
    return sum(process.cpu_times()[:4]) + sum(sum(child.cpu_times()[:2]) for child in process.children())


CASES = {
    "scoring": measure_scoring,
    "memory": measure_memory,
    "prediction": measure_prediction,
    "loading": measure_loading,
    "augmentation": measure_augmentation,
    "workers": measure_workers,
    "storage": measure_storage,
}


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    for case in args.cases:
        common.save_table(pd.DataFrame(CASES[case](args.data), columns=["measure", "value"]), args.out, f"cost-{case}")


if __name__ == "__main__":
    main()
