"""The classical estimators."""

import copy

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal
from sklearn.datasets import make_moons
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression

from slamtune import Data
from slamtune.algorithms import Problem
from slamtune.algorithms.classical import forests, mixture
from slamtune.algorithms.classical import problem as problem_module
from slamtune.algorithms.classical.layers import VOTE_SMOOTHING
from slamtune.config.presets import TABLE_PORTFOLIO
from slamtune.models.folds import select_out_of_fold
from tests.helpers import ALGORITHMS, CLASSICAL

EACH_ESTIMATOR = pytest.mark.parametrize("name", CLASSICAL)


def generate_clusters(row_count=240, width=5, class_count=3, label_count=18, seed=0, separation=3.0):
    """Return the data, its inputs and their true classes. The columns have very different scales."""
    rng = np.random.default_rng(seed)
    true_labels = np.arange(row_count) % class_count
    x = separation * rng.normal(size=(class_count, width))[true_labels] + rng.normal(size=(row_count, width))
    x = (x * np.geomspace(1, 1e4, width)).astype(np.float32)
    y = np.where(np.arange(row_count) < label_count, true_labels, -1)
    return Data.from_arrays(x, y), torch.tensor(x), torch.tensor(true_labels)


def fit_estimator(name, data, seed=0, balanced=False, **values):
    values = {"trees": 4} | values if "trees" in CLASSICAL[name].get_hyperparameters() else values
    return CLASSICAL[name](**values).fit_problem(Problem(data, balanced=balanced), seed)


def compute_accuracy(model, x, true_labels):
    return float((model(x).argmax(1) == true_labels).float().mean())


@EACH_ESTIMATOR
def test_estimator_learns_and_is_restored_from_its_state_dict(name):
    data, x, true_labels = generate_clusters()
    before = torch.get_rng_state()
    model = fit_estimator(name, data)
    assert torch.equal(before, torch.get_rng_state())
    assert compute_accuracy(model, x, true_labels) > 0.85
    assert model.members(x).shape == (5, 240, 3)
    assert not list(model.parameters())
    restored = CLASSICAL[name].load(
        safetensors.torch.load(safetensors.torch.save(model.state_dict())), build_network=None
    )
    assert torch.equal(restored(x), model(x))
    assert torch.equal(fit_estimator(name, data)(x), model(x))
    assert model(x[:0]).shape == (0, 3)
    with torch.autocast("cpu"):
        assert torch.equal(model.members(x), restored.members(x).float())


@EACH_ESTIMATOR
@pytest.mark.parametrize("balanced", [False, True])
def test_held_out_label_does_not_leak_into_its_fold(name, balanced):
    data, x, _ = generate_clusters(separation=1.0)
    problem = Problem(data, balanced=balanced)
    changed = copy.copy(problem)
    changed.labels = torch.where(problem.masks[2], problem.labels, 0)
    first, second = (CLASSICAL[name]().fit_problem(variant, 0).members(x) for variant in (problem, changed))
    assert torch.equal(first[2], second[2])
    assert not torch.equal(first[1], second[1])


@EACH_ESTIMATOR
def test_out_of_fold_accuracy_on_random_labels_is_chance(name):
    data, x, true_labels = generate_clusters(row_count=300, class_count=2, label_count=200, separation=0.0)
    model = fit_estimator(name, data)
    predictions = select_out_of_fold(model.members(x[:200]), model.folds).argmax(1)
    assert (predictions == true_labels[:200]).float().mean() < 0.62


EDGE_CASES = {
    "one label per class": {"label_count": 3},
    "a class of one label": {"label_count": 5},
    "no unlabeled rows": {"row_count": 18},
    "two rows": {"row_count": 2, "class_count": 2},
    "one column": {"width": 1},
    "wide": {"row_count": 30, "width": 3000},
    "many classes": {"row_count": 330, "class_count": 150, "label_count": 300},
}


@EACH_ESTIMATOR
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_case_data_gives_finite_logits(name, case):
    data, x, _ = generate_clusters(**EDGE_CASES[case])
    logits = fit_estimator(name, data, balanced=case.startswith("a class"))(torch.cat([x, 1e30 * x[:2].sign()]))
    assert (logits.shape, logits.dtype) == ((len(x) + 2, len(data.classes)), torch.float32)
    assert logits.isfinite().all()


@EACH_ESTIMATOR
def test_constant_columns_are_ignored(name):
    _, x, true_labels = generate_clusters()
    y = np.where(np.arange(240) < 18, true_labels, -1)
    model = fit_estimator(name, Data.from_arrays(torch.cat([x, torch.ones(240, 1)], 1), y))
    assert torch.equal(*(model(torch.cat([x, torch.full((240, 1), value)], 1)) for value in (1.0, 50.0)))
    assert fit_estimator(name, Data.from_arrays(torch.ones(240, 2), y))(x[:, :2]).isfinite().all()


def generate_duplicates():
    rng = np.random.default_rng(0)
    columns = {"a": rng.choice(list("xyz"), 700), "b": rng.integers(0, 4, 700), "c": rng.integers(0, 2, 700)}
    frame = pd.DataFrame(columns)
    labels = np.where(frame["b"] + rng.normal(size=700) > 1.5, "yes", "no")
    data = Data.from_table(frame.assign(label=np.where(np.arange(700) < 40, labels, None)), "label")
    return data, data.inputs(np.arange(700))


@EACH_ESTIMATOR
def test_predictions_of_duplicate_rows_do_not_depend_on_batch_size(name):
    data, x = generate_duplicates()
    model = fit_estimator(name, data)
    alone = torch.cat([model(row[None]) for row in x[-40:]])
    torch.testing.assert_close(alone.exp(), model(x)[-40:].exp(), atol=2e-3, rtol=0)


@EACH_ESTIMATOR
def test_estimator_exports_to_onnx(name):
    runtime = pytest.importorskip("onnxruntime")
    data, x = generate_duplicates()
    values = {"leaf_size": 8} if "leaf_size" in CLASSICAL[name].get_hyperparameters() else {}
    model = fit_estimator(name, data, **values)
    program = torch.onnx.export(model, (x[:3],), dynamic_shapes=({0: "rows"},), verbose=False)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    for rows in (x, x[:1]):
        (logits,) = session.run(None, {session.get_inputs()[0].name: rows.numpy()})
        np.testing.assert_allclose(np.exp(logits), model(rows).exp(), atol=2e-3)


@settings(max_examples=60)
@given(st.sampled_from(list(CLASSICAL)), st.integers(1, 6), st.integers(2, 4), st.booleans(), st.data())
def test_any_valid_hyperparameters_give_finite_logits(name, width, classes, balanced, draws):
    values = {}
    for key, declaration in CLASSICAL[name].get_hyperparameters().items():
        if isinstance(declaration.default, int):
            strategy = st.integers(declaration.low, min(declaration.high, 12))
        else:
            strategy = st.floats(declaration.low, min(declaration.high, 1000))
        values[key] = draws.draw(strategy, label=key)
    label_count = draws.draw(st.integers(classes, 40))
    data, x, _ = generate_clusters(40, width, classes, label_count, separation=draws.draw(st.floats(0, 99)))
    assert fit_estimator(name, data, balanced=balanced, **values)(x).isfinite().all()


@pytest.mark.parametrize("classes", [2, 4])
def test_linear_is_logistic_regression(classes):
    data, x, _ = generate_clusters(class_count=classes, label_count=40, separation=1.0)
    problem = Problem(data)
    rows = problem.masks[1]
    model = CLASSICAL["linear"](penalty=2.0).fit_problem(problem, 0)
    reference = LogisticRegression(alpha=2, tol=1e-8).fit(problem.x[rows], problem.labels[rows])
    np.testing.assert_allclose(model.members(x)[1].softmax(1), reference.predict_proba(problem.scale(x)), atol=0.02)


def test_packed_trees_match_scikit_learn():
    _, x, true_labels = generate_clusters(separation=1.0)
    forest = ExtraTreesClassifier(6, min_samples_leaf=3, random_state=0).fit(x[:100], true_labels[:100])
    trees = forests._pack_trees([forests._extract_nodes(tree, 3) for tree in forest.estimators_], torch.zeros(2, 1, 3))
    np.testing.assert_allclose(trees(x).exp().mean(0) - VOTE_SMOOTHING / 3, forest.predict_proba(x), atol=1e-5)


def test_kernel_without_metric_learning_is_kernel_ridge():
    data, x, _ = generate_clusters(label_count=30, separation=1.0)
    problem = Problem(data)
    model = CLASSICAL["kernel"](width=2.0, penalty=0.1, rounds=0).fit_problem(problem, 0)
    train = problem.x[problem.masks[0]]
    targets = np.eye(3)[problem.labels[problem.masks[0]]]
    kernel = Matern(3**0.5 * 2 * float(problem.x.square().sum(1).mean().sqrt()), nu=1.5)
    ridge = KernelRidge(alpha=0.1, kernel="precomputed").fit(kernel(train), targets - targets.mean(0))
    expected = ridge.predict(kernel(problem.scale(x), train)) + targets.mean(0)
    np.testing.assert_allclose(model.members(x)[0].exp(), np.logaddexp(0, 30 * expected) + 1e-3, atol=0.01)


def test_metric_learning_finds_the_informative_features():
    x = torch.randn(600, 12, generator=torch.Generator().manual_seed(0))
    true_labels = (x[:, 0] * x[:, 1] > 0).long()
    data = Data.from_arrays(x, np.where(np.arange(600) < 200, true_labels, -1))
    baseline = compute_accuracy(fit_estimator("kernel", data, rounds=0), x[200:], true_labels[200:])
    accuracy = compute_accuracy(fit_estimator("kernel", data, rounds=3), x[200:], true_labels[200:])
    assert accuracy > max(0.85, baseline + 0.1)


def test_mixture_without_em_or_priors_is_one_gaussian_per_class():
    data, x, _ = generate_clusters(row_count=900, width=3, class_count=2, label_count=800, separation=1.0)
    problem = Problem(data, balanced=True)
    model = CLASSICAL["mixture"](rounds=0, pooling=0.1, floor=1e-3).fit_problem(problem, 0)
    groups = [problem.x[problem.masks[0] & (problem.labels == label)].numpy() for label in (0, 1)]
    first, second = (multivariate_normal(g.mean(0), np.cov(g.T, ddof=0)).logpdf(problem.scale(x)) for g in groups)
    odds = mixture.TEMPERATURE * model.members(x)[0].diff()[:, 0]
    np.testing.assert_allclose(odds, second - first, rtol=0.05, atol=0.2)


def test_em_moves_the_boundary_to_the_low_density_region():
    true_labels = torch.arange(400) % 2
    x = torch.randn(400, 1, generator=torch.Generator().manual_seed(0)) + 6 * true_labels[:, None]
    x[:2, 0] = torch.tensor([-2.5, 3.5])
    data = Data.from_arrays(x, np.where(np.arange(400) < 2, true_labels, -1))
    assert compute_accuracy(fit_estimator("mixture", data, rounds=0), x, true_labels) < 0.93
    assert compute_accuracy(fit_estimator("mixture", data), x, true_labels) > 0.98


def test_propagation_follows_two_moons_from_one_label_each():
    x, true_labels = make_moons(400, noise=0.05, random_state=0)
    y = np.full(400, -1)
    endpoints = [np.where(true_labels == 0, x[:, 0], -9).argmax(), np.where(true_labels == 1, x[:, 0], 9).argmin()]
    y[endpoints] = true_labels[endpoints]
    data = Data.from_arrays(x, y)
    x = torch.tensor(x).float()
    true_labels = torch.tensor(true_labels)
    assert compute_accuracy(fit_estimator("linear", data), x, true_labels) < 0.7
    assert compute_accuracy(fit_estimator("propagation", data, hops=1000), x, true_labels) > 0.95


def test_smoothing_is_a_weighted_mean_of_the_nearest_rows():
    data, x, _ = generate_clusters(row_count=60)
    problem = Problem(data)
    layer, _ = CLASSICAL["smoothed-linear"](neighbours=4, hops=1)._fit_features(problem, 0)
    queries = problem.scale(x[:9] * 1.1)
    squares = cdist(queries, problem.points, "sqeuclidean")
    weights = (np.sort(squares)[:, 4:5] - squares).clip(0)
    expected = weights @ problem.points.numpy() / weights.sum(1)[:, None]
    np.testing.assert_allclose(layer(queries)[:, 5:], expected, atol=0.03)


@EACH_ESTIMATOR
def test_balanced_raises_the_probability_of_a_rare_class(name):
    true_labels = (torch.arange(900) % 10 == 0).long()
    x = torch.randn(900, 2, generator=torch.Generator().manual_seed(0)) + true_labels[:, None]
    data = Data.from_arrays(x, np.where(np.arange(900) < 300, true_labels, -1))
    unbalanced = fit_estimator(name, data)(x[300::10]).exp()[:, 1].mean()
    balanced = fit_estimator(name, data, balanced=True)(x[300::10]).exp()[:, 1].mean()
    assert balanced > unbalanced + 0.03


@EACH_ESTIMATOR
def test_label_subsampling_keeps_every_class_in_every_fold(name, monkeypatch):
    monkeypatch.setattr(problem_module, "MAX_LABELED", 50)
    monkeypatch.setattr(forests, "MAX_ROWS", 20)
    _, x, true_labels = generate_clusters(row_count=500, class_count=2)
    true_labels[:3] = torch.tensor([2, 2, 3])
    problem = Problem(Data.from_arrays(x, true_labels))
    assert len(problem.x) == 50
    assert all(len(problem.labels[rows].unique()) == 4 for rows, _ in problem.iterate_folds())
    model = CLASSICAL[name]().fit_problem(problem, 0)
    assert len(model.folds) == 500
    assert compute_accuracy(model, x, true_labels) > 0.9


def test_initial_trials_lie_inside_the_default_search_spaces():
    assert set(CLASSICAL) <= dict(TABLE_PORTFOLIO).keys()
    for name, point in TABLE_PORTFOLIO:
        declared = (CLASSICAL | ALGORITHMS)[name].get_hyperparameters()
        defaults = {key: declaration.default for key, declaration in declared.items() if declaration.search}
        for key, value in (defaults | point).items():
            assert declared[key].search.low <= value <= declared[key].search.high, (name, key)
