"""Small data sets that any correct model learns in a few steps, and functions that run slamtune on them."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import slamtune
from slamtune.algorithms.registry import BUILTIN_LEARNERS

ALGORITHMS = {name: cls for name, cls in BUILTIN_LEARNERS.items() if cls.trains_network and not cls.fine_tunes}
CLASSICAL = {name: cls for name, cls in BUILTIN_LEARNERS.items() if not cls.trains_network}
ROOT = Path(__file__).parent.parent
CLUSTER_CENTERS = 4 * np.eye(3, 5)


def hide_labels(true_labels, labels_per_class=4):
    """Return the labels with -1 in place of all but the first `labels_per_class` of each class."""
    y = np.full(len(true_labels), -1)
    for label in np.unique(true_labels):
        y[np.flatnonzero(true_labels == label)[:labels_per_class]] = label
    return y


def generate_blobs(sample_count=150, seed=0):
    """Return features from three Gaussian clusters, their mostly hidden labels, and their true labels."""
    true_labels = np.arange(sample_count) % 3
    x = CLUSTER_CENTERS[true_labels] + 0.6 * np.random.default_rng(seed).normal(size=(sample_count, 5))
    return x.astype(np.float32), hide_labels(true_labels), true_labels


def generate_stripes(sample_count=60, height=8, width=8, seed=0):
    """Return grayscale images of horizontal or vertical stripes, their mostly hidden labels, and their true labels."""
    true_labels = np.arange(sample_count) % 2
    patterns = np.indices((height, width)) // 2 % 2
    x = 40 + 150 * patterns[true_labels] + np.random.default_rng(seed).integers(0, 40, (sample_count, height, width))
    return x.astype(np.uint8), hide_labels(true_labels), true_labels


def build_linear_layer(weight):
    """Return a linear layer with the given weight matrix and no bias."""
    weight = torch.as_tensor(weight, dtype=torch.float32)
    layer = nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = weight
    return layer


def run_short_study(data, *args, **options):
    """Call `slamtune.tune`, by default for two 20-step FixMatch trials on the CPU, in the directory "study"."""
    defaults = {"algorithm": "fixmatch", "n_trials": 2, "steps": 20, "checkpoints": 4, "directory": "study"}
    if args:
        del defaults["algorithm"]
    return slamtune.tune(data, *args, **defaults | {"progress": False, "device": "cpu"} | options)


def have_equal_weights(first, second):
    """Return whether two modules have identical state dicts."""
    first_state = first.state_dict()
    second_state = second.state_dict()
    return first_state.keys() == second_state.keys() and all(
        torch.equal(tensor, second_state[name]) for name, tensor in first_state.items()
    )


def start_python(*arguments, **options):
    """Start a Python process that imports this checkout. `options` go to `subprocess.Popen`."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, text=True, **options)


def run_python(*arguments):
    """Run a Python process, assert that it succeeds, and return its standard output."""
    process = start_python(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    stdout, stderr = process.communicate(timeout=600)
    assert process.returncode == 0, stderr
    return stdout


def wait_until(condition, timeout=120):
    """Poll `condition` for at most `timeout` seconds, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} seconds"
        time.sleep(0.05)
    return value
