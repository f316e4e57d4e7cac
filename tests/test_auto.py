"""Studies that search several learners, and the ensembles of their trials."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import slamtune
from slamtune.config.presets import NETWORK_LEARNERS, SHORT_TRIALS, TABLE_PORTFOLIO
from slamtune.storage.record import TrialRecord, interleave_learners
from tests.helpers import CLASSICAL, generate_blobs, hide_labels, run_short_study

X, Y, TRUE_LABELS = generate_blobs()


@pytest.mark.parametrize(("recipe", "expected"), [("fast", SHORT_TRIALS.learners), ("published", NETWORK_LEARNERS)])
def test_auto_on_images_runs_every_algorithm_before_sampling(images, recipe, expected):
    result = run_short_study(images, "auto", n_trials=len(expected) + 1, steps=2, checkpoints=1, recipe=recipe)
    assert tuple(result.trials["algorithm"][: len(expected)]) == expected
    assert result.best_params["algorithm"] == result.best_algorithm
    assert result.members.to_numpy().tolist() == [[result.best_trial, result.best_algorithm, "cnn", 1]]


@pytest.mark.parametrize(
    ("algorithms", "expected"),
    [
        (["supervised", "fixmatch"], "no semi-supervised algorithm beat supervised-only"),
        (["fixmatch", "supervised"], "Supervised-only scored 1;"),
    ],
)
def test_summary_compares_the_best_trial_with_the_supervised_baseline(images, algorithms, expected):
    assert expected in run_short_study(images, algorithms, steps=1, score=lambda outputs: 1).summary()


def test_auto_on_features_returns_an_ensemble_that_loads_with_equal_predictions(features):
    result = run_short_study(features, "auto", n_trials=len(TABLE_PORTFOLIO))
    assert result.trials["algorithm"].tolist() == [name for name, _ in TABLE_PORTFOLIO]
    assert len(result.members) > 1
    assert result.members["weight"].sum() == pytest.approx(1)
    assert result.best_trial == result.study.best_trial.number
    assert np.mean(result.predict(X) == TRUE_LABELS) > 0.95
    logits = result.model(features.inputs(np.arange(150)))
    np.testing.assert_allclose(slamtune.load("study").predict_proba(X), logits.softmax(1).detach(), atol=1e-6)
    assert "by cross-validation on 12 labels" in result.summary()
    assert "the unlabeled data" in result.summary()


def test_ensemble_candidates_alternate_between_learners():
    names = ["linear", "linear", "kernel", "linear", "kernel", "mixture"]
    ranked = [(SimpleNamespace(number=number), TrialRecord(algorithm=name)) for number, name in enumerate(names)]
    assert [trial.number for trial, _ in interleave_learners(ranked)] == [0, 2, 5, 1, 4, 3]


def test_out_of_fold_error_is_chance_for_memorized_random_labels():
    rng = np.random.default_rng(0)
    data = slamtune.Data.from_arrays(rng.normal(size=(300, 30)), np.r_[np.arange(100) % 2, [-1] * 200])
    result = run_short_study(data, "extra-trees", n_trials=1)
    assert np.mean(result.predict(data.samples[:100]) == data.labels) == 1
    assert 0.3 < result.checkpoints["error"].item() < 0.7
    assert result.checkpoints["slam_error"].item() == 0


@pytest.mark.parametrize("name", CLASSICAL)
def test_study_of_one_learner_returns_its_best_trial(features, name):
    result = run_short_study(features, name)
    assert result.members[["trial", "weight"]].to_numpy().tolist() == [[result.best_trial, 1]]
    assert slamtune.Scorer(features)(slamtune.load("study").model).value == pytest.approx(result.best_score)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "mlp"},
        {"model": lambda n_classes: torch.nn.Linear(5, n_classes)},
        {"augment": {"weak": torch.clone}},
        {"score": "slam"},
    ],
)
def test_model_augment_or_score_restricts_auto_to_networks(features, options):
    config = slamtune.Objective(features, **options).build_context().config
    assert config.algorithm == list(NETWORK_LEARNERS)


def test_space_restricts_auto_to_learners_with_those_hyperparameters(features):
    config = slamtune.Objective(features, space={"threshold": 0.9}).build_context().config
    assert config.algorithm == ["fixmatch", "flexmatch"]


def test_one_label_per_class_is_scored_on_the_training_labels():
    data = slamtune.Data.from_arrays(X, hide_labels(TRUE_LABELS, 1))
    result = run_short_study(data, "auto", n_trials=6)
    assert np.mean(result.predict(X) == TRUE_LABELS) > 0.9
    assert result.checkpoints["error"].tolist() == result.checkpoints["slam_error"].tolist()


@pytest.mark.parametrize("algorithm", ["auto", "fixmatch"])
def test_fully_labeled_data_uses_supervised_training(algorithm, capsys):
    data = slamtune.Data.from_arrays(X, TRUE_LABELS)
    result = run_short_study(data, algorithm, n_trials=len(TABLE_PORTFOLIO), progress=True)
    assert "training is supervised" in capsys.readouterr().err
    assert set(result.trials["algorithm"]) <= {"supervised", *CLASSICAL}
    assert np.mean(result.predict(X) == TRUE_LABELS) > 0.95


def test_balanced_raises_the_recall_of_a_rare_class():
    true_labels = (np.arange(2000) % 10 == 0).astype(int)
    x = np.random.default_rng(0).normal(size=(2000, 2)) + true_labels[:, None]
    data = slamtune.Data.from_arrays(x, np.where(np.arange(2000) < 200, true_labels, -1))
    unbalanced = run_short_study(data, "auto", n_trials=4, directory="unbalanced").predict(x)
    balanced = run_short_study(data, "auto", n_trials=4, balanced=True, directory="balanced").predict(x)
    assert np.mean(unbalanced == true_labels) > np.mean(balanced == true_labels)
    assert balanced[true_labels == 1].mean() > unbalanced[true_labels == 1].mean() + 0.25


def test_summary_warns_if_the_model_predicts_one_class(images):
    class CollapsedModel(torch.nn.Linear):
        def forward(self, x):
            return 0.01 * super().forward(x.flatten(1)) + torch.tensor([0.0, 9])

    result = run_short_study(images, model=lambda n_classes: CollapsedModel(64, n_classes), n_trials=1, steps=1)
    assert "predicts one class, 1," in result.summary()


def test_each_listed_algorithm_searches_only_its_own_hyperparameters(features):
    space = {"threshold": [0.8, 0.9], "fixmatch.unlabeled_weight": 1, "mixmatch.unlabeled_weight": [10, 20]}
    result = run_short_study(features, ["fixmatch", "mixmatch", "supervised"], n_trials=10, steps=4, space=space)
    points = result.trials[["algorithm", "threshold", "unlabeled_weight"]].fillna(0).to_numpy().tolist()
    assert sorted(points) == [
        ["fixmatch", 0.8, 1],
        ["fixmatch", 0.9, 1],
        ["mixmatch", 0, 10],
        ["mixmatch", 0, 20],
        ["supervised", 0, 0],
    ]


def test_top_k_ensemble_averages_the_probabilities_of_the_best_trials(features):
    result = run_short_study(features, n_trials=4)
    ensemble = result.ensemble(3)
    scorer = slamtune.Scorer(features)
    assert [scorer(model).value for model in ensemble.models] == pytest.approx(sorted(result.trials["score"])[:3])
    probabilities = [model(torch.tensor(X)).softmax(1).detach() for model in ensemble.models]
    np.testing.assert_allclose(ensemble.predict_proba(X), np.mean(probabilities, 0), atol=1e-6)
    with pytest.raises(slamtune.InputError, match="from 1 to 4"):
        result.ensemble(5)
