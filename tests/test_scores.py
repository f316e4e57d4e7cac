"""Each score against analytically computed values, and against a naive reference implementation."""

import copy
import dataclasses
import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from torch import nn

from slamtune import Data, InputError, Outputs, Scorer
from slamtune.models import build_model
from slamtune.scores import SCORES, baselines, compute_calibrated_slam, compute_slam
from slamtune.scores.neighbours import Neighbours, find_input_neighbours
from slamtune.scores.outputs import OutOfFold
from slamtune.seeding import use_seed
from tests.helpers import CLUSTER_CENTERS, build_linear_layer, generate_blobs, have_equal_weights


def build_outputs(**overrides):
    """Return outputs for two labeled samples, of class 0 and 1.

    The unlabeled subset has 12 samples near the first, predicted as 0, and 4 near the second, predicted as 1.
    """
    outputs = Outputs(
        labels=torch.tensor([0, 1]),
        logits=torch.tensor([[3.0, 1], [0, 1]]),
        features=torch.eye(2),
        view_logits=torch.tensor([[[math.log(9), 0], [0, math.log(3)]], [[math.log(9), 0], [math.log(3), 0]]]),
        probe_logits=100 * torch.eye(2)[[0] * 12 + [1] * 4],
        probe_features=torch.eye(2)[[0] * 12 + [1] * 4],
        weights=[torch.tensor([[3.0, 0], [0, 1]]), torch.tensor([[[[3.0, 4]]]])],
        checkpoint=3,
    )
    return dataclasses.replace(outputs, **overrides)


def test_slam_matches_analytic_value():
    # Eq. 6 gives 1 and 0.4, and Eq. 7 makes them 10/7 and 4/7. The margins are 2 and 1; the norms 3 and 5.
    score = compute_slam(build_outputs())
    assert (score.error, score.margin, score.spectral) == pytest.approx((0, 24 / 7, 15))
    assert score.value == pytest.approx(15 * 7 / 24 + math.sqrt(math.log(3) / 2))


def test_slam_calibrated_matches_analytic_value():
    # K is 12 and 4, so both weights are 1. The augmented margins average 0.8 and 0. Imbalance keeps the spread at 1.
    score = compute_calibrated_slam(build_outputs())
    assert (score.error, score.margin, score.spread, score.value) == pytest.approx((0, 0.7, 1, 1 / 0.7))
    # With all predicted as 0, the second label's weight is 0 and the spread is a half.
    collapsed = build_outputs(probe_logits=torch.tensor([[1.0, 0]] * 16), logits=torch.tensor([[1.0, 0]] * 2))
    assert compute_calibrated_slam(collapsed).value == pytest.approx(0.5 + 1 / (0.5 * 0.45))


def test_cross_validated_model_is_scored_on_out_of_fold_predictions():
    # At any temperature, the first two margins cancel. The third sample has no fold.
    out_of_fold = OutOfFold(torch.tensor([[1.0, 0], [1, 0], [9, 0]]), torch.tensor([0, 1, -1]))
    score = compute_calibrated_slam(build_outputs(labels=torch.tensor([0, 1, 1]), held_out=out_of_fold))
    assert (score.error, score.margin, score.spread, score.value) == pytest.approx((0.5, 0.5, 1, 2.5))
    imbalanced = build_outputs(labels=torch.tensor([0, 1, 1]), held_out=out_of_fold._replace(folds=torch.arange(3)))
    assert compute_calibrated_slam(imbalanced).error == pytest.approx(2 / 3)
    assert compute_calibrated_slam(dataclasses.replace(imbalanced, balanced=True)).error == pytest.approx(1 / 2)


def test_default_score_uses_input_space_neighbors_for_feature_data(images):
    # The first label's 12 nearest inputs are the last 12, of which 8 are predicted as 0.
    # The eight samples at the class boundary have a neighbor of the other class, so their probabilities become 0.5.
    nearest = torch.tensor([[row, row if row < 8 else 23 - row] for row in range(16)])
    outputs = build_outputs(neighbours=Neighbours(torch.arange(16.0).expand(2, 16), nearest))
    # The scaled columns' Gram matrix is [[10/12, 2/48**0.5], [2/48**0.5, 2/4]], with eigenvalues 1 and 1/3.
    assert compute_calibrated_slam(outputs).spread == pytest.approx((1 + 3**-0.5) / 2)
    assert compute_calibrated_slam(outputs).margin == pytest.approx((8 / 12 * 0.9 + 0.5) / 2)
    assert compute_slam(outputs) == compute_slam(build_outputs())
    assert Scorer(images).collector(build_model("cnn", (1, 8, 8), 2)).neighbours is None


def test_input_neighbors_match_scikit_learn():
    x, y, _ = generate_blobs(612)
    x = x * np.float32([1, 1000, 1, 0.001, 1]) + 5
    unlabeled = np.flatnonzero(y < 0)
    scaled = StandardScaler().fit_transform(x.astype(float))
    actual = find_input_neighbours(Data.from_arrays(x, y), np.flatnonzero(y >= 0), unlabeled)
    nearest = NearestNeighbors(n_neighbors=4, metric="cosine").fit(scaled[unlabeled]).kneighbors(scaled[unlabeled])[1]
    assert np.mean(np.sort(actual.nearest) == np.sort(nearest)) > 0.99  # near ties may round either way
    assert actual.similarities.numpy() == pytest.approx(cosine_similarity(scaled[y >= 0], scaled[unlabeled]), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("entropy", 0),
        ("infomax", 0.75 * math.log(0.75) + 0.25 * math.log(0.25)),
        ("nuclear-norm", -(12**0.5 + 2) / 32**0.5),
        ("snd", -(0.75 * math.log(11) + 0.25 * math.log(3))),
    ],
)
def test_baseline_scores_match_analytic_values(name, expected):
    assert SCORES[name](build_outputs()) == pytest.approx(expected, abs=1e-5)


def test_dev_and_eb_criterion_match_analytic_values():
    # wL is 1 and 6, so eta = -5 / 2, and the mean weight of 2 exceeds its expectation by 1.
    assert baselines.estimate_weighted_risk(torch.tensor([1.0, 3]), torch.tensor([1.0, 2])) == pytest.approx(3.5 - 2.5)
    outputs = build_outputs(gradients=lambda: (torch.tensor([1.0, 0]), torch.tensor([2.0, 1]), 8))
    assert baselines.compute_eb_criterion(outputs) == pytest.approx(8 * 0.25 - 1, abs=1e-4)


def test_slam_handles_nonpositive_margins_and_spectral_overflow():
    assert compute_slam(build_outputs(logits=torch.tensor([[0.0, 9], [0, 1]]))).value == math.inf
    assert compute_slam(build_outputs(logits=torch.zeros(2, 2))).error == 1
    inconsistent = build_outputs(labels=torch.tensor([1, 1]), probe_logits=torch.tensor([[1.0, 0]] * 16))
    assert compute_slam(inconsistent).value == math.inf
    deep = compute_slam(build_outputs(weights=[1e3 * torch.eye(2)] * 200))
    assert deep.log_spectral == pytest.approx(200 * math.log(1e3))
    assert math.isfinite(deep.value)


@given(st.integers(0, 1000))
def test_all_scores_match_naive_references(seed):
    x, y, _ = generate_blobs(60, seed)
    with use_seed(seed):
        model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3))
        optimizer = torch.optim.SGD(model.parameters(), 0.2)
        for _ in range(seed % 10):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(torch.tensor(x[y >= 0])), torch.tensor(y[y >= 0])).backward()
            optimizer.step()
    w1, b1, w2, b2 = (parameter.detach().double().numpy() for parameter in model.parameters())
    features = np.tanh(x @ w1.T + b1)
    logits = features @ w2.T + b2
    augmented = softmax(np.tanh(0.5 * x @ w1.T + b1) @ w2.T + b2, axis=1)
    labeled = np.flatnonzero(y >= 0)
    unlabeled = np.flatnonzero(y < 0)
    p = softmax(logits[unlabeled], axis=1)
    pseudo_labels = logits[unlabeled].argmax(1)

    def compute_margin(values, i):
        return values[i, y[i]] - max(np.delete(values[i], y[i]))

    def compute_consistency(i, k, space=features):
        cosines = [space[i] @ space[j] / np.linalg.norm(space[j]) for j in unlabeled]
        return np.mean(pseudo_labels[np.argsort(cosines)[::-1][:k]] == y[i])

    error = np.mean([compute_margin(logits, i) <= 0 for i in labeled])
    weights = np.array([compute_consistency(i, 10) for i in labeled])
    gamma = 12 * weights @ [compute_margin(logits, i) for i in labeled] / max(weights.sum(), 1e-9)
    scaled = (x - x.mean(0)) / x.std(0)
    consistency = np.array([compute_consistency(i, max(4, sum(pseudo_labels == y[i])), scaled) for i in labeled])
    weighted_margin = np.mean(consistency * [(1 + compute_margin(augmented, i)) / 2 for i in labeled])
    unit = p / np.linalg.norm(p, axis=1, keepdims=True)
    domains = LogisticRegression(solver="newton-cg").fit(features, y < 0).predict_proba(features[labeled])
    w = domains[:, 1] / domains[:, 0] * 12 / 48
    losses = -np.log(softmax(logits, axis=1)[labeled, y[labeled]])
    eta = -np.cov(w * losses, w)[0, 1] / np.var(w, ddof=1)
    deltas = softmax(logits, axis=1) - np.eye(3)[y]
    hidden_deltas = deltas @ w2 * (1 - features**2)
    w1_gradients = np.array([np.outer(hidden_deltas[i], x[i]).ravel() for i in labeled])
    w2_gradients = np.array([np.outer(deltas[i], features[i]).ravel() for i in labeled])
    gradients = np.hstack([w1_gradients, hidden_deltas[labeled], w2_gradients, deltas[labeled]])
    spectral = np.linalg.norm(w1, 2) * np.linalg.norm(w2, 2)
    spread = np.linalg.norm(p / np.sqrt(p.sum(0)), "nuc") / 3
    expected = {
        "slam": error + spectral / gamma + (math.log(2) / 12) ** 0.5 if gamma > 0 else math.inf,
        "slam-calibrated": error + 1 / (spread * weighted_margin) if weighted_margin else math.inf,
        "entropy": entropy(p, axis=1).mean(),
        "infomax": entropy(p, axis=1).mean() - entropy(p.mean(0)),
        "nuclear-norm": -np.linalg.norm(p, "nuc") / 12,
        "snd": -np.mean([entropy(softmax(np.delete(unit @ row, i) / 0.05)) for i, row in enumerate(unit)]),
        "dev": np.mean(w * losses) + eta * w.mean() - eta,
        "eb-criterion": 12 * np.mean(gradients.mean(0) ** 2 / (gradients.var(0, ddof=1) + 1e-5)) - 1,
    }
    assert expected.keys() == SCORES.keys()
    for name, value in expected.items():
        scorer = Scorer(Data.from_arrays(x, y), name, augment={"strong": lambda batch: 0.5 * batch})
        assert scorer(model, checkpoint=2).value == pytest.approx(value, rel=2e-3, abs=1e-5), name


@pytest.mark.parametrize("name", ["slam", "slam-calibrated"])
@given(st.floats(0.01, 100))
def test_permuted_constant_and_nan_models_score_worse_than_a_correct_one(features, name, scale):
    scorer = Scorer(features, name)
    constant = nn.Linear(5, 3)
    constant.weight.data = torch.zeros(3, 5)
    constant.bias.data = torch.tensor([scale, 0, 0])
    permuted = [build_linear_layer(scale * CLUSTER_CENTERS[order]) for order in ([1, 2, 0], [1, 0, 2])]
    degenerate = [build_linear_layer(factor * CLUSTER_CENTERS) for factor in (0, math.nan)]
    for model in (*permuted, constant, *degenerate):
        assert scorer(model).value > scorer(build_linear_layer(CLUSTER_CENTERS)).value


def test_scoring_preserves_model_and_rng_state(images):
    model = build_model("cnn", (1, 8, 8), 2).train()
    model[2].eval()
    original = copy.deepcopy(model)
    modes = [module.training for module in model.modules()]
    torch_state = torch.get_rng_state()
    python_state = random.getstate()
    first = Scorer(images, "eb-criterion")(model)
    with torch.autocast("cpu"), torch.inference_mode():
        assert Scorer(images, "eb-criterion")(model) == first
    assert have_equal_weights(model, original)
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), torch_state)
    assert random.getstate() == python_state


def test_spectral_term_includes_only_layers_that_produce_the_logits(features):
    class Branched(nn.Module):
        def __init__(self):
            super().__init__()
            self.unused = nn.Linear(5, 9)
            self.norm = nn.BatchNorm1d(5)
            self.head = build_linear_layer(CLUSTER_CENTERS)
            self.auxiliary_head = nn.Linear(5, 4)

        def forward(self, x):
            logits = self.head(self.norm(x))
            self.auxiliary_head(x)
            return logits

    assert Scorer(features, "slam")(Branched()).spectral == pytest.approx(4)


def test_preprocess_and_classes_adapt_an_external_model(features):
    external_model = build_linear_layer(CLUSTER_CENTERS[[2, 0, 1]] / 2)
    adapted = Scorer(features, preprocess=lambda x: 2 * x, classes=[2, 0, 1])(external_model)
    assert adapted.value == pytest.approx(Scorer(features)(build_linear_layer(CLUSTER_CENTERS)).value)
    with pytest.raises(InputError, match="classes must be"):
        Scorer(features, classes=[0, 1, 5])


def test_scoring_cost_is_independent_of_the_unlabeled_count():
    def count_forward_samples(n):
        model = build_linear_layer(CLUSTER_CENTERS)
        sizes = []
        model.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
        Scorer(Data.from_arrays(*generate_blobs(n)[:2]))(model)
        return sum(sizes)

    assert count_forward_samples(3000) == count_forward_samples(60_000)


def test_label_subsampling_keeps_every_class():
    x, _, true_labels = generate_blobs(100_000)
    data = Data.from_arrays(x, np.r_[true_labels[:-2], 3, -1])
    labels = Scorer(data).collector(build_linear_layer(np.eye(4, 5))).labels
    assert (len(labels), labels.unique().tolist()) == (4001, [0, 1, 2, 3])


def test_bfloat16_model_is_scored_in_its_own_dtype(features):
    scorer = Scorer(features)
    expected = scorer(build_linear_layer(CLUSTER_CENTERS)).value
    assert scorer(build_linear_layer(CLUSTER_CENTERS).bfloat16()).value == pytest.approx(expected, rel=0.01)
