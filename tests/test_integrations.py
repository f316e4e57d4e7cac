"""The scikit-learn estimator and the Lightning callback."""

import lightning
import numpy as np
import optuna
import pandas as pd
import pytest
import safetensors.torch
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import slamtune
from tests.helpers import CLUSTER_CENTERS, build_linear_layer, generate_blobs

X, Y, TRUE_LABELS = generate_blobs()


def test_estimator_supports_pipelines_and_clone(tmp_path):
    pipeline = make_pipeline(StandardScaler(), slamtune.SlamSearch("fixmatch", n_trials=1))
    pipeline.set_params(slamsearch__steps=40)
    assert pipeline.fit(X, Y).score(X, TRUE_LABELS) > 0.95
    assert pipeline.classes_.tolist() == [0, 1, 2]
    with pytest.raises(NotFittedError):
        clone(pipeline[-1]).predict(X)
    np.testing.assert_array_equal(clone(pipeline).fit(X, Y).predict_proba(X), pipeline.predict_proba(X))
    assert not list(tmp_path.iterdir())


def test_estimator_accepts_a_dataframe_with_categorical_columns():
    frame = pd.DataFrame({"size": X[:, 4], "color": np.array(["red", "green", "blue"])[TRUE_LABELS]})
    assert slamtune.SlamSearch("fixmatch", n_trials=1, steps=60).fit(frame, Y).score(frame, TRUE_LABELS) > 0.95


def test_estimator_treats_minus_one_as_unlabeled_in_string_labels_and_in_score():
    labels = np.array(["oak", "elm", "fir", -1])[Y]
    estimator = slamtune.SlamSearch("linear", n_trials=1).fit(X, labels)
    assert estimator.classes_.tolist() == ["elm", "fir", "oak"]
    assert estimator.score(X, labels) == 1


XFAIL_CHECKS = {
    "check_classifiers_classes": "-1 marks unlabeled samples, as in scikit-learn's semi-supervised classifiers",
    "check_classifier_data_not_an_array": "a DataFrame is preprocessed as a table, and an array is not",
    "check_methods_sample_order_invariance": "float32 rounding depends on the row index by more than 1e-7",
}


@parametrize_with_checks([slamtune.SlamSearch("linear", n_trials=1)], expected_failed_checks=lambda _: XFAIL_CHECKS)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


class DecayingModule(lightning.LightningModule):
    """Starts with accurate weights, which training decays towards zero."""

    def __init__(self):
        super().__init__()
        self.layer = build_linear_layer(CLUSTER_CENTERS / 8)

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch):
        return self.layer.weight.square().sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit_module(callback, **options):
    module = DecayingModule()
    defaults = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    trainer = lightning.Trainer(max_epochs=10, callbacks=[callback], **defaults, **options)
    trainer.fit(module, [torch.zeros(1)])
    return module, trainer


def test_callback_stops_early_and_restores_the_best_weights(features):
    scorer = slamtune.Scorer(features)
    trial = optuna.create_study(pruner=slamtune.SlamPruner(patience=2)).ask()
    callback = slamtune.SlamCallback(scorer, trial, path="best/weights.safetensors")
    module, trainer = fit_module(callback)
    assert (trainer.global_step, callback.best_step) == (3, 1)
    assert list(trial.study.trials[0].intermediate_values) == [1, 2, 3]
    assert scorer(module).value == callback.best_score
    saved_weights = safetensors.torch.load_file("best/weights.safetensors")
    np.testing.assert_allclose(saved_weights["layer.weight"], CLUSTER_CENTERS / 10)


def test_callback_raises_trial_pruned_when_the_pruner_stops_the_trial(features):
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0))
    study.tell(study.ask(), 0.0)
    with pytest.raises(optuna.TrialPruned, match="step 2"):
        fit_module(slamtune.SlamCallback(slamtune.Scorer(features), study.ask(), every_n_steps=2))


def test_callback_supports_true_bfloat16_and_overwrites_only_its_own_file(features):
    for _ in range(2):
        callback = slamtune.SlamCallback(slamtune.Scorer(features), path="weights.safetensors")
        fit_module(callback, precision="bf16-true")
        assert callback.best_step == 1
    safetensors.torch.save_file({"unrelated": torch.ones(1)}, "weights.safetensors")
    with pytest.raises(slamtune.InputError, match="did not write it"):
        fit_module(callback)
