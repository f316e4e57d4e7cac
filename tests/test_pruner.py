"""SlamPruner, alone and through Scorer.report."""

import math

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slamtune import InputError, Scorer, SlamPruner
from tests.helpers import CLUSTER_CENTERS, build_linear_layer


def get_pruned_step(study, curve, algorithm=None):
    """Run a trial that reports `curve`. Return the step, from 1, at which it is pruned, or None."""
    study.enqueue_trial({"algorithm": algorithm})
    trial = study.ask()
    trial.suggest_categorical("algorithm", [None, "fast", "slow"])
    for step, value in enumerate(curve, 1):
        trial.report(value, step)
        if trial.should_prune():
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            return step
    study.tell(trial, min(curve))
    return None


def create_study_with_peers(*curves, algorithm=None, **options):
    """Return a study with one complete trial for each of `curves`, and then `SlamPruner(**options)`."""
    study = optuna.create_study(pruner=optuna.pruners.NopPruner())
    for curve in curves:
        get_pruned_step(study, curve, algorithm)
    study.pruner = SlamPruner(**options)
    return study


@pytest.mark.parametrize(
    ("curve", "expected"),
    [([0.1, 5, 5, 5, 5], 2), ([0.1, math.nan], 2), ([2, 0, 0], 1), ([1] * 5, None), ([0.9, 0.8], None)],
)
def test_latest_value_is_compared_with_peers(curve, expected):
    assert get_pruned_step(create_study_with_peers([1] * 5, [1] * 5, [1] * 5), curve) == expected


@pytest.mark.parametrize(("value", "expected"), [(2.5, None), (3.5, 1)])
def test_keep_fraction_of_trials_continues(value, expected):
    assert get_pruned_step(create_study_with_peers(*[[rank] for rank in range(1, 10)], keep=0.3), [value]) == expected


def test_no_pruning_below_min_peers():
    assert get_pruned_step(create_study_with_peers([1], [1], min_peers=3), [9]) is None


@pytest.mark.parametrize(
    ("curve", "expected"), [([3, 2, 2.5, 2.5, 1, 1.5], None), ([3, 2, 2.5, 2.4, 2.3, 1], 5), ([math.inf] * 5, None)]
)
def test_early_stopping_after_patience_worse_reports(curve, expected):
    assert get_pruned_step(create_study_with_peers(), curve) == expected
    assert get_pruned_step(create_study_with_peers(patience=None), curve) is None


def test_grace_period_compares_only_trials_of_the_same_algorithm():
    study = create_study_with_peers([2, 2, 2, 2], algorithm="fast")
    assert get_pruned_step(study, [9, 5, 1, 1], "slow") is None
    assert get_pruned_step(study, [10, 5, 1, 1], "slow") == 1
    assert get_pruned_step(study, [8, 4, 3, 3], "slow") == 3


@given(st.lists(st.lists(st.floats(1, 100), min_size=5, max_size=5), max_size=6))
def test_best_trial_is_never_pruned_while_it_improves(peers):
    assert get_pruned_step(create_study_with_peers(*peers), [1, 0.9, 0.8, 0.7, 0.6]) is None


def test_invalid_keep_and_maximize_direction_are_rejected():
    with pytest.raises(InputError, match="keep must be"):
        SlamPruner(keep=30)
    with pytest.raises(InputError, match="minimize"):
        get_pruned_step(optuna.create_study(direction="maximize", pruner=SlamPruner()), [1])


def run_scored_trial(study, scorer, scale, step):
    """Run a trial that reports the score of a linear model whose logits are proportional to `scale`."""
    model = build_linear_layer(CLUSTER_CENTERS * scale)
    study.optimize(lambda trial: scorer.report(trial, model, step).value, n_trials=1)


def test_scorer_report_prunes_worse_and_diverged_trials(features):
    scorer = Scorer(features)
    study = optuna.create_study(pruner=SlamPruner())
    for scale in (1, 0.01, math.nan):
        run_scored_trial(study, scorer, scale, step=10)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED", "PRUNED"]
    assert study.trials[0].intermediate_values == {10: scorer(build_linear_layer(CLUSTER_CENTERS)).value}


def test_scorer_report_completes_a_stopped_trial_with_the_best_score(features):
    scorer = Scorer(features)
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0))
    for scale in (0.1, 1, 0.2):
        run_scored_trial(study, scorer, scale, step=1)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "COMPLETE", "PRUNED"]


def test_scorer_report_keeps_the_best_value_of_an_early_stopped_trial(features):
    scorer = Scorer(features)
    study = optuna.create_study(pruner=SlamPruner(patience=1))

    def objective(trial):
        return min(scorer.report(trial, build_linear_layer(CLUSTER_CENTERS / 4**step), step).value for step in range(3))

    study.optimize(objective, n_trials=1)
    assert study.best_value == scorer(build_linear_layer(CLUSTER_CENTERS)).value
