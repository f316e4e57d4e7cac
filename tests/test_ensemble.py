"""A weighted ensemble's weights, temperatures and class biases, fitted to out-of-fold logits."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from torch import nn

from slamtune.ensemble.modules import EnsembleWeights, WeightedEnsemble
from slamtune.ensemble.weights import MemberOutputs, cross_validate_ensemble, fit_weights
from slamtune.models.folds import assign_folds


def generate_calibrated_logits(row_count, class_prior=(0.5, 0.5), signal=1.5, seed=0, labels=None):
    """Return labels, and their exact log posterior given a one-hot observation with Gaussian noise."""
    generator = torch.Generator().manual_seed(seed)
    class_prior = torch.tensor(class_prior)
    if labels is None:
        labels = torch.multinomial(class_prior, row_count, replacement=True, generator=generator)
    noise = torch.randn(row_count, len(class_prior), generator=generator)
    observations = signal * F.one_hot(labels, len(class_prior)) + noise
    return labels, (signal * observations + class_prior.log()).log_softmax(1)


def fit_members(member_logits, labels, learners=None, unlabeled_logits=None, balanced=False):
    """Call `fit_weights`, by default with distinct learners whose unlabeled logits equal their labeled ones."""
    logits = torch.stack(member_logits)
    learners = learners or [str(index) for index in range(len(logits))]
    if unlabeled_logits is None:
        unlabeled_logits = logits
    outputs = MemberOutputs(logits, labels, assign_folds(labels.numpy()), learners, unlabeled_logits)
    return fit_weights(outputs, balanced=balanced)


def compute_accuracy(logits, labels):
    return (logits.argmax(1) == labels).float().mean()


def test_ensemble_logits_match_analytic_values():
    weights = EnsembleWeights([0.25, 0.0, 0.75], [1.0, 1.0, 2.0], 2.0, [0.0, 1.0])
    x = torch.tensor([[0.9, 0.1]]).log()
    mixture = 0.25 * torch.tensor([[0.9, 0.1]]) + 0.75 * torch.tensor([[0.75, 0.25]])
    expected = 2 * mixture.log() + torch.tensor([0, 1])
    deserialized = EnsembleWeights(**json.loads(json.dumps(weights._asdict())))
    ensemble = WeightedEnsemble([nn.Identity(), None, nn.Identity()], deserialized)
    assert len(ensemble.members) == 2
    torch.testing.assert_close(ensemble(x), expected)
    torch.testing.assert_close(weights.combine_logits(torch.stack([x, x * torch.nan, x])), expected)


def test_uninformative_member_gets_zero_weight_and_overconfident_member_is_calibrated():
    labels, informative = generate_calibrated_logits(2000)
    _, uninformative = generate_calibrated_logits(2000, seed=1)
    weights = fit_members([4 * informative, uninformative], labels)
    assert weights.weights == [1, 0]
    assert weights.temperatures[0] / weights.logit_scale == pytest.approx(4, rel=0.15)


def test_weights_minimize_the_brier_score_plus_the_kl_divergence():
    labels, first = generate_calibrated_logits(40)
    _, second = generate_calibrated_logits(40, signal=1.0, seed=1, labels=labels)
    weights = fit_members([first, second], labels)
    first_probabilities = (first / weights.temperatures[0]).softmax(1).numpy()
    second_probabilities = (second / weights.temperatures[1]).softmax(1).numpy()

    def compute_loss(weight):
        mixture = weight * first_probabilities + (1 - weight) * second_probabilities
        brier_score = np.square(mixture - np.eye(2)[labels]).sum()
        return brier_score + weight * np.log(weight) + (1 - weight) * np.log(1 - weight)

    assert weights.weights[0] == pytest.approx(minimize_scalar(compute_loss, bounds=(1e-6, 1 - 1e-6)).x, abs=1e-3)


def test_without_out_of_fold_labels_weights_equal_the_prior_which_discounts_repeated_learners():
    logits = 9 * torch.eye(2)
    weights = fit_members([-logits] + [logits] * 4, torch.arange(2), list("abbbb"), logits.expand(5, 2, 2))
    assert weights.weights == pytest.approx([1 / 3] + [1 / 6] * 4)
    assert weights.temperatures == pytest.approx([1] * 5, abs=1e-5)
    assert weights.logit_scale == pytest.approx(0.8)
    assert weights.bias == [0, 0]


def test_without_out_of_fold_labels_a_member_with_lower_agreement_gets_less_weight():
    predictions = torch.zeros(3, 10).long()
    predictions[2, :3] = 1
    weights = fit_members([torch.eye(2)] * 3, torch.arange(2), unlabeled_logits=F.one_hot(predictions).float()).weights
    assert np.divide(weights, weights[0]) == pytest.approx([1, 1, 1 / np.e])  # agreements of 0.9, 0.9 and 0.8


def test_bias_corrects_label_shift_between_labeled_and_unlabeled_samples():
    labels, logits = generate_calibrated_logits(40, labels=torch.arange(40) % 2)
    true_labels = (torch.arange(3000) % 10 == 0).long()
    _, unlabeled_logits = generate_calibrated_logits(3000, seed=1, labels=true_labels)
    weights = fit_members([logits], labels, unlabeled_logits=unlabeled_logits[None])
    corrected_logits = weights.combine_logits(unlabeled_logits[None])
    assert compute_accuracy(corrected_logits, true_labels) > compute_accuracy(unlabeled_logits, true_labels) + 0.02
    assert fit_members([logits], labels, unlabeled_logits=unlabeled_logits[None, :0]).bias == [0, 0]


def test_classes_missing_from_the_subsampled_rows_get_no_bias():
    labels = torch.arange(1500) % 500
    assert np.abs(fit_members([9.0 * F.one_hot(labels)] * 12, labels).bias).max() < 1e-3


def test_balanced_raises_the_balanced_accuracy():
    labels, logits = generate_calibrated_logits(3000, (0.9, 0.07, 0.03))

    def compute_mean_recall(balanced):
        weights = fit_members([logits], labels, balanced=balanced)
        is_correct = weights.combine_logits(logits[None]).argmax(1) == labels
        return (labels.bincount(is_correct) / labels.bincount()).mean()

    assert compute_mean_recall(balanced=True) > compute_mean_recall(balanced=False) + 0.1


@pytest.mark.parametrize("balanced", [False, True])
def test_validation_labels_do_not_leak_into_the_weights_of_their_fold(balanced):
    labels, first = generate_calibrated_logits(30)
    _, second = generate_calibrated_logits(30, seed=1)
    logits = torch.stack([first, second])
    folds = torch.arange(30) % 6 - 1
    outputs = MemberOutputs(logits, labels, folds, ["a", "b"], logits)
    flipped_labels = torch.where(folds == 3, 1 - labels, labels)
    original = cross_validate_ensemble(outputs, balanced=balanced)
    changed = cross_validate_ensemble(outputs._replace(labels=flipped_labels), balanced=balanced)
    assert torch.equal(original[folds == 3], changed[folds == 3])
    assert not torch.equal(original[folds == 2], changed[folds == 2])
    assert torch.equal(original.isnan().any(1), folds < 0)


@settings(max_examples=50)
@given(st.integers(1, 32), st.integers(2, 9), st.integers(0, 30), st.floats(0, 1e4), st.booleans())
def test_any_logits_give_valid_weights(member_count, class_count, extra_label_count, scale, balanced):
    labels = torch.arange(class_count + extra_label_count) % class_count
    generator = torch.Generator().manual_seed(extra_label_count)
    logits = scale * torch.randn(member_count, len(labels), class_count, generator=generator)
    weights = fit_members(list(logits), labels, balanced=balanced)
    assert sum(weights.weights) == pytest.approx(1)
    assert min(weights.weights) >= 0
    assert min(*weights.temperatures, weights.logit_scale) > 0
    assert weights.combine_logits(logits).isfinite().all()
    json.dumps(weights._asdict(), allow_nan=False)
