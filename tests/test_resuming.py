"""A study resumes only with the same configuration. Changed labels start a new round."""

from dataclasses import dataclass

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution
from optuna.samplers._tpe.sampler import _split_trials
from optuna.trial import TrialState
from torch import nn

import slamtune
from slamtune import Data, InputError
from slamtune.algorithms import Algorithm, choice
from slamtune.search.sampler import rank_failure_last
from slamtune.storage.optuna_internals import StudyView
from tests.helpers import generate_blobs, have_equal_weights, hide_labels, run_short_study

X, Y, TRUE_LABELS = generate_blobs()


def test_changed_configuration_is_rejected_and_the_field_is_named(features):
    expected = run_short_study(features).checkpoints
    changes = {
        "data: contents": {"data": Data.from_arrays(X + 1, Y)},
        "algorithm": {"algorithm": "mixmatch"},
        "model": {"model": lambda n: nn.Linear(5, n)},
        "augment: weak": {"augment": {"weak": torch.clone}},
        "space: threshold": {"space": {"threshold": FloatDistribution(0.6, 0.99)}},
        "steps": {"steps": 21},
        "score": {"score": "slam"},
        "balanced": {"balanced": True},
    }
    for field, change in changes.items():
        with pytest.raises(InputError, match=f"{field} was .*, and is now"):
            run_short_study(**{"data": features, "n_trials": 3} | change)
    with pytest.raises(InputError, match="belongs to the study 'study'"):
        run_short_study(features, name="other")
    pd.testing.assert_frame_equal(slamtune.load("study").checkpoints, expected)


def create_dropout_options(rate):
    def build_network(n_classes):
        output_layer = nn.Linear(8, n_classes)
        nn.init.zeros_(output_layer.weight)
        return nn.Sequential(nn.Linear(5, 8), nn.Dropout(rate), output_layer)

    return {"model": build_network}


def create_score_options(threshold):
    return {"score": lambda outputs: (outputs.probe_probabilities.amax(1) < threshold).double().mean()}


def create_noise_options(scale):
    return {"augment": {"strong": lambda batch: batch + scale * torch.randn_like(batch)}}


def create_unseeded_noise_options(scale):
    def add_noise(batch):
        return batch + scale * torch.from_numpy(np.random.default_rng().random(batch.shape, np.float32))

    return {"augment": {"strong": add_noise}}


def create_smoothing_options(amount):
    @dataclass(eq=False, kw_only=True)
    class LabelSmoothing(Algorithm):
        name = "smooth"
        view: str = choice("weak", "strong", searched=True)

        def loss(self, network, batch):
            logits = network(getattr(batch, self.view)(batch.labeled))
            return F.cross_entropy(logits, batch.labels, label_smoothing=amount)

    return {"algorithm": LabelSmoothing}


@pytest.mark.parametrize(
    "create_options",
    [
        create_dropout_options,
        create_score_options,
        create_noise_options,
        create_unseeded_noise_options,
        create_smoothing_options,
    ],
)
def test_user_code_is_fingerprinted_by_its_output(features, create_options):
    run_short_study(features, n_trials=1, steps=2, **create_options(0.5))
    with pytest.raises(InputError, match="gives other results"):
        run_short_study(features, steps=2, **create_options(0.6))
    assert len(run_short_study(features, steps=2, **create_options(0.5)).trials) == 2


def test_hyperparameter_accepts_string_choices(features):
    result = run_short_study(features, n_trials=9, steps=2, **create_smoothing_options(0.1))
    assert result.trials["view"].tolist() == ["weak", "strong"]
    with pytest.raises(InputError, match="Did you mean 'strong'"):
        run_short_study(features, space={"view": ["strng"]}, **create_smoothing_options(0.1))


def test_hyperband_produces_no_duplicate_trials(features):
    space = {"threshold": [0.6, 0.8, 0.9], "unlabeled_weight": [1, 2]}
    pruner = optuna.pruners.HyperbandPruner(1, 8, 2)
    trials = run_short_study(features, space=space, pruner=pruner, n_trials=20, steps=8).trials
    assert len(trials) == len(trials.drop_duplicates(["threshold", "unlabeled_weight"])) == 6


def test_tpe_ranks_a_late_diverged_trial_below_other_pruned_trials():
    study = optuna.create_study()
    for curve, stop in [({1: 1.0, 2: 1.0, 3: np.inf}, "diverged"), ({1: 5.0}, "behind its peers")]:
        attributes = {"slamtune:record": {"stop": stop}}
        study.add_trial(
            optuna.create_trial(state=TrialState.PRUNED, intermediate_values=curve, system_attrs=attributes)
        )
    view = StudyView(study, lambda trials: list(map(rank_failure_last, trials)))
    visible_trials = view._get_trials(deepcopy=False)
    assert [trial.number for trial in _split_trials(study, visible_trials, 1)[0]] == [1]
    assert study.trials[0].last_step == 3


@pytest.mark.parametrize("create_storage", [lambda: None, optuna.storages.InMemoryStorage])
def test_changed_labels_start_a_round_and_earlier_rounds_still_load(features, create_storage):
    options = {"storage": create_storage(), "steps": 4}
    first = run_short_study(features, **options)
    relabeled = Data.from_arrays(X, np.where(np.arange(150) == 149, 7, hide_labels(TRUE_LABELS, 6)))
    second = run_short_study(relabeled, **options)
    assert first.round == 1
    assert second.round == 2
    assert second.classes == [0, 1, 2, 7]
    assert len(run_short_study(relabeled, n_trials=3, **options).trials) == 3
    assert slamtune.load("study").round == 2
    assert have_equal_weights(slamtune.load("study", round=1).model, first.model)
    with pytest.raises(InputError, match="no round 3"):
        slamtune.load("study", round=3)


def test_load_returns_the_previous_round_until_the_latest_has_a_model(features):
    first = run_short_study(features, n_trials=1)
    with pytest.raises(InputError, match="diverged"):
        run_short_study(Data.from_arrays(X, hide_labels(TRUE_LABELS, 6)), n_trials=1, space={"learning_rate": 1e30})
    assert have_equal_weights(slamtune.load("study").model, first.model)


def test_later_round_repeats_only_the_best_trials(features):
    first = run_short_study(features, "auto", n_trials=10, steps=4)
    second = run_short_study(Data.from_arrays(X, hide_labels(TRUE_LABELS, 6)), "auto", n_trials=None, steps=4)
    assert second.study.trials[0].params == first.study.trials[first.members["trial"][0]].params
    assert len(second.trials) == 8
    first_params = [trial.params for trial in first.study.trials]
    assert all(trial.params in first_params for trial in second.study.trials)
