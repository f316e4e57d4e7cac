"""Encoders that a user defines and registers in a module outside the package."""

import io
import json
import runpy
import subprocess
from pathlib import Path

import cloudpickle
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from slamtune import Data, InputError
from slamtune.config.arguments import TrialArguments
from slamtune.config.models import match_resolution
from slamtune.config.planner import StudyPlanner
from slamtune.encoders import Encoder, EncoderSpec, create_encoder, get_encoder_spec, register_encoder, registry
from slamtune.encoders.registry import check_encoder, restore_encoder
from slamtune.training import Hardware
from tests.helpers import generate_stripes, run_python, run_short_study, start_python
from tests.tiny_models import generate_sentences

PLUGIN_SOURCE = '''
from collections import Counter

import numpy as np
import torch

from slamtune.encoders import Encoder
from slamtune.encoders import EncoderSpec
from slamtune.encoders import register_encoder


class WordCounts(Encoder):
    """Learns a vocabulary, and returns NumPy integers."""

    def fit(self, data, rows):
        counts = Counter(" ".join(data.inputs(rows).texts).split())
        self.config["vocabulary"] = [word for word, _ in counts.most_common(100)]
        super().fit(data, rows)

    def embed(self, inputs):
        return np.array([[text.split().count(word) for word in self.config["vocabulary"]] for text in inputs])


class RandomFilters(Encoder):
    """Has weights, which only the stored state dict can reproduce."""

    def __init__(self, config):
        super().__init__(config)
        self.convolution = torch.nn.Conv2d(1, 16, 3)

    def embed(self, inputs):
        return self.convolution(inputs).relu().mean((2, 3))


register_encoder(EncoderSpec("word-counts", WordCounts, "texts"))
register_encoder(EncoderSpec("random-filters", RandomFilters, "images", resolution=96))
'''
LOAD_SCRIPT = """
import json, runpy
import numpy as np
import slamtune

messages = {}
for name in ("word-counts", "random-filters"):
    try:
        slamtune.load(name)
    except slamtune.InputError as error:
        messages[name] = str(error)
runpy.run_path("plugin.py")
for name in messages:
    x = np.load(f"{name}.npy")
    np.save(f"{name}-loaded.npy", slamtune.load(name).predict_proba(x.tolist() if name == "word-counts" else x))
print(json.dumps(messages))
"""
CPU = Hardware.from_arguments("cpu", "float32")
TEXTS, TEXT_LABELS, TRUE_TOPICS = generate_sentences()
TEXT_DATA = Data.from_texts(TEXTS, TEXT_LABELS)
PIXELS, _, TRUE_ORIENTATIONS = generate_stripes(seed=1)


class TextLength(Encoder):
    def embed(self, inputs):
        return torch.tensor([[len(text), text.count(" ")] for text in inputs])


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    """Run the user's module against a copy of the registry, and return its globals."""
    monkeypatch.setattr(registry, "_SPECS", {spec.name: spec for spec in registry.BUILT_IN_SPECS})
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    return runpy.run_path("plugin.py")


def test_studies_train_and_load_in_new_process_only_after_import(images):
    cases = [("word-counts", TEXT_DATA, TEXTS, TRUE_TOPICS), ("random-filters", images, PIXELS, TRUE_ORIENTATIONS)]
    expected = {}
    for name, data, x, labels in cases:
        result = run_short_study(data, "auto", model=name, directory=name)
        assert np.mean(result.predict(x) == labels) > 0.9
        expected[name] = result.predict_proba(x)
        np.save(f"{name}.npy", x)

    messages = json.loads(run_python("-c", LOAD_SCRIPT))
    for name, probabilities in expected.items():
        assert f"custom encoder {name!r}" in messages[name]
        assert "Import the module that calls register_encoder" in messages[name]
        np.testing.assert_allclose(np.load(f"{name}-loaded.npy"), probabilities, atol=1e-6)


def test_custom_encoder_works_in_worker_processes():
    result = run_short_study(TEXT_DATA, "auto", model="word-counts", workers=2, n_trials=4)
    assert len(result.trials) == 4
    assert np.mean(result.predict(TEXTS) == TRUE_TOPICS) > 0.9


def test_predict_command_loads_study_only_with_plugin_option():
    result = run_short_study(TEXT_DATA, "linear", model="word-counts", n_trials=1)
    Path("texts.txt").write_text("\n".join(TEXTS))
    process = start_python("-m", "slamtune", "predict", "study", "texts.txt", stderr=subprocess.PIPE)
    assert "--plugin" in process.communicate(timeout=300)[1]
    assert process.returncode != 0

    output = run_python("-m", "slamtune", "--plugin", "plugin", "predict", "study", "texts.txt")
    assert pd.read_csv(io.StringIO(output))["prediction"].tolist() == result.predict(TEXTS).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": False}, "'random-filters' is always frozen"),
        ({"algorithm": ["linear", "fine-tuning"]}, "fine-tuning .* timm"),
    ],
)
def test_fine_tuning_of_custom_encoder_is_refused(images, options, message):
    with pytest.raises(InputError, match=message):
        run_short_study(images, model="random-filters", **options)


@pytest.mark.parametrize("model", ["random-filters", ["random-filters"]], ids=["name", "list"])
def test_custom_encoder_stays_frozen_on_cuda(images, model):
    """A timm network is fine-tuned on CUDA if it is the only model, and gets a fine-tuning trial if it is in a list."""
    config = StudyPlanner(TrialArguments(images, model=model, device="cuda")).build_config()
    assert not config.on_cpu
    assert config.frozen
    assert "fine-tuning" not in config.algorithm
    assert {params["algorithm"] for params in config.initial_trials} == set(config.algorithm)


def test_custom_encoder_is_searched_with_built_in_encoders_on_table():
    table = pd.DataFrame({"text": TEXTS, "shop": list("ab") * 75, "topic": TEXT_LABELS})
    data = Data.from_table(table, "topic")
    features = create_encoder("word-counts", data, CPU).encode(data).samples
    assert (features[:2, -2:] > 0).tolist() == [[1, 0], [0, 1]]  # the one-hot shop
    result = run_short_study(data, "auto", model=["word-counts", "tfidf", "columns"], n_trials=3)
    assert set(result.trials["model"]) == {"word-counts", "tfidf", "columns"}
    assert np.mean(result.predict(table) == TRUE_TOPICS) > 0.9


def test_custom_image_encoder_supports_augmentation_and_active_learning(images):
    result = run_short_study(images, model="random-filters", augment="flip", steps=60)
    assert np.mean(result.predict(PIXELS) == TRUE_ORIENTATIONS) > 0.9
    assert len(result.to_label(3)) == 3


def test_custom_image_encoder_exports(images):
    result = run_short_study(images, "linear", model="random-filters", n_trials=1)
    result.export("exported", exact=True)
    x = images.inputs(np.arange(5)).numpy()
    [probabilities] = onnxruntime.InferenceSession("exported/model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(probabilities, result.predict_proba(images.samples[:5, ..., 0]), atol=1e-4)


def test_export_of_custom_text_encoder_is_refused():
    result = run_short_study(TEXT_DATA, "linear", model="word-counts", n_trials=1)
    with pytest.raises(InputError, match="WordCounts"):
        result.export("exported")


def test_export_of_untraceable_image_encoder_is_refused(images):
    class NumpyRowMeans(Encoder):
        def embed(self, inputs):
            return np.array(inputs.tolist()).mean((1, 3))

    register_encoder(EncoderSpec("row-means", NumpyRowMeans, "images"))
    result = run_short_study(images, "linear", model="row-means", n_trials=1)
    with pytest.raises(InputError, match="NumpyRowMeans"):
        result.export("exported")


def test_pickled_specs_restore_registry_as_in_worker_process():
    encoder = create_encoder("word-counts", TEXT_DATA, CPU)
    expected = encoder.encode(TEXT_DATA).samples
    assert [spec.name for spec in registry.get_custom_encoder_specs()] == ["word-counts", "random-filters"]
    payload = cloudpickle.dumps(registry.get_custom_encoder_specs())
    del registry._SPECS["word-counts"]
    for spec in cloudpickle.loads(payload):
        register_encoder(spec)
    np.testing.assert_array_equal(restore_encoder(encoder.get_state()).encode(TEXT_DATA).samples, expected)


def test_redefined_class_replaces_entry_and_other_class_is_refused(plugin):
    redefined_class = runpy.run_path("plugin.py")["WordCounts"]
    assert get_encoder_spec("word-counts").encoder_class is redefined_class is not plugin["WordCounts"]
    with pytest.raises(InputError, match=r"already registered to .*WordCounts"):
        register_encoder(EncoderSpec("word-counts", TextLength, "texts"))


def test_class_that_does_not_match_stored_tensors_is_refused(images):
    class RandomFilters(Encoder):
        pass

    state = create_encoder("random-filters", images, CPU).get_state()
    del registry._SPECS["random-filters"]
    register_encoder(EncoderSpec("random-filters", RandomFilters, "images"))
    with pytest.raises(InputError, match="does not match the study's encoder 'random-filters'"):
        restore_encoder(state)


@pytest.mark.parametrize("name", ["tfidf", "columns", "hf:", "timm:", "cnn", "wrn-28-2", "auto", "images", "sentences"])
def test_built_in_name_is_refused(name):
    with pytest.raises(InputError, match="is built in"):
        register_encoder(EncoderSpec(name, TextLength, "texts"))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (TextLength, "must be an EncoderSpec"),
        (EncoderSpec("length", TextLength({}), "texts"), "subclass of Encoder"),
        (EncoderSpec("length", torch.nn.Linear, "texts"), "subclass of Encoder"),
        (EncoderSpec("hf:length", TextLength, "texts"), "name must be"),
        (EncoderSpec("", TextLength, "texts"), "name must be"),
        (EncoderSpec("length", TextLength, "text"), "Did you mean 'texts'"),
        (EncoderSpec("length", TextLength, "images", resolution=0), "resolution must be"),
    ],
)
def test_invalid_spec_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        register_encoder(spec)


def test_prefix_entry_receives_full_name():
    class CharacterCounts(Encoder):
        @classmethod
        def create(cls, name, data, hardware):
            encoder = super().create(name, data, hardware)
            encoder.config["characters"] = name.removeprefix("count:")
            return encoder

        def embed(self, inputs):
            return torch.tensor([[text.count(character) for character in self.config["characters"]] for text in inputs])

    register_encoder(EncoderSpec("count:", CharacterCounts, "texts"))
    restored = restore_encoder(create_encoder("count:aeiou", TEXT_DATA, CPU).get_state())
    assert restored.encode(TEXT_DATA).samples.shape == (150, 5)
    with pytest.raises(InputError, match="Did you mean 'count:'"):
        get_encoder_spec("count")


def test_spec_sets_input_kind_and_resolution(images, monkeypatch):
    with pytest.raises(InputError, match="'word-counts' takes texts, not images"):
        check_encoder("word-counts", images)
    monkeypatch.setattr(Data, "with_resolution", lambda data, resolution: resolution)
    assert match_resolution(images, ["random-filters"]) == 96
    assert not get_encoder_spec("random-filters").supports_fine_tuning
    assert get_encoder_spec("timm:resnet18").supports_fine_tuning


@pytest.mark.parametrize("output", [torch.ones(150), torch.ones(3, 4), torch.full((150, 4), torch.nan)])
def test_invalid_embeddings_are_refused(output):
    class InvalidOutput(Encoder):
        def embed(self, inputs):
            return output[: len(inputs)]

    register_encoder(EncoderSpec("invalid", InvalidOutput, "texts"))
    with pytest.raises(InputError, match=r"InvalidOutput\.embed must return finite values of shape"):
        create_encoder("invalid", TEXT_DATA, CPU).encode(TEXT_DATA)
