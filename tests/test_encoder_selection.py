from functools import partial

import numpy as np
import pytest

from slamtune import Data
from slamtune.encoders import ModelUnavailableError
from slamtune.encoders.base import EncodedPreprocessor
from slamtune.encoders.defaults import ENGLISH_MODEL, IMAGE_MODEL
from slamtune.search import encoder_selection
from slamtune.search.encoder_selection import select_models
from slamtune.search.selection_subset import EmbeddingSpace, SelectionSubset
from slamtune.training import Hardware
from tests.tiny_models import generate_sentences, save_timm_model

CPU = Hardware.from_arguments("cpu", "float32")
TRUE_LABELS = np.arange(180) % 3


def generate_color_images(labels_per_class, noise):
    """Return noise images in which each class has one brighter channel."""
    x = np.eye(3)[TRUE_LABELS][:, None, None] * 0.3 + np.random.default_rng(0).random((180, 8, 8, 3)) * noise
    return Data.from_arrays(x, np.where(np.arange(180) < 3 * labels_per_class, TRUE_LABELS, -1))


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


def test_metrics_of_correct_inverted_and_constant_predictions():
    x = np.repeat(np.eye(2, dtype=np.float32), 20, 0)
    y = np.array(([0] * 4 + [-1] * 16) + ([1] * 4 + [-1] * 16))
    data = Data(x, EncodedPreprocessor(2), [0, 1], y)
    subset = SelectionSubset(data, 0)
    space = EmbeddingSpace(subset, subset.select_rows(data))
    labels = subset.rows // 20
    assert space.metrics == space.compute_metrics(labels) == {"consistency": 1, "label_agreement": 1, "accuracy": None}
    assert space.compute_metrics(1 - labels) == {"consistency": 1, "label_agreement": 0, "accuracy": None}
    assert space.compute_metrics(0 * labels) == {"consistency": 0, "label_agreement": 0.5, "accuracy": None}


def test_subset_is_bounded_has_every_class_and_hides_test_labels():
    y = np.array([0] * 3000 + [1] * 2 + [2] + [-1] * 3000)
    data = Data.from_arrays(np.arange(len(y))[:, None], y)
    subset = SelectionSubset(data, 0)
    labeled_rows = subset.rows[: len(subset.labels)]
    assert len(subset.rows) <= 903
    assert np.array_equal(y[labeled_rows], subset.labels)
    assert np.bincount(subset.select_rows(data).labels)[1:].tolist() == [1, 1]
    hidden_rows = set(data.labeled) - set(subset.hide_test_labels().labeled)
    assert hidden_rows == set(labeled_rows[subset.is_test_label])
    assert len(hidden_rows) > 240


@pytest.mark.parametrize("labels_per_class", [1, 4, 20])
def test_consistent_encoder_is_selected_without_training_from_scratch(labels_per_class, tmp_path):
    name = save_timm_model(tmp_path / "vit")
    selection = select_models(generate_color_images(labels_per_class, 0.05), ["cnn", name], hardware=CPU)
    assert [metrics["model"] for metrics in selection.metrics] == [f"{name}@128", f"{name}@192"]
    assert selection.models == [f"{name}@128"]  # its metrics are perfect, so the larger resolution cannot improve them


@pytest.mark.parametrize("labels_per_class", [1, 4, 20])
@pytest.mark.parametrize("is_network_correct", [True, False])
def test_network_is_selected_over_noisy_encoder_only_if_correct(labels_per_class, is_network_correct, monkeypatch):
    class NoisyEncoder:
        def encode(self, data):
            x = data.samples.mean((1, 2)) + np.random.default_rng(0).normal(0, 0.16, (len(data), 3))
            x = np.hstack([x - x.mean(0), np.random.default_rng(1).normal(0, 0.08, (len(data), 20))])
            data.samples = x / np.linalg.norm(x, axis=1, keepdims=True)
            data.preprocessor = EncodedPreprocessor(23)
            return data

    def predict_classes(self, *_):
        return TRUE_LABELS[self.subset.rows] if is_network_correct else self.subset.rows // 60

    monkeypatch.setattr(encoder_selection, "create_encoder", lambda *_: NoisyEncoder())
    monkeypatch.setattr(encoder_selection._ImageModelSelector, "_predict_from_scratch", predict_classes)
    data = generate_color_images(labels_per_class, 0.05)
    selection = select_models(data, ["cnn", f"{IMAGE_MODEL}@112", "wrn-10-1"], hardware=CPU)
    assert selection.models == (["cnn", "wrn-10-1"] if is_network_correct else [f"{IMAGE_MODEL}@112"])


def test_encoder_with_high_pixel_consistency_is_selected():
    subset = SelectionSubset(generate_color_images(1, 0.05), 0)
    assert subset.compute_pixel_consistency(TRUE_LABELS[subset.rows]) == 1
    assert subset.compute_pixel_consistency(0 * subset.rows) == 0
    network_metrics = {"consistency": 0.6, "label_agreement": None}
    encoder_metrics = {"consistency": 0.8, "label_agreement": None}
    is_network_better = partial(encoder_selection._is_network_better, network_metrics, encoder_metrics)
    assert is_network_better([0.6, 0.3], has_test_set=False) is True
    assert is_network_better([0.6, 0.5], has_test_set=False) is False


def test_network_from_scratch_is_evaluated_on_test_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder_selection, "SUFFICIENT_CONSISTENCY", 2)
    names = ["cnn", save_timm_model(tmp_path / "vit") + "@32"]
    metrics = select_models(generate_color_images(10, 0.5), names, hardware=CPU).metrics[1]
    assert (metrics["model"], metrics["accuracy"]) == ("cnn", 1)


def test_unavailable_encoder_is_skipped_with_note(offline):
    texts = Data.from_texts(*generate_sentences()[:2])
    for data, fallback, name in [(generate_color_images(2, 0.1), "cnn", IMAGE_MODEL), (texts, "tfidf", ENGLISH_MODEL)]:
        selection = select_models(data, [name, fallback], hardware=CPU)
        assert selection.models == [fallback]
        assert selection.messages[0].startswith(f"The study skipped {name}.")
        with pytest.raises(ModelUnavailableError):
            select_models(data, [name], hardware=CPU)
