"""`tune`, `Objective` and `load` from end to end."""

import itertools
import math
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.pruners import NopPruner, ThresholdPruner
from optuna.trial import TrialState
from torch import nn

import slamtune
from slamtune import Data, InputError
from slamtune.storage.migrations import FORMAT_VERSION
from tests.helpers import generate_blobs, generate_stripes, have_equal_weights, run_short_study

X, Y, TRUE_LABELS = generate_blobs()


def build_mlp(n_classes):
    return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, n_classes))


def test_result_predicts_the_original_labels_and_reports_the_best_checkpoint():
    class_names = np.array(["pear", "apple", "fig"], dtype=object)
    data = Data.from_arrays(X, np.where(Y < 0, None, class_names[Y]))
    result = run_short_study(data, n_trials=5, steps=40)
    assert result.classes == ["apple", "fig", "pear"]
    assert np.mean(result.predict(X) == class_names[TRUE_LABELS]) > 0.95
    np.testing.assert_allclose(result.predict_proba(X), result.model(torch.tensor(X)).softmax(1).detach(), atol=1e-6)
    assert result.predict_proba(X[:0]).shape == (0, 3)

    best = result.checkpoints.loc[result.checkpoints["score"].idxmin()]
    assert (best["trial"], best["step"]) == (result.study.best_trial.number, result.best_step)
    assert best["score"] == result.study.best_value == pytest.approx(slamtune.Scorer(data)(result.model).value)
    assert result.best_params == result.study.best_params
    assert result.study.trials[0].params == {"threshold": 0.95, "unlabeled_weight": 1.0}
    assert {"slam", "slam_margin", "slam_spectral", "calibrated", "error", "margin"} <= set(result.checkpoints)
    assert result.trials["trial"].tolist() == list(range(5))


def test_slam_score_can_be_the_objective(features):
    checkpoints = run_short_study(features, score="slam", pruner=NopPruner()).checkpoints
    assert checkpoints["score"].tolist() == checkpoints["slam"].tolist()
    assert checkpoints["k_term"].tolist() == pytest.approx([math.sqrt(math.log(k) / 12) for k in (1, 2, 3, 4)] * 2)


def test_seeded_study_is_unaffected_by_a_monitor_or_a_restart(features):
    uninterrupted = run_short_study(features, n_trials=8, directory="a")
    run_short_study(features, n_trials=3, directory="b", monitor=(X, TRUE_LABELS))
    resumed = run_short_study(features, n_trials=8, directory="b", monitor=(X, (TRUE_LABELS + 1) % 3))
    pd.testing.assert_frame_equal(uninterrupted.checkpoints, resumed.checkpoints.drop(columns="monitor_accuracy"))
    assert [trial.params for trial in uninterrupted.study.trials] == [trial.params for trial in resumed.study.trials]
    assert have_equal_weights(uninterrupted.model, resumed.model)
    assert not have_equal_weights(uninterrupted.model, run_short_study(features, seed=1, directory="c").model)


def test_monitor_records_the_accuracy_of_each_checkpoint(images):
    x, _, true_labels = generate_stripes(seed=1)
    result = run_short_study(images, n_trials=1, steps=8, monitor=(x, true_labels))
    assert result.trials["monitor_accuracy"].item() == np.mean(result.predict(x) == true_labels)


def test_newer_format_version_is_rejected(features):
    run_short_study(features, n_trials=1)
    manifest = Path("study/slamtune.json")
    text = manifest.read_text().replace(f'"version": {FORMAT_VERSION}', f'"version": {FORMAT_VERSION + 1}')
    manifest.write_text(text)
    with pytest.raises(InputError, match="Upgrade slamtune"):
        slamtune.load("study")


def test_loading_a_custom_model_requires_its_function(features):
    result = run_short_study(features, model=build_mlp)
    assert have_equal_weights(slamtune.load("study", model=build_mlp).model, result.model)
    for model, message in [(None, "Give its function"), (lambda n_classes: nn.Linear(5, n_classes), "does not build")]:
        with pytest.raises(InputError, match=message):
            slamtune.load("study", model=model)


def test_study_stores_one_weights_file_per_trial(features):
    run_short_study(features, n_trials=3, checkpoints=20, pruner=NopPruner())
    assert len(list(Path("study/artifacts").glob("*.safetensors"))) == 3
    file_names = {path.name for path in Path("study").iterdir()}
    assert file_names == {"artifacts", "model.safetensors", "slamtune.json", "study.db"}


def test_finite_space_runs_each_point_once(features):
    space = {"threshold": np.array([0.5, 0.95]), "unlabeled_weight": 1, "unlabeled_ratio": IntDistribution(1, 3)}
    trials = run_short_study(features, n_trials=20, steps=4, space=space).trials
    points = sorted(zip(trials["threshold"], trials["unlabeled_ratio"], strict=True))
    assert points == list(itertools.product([0.5, 0.95], [1, 2, 3]))
    assert trials["threshold"][0] == 0.95


def test_seeded_sampler_does_not_repeat_points_after_a_restart(features):
    for n_trials in (3, 5):
        result = run_short_study(features, n_trials=n_trials, steps=4, sampler=optuna.samplers.RandomSampler(0))
    assert result.trials["threshold"].nunique() == 5


def test_rotation_weight_is_searched_only_for_images_without_rotation_augmentation(features, images):
    def get_searched_names(data, **options):
        return set(slamtune.Objective(data, "remixmatch", **options).build_context().config.initial_trials[0])

    assert get_searched_names(images) == {"unlabeled_weight", "rotation_weight"}
    assert get_searched_names(features) == {"unlabeled_weight"}
    assert get_searched_names(images, augment="quarter_turns") == {"unlabeled_weight"}


def test_diverged_trial_is_recorded_and_the_study_continues(features):
    space = {"learning_rate": [1e6, 0.03], "threshold": 0.95, "unlabeled_weight": 1}
    result = run_short_study(features, space=space)
    assert result.trials["stop"].tolist() == ["trained every step", "diverged"]
    diverged = result.study.trials[1]
    assert (diverged.state, diverged.value, diverged.user_attrs["stop"]) == (TrialState.PRUNED, None, "diverged")
    with pytest.raises(InputError, match=r"diverged.*lower learning_rate"):
        run_short_study(features, space=space | {"learning_rate": 1e30}, directory="all-diverged")


class MemoryLimitedLinear(nn.Linear):
    """Runs out of memory on a training batch of more than 300 samples."""

    def forward(self, x):
        if self.training and len(x) > 300:
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(x)


def test_out_of_memory_trial_is_recorded_and_the_study_continues(features):
    space = {"batch_size": [8, 512], "threshold": 0.95, "unlabeled_weight": 1}
    result = run_short_study(features, model=lambda n_classes: MemoryLimitedLinear(5, n_classes), space=space)
    trials = result.trials.set_index("batch_size")
    assert (trials["stop"][512], trials["state"][512], trials["state"][8]) == ("out of memory", "PRUNED", "COMPLETE")


def test_pruned_trial_with_the_best_checkpoint_is_complete(features):
    result = run_short_study(features, n_trials=6, pruner=ThresholdPruner(upper=0))
    assert set(result.trials["steps"]) == {5}
    assert "PRUNED" in set(result.trials["state"])
    assert result.study.best_value == result.checkpoints["score"].min() == result.best_score


def test_early_stopped_trial_is_complete_with_its_best_weights(features):
    def compute_score(outputs):
        return abs(outputs.checkpoint - 2)

    pruner = slamtune.SlamPruner(patience=3)
    result = run_short_study(features, n_trials=1, checkpoints=10, score=compute_score, pruner=pruner)
    [trial] = result.trials.itertuples()
    assert (trial.state, trial.steps, trial.stop) == ("COMPLETE", 10, "score stopped improving")
    assert (result.best_step, result.study.best_value) == (4, 0)
    assert slamtune.Scorer(features)(result.model).value == pytest.approx(result.checkpoints["calibrated"][1])


def test_no_trial_starts_after_the_timeout(features):
    assert len(run_short_study(features, n_trials=50, timeout=0).trials) == 1


def test_default_directory_is_created_and_printed(features, capsys):
    result = run_short_study(features, directory=None, progress=True)
    stdout, stderr = capsys.readouterr()
    assert result.directory.parent.name == "slamtune-runs"
    assert stdout == ""
    for expected in (str(result.directory), "12 labeled and 138 unlabeled", "Trial 1: score", "Chose trial"):
        assert expected in stderr


@pytest.mark.parametrize("storage", [None, "sqlite:///user.db"])
def test_objective_runs_in_a_user_created_study(features, storage):
    study = optuna.create_study(study_name="user", pruner=slamtune.SlamPruner(), storage=storage)
    study.optimize(slamtune.Objective(features, "remixmatch", steps=20, directory="weights"), n_trials=5)
    result = slamtune.load("weights")
    assert (result.best_trial, result.best_params) == (study.best_trial.number, study.best_params)
    assert slamtune.Scorer(features)(result.model).value == pytest.approx(study.best_value)
    with pytest.raises(InputError, match="another study"):
        objective = slamtune.Objective(features, "remixmatch", steps=20, directory="weights")
        optuna.create_study(study_name="user").optimize(objective, n_trials=1)


def test_maximizing_study_is_rejected(features):
    with pytest.raises(InputError, match='direction="minimize"'):
        optuna.create_study(direction="maximize").optimize(slamtune.Objective(features), n_trials=1)


SHARED_NETWORK = build_mlp(3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "FixMach"}, "Did you mean 'fixmatch'"),
        ({"space": {"treshold": 0.5}}, "Did you mean 'threshold'"),
        ({"space": {"threshold": [0.5, 95]}}, "threshold must be a number from 0 to 1, not 95"),
        ({"space": {"unlabeled_weight": FloatDistribution(-1, 1)}}, "at least 0"),
        ({"space": {"batch_size": 6.5}}, "must be an integer"),
        ({"space": {"threshold": (0.5, 0.9)}}, "choices or a range"),
        ({"space": {"threshold": []}}, "no choices"),
        ({"algorithm": "remixmatch", "space": {"rotation_weight": 1}}, "rotation loss is off"),
        ({"model": lambda n_classes: nn.Linear(5, 10)}, r"shape \(2, 10\) .* 3 classes"),
        ({"model": SHARED_NETWORK}, "takes a function"),
        ({"model": lambda n_classes: SHARED_NETWORK}, "same weights"),
        ({"model": "cnn"}, "does not take features"),
        ({"model": "wrn-27-2"}, "depth"),
        ({"frozen": True}, "pretrained"),
        ({"score": "slamm"}, "Did you mean 'slam'"),
        ({"n_trials": 0}, "n_trials"),
        ({"steps": 0}, "steps"),
        ({"device": "cuda:99"}, "not available"),
        ({"pruner": NopPruner}, "instance"),
        ({"storage": "study.db"}, "not a database URL"),
        ({"monitor": (X, TRUE_LABELS[1:])}, "must match"),
        ({"monitor": (X, TRUE_LABELS.astype(str))}, "None of monitor's labels"),
        ({"data": X}, "Data.from_arrays"),
        ({"data": Data.from_arrays(0 * X, Y)}, "all alike"),
        ({"algorithm": "linear", "model": build_mlp}, "trains no network"),
        ({"model": ["mlp", build_mlp]}, "must hold names"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_file_is_written(features, options, message):
    with pytest.raises(InputError, match=message):
        run_short_study(**{"data": features} | options)
    assert not Path("study").exists()


def test_trials_on_features_use_one_thread_and_restore_the_thread_count(features):
    torch.set_num_threads(2)
    try:
        result = run_short_study(features, n_trials=1, score=lambda outputs: torch.get_num_threads())
        assert (result.best_score, torch.get_num_threads()) == (1, 2)
    finally:
        torch.set_num_threads(1)
