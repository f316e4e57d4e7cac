"""Active learning, and the detection of label errors."""

import numpy as np
import pytest
import torch

import slamtune
from slamtune import Data, InputError
from slamtune.encoders import Encoder, ModelUnavailableError
from slamtune.labeling import active_learning, embedding
from tests.helpers import generate_blobs, generate_stripes, hide_labels, run_short_study

CLASSICAL_LEARNERS = ["linear", "kernel"]


def make_clusters(*sizes):
    """Return samples from well-separated Gaussian clusters of these sizes, and their cluster indices."""
    y_true = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, 0.4, (len(y_true), len(sizes)))
    return 5 * np.eye(len(sizes))[y_true] + noise, y_true


def test_the_first_selection_has_one_sample_per_cluster():
    x, y_true = make_clusters(60, 40, 30, 30)
    assert sorted(y_true[slamtune.to_label(Data.from_arrays(x), 4)]) == [0, 1, 2, 3]


def test_clusters_with_a_labeled_or_pending_row_are_selected_last():
    x, y_true = make_clusters(30, 30, 30, 30)
    rows = slamtune.to_label(Data.from_arrays(x, labels={0: "a"}), 2, pending=[30])
    assert sorted(y_true[rows]) == [2, 3]


def test_greedy_selection_matches_brute_force_variance_minimization():
    data = Data.from_arrays(np.random.default_rng(0).normal(size=(18, 3)), labels={0: "a"})
    embeddings = embedding.EmbeddedSubset.from_data(data, None).smoothed.double()
    squared_distances = torch.cdist(embeddings, embeddings).square().numpy()
    kernel = np.exp(-squared_distances / squared_distances.mean())
    labeled_rows = [0]

    def compute_variance(rows):
        noisy_kernel = kernel[np.ix_(rows, rows)] + active_learning.NOISE_VARIANCE * np.eye(len(rows))
        return np.diag(kernel - kernel[:, rows] @ np.linalg.solve(noisy_kernel, kernel[rows]))[1:].sum()

    for _ in range(6):
        candidates = set(range(18)) - set(labeled_rows)
        labeled_rows.append(min(candidates, key=lambda row: compute_variance([*labeled_rows, row])))
    assert slamtune.to_label(data, 6).tolist() == labeled_rows[1:]


@pytest.mark.parametrize("x", [np.zeros((1, 2)), np.ones((40, 3)), np.eye(2)[[0, 1] * 20], np.eye(30, 300)])
def test_duplicates_and_tiny_data_sets_give_distinct_rows(x):
    assert sorted(slamtune.to_label(Data.from_arrays(x), len(x))) == list(range(len(x)))
    with pytest.raises(InputError, match=f"from 1 to {len(x)}"):
        slamtune.to_label(Data.from_arrays(x), len(x) + 1)


def test_signals_are_compared_by_their_spectra():
    rng = np.random.default_rng(0)
    y_true = np.arange(60) % 3
    x = np.sin(np.arange(64) * (y_true[:, None] + 1) / 2 + rng.uniform(0, 7, (60, 1)))
    assert sorted(y_true[slamtune.to_label(Data.from_arrays(x, kind="signals"), 3)]) == [0, 1, 2]


def test_an_encoder_runs_on_a_bounded_subset(monkeypatch):
    encoded_rows = set()

    class RecordingEncoder(Encoder):
        def compute_features(self, data, rows):
            encoded_rows.update(rows.tolist())
            return data.inputs(rows).flatten(1) - 0.5

    monkeypatch.setattr(embedding, "MAX_UNLABELED", 30)
    monkeypatch.setattr(active_learning, "create_encoder", lambda *args: RecordingEncoder({}))
    x, _, y_true = generate_stripes(100, 24, 24)
    assert sorted(y_true[slamtune.to_label(Data.from_arrays(x), 2)]) == [0, 1]
    assert len(encoded_rows) == 30


def test_texts_fall_back_to_tfidf_when_offline(monkeypatch, capsys):
    def create_offline_encoder(name, *args, create_encoder=active_learning.create_encoder):
        if name != "tfidf":
            raise ModelUnavailableError("No Hub.")
        return create_encoder(name, *args)

    monkeypatch.setattr(active_learning, "create_encoder", create_offline_encoder)
    texts = [f"{words} {row}" for row in range(20) for words in ("the rain is cold today", "my card was not accepted")]
    assert sorted(slamtune.to_label(Data.from_texts(texts), 2) % 2) == [0, 1]
    assert "No Hub" in capsys.readouterr().err


def test_a_result_selects_distinct_unlabeled_rows(features):
    rows = run_short_study(features, CLASSICAL_LEARNERS).to_label(138)
    assert sorted(rows) == features.unlabeled.tolist()
    assert slamtune.load("study").to_label(5, features).tolist() == rows[:5].tolist()
    with pytest.raises(InputError, match="training data"):
        slamtune.load("study").to_label(5)


def test_a_class_without_labels_causes_a_warning_and_is_selected_first():
    x, y_true = make_clusters(90, 90, 20)
    y = np.where(y_true < 2, hide_labels(y_true), -1)
    result = run_short_study(Data.from_arrays(x, y), CLASSICAL_LEARNERS)
    assert "A cluster of 10% of the unlabeled samples is far" in slamtune.load("study").summary()
    [row] = result.to_label(1)
    assert y_true[row] == 2
    result = run_short_study(Data.from_arrays(x, y, labels={row: 2}), CLASSICAL_LEARNERS)
    assert "far from every label" not in result.summary()
    assert slamtune.load("study").rounds[["round", "labels"]].to_numpy().tolist() == [[1, 8], [2, 9]]


@pytest.mark.parametrize("algorithm", [CLASSICAL_LEARNERS, "linear"])
def test_a_flipped_label_is_the_first_suspect(algorithm):
    x, _, y_true = generate_blobs()
    data = Data.from_arrays(x, hide_labels(y_true, 8), labels={4: 2})
    run_short_study(data, algorithm)
    table = slamtune.load("study").suspects(data)
    assert table.loc[0, ["id", "row", "label", "suggested"]].tolist() == [4, 4, 2, 1]
    assert table.loc[0, "probability"] < 0.5 < table.loc[0, "confidence"]
    with pytest.raises(InputError, match="other labels"):
        slamtune.load("study").suspects(Data.from_arrays(x, hide_labels(y_true, 8)))


def test_suspects_use_unlabeled_neighbors_without_cross_validation():
    x, y, _ = generate_stripes()
    result = run_short_study(Data.from_arrays(x, y, labels={0: 1}), n_trials=1)
    assert result.suspects()[["row", "suggested"]].to_numpy().tolist() == [[0, 0]]
    assert "Accuracy is unknown: each network trained on every label" in result.summary()
