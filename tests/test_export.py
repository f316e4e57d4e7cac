"""Exported models, run in a process that can import only what their requirements file lists."""

import ast
import json
import logging
import re
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.onnx._internal.exporter import _onnx_program

from slamtune import Data, InputError
from slamtune.algorithms import Problem
from slamtune.algorithms.classical.layers import Layer
from slamtune.algorithms.classical.propagation import NeighborVote
from slamtune.encoders import Encoder
from slamtune.encoders.tfidf import TfidfEncoder
from slamtune.evaluation.predictor import AveragingPredictor
from slamtune.export import export_predictor
from tests.helpers import CLASSICAL, ROOT, generate_blobs, generate_stripes, run_python, run_short_study, start_python
from tests.tiny_models import generate_sentences, save_text_model

PRELUDE = """
import runpy, sys
sys.modules.update(dict.fromkeys({blocked}))
"""
RUN_SCRIPT = """
sys.path.insert(0, "served")
runpy.run_path("served/predict.py", run_name="__main__")
"""
OPTIONAL_IMPORTS = {"pandas": "pandas", "PIL": "pillow", "tokenizers": "tokenizers", "pyarrow": "pyarrow"}


def read_requirements():
    lines = Path("served/requirements.txt").read_text().splitlines()
    return {re.split("[=>]", line)[0].lower(): line for line in lines if not line.startswith("#")}


def build_prelude():
    unlisted = [module for module, distribution in OPTIONAL_IMPORTS.items() if distribution not in read_requirements()]
    return PRELUDE.format(blocked=["torch", "slamtune", "sklearn", "scipy", "transformers", "psutil", *unlisted])


def run_script(*arguments):
    return [json.loads(line) for line in run_python("-c", build_prelude() + RUN_SCRIPT, *arguments).splitlines()]


def assert_export_matches(predictor, source, x=None, exact=False):
    export_predictor(predictor, "served", exact=exact)
    rows = run_script(source)
    expected = predictor.predict_proba(source if x is None else x)
    np.testing.assert_allclose([row["probabilities"] for row in rows], expected, atol=1e-3)
    assert [row["prediction"] for row in rows] == [predictor.classes[index] for index in expected.argmax(1)]
    assert np.ptp(expected, axis=0).max() > 0.01
    return rows


def test_table_of_every_column_type_with_every_learner(capsys):
    x, y, truth = generate_blobs()
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(150) * 7 % 150 * 131 + truth, unit="h")
    table = pd.DataFrame({"a": x[:, 0], "b": np.where(x[:, 1] < -0.5, np.nan, x[:, 1]), "day": days})
    table = table.assign(soil=np.array(["Löss", "clay", None])[truth], wait=pd.to_timedelta(x[:, 2].round(2) + 3, "m"))
    table = table.assign(id=[f"{row:04}" for row in range(150)], y=np.array(["=oak", "榆", "fir", ""])[y])
    table.to_csv("table.csv", index=False)
    result = run_short_study(Data.from_table("table.csv", "y"), [*CLASSICAL, "fixmatch"], n_trials=len(CLASSICAL) + 1)
    predictor = result.ensemble(len(CLASSICAL) + 1)
    rows = assert_export_matches(predictor, "table.csv", exact=True)
    assert [row["id"] for row in rows] == table["id"].tolist()
    assert "agreement" not in capsys.readouterr().err

    export_predictor(predictor, "served")
    assert re.search(r"agreement with the model is \d+\.\d% of \d+ predictions", capsys.readouterr().err)
    assert np.mean([row["prediction"] for row in run_script("table.csv")] == predictor.predict("table.csv")) > 0.97
    contents = b"".join(path.read_bytes() for path in Path("served").rglob("*.*") if path.suffix != ".pyc")
    assert str(ROOT).encode() not in contents
    assert b'"clay"' not in contents


@pytest.mark.parametrize("kind", ["images", "signals"])
def test_array_predictions_match(kind):
    x, y, _ = generate_stripes(sample_count=257)
    np.save("x.npy", x)
    rows = assert_export_matches(run_short_study(Data.from_arrays(x, y, kind=kind), n_trials=1), "x.npy", x)
    assert [row["id"] for row in rows] == list(range(257))
    assert "pandas" not in read_requirements()


def test_image_encoder_predictions_match(offline_timm):
    for row, (image, label) in enumerate(zip(*generate_stripes(sample_count=20)[:2], strict=True)):
        directory = Path("photos", "unlabeled" if label < 0 else f"labeled/{label}")
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).resize((300 + row, 260)).convert("RGB").save(directory / f"{row}.jpg")
    options = {"model": "timm:test_vit.r160_in1k", "precision": "float32"}
    result = run_short_study(Data.from_folder("photos"), ["linear", "kernel"], **options)
    rows = assert_export_matches(result, "photos/unlabeled", exact=True)
    assert [row["file"] for row in rows] == sorted(map(str, Path("photos/unlabeled").iterdir()))


def test_texts_and_other_columns_with_external_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(_onnx_program, "_LARGE_MODEL_THRESHOLD", 0)
    texts, y, _ = generate_sentences()
    table = pd.DataFrame({"text": ["", " ".join(texts[:9]), *texts[2:]], "shop": list("ab") * 75, "y": y})
    table.to_csv("table.csv", index=False)
    options = {"model": [save_text_model(tmp_path / "bert"), "tfidf", "columns"], "precision": "float32", "n_trials": 3}
    predictor = run_short_study(Data.from_table("table.csv", "y", unlabeled=-1), "linear", **options).ensemble(3)
    assert_export_matches(predictor, "table.csv")
    assert len(list(Path("served").glob("*.onnx.data"))) == 2
    assert read_requirements()["tokenizers"] == f"tokenizers=={metadata.version('tokenizers')}"


def test_removed_terms_are_reported(capsys):
    texts, y, _ = generate_sentences()
    texts[20:22] = [f"{text} card 5500001111222233" for text in texts[20:22]]
    run_short_study(Data.from_texts(texts, y), "linear", model="tfidf", n_trials=1).export("served")
    assert "lacks 2 rare terms" in capsys.readouterr().err  # the number, and its bigram
    assert b"5500001111222233" not in Path("served/model.json").read_bytes()


def test_exports_import_as_packages_and_as_a_module(features):
    level = logging.getLogger("torch.onnx").level
    run_short_study(features, "linear", n_trials=1).export("served")
    assert logging.getLogger("torch.onnx").level == level
    x, y, _ = generate_blobs()
    narrow = Data.from_arrays(x[:, :3], np.array([*"abc", None])[y])
    run_short_study(narrow, "linear", directory="other").export("second")
    code = """
import served, second
from served.predict import predict
sys.path.insert(0, "second")
import predict as module
print([predict([[0, 4, 0, 0, 0]]), served.classes, second.predict([[0, 0, 4]]), module.predict([[4, 0, 0]])])
"""
    assert ast.literal_eval(run_python("-c", build_prelude() + code)) == [[1], [0, 1, 2], ["c"], ["a"]]

    np.save("narrow.npy", x[:, :3])
    process = start_python("served/predict.py", "narrow.npy", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    output, error = process.communicate()
    assert (process.returncode, output) == (2, "")
    assert error.startswith("Error: x has shape (150, 3)")


class NearestCentroid(Layer):
    def forward(self, x):
        return -(x[None, :, None] - self.centroids[:, None]).square().sum(3)


class BranchingLayer(NearestCentroid):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class FixedBatchLayer(NearestCentroid):
    def forward(self, x):
        return super().forward(torch.stack([row.abs() for row in x]))


class ReshapingLayer(NearestCentroid):
    def forward(self, x):
        return super().forward(x.reshape(len(x), 5))


class SampleStoringLayer(NearestCentroid):
    stores_samples = True


class Negation(Layer):
    def forward(self, x):
        return -x


@dataclass(eq=False, kw_only=True)
class NegatedPropagation(CLASSICAL["propagation"]):
    """Propagation whose built-in layer receives the output of a custom one."""

    name = "negated-propagation"
    layers = (Negation, NeighborVote)

    def solve(self, problem, seed):
        (vote,) = super().solve(problem, seed)
        return [Negation(), NeighborVote(**vote.state_dict() | {"basis": -vote.basis})]


class CustomVote(NeighborVote):
    pass


class CustomEncoder(Encoder):
    pass


class CustomTfIdf(TfidfEncoder):
    pass


def build_predictor(data, model):
    return AveragingPredictor([model.eval()], data.preprocessor, data.classes, "cpu")


def build_layer_predictor(data, layer_type):
    """Return a predictor whose last layer is a `layer_type` with arbitrary centroids."""
    model = CLASSICAL["linear"]().fit_problem(Problem(data), 0)
    model.members[1] = layer_type(centroids=torch.eye(3, 5).expand(5, 3, 5))
    return build_predictor(data, model)


@pytest.mark.parametrize(("layer_type", "exact"), [(ReshapingLayer, False), (SampleStoringLayer, True)])
def test_custom_layer_predictions_match(features, layer_type, exact):
    x = generate_blobs()[0]
    np.save("x.npy", x)
    assert_export_matches(build_layer_predictor(features, layer_type), "x.npy", x, exact=exact)


@pytest.mark.parametrize("layer_type", [BranchingLayer, FixedBatchLayer])
def test_layer_that_torch_cannot_export_is_named(features, layer_type):
    with pytest.raises(InputError, match=f"Cannot export {layer_type.__name__} to ONNX"):
        export_predictor(build_layer_predictor(features, layer_type), "served")
    assert not Path("served").exists()


def test_default_export_refuses_custom_layer_that_stores_samples(features):
    with pytest.raises(InputError, match=r"SampleStoringLayer stores training samples.*exact=True"):
        export_predictor(build_layer_predictor(features, SampleStoringLayer), "served")
    model = CLASSICAL["propagation"]().fit_problem(Problem(features), 0)
    model.members[1] = CustomVote(**model.members[1].state_dict())
    with pytest.raises(InputError, match="CustomVote stores training samples"):
        export_predictor(build_predictor(features, model), "served")


def test_a_row_storing_layer_after_a_custom_layer_exports_only_exactly(features):
    predictor = build_predictor(features, NegatedPropagation().fit_problem(Problem(features), 0))
    with pytest.raises(InputError, match=r"NeighborVote stores training samples and is not .* first layer.*exact=True"):
        export_predictor(predictor, "served")
    assert not Path("served").exists()
    x = generate_blobs()[0]
    np.save("x.npy", x)
    assert_export_matches(predictor, "x.npy", x, exact=True)


@pytest.mark.parametrize("encoder_type", [CustomEncoder, CustomTfIdf])
def test_custom_text_encoder_is_named(encoder_type):
    encoder = encoder_type({"terms": [], "groups": [], "width": 4})
    predictor = build_predictor(Data.from_texts(*generate_sentences()[:2]), nn.Sequential(encoder, nn.Linear(4, 3)))
    with pytest.raises(InputError, match=f"Cannot export the encoder {encoder_type.__name__}"):
        export_predictor(predictor, "served")
