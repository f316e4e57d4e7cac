"""Aggregated models store no training row, and predict nearly as the exact ones do."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from slamtune import Data
from slamtune.algorithms import Problem
from slamtune.algorithms.classical.layers import NeighborSearch
from slamtune.encoders.text import ColumnsEncoder
from slamtune.ensemble.modules import EnsembleWeights, build_ensemble
from slamtune.export.aggregation import aggregate_model
from tests.helpers import CLASSICAL

ROW_STORING = ["kernel", "propagation", "smoothed-linear", "smoothed-trees"]


def generate_samples(row_count, width, seed):
    classes = np.arange(row_count) % 3
    means = np.random.default_rng(0).normal(size=(3, width)) * 3 / width**0.5
    return np.float32(means[classes] + np.random.default_rng(seed).normal(size=(row_count, width))), classes


def create_problem(row_count=200, width=6, label_count=30, copies=1, jitter=0.0):
    x, classes = generate_samples(row_count, width, seed=1)
    x = np.tile(x, (copies, 1))
    x += np.random.default_rng(2).normal(0, jitter, x.shape)
    return Problem(Data.from_arrays(x, np.where(np.arange(len(x)) < label_count, np.tile(classes, copies), -1)))


def fit_members(problem, names):
    return [CLASSICAL[name](**{"trees": 4} if "trees" in name else {}).fit_problem(problem, 0) for name in names]


def build_uniform_ensemble(members):
    weights = EnsembleWeights([1 / len(members)] * len(members), [1.0] * len(members), 1.0, [0.0] * 3)
    return build_ensemble(members, weights)


def count_recoverable_rows(tensors, rows, bases):
    """Count the rows that some vector along an axis of a tensor equals to 1%, directly or in one of `bases`."""
    is_found = torch.zeros(len(rows), dtype=torch.bool)
    for targets in [rows, *(rows @ basis for basis in bases)]:
        for tensor in tensors:
            for axis in np.flatnonzero(np.array(tensor.shape) == targets.shape[1]):
                vectors = tensor.movedim(int(axis), -1).reshape(-1, targets.shape[1])
                distances = torch.cdist(targets.double(), vectors.double()).amin(1)
                is_found |= distances < 0.01 * targets.norm(dim=1)
    return int(is_found.sum())


def compute_agreement(first, second, x):
    return float((first(x).argmax(1) == second(x).argmax(1)).double().mean())


@pytest.fixture(scope="module")
def problem():
    return create_problem()


@pytest.fixture(scope="module")
def exact_model(problem):
    return build_uniform_ensemble(fit_members(problem, ["linear", *ROW_STORING]))


@pytest.fixture(scope="module")
def aggregated(exact_model):
    return aggregate_model(exact_model)


def test_onnx_graph_holds_no_row_and_matches_torch(problem, aggregated):
    model = aggregated[0]
    x = torch.from_numpy(generate_samples(100, 6, seed=3)[0])
    program = torch.onnx.export(model, (x[:3],), dynamic_shapes=({0: "rows"},), dynamo=True, verbose=False)
    tensors = [torch.tensor(onnx.numpy_helper.to_array(array)) for array in program.model_proto.graph.initializer]
    assert count_recoverable_rows(tensors, problem.points, []) == 0
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for batch in (x, x[:1]):
        (logits,) = session.run(None, {session.get_inputs()[0].name: batch.numpy()})
        np.testing.assert_allclose(torch.tensor(logits).softmax(1), model(batch).softmax(1), atol=1e-3)


DATA_CASES = {
    "no unlabeled rows": {"row_count": 30},
    "one label per class": {"row_count": 40, "label_count": 3},
    "fewer rows than a cluster": {"row_count": 3},
    "duplicates": {"row_count": 12, "copies": 25, "label_count": 260},
    "near duplicates": {"row_count": 12, "copies": 25, "label_count": 260, "jitter": 1e-3},
    "wider than the basis": {"row_count": 150, "width": 140, "label_count": 120},
}


@pytest.mark.parametrize("case", DATA_CASES)
def test_no_row_is_recoverable(case):
    problem = create_problem(**DATA_CASES[case])
    exact = build_uniform_ensemble(fit_members(problem, ROW_STORING))
    model, _ = aggregate_model(exact)
    bases = [next(module.basis for module in exact.modules() if isinstance(module, NeighborSearch))]
    assert count_recoverable_rows(exact.state_dict().values(), problem.points, bases) == len(problem.points)
    assert count_recoverable_rows(model.state_dict().values(), problem.points, bases) == 0
    x = problem.scale.mean + problem.points / problem.scale.factor
    assert compute_agreement(exact, model, x) > 0.9


def test_reported_agreement_holds_on_new_data(exact_model, aggregated):
    model, agreement = aggregated
    expected = compute_agreement(exact_model, model, torch.from_numpy(generate_samples(2000, 6, seed=3)[0]))
    assert expected > 0.95
    assert agreement.fraction == pytest.approx(expected, abs=0.025)
    assert (agreement.sample_count, agreement.is_synthetic) == (170, False)


def test_conversion_is_seeded_and_leaves_its_input_unchanged(problem):
    (exact,) = fit_members(problem, ["kernel"])
    expected = copy.deepcopy(exact.state_dict())
    rng_state = torch.get_rng_state()
    first, agreement = aggregate_model(exact)
    second, _ = aggregate_model(exact)
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(exact.state_dict(), expected, rtol=0, atol=0)
    assert torch.equal(rng_state, torch.get_rng_state())
    assert agreement.is_synthetic
    assert compute_agreement(exact, first, torch.from_numpy(generate_samples(1000, 6, seed=3)[0])) > 0.99


def test_models_without_rows_are_unchanged(problem, exact_model, aggregated):
    without_rows = build_uniform_ensemble(fit_members(problem, [name for name in CLASSICAL if name not in ROW_STORING]))
    for model in (without_rows, nn.Sequential(nn.Linear(6, 3))):
        assert aggregate_model(model) == (model, None)
    expected = exact_model.members[0].state_dict()
    torch.testing.assert_close(aggregated[0].members[0].state_dict(), expected, rtol=0, atol=0)


def test_each_encoder_is_shared_and_has_its_own_aggregates():
    problems = [create_problem(row_count=90, width=width) for width in (5, 7, 8)]
    names = ["smoothed-linear", "propagation", "kernel"]
    members = [
        nn.Sequential(ColumnsEncoder({"groups": []}), *fit_members(problem, [name]))
        for problem, name in zip(problems, names, strict=True)
    ]
    model, agreement = aggregate_model(build_uniform_ensemble(members))
    assert list(model.encoders) == [encoder for encoder, _ in members]
    assert agreement.sample_count == 60
    for problem in problems:
        assert count_recoverable_rows(model.state_dict().values(), problem.points, []) == 0
    single, _ = aggregate_model(members[2])
    assert single[0] is members[2][0]
    assert count_recoverable_rows(single.state_dict().values(), problems[2].points, []) == 0
