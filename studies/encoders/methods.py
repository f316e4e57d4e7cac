"""slamtune and the baselines. Each method returns its test predictions and extra columns for the runs table."""

import functools
import json
import os
import subprocess
import tempfile
import time
from itertools import batched
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import slamtune
from slamtune.encoders import caching
from studies import common
from studies.encoders import tasks

IMAGE_ENCODER = "vit_small_patch14_dinov2.lvd142m"
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_IMAGE_SIZE = 112
NEIGHBOR_COUNT = 10

type MethodOutput = tuple[np.ndarray, dict]


def run_slamtune(task: tasks.Task, *, cold_cache: bool = False, **options) -> MethodOutput:
    """Run a study. With `cold_cache` the cache starts empty, so the CPU time includes all decoding and encoding."""
    if task.name in tasks.TEXT_DATASETS:
        import sentence_transformers  # noqa: F401 (imports are not timed, here or for SetFit)
    start = time.process_time()
    with tempfile.TemporaryDirectory() as cache_directory, mock.patch.dict(os.environ):
        if cold_cache:
            os.environ["SLAMTUNE_CACHE"] = cache_directory
        result = common.run_temporary_study(build_data(task), **options)
    details = {"seconds": time.process_time() - start, "model": result.members["model"].iloc[0]}
    x_test = task.split.x_test
    with caching():  # the tasks of a dataset share their test samples
        return result.predict(list(x_test) if x_test.dtype == object else x_test), details


def build_data(task: tasks.Task) -> slamtune.Data:
    """Return the task's training set, from texts, image paths or pixels."""
    split = task.split
    if task.name in tasks.TEXT_DATASETS:
        return slamtune.Data.from_texts(split.x, split.y, unlabeled=-1)
    if split.x.dtype == object:
        table = pd.DataFrame({"path": split.x, "label": split.y})
        return slamtune.Data.from_table(table, "label", unlabeled=-1, images="path")
    return slamtune.Data.from_arrays(split.x, split.y, unlabeled=-1)


def run_logistic_regression(task: tasks.Task, features: np.ndarray) -> MethodOutput:
    """Fit on the labeled samples. `features` is the result of `load_features`."""
    indices = task.indices
    is_labeled = indices.y >= 0
    model = LogisticRegression(alpha=0.01, max_iter=1000).fit(features[indices.x[is_labeled]], indices.y[is_labeled])
    return model.predict(features[indices.x_test]), {}


def run_poisson_learning(task: tasks.Task, features: np.ndarray) -> MethodOutput:
    """Propagate the labels on a nearest-neighbor graph. It is transductive, so the graph includes the test samples."""
    import graphlearning

    indices = task.indices
    x = features[np.r_[indices.x, indices.x_test]]
    labeled_rows = np.flatnonzero(indices.y >= 0)
    distances = np.sqrt(np.maximum(2 - 2 * x @ x.T, 0))
    np.fill_diagonal(distances, 0)
    neighbors = distances.argsort(1)[:, : NEIGHBOR_COUNT + 1]
    neighbor_distances = np.take_along_axis(distances, neighbors, 1).astype(float) + 1e-6
    weights = graphlearning.weightmatrix.knn(None, NEIGHBOR_COUNT, knn_data=(neighbors, neighbor_distances))
    predictions = graphlearning.ssl.poisson(weights).fit_predict(labeled_rows, indices.y[labeled_rows])
    return predictions[len(indices.x) :], {}


def run_setfit(task: tasks.Task, python: Path) -> MethodOutput:
    """Train on the labeled texts in a subprocess of `python`, an interpreter that has SetFit."""
    split = task.split
    is_labeled = split.y >= 0
    job = {"model": TEXT_ENCODER, "texts": split.x[is_labeled], "labels": split.y[is_labeled], "test": split.x_test}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "job.json").write_text(json.dumps(job, default=np.ndarray.tolist))
        script = Path(__file__).resolve().with_name("setfit_peer.py")
        subprocess.run([python.absolute(), script], cwd=directory, check=True)
        output = json.loads(Path(directory, "predictions.json").read_text())
    return np.array(output["predictions"]), {"seconds": output["seconds"]}


@functools.cache
def load_features(name: str, image_size: int, data_directory: Path, cache_directory: Path) -> np.ndarray:
    """Return the L2-normalized features of a dataset's training and then test samples, computed without slamtune."""
    is_text = name in tasks.TEXT_DATASETS
    path = cache_directory / (f"{name}.npy" if is_text else f"{name}-{image_size}.npy")
    if not path.exists():
        dataset = tasks.load_dataset(name, data_directory)
        samples = [*dataset.x, *dataset.x_test]
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            features = _encode_texts(samples) if is_text else _encode_images(samples, image_size)
        np.save(path, normalize(features.float().numpy()))
    return np.load(path)


def _encode_texts(texts: list[str]) -> torch.Tensor:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(TEXT_ENCODER, device="cpu").encode(texts, convert_to_tensor=True)


def _encode_images(samples: list, image_size: int) -> torch.Tensor:
    """Encode images that are given as paths or as pixel arrays."""
    import timm

    network = timm.create_model(IMAGE_ENCODER, pretrained=True, num_classes=0, img_size=image_size).eval()
    data_config = timm.data.resolve_data_config({"input_size": (3, image_size, image_size)}, model=network)
    transform = timm.data.create_transform(**data_config)
    images = (Image.open(sample) if isinstance(sample, Path) else Image.fromarray(sample) for sample in samples)
    inputs = [transform(image.convert("RGB")) for image in images]
    return torch.cat([network(torch.stack(batch)) for batch in batched(inputs, 16, strict=False)])
