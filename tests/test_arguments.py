"""`tune`, `Objective` and `SlamSearch` take their parameters and documentation from `slamtune.config.arguments`."""

import inspect
import pickle

import numpy as np
import optuna
import pytest
from sklearn.base import clone

from slamtune import InputError, Objective, SlamSearch, tune
from slamtune.config.arguments import TrialArguments, TuneArguments, get_descriptions
from tests.helpers import generate_blobs

# The released parameters and defaults. Changing one breaks users' code.
OBJECTIVE_DEFAULTS = {
    "data": inspect.Parameter.empty,
    "algorithm": "auto",
    "space": None,
    "model": None,
    "frozen": None,
    "recipe": "fast",
    "steps": None,
    "checkpoints": None,
    "score": "slam-calibrated",
    "augment": None,
    "balanced": False,
    "directory": None,
    "monitor": None,
    "seed": 0,
    "device": None,
    "precision": "auto",
}
TUNE_DEFAULTS = OBJECTIVE_DEFAULTS | {
    "n_trials": None,
    "storage": None,
    "name": None,
    "artifacts": None,
    "sampler": None,
    "pruner": None,
    "workers": None,
    "executor": None,
    "timeout": None,
    "heartbeat": 5.0,
    "progress": True,
}
ESTIMATOR_DEFAULTS = {
    "algorithm": "auto",
    "n_trials": None,
    "steps": None,
    "model": None,
    "space": None,
    "scoring": "slam-calibrated",
    "augment": None,
    "balanced": False,
    "directory": None,
    "workers": None,
    "device": None,
    "seed": 0,
    "progress": False,
}


@pytest.mark.parametrize(
    ("target", "expected_defaults", "expected_positional"),
    [
        (tune, TUNE_DEFAULTS, ["data", "algorithm"]),
        (Objective, OBJECTIVE_DEFAULTS, ["data", "algorithm"]),
        (SlamSearch, ESTIMATOR_DEFAULTS, ["algorithm"]),
    ],
)
def test_signature_has_the_released_parameters_and_defaults(target, expected_defaults, expected_positional):
    parameters = inspect.signature(target).parameters
    assert {name: parameters[name].default for name in expected_defaults} == expected_defaults
    positional = [name for name, parameter in parameters.items() if parameter.kind != parameter.KEYWORD_ONLY]
    assert positional == expected_positional


def test_signatures_match_the_argument_classes():
    tune_parameters = inspect.signature(TuneArguments).parameters
    assert inspect.signature(tune).parameters == tune_parameters
    assert inspect.signature(Objective).parameters == inspect.signature(TrialArguments).parameters
    estimator_names = inspect.signature(SlamSearch).parameters.keys()
    assert estimator_names == tune_parameters.keys() - {"data", "monitor", "score"} | {"scoring"}


@pytest.mark.parametrize("target", [tune, Objective, SlamSearch])
def test_docstring_has_the_declared_description_of_every_parameter(target):
    descriptions = get_descriptions() | {"scoring": get_descriptions()["score"]}
    entries = [f"    {name}: {descriptions[name]}" for name in inspect.signature(target).parameters]
    assert "\n".join(["Args:", *entries]) in inspect.getdoc(target)


@pytest.mark.parametrize("target", [tune, Objective, SlamSearch])
def test_unknown_keyword_raises_type_error(target, features, tmp_path):
    arguments = () if target is SlamSearch else (features,)
    with pytest.raises(TypeError, match="unexpected keyword argument 'epochs'"):
        target(*arguments, epochs=3)
    assert not list(tmp_path.iterdir())


def test_misspelled_keyword_error_names_tune_and_suggests_the_parameter(features):
    with pytest.raises(TypeError, match=r"^tune\(\) got .* 'n_trial'. Did you mean 'n_trials'"):
        tune(features, n_trial=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"space": 5}, "space must be a dict"), ({"model": [lambda n_classes: None]}, "list of models must hold names")],
)
def test_argument_of_the_wrong_type_is_rejected_before_anything_is_written(features, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        tune(features, **options)
    assert not list(tmp_path.iterdir())


def test_estimator_rejects_a_storage_without_a_directory(tmp_path):
    x, y, _ = generate_blobs()
    with pytest.raises(InputError, match="need a directory"):
        SlamSearch(storage="sqlite:///studies.db").fit(x, y)
    assert not list(tmp_path.iterdir())


def test_cloned_and_unpickled_estimators_keep_their_parameters():
    options = {"algorithm": "linear", "n_trials": 1, "space": {"penalty": [1.0, 2.0]}, "scoring": "entropy"}
    estimator = SlamSearch(**options)
    expected = SlamSearch().get_params() | options
    assert clone(estimator).get_params() == expected
    assert pickle.loads(pickle.dumps(estimator)).get_params() == expected


def test_unpickled_fitted_estimator_predicts_the_same_probabilities():
    x, y, _ = generate_blobs()
    estimator = SlamSearch("linear", n_trials=1).fit(x, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict_proba(x), estimator.predict_proba(x))


@pytest.mark.parametrize(
    "copy_objective",
    [lambda objective: pickle.loads(pickle.dumps(objective)), lambda objective: clone(objective, safe=False)],
    ids=["pickle", "clone"],
)
def test_copy_of_a_used_objective_continues_its_study(features, copy_objective):
    objective = Objective(features, "linear", space={"penalty": 2.0}, seed=3, directory="study")
    study = optuna.create_study()
    study.optimize(objective, n_trials=1)
    copied = copy_objective(objective)
    assert copied.directory == objective.directory
    assert copied.build_context().config.to_json() == objective.build_context().config.to_json()
    study.optimize(copied, n_trials=1)
    assert study.trials[1].value == pytest.approx(study.trials[0].value)
