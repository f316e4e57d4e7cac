"""A library call leaves the process-wide state of its caller unchanged."""

import csv
import gc
import importlib
import logging
import os
import random
import signal
import sys
import threading
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import sklearn
import threadpoolctl
import torch
from huggingface_hub.utils import are_progress_bars_disabled
from PIL import Image
from transformers.utils import logging as transformers_logging

import slamtune
from tests.helpers import generate_blobs, generate_stripes
from tests.tiny_models import generate_sentences, save_text_model, save_timm_model

# slamtune imports these lazily, and importing them sets their own warnings filters and logging levels.
LAZY_IMPORTS = ["scipy.special", "sentence_transformers", "sqlalchemy", "urllib3"]


def get_process_state():
    named_loggers = [logger for logger in logging.root.manager.loggerDict.values() if hasattr(logger, "level")]
    loggers = [logging.root, *named_loggers]
    return {
        "torch threads": torch.get_num_threads(),
        "thread pools": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "torch modes": (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_default_dtype()),
        "torch determinism": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
        "torch precision": (torch.backends.cudnn.conv.fp32_precision, torch.get_float32_matmul_precision()),
        "torch seed": torch.get_rng_state().tolist(),
        "numpy seed": repr(np.random.get_state()),  # noqa: NPY002
        "python seed": random.getstate(),
        "numpy errors": np.geterr(),
        "scikit-learn": sklearn.get_config(),
        "logging levels": {logger.name: logger.level for logger in loggers if logger.level},
        "root log handlers": list(logging.root.handlers),
        "progress bars": (transformers_logging.is_progress_bar_enabled(), are_progress_bars_disabled()),
        "warnings filters": list(warnings.filters),
        "signal handlers": {number: signal.getsignal(number) for number in signal.Signals},
        "environment": dict(os.environ),
        "working directory": Path.cwd(),
        "sys.path": list(sys.path),
        "streams": (sys.stdout, sys.stderr, sys.excepthook),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),  # rcParams.items() would resolve the backend
        "limits": (csv.field_size_limit(), Image.MAX_IMAGE_PIXELS, sys.getrecursionlimit(), gc.isenabled()),
        "threads": set(threading.enumerate()),
    }


def create_table_case():
    x, y, _ = generate_blobs(60)
    np.savetxt("table.csv", np.column_stack([x, y]), "%g", ",", header="a,b,c,d,e,label", comments="")
    return lambda: slamtune.Data.from_table("table.csv", "label", unlabeled=-1), "table.csv", {"n_trials": 3}


def create_scratch_case():
    x, y, _ = generate_stripes(20)
    return lambda: slamtune.Data.from_arrays(x, y), x, {"n_trials": 1, "steps": 2, "checkpoints": 1}


def create_image_encoder_case():
    x, y, _ = generate_stripes(20)
    return lambda: slamtune.Data.from_arrays(x, y), x, {"n_trials": 1, "model": save_timm_model(Path("vit"))}


def create_text_encoder_case():
    texts, y, _ = generate_sentences(30)
    options = {"n_trials": 2, "model": ["tfidf", save_text_model(Path("bert"))]}
    return lambda: slamtune.Data.from_texts(texts, y), texts, options


@pytest.fixture
def two_torch_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize(
    "create_case", [create_table_case, create_scratch_case, create_image_encoder_case, create_text_encoder_case]
)
def test_tune_predict_and_report_leave_the_process_state_unchanged(create_case, two_torch_threads):
    read_data, samples, options = create_case()
    for module_name in LAZY_IMPORTS:
        importlib.import_module(module_name)
    expected = get_process_state()
    data = read_data()
    slamtune.tune(data, directory="study", device="cpu", **options)
    result = slamtune.load("study")
    result.predict(samples)
    result.report("report.html", data)
    result.plot()
    actual = get_process_state()
    assert {name: (expected[name], actual[name]) for name in expected if actual[name] != expected[name]} == {}
