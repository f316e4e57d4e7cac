"""Regression test: seeded studies give the trials, ensemble weights and probabilities in seeded_scores.json.

The default tolerance allows for the rounding of another CPU. On the machine that wrote the file,
`SLAMTUNE_TEST_EXACT=1 pytest tests/test_seeded_scores.py` compares bit for bit.
After an intended change, `python -m tests.test_seeded_scores` writes the file again.
"""

import contextlib
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import slamtune
from slamtune import Data
from tests.tiny_models import generate_sentences, save_timm_model

EXPECTED_PATH = Path(__file__).with_name("seeded_scores.json")
TOLERANCE = 0 if os.environ.get("SLAMTUNE_TEST_EXACT") else 2e-3
LABEL_COUNT = 18
CLASSICAL_LEARNERS = [
    "linear",
    "random-forest",
    "extra-trees",
    "kernel",
    "mixture",
    "propagation",
    "smoothed-linear",
    "smoothed-trees",
]
LOSSES = [
    "fixmatch",
    "mixmatch",
    "remixmatch",
    "flexmatch",
    "freematch",
    "softmatch",
    "pseudo-label",
    "mean-teacher",
    "supervised",
]
TINY_VIT = {"img_size": 32, "embed_dim": 12, "depth": 1, "num_heads": 2}


def generate_samples(*shape):
    """Return 60 samples of three overlapping classes in the ratio 3:2:1, and their labels, mostly -1."""
    generator = np.random.default_rng(0)
    labels = np.tile([0, 1, 0, 2, 0, 1], 10)
    samples = generator.normal(size=(3, *shape))[labels] + generator.normal(size=(len(labels), *shape))
    labels[LABEL_COUNT:] = -1
    return samples.astype(np.float32), labels


def create_features():
    x, y = generate_samples(5)
    return Data.from_arrays(x, y), x[-3:]


def create_table():
    x, y = generate_samples(5)
    table = pd.DataFrame(x[:, :4].round(2)).add_prefix("feature_")
    table.loc[::7, "feature_0"] = np.nan
    table["soil"] = np.where(x[:, 4] > 0, "clay", "sand")
    return Data.from_table(table.assign(species=np.array(["oak", "elm", "fir", None])[y]), "species"), table[-3:]


def create_images():
    x, y = generate_samples(8, 8, 3)
    x = np.clip(128 + 40 * x, 0, 255).astype(np.uint8)
    return Data.from_arrays(x, y), x[-3:]


def create_signals():
    x, y = generate_samples(2, 32)
    return Data.from_arrays(x, y, kind="signals"), x[-3:]


def create_texts():
    texts, labels, _ = generate_sentences(48)
    return Data.from_texts(texts, labels), ["apple saw", "the cat and my drill", "some new fig"]


def build_network(n_classes):
    return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, n_classes))


# The name of each study, its data function, and its arguments to `tune`.
STUDIES = {
    "default-table": (create_table, {"n_trials": 17}),
    "classical": (create_features, {"algorithm": CLASSICAL_LEARNERS, "n_trials": 10}),
    "losses-on-features": (create_features, {"algorithm": LOSSES, "n_trials": 9}),
    "losses-on-images": (create_images, {"algorithm": LOSSES, "model": "cnn", "n_trials": 9}),
    "balanced": (create_features, {"algorithm": ["linear", "kernel", "fixmatch"], "balanced": True, "n_trials": 3}),
    "user-network": (create_features, {"algorithm": "freematch", "model": build_network}),
    "signals": (create_signals, {}),
    "published": (create_images, {"algorithm": "fixmatch", "model": "wrn-10-1", "recipe": "published", "n_trials": 1}),
    "tfidf": (create_texts, {"model": "tfidf", "n_trials": 3}),
    "frozen": (create_images, {"model": "local-dir:vit", "frozen": True, "n_trials": 3}),
    "fine-tuned": (create_images, {"algorithm": "fixmatch", "model": "local-dir:vit", "frozen": False, "n_trials": 1}),
}


def run_study(name):
    """Run a study in the working directory, and return its results as a flat mapping of strings and numbers."""
    create_data, options = STUDIES[name]
    data, samples = create_data()
    if options.get("model") == "local-dir:vit":
        save_timm_model(Path("vit"), arguments=TINY_VIT)
    options = {"n_trials": 2, "steps": 4, "checkpoints": 2} | options
    result = slamtune.tune(
        data, directory=name, device="cpu", precision="float32", workers=1, progress=False, **options
    )
    values = {}
    for trial in slamtune.load_study(name).trials:
        values[f"trial {trial.number} state"] = trial.state.name
        values |= {f"trial {trial.number} {key}": value for key, value in sorted(trial.params.items())}
    for number, row in result.trials.set_index("trial").iterrows():
        values[f"trial {number} algorithm"] = row["algorithm"]
        values[f"trial {number} score"] = row["score"]
    for number, weight in result.members.set_index("trial")["weight"].items():
        values[f"trial {number} ensemble weight"] = weight
    if result.estimate is not None:
        values |= {f"estimate {key}": getattr(result.estimate, key) for key in ("accuracy", "low", "high")}
    for index, probability in np.ndenumerate(result.predict_proba(samples)):
        values[f"probability {index}"] = float(probability)
    return values


@pytest.mark.parametrize("name", STUDIES)
def test_seeded_study_matches_recorded_values(name):
    expected = json.loads(EXPECTED_PATH.read_text())[name]
    values = run_study(name)
    assert values.keys() == expected.keys()
    for key, value in expected.items():
        if isinstance(value, float):
            assert values[key] == pytest.approx(value, rel=TOLERANCE, abs=TOLERANCE), key
        else:
            assert values[key] == value, key


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ["SLAMTUNE_CACHE"] = str(Path(directory, ".cache"))
        results = {name: run_study(name) for name in STUDIES}
    EXPECTED_PATH.write_text(json.dumps(results, indent=0, sort_keys=True) + "\n")
