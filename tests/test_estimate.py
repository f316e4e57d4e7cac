"""The cross-validated accuracy estimate, and the metrics on a test set."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from slamtune import Data, InputError
from slamtune.ensemble.selection import Member, select_ensemble
from slamtune.evaluation.assessment import assess_predictions
from slamtune.evaluation.estimate import compute_cross_validation_interval, compute_wilson_interval, estimate_accuracy
from tests.helpers import generate_blobs, run_short_study

PROBABILITIES = np.array([[0.95, 0.05], [0.65, 0.35], [0.45, 0.55], [0.6, 0.4], [0.15, 0.85]])


def build_binary_logits(probabilities):
    return torch.tensor([[1 - probability, probability] for probability in probabilities]).log()


def compute_estimate(out_of_fold, unlabeled, labels):
    """Return the estimate of one model, from its probabilities of class 1 for labeled and for unlabeled samples."""
    outputs = {
        "labels": torch.tensor(labels),
        "folds": torch.arange(len(labels)) % 5,
        "logits": build_binary_logits(out_of_fold),
        "probe": build_binary_logits(unlabeled),
    }
    selection = select_ensemble([Member(0, "linear", False, outputs)], 1, is_ensemble=False, balanced=False)
    return estimate_accuracy(selection, ["a", "b"], balanced=False)


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_interval_matches_scipy_and_the_cross_validation_interval_contains_it(count, fraction):
    correct_count = round(fraction * count)
    low, high = binomtest(correct_count, count).proportion_ci(0.9, "wilson")
    assert compute_wilson_interval(correct_count / count, count) == pytest.approx((low, high), abs=1e-4)
    outer_low, outer_high = compute_cross_validation_interval(correct_count / count, count)
    assert 0 <= outer_low <= low + 1e-4 < high - 1e-4 <= outer_high <= 1


def test_confidence_interval_of_100_labels_is_at_most_20_points_wide():
    widths = [np.ptp(compute_cross_validation_interval(correct_count / 100, 100)) for correct_count in range(101)]
    assert max(widths) <= 0.2


def test_estimate_is_computed_from_out_of_fold_predictions():
    estimate = compute_estimate([0.1, 0.1, 0.1, 0.9, 0.9, 0.9], [0.1, 0.9], [0, 0, 0, 0, 1, 1])
    assert estimate.accuracy == pytest.approx(5 / 6)
    assert estimate.per_class == {"a": 0.75, "b": 1}
    assert estimate.confusion.to_numpy().tolist() == [[3, 1], [0, 2]]
    assert estimate.population == "samples like the labeled ones"
    assert "equally common" in compute_estimate([0.1, 0.1, 0.9, 0.9], [0.1, 0.9], [0, 0, 1, 1]).population


def test_estimate_is_corrected_when_labeled_samples_have_lower_confidence():
    estimate = compute_estimate([0.6] * 20, [0.9] * 100, [1] * 12 + [0] * 8)
    assert estimate.accuracy == pytest.approx(0.6 + 0.3)
    assert estimate.low < 0.6 < 0.9 < estimate.high
    assert "look easier" in estimate.population


def test_summary_reports_the_estimate_or_why_it_is_missing():
    x, y, true_labels = generate_blobs()
    summary = run_short_study(Data.from_arrays(x, y), "linear").summary()
    assert "Recall by class, lowest first. 0: 100%, 1: 100%, 2: 100%." in summary
    result = run_short_study(Data.from_arrays(x, y, labels=dict.fromkeys(range(3, 12), "(skip)")), "linear")
    assert result.estimate is None
    assert "unknown: no class has a second label" in result.summary()
    assert result.rounds["estimate"].isna().tolist() == [False, True]
    assert result.evaluate(x, true_labels).accuracy == np.mean(result.predict(x) == true_labels)


def test_assessment_matches_analytic_values():
    assessment = assess_predictions(PROBABILITIES, list("aaabb"), ["a", "b"])
    assert (assessment.accuracy, assessment.balanced_accuracy, assessment.auc) == pytest.approx((3 / 5, 7 / 12, 5 / 6))
    assert assessment.confusion.to_numpy().tolist() == [[2, 1], [1, 1]]
    coverage = assessment.coverage.set_index("cut_off")
    assert coverage.loc[[0.6, 0.7], ["coverage", "accuracy"]].to_numpy().tolist() == [[0.8, 0.75], [0.4, 1]]
    assert "Accuracy on 5 samples: 60.0%" in assessment.summary()


def test_assessment_counts_unknown_classes_as_errors_and_skips_unlabeled_samples():
    assessment = assess_predictions(PROBABILITIES, [0, -1, None, 7, 1], ["0", "1"])
    assert assessment.labels == 3
    assert assessment.per_class == {"0": 1, "1": 1, 7: 0}
    assert assessment.confusion.shape == (3, 2)
    with pytest.raises(InputError, match="model's classes"):
        assess_predictions(PROBABILITIES, list("xxxyy"), ["a", "b"])
    with pytest.raises(InputError, match="5 samples but y has 2"):
        assess_predictions(PROBABILITIES, list("ab"), ["a", "b"])
