"""Optimizations for short from-scratch trials: Muon, the unlabeled ratio ramp-up, and the defaults that enable them."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import slamtune
from slamtune.training.optimizers import Muon, list_muon_parameters, orthogonalize_matrix
from tests.helpers import generate_stripes, run_short_study
from tests.test_training import ContiguousOnlyCNN, build_trainer, generate_sine_waves


def orthogonalize_by_svd(matrix):
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 1000))
def test_newton_schulz_iteration_is_a_polynomial_in_the_singular_values(rows, columns, seed):
    matrix = 100 * np.random.default_rng(seed).normal(size=(rows, columns))
    np.testing.assert_allclose(orthogonalize_matrix(torch.tensor(matrix)), orthogonalize_by_svd(matrix), atol=1e-5)


def test_orthogonalization_maps_a_condition_number_of_30_to_about_one():
    values = orthogonalize_matrix(torch.diag(torch.tensor([30.0, 10, 3, 1]))).diagonal()
    assert 0.65 < values.min() <= values.max() < 1.25
    assert not orthogonalize_matrix(torch.zeros(2, 3)).any()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_muon_matches_a_naive_reference(memory_format):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(4, 18))
    velocity = 0
    weight = nn.Parameter(torch.tensor(expected).view(4, 2, 3, 3).contiguous(memory_format=memory_format))
    muon = Muon([weight], 0.9, torch.float64)
    norm = np.linalg.norm(expected)
    for gradient in rng.normal(size=(3, 4, 18)):
        weight.grad = torch.tensor(gradient).view(4, 2, 3, 3).contiguous(memory_format=memory_format)
        muon.step(0.1)
        velocity = 0.9 * velocity + gradient
        expected = expected - 0.3 * norm / 2 * orthogonalize_by_svd(gradient + 0.9 * velocity)
        expected *= norm / np.linalg.norm(expected)
    np.testing.assert_allclose(weight.detach().flatten(1), expected, atol=1e-6)
    assert weight.grad is None


def test_muon_excludes_frozen_zero_and_non_convolutional_weights():
    trained, frozen, zero = (nn.Conv2d(1, 1, 3) for _ in range(3))
    nn.init.zeros_(zero.weight)
    model = nn.Sequential(trained, frozen.requires_grad_(False), zero, trained, nn.Linear(2, 2))
    assert list(map(id, list_muon_parameters(model))) == [id(trained.weight)]


@pytest.mark.parametrize("model", ["cnn", "wrn-10-1"])
def test_muon_training_converges_preserves_norms_and_resumes(images, model):
    options = {"optimizer": "muon", "growth_share": 1.0, "batch_size": 8, "steps": 30, "model": model}
    uninterrupted = build_trainer(images, **options)
    resumed = build_trainer(images, **options)
    norms = [weight.norm().item() for weight in list_muon_parameters(uninterrupted.network.model)]
    first, _ = [copy.deepcopy(uninterrupted.state_dict()) for _ in uninterrupted.run_training(2)]
    resumed.load_state_dict(first)
    [last] = resumed.run_training(2)
    x, _, true_labels = generate_stripes(seed=1)
    assert first["velocity.0"].any()
    assert all(torch.equal(tensor, uninterrupted.state_dict()[key]) for key, tensor in resumed.state_dict().items())
    final_norms = [weight.norm().item() for weight in list_muon_parameters(uninterrupted.network.model)]
    assert final_norms == pytest.approx(norms, rel=1e-4)
    assert (last.model(torch.tensor(x)[:, None] / 255).argmax(1).numpy() == true_labels).mean() > 0.9


@pytest.mark.parametrize(
    ("growth_share", "expected"), [(0, [3] * 6), (1, [1, 1, 2, 2, 3, 3]), (0.5, [1, 2, 3, 3, 3, 3])]
)
def test_unlabeled_ratio_ramps_up_over_growth_share(features, growth_share, expected):
    trainer = build_trainer(features, growth_share=growth_share, batch_size=4)
    sample_batch = trainer.sampler.sample_batch
    ratios = []

    def record_ratio(labeled_count, unlabeled_count):
        ratios.append(unlabeled_count / labeled_count)
        return sample_batch(labeled_count, unlabeled_count)

    trainer.sampler.sample_batch = record_ratio
    list(trainer.run_training(1))
    assert ratios == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("muon", 1, 0.75, 0.1)),
        ({"model": "wrn-10-1"}, ("muon", 1, 0.75, 0.1)),
        ({"augment": {"strong": torch.zeros_like}}, ("muon", 1, 1, 0.1)),
        ({"model": ContiguousOnlyCNN}, ("sgd", 0, 1, 0)),
        ({"recipe": "published"}, ("sgd", 0, 1, 0)),
    ],
)
def test_only_built_in_networks_default_to_the_fast_hyperparameters(images, options, expected):
    space = slamtune.Objective(images, "fixmatch", device="cpu", **options).build_context().config.space
    assert tuple(space[key] for key in ("optimizer", "growth_share", "augment_strength", "smoothing")) == expected


def test_signals_default_to_sgd():
    data = slamtune.Data.from_arrays(*generate_sine_waves(0)[:2], kind="signals")
    assert slamtune.Objective(data, "fixmatch").build_context().config.space["optimizer"] == "sgd"


def test_optimizer_is_a_searchable_hyperparameter(images):
    space = {"optimizer": ["sgd", "muon"], "threshold": 0.95, "unlabeled_weight": 1}
    assert run_short_study(images, space=space, n_trials=5, steps=2).trials["optimizer"].tolist() == ["sgd", "muon"]
