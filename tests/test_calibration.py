"""Temperature scaling."""

import numpy as np
import pytest
import torch
from scipy.integrate import simpson
from scipy.special import log_softmax
from scipy.stats import norm
from torch import nn

import slamtune
from slamtune.calibration import Calibrator, apply_temperature
from tests.helpers import hide_labels, run_short_study


def generate_logits(row_count, true_temperature):
    """Return logits of 3 classes, and labels that are sampled from their softmax at `true_temperature`."""
    rng = np.random.default_rng(0)
    calibrated_logits = 1.5 * rng.normal(size=(row_count, 3))
    labels = (calibrated_logits + rng.gumbel(size=(row_count, 3))).argmax(1)
    return true_temperature * calibrated_logits, labels


def integrate_posterior(logits, labels, weights, prior_temperature, prior_std):
    """Return exp of the log temperature's posterior mean, by Simpson's rule over 8 prior standard deviations."""
    prior = norm(np.log(prior_temperature), prior_std)
    grid = prior.mean() + prior_std * np.linspace(-8, 8, 2001)
    log_likelihoods = log_softmax(logits / np.exp(grid)[:, None, None], axis=2)[:, np.arange(len(labels)), labels]
    log_density = log_likelihoods @ weights + prior.logpdf(grid)
    density = np.exp(log_density - log_density.max())
    return np.exp(simpson(grid * density, x=grid) / simpson(density, x=grid))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("true_temperature", [0.7, 2.0])
@pytest.mark.parametrize("row_count", [4, 30])
@pytest.mark.parametrize("calibrator", [Calibrator(), Calibrator(0.8, 0.15), Calibrator(2.0, 0.5, radius=6)], ids=repr)
def test_fitted_temperature_matches_numerical_integration(calibrator, row_count, true_temperature, dtype):
    logits, labels = generate_logits(row_count, true_temperature)
    weights = np.linspace(0.1, 1.9, row_count)
    expected = integrate_posterior(logits, labels, weights, calibrator.prior_temperature, calibrator.prior_std)
    actual = calibrator.fit_temperature(
        torch.tensor(logits, dtype=dtype), torch.tensor(labels), torch.tensor(weights, dtype=dtype)
    )
    assert actual == pytest.approx(expected, rel=0.01)


def test_fitted_temperature_with_many_labels_is_within_half_a_grid_step_of_the_integral():
    """The posterior is narrower than the grid's step of half a prior standard deviation."""
    logits, labels = generate_logits(1000, 2.4)
    expected = integrate_posterior(logits, labels, np.ones(1000), 1.0, 0.5)
    actual = Calibrator().fit_temperature(torch.tensor(logits).float(), torch.tensor(labels), torch.ones(1000))
    assert expected == pytest.approx(2.4, rel=0.1)
    assert abs(np.log(actual / expected)) <= 0.5 / 4


def test_fitted_temperature_without_labels_is_the_prior_temperature():
    temperature = Calibrator(3.0).fit_temperature(torch.zeros(0, 2), torch.zeros(0).long(), torch.zeros(0))
    assert temperature == pytest.approx(3.0)


def test_matched_temperature_gives_a_mean_confidence_equal_to_the_accuracy():
    assert Calibrator.match_accuracy(torch.tensor([[0, 4 * np.log(3)]]), 0.75) == pytest.approx(4)


def test_model_is_unchanged_if_scaling_its_last_layer_does_not_scale_its_logits():
    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4))
    assert apply_temperature(model, 2, (3,), 4) is model


class CustomMLP(nn.Module):
    def __init__(self, n_classes):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, n_classes))

    def forward(self, x):
        return self.layers(8 * (x - 0.5))


def test_network_trained_on_noise_is_calibrated_to_low_confidence():
    x = np.random.default_rng(0).integers(0, 256, (300, 8, 8), np.uint8)
    data = slamtune.Data.from_arrays(x, hide_labels(np.arange(300) % 4, 5))
    result = run_short_study(data, model=CustomMLP, n_trials=3, steps=100)
    uncalibrated = result.ensemble(1).predict_proba(x)
    calibrated = result.predict_proba(x)
    assert calibrated.max(1).mean() < min(0.5, uncalibrated.max(1).mean() - 0.15)
    assert (uncalibrated.argmax(1) == calibrated.argmax(1)).all()
    assert type(result.model) is CustomMLP
    np.testing.assert_allclose(result.model(data.inputs(np.arange(300))).softmax(1).detach(), calibrated, atol=1e-6)
    np.testing.assert_array_equal(slamtune.load("study", model=CustomMLP).predict_proba(x), calibrated)
    assert slamtune.Scorer(data)(result.model).value == pytest.approx(result.best_score, rel=1e-4)
