"""The time of a training step against semilearn, with the same network, batches, augmentations and threads.

slamtune's confidence threshold is 0, so that it skips no strongly augmented sample. Each figure is the median step
time after warm-up, and the two libraries run alternately.
"""

import json
import math
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.utils.flop_counter import FlopCounterMode

import slamtune
from slamtune.algorithms import LEARNERS, Algorithm
from slamtune.algorithms.base import build_trainer
from slamtune.training import Trainer
from studies import common, datasets

DATASETS_BY_MODEL = {"wrn-28-2": "cifar10", "cnn": "mnist"}
PRECISIONS = {"bfloat16": torch.bfloat16, "float32": torch.float32}


def create_trainer(data: slamtune.Data, name: str, model: str, steps: int, device: str, precision: str) -> Trainer:
    """Return a trainer of the algorithm `name`, with its published hyperparameters and no confidence threshold."""
    learner_class = LEARNERS[name]
    overrides = {"threshold": 0.0} if "threshold" in learner_class.get_hyperparameters() else {}
    algorithm = learner_class(**overrides)
    assert isinstance(algorithm, Algorithm), f"{name} does not train a network"
    study = slamtune.Objective(data, name, model=model, steps=steps, device=device, precision=precision).build_context()
    resources = study.get_resources(study.config.build_trial_spec(algorithm))
    trainer = build_trainer(algorithm, replace(resources.fit_context, seed=0))
    assert isinstance(trainer, Trainer)
    return trainer


def measure_slamtune_step(trainer: Trainer) -> float:
    """Return the median seconds of a step. On CUDA it times checkpoints, because steps do not synchronize."""
    if trainer.sampler.device.type == "cuda":
        timestamps = [time.perf_counter() for _ in trainer.run_training(checkpoints=4)]
        return float(np.median(np.diff(timestamps))) * 4 / trainer.steps
    timestamps = []
    list(trainer.run_training(checkpoints=1, on_step=lambda step: timestamps.append(time.perf_counter())))
    return float(np.median(np.diff(timestamps)[1:]))


def measure_semilearn_step(peer_process: subprocess.Popen, request: dict) -> float:
    """Send `request` to the process that runs peer.py, and return the median seconds of a step."""
    assert peer_process.stdout is not None
    print(json.dumps(request), file=peer_process.stdin, flush=True)
    response = next(line for line in peer_process.stdout if line.startswith("seconds"))
    return float(np.median(json.loads(response.removeprefix("seconds"))[1:]))


def count_flops(trainer: Trainer) -> int:
    """Return the number of floating-point operations in all steps of `trainer`."""
    with FlopCounterMode(display=False) as counter:
        list(trainer.run_training(checkpoints=1))
    return counter.get_total_flops()


def measure_peak_flops(dtype: torch.dtype, device: str) -> float:
    """Return the FLOP/s of a large matrix product, by torch.mm or as a 1x1 convolution, whichever is faster."""
    matrix = torch.randn(2048, 2048, device=device).to(dtype)
    image = matrix.view(2, 32, 32, 2048).permute(0, 3, 1, 2)
    min_seconds = math.inf
    for multiply in [lambda: matrix @ matrix, lambda: torch.conv2d(image, matrix[:, :, None, None])] * 8:
        start = time.perf_counter()
        multiply()[0, 0].sum().item()  # synchronizes the device
        min_seconds = min(min_seconds, time.perf_counter() - start)
    return 2 * 2048**3 / min_seconds


def get_step_count(model: str, device: str) -> int:
    if device == "cuda":
        return 200
    return 60 if model == "cnn" else 6


def compare_algorithms(
    args: Namespace, model: str, peer_process: subprocess.Popen, peak_flops: dict[str, float]
) -> Iterator[dict]:
    """Yield the step times of each of `args.algorithms` on `model`. `peak_flops` is by precision."""
    split = datasets.hide_labels(datasets.load_dataset(DATASETS_BY_MODEL[model], args.data), 25, seed=0)
    data = slamtune.Data.from_arrays(split.x, split.y)
    steps = get_step_count(model, args.device)
    with tempfile.TemporaryDirectory() as directory:
        arrays_path = Path(directory, "arrays.npz")
        np.savez(arrays_path, x=split.x, y=split.y)
        for name in args.algorithms:
            request = {
                "algorithm": name,
                "model": model,
                "steps": steps,
                "batch_size": 64,
                "unlabeled_ratio": LEARNERS[name].get_hyperparameters()["unlabeled_ratio"].default,
                "arrays_path": str(arrays_path),
                "threads": args.threads,
                "device": args.device,
            }
            semilearn_seconds = measure_semilearn_step(peer_process, request)
            step_flops = count_flops(create_trainer(data, name, model, 1, args.device, "auto"))
            row = {"model": model, "algorithm": name, "semilearn_ms": 1000 * semilearn_seconds}
            for precision in PRECISIONS:
                seconds = measure_slamtune_step(create_trainer(data, name, model, steps, args.device, precision))
                row[f"{precision}_ms"] = 1000 * seconds
                row[f"{precision}_ratio"] = semilearn_seconds / seconds
                row[f"{precision}_share_of_peak"] = step_flops / seconds / peak_flops[precision]
            yield row


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--peer", default=".venv-peer/bin/python", help="an interpreter that has semilearn")
    parser.add_argument("--algorithms", nargs="+", default=["fixmatch", "mixmatch", "remixmatch"])
    parser.add_argument("--models", nargs="+", default=list(DATASETS_BY_MODEL))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu", help="with cuda, semilearn uses loader workers and mixed precision")
    parser.add_argument("--name", default="steps", help="name of the CSV file")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    peak_flops = {precision: measure_peak_flops(dtype, args.device) for precision, dtype in PRECISIONS.items()}
    print({precision: f"{flops / 1e9:.0f} GFLOP/s" for precision, flops in peak_flops.items()})
    command = [args.peer, "-W", "ignore", "-m", "studies.speed.peer"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer_process:
        rows = [row for model in args.models for row in compare_algorithms(args, model, peer_process, peak_flops)]
    table = pd.DataFrame(rows)
    common.save_table(table, args.out, args.name)
    print("Geometric means:", np.exp(np.log(table.filter(like="ratio")).mean()).round(2).to_dict())


if __name__ == "__main__":
    main()
