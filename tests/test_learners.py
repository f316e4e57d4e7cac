"""The `Learner` interface: its check suite, and learners that are defined outside the package."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from optuna.pruners import NopPruner
from torch import nn

import slamtune
from slamtune import InputError
from slamtune.algorithms import (
    LEARNERS,
    Affine,
    Checkpoint,
    Classical,
    FoldEnsemble,
    Learner,
    choice,
    register_learner,
    setting,
)
from slamtune.algorithms.classical.linear import Linear
from slamtune.algorithms.neural.fixmatch import FixMatch
from slamtune.algorithms.registry import BUILTIN_LEARNERS
from slamtune.testing import check_learner
from tests.helpers import generate_blobs, generate_stripes, run_python, run_short_study

X, Y, TRUTH = generate_blobs()
TINY_ENCODER = "timm:test_resnet.r160_in1k"
PLUGIN = """
from dataclasses import dataclass

import torch
from optuna.distributions import FloatDistribution

from slamtune.algorithms import Classical, Layer, register_learner, setting


class Distances(Layer):
    def forward(self, x):
        return -self.scale * (x[None, :, None] - self.centroids[:, None]).square().sum(3)


@register_learner
@dataclass(eq=False, kw_only=True)
class NearestCentroid(Classical):
    name = "nearest-centroid"
    uses_unlabeled = False
    layers = (Distances,)

    scale: float = setting(0.5, search=FloatDistribution(0.1, 1))

    def solve(self, problem, seed):
        centroids = [
            torch.stack([problem.x[mask & (problem.labels == label)].mean(0) for label in range(problem.n_classes)])
            for mask in problem.masks
        ]
        return [Distances(centroids=torch.stack(centroids), scale=torch.tensor(self.scale))]
"""


@pytest.fixture(autouse=True)
def restore_registry():
    yield
    for name in LEARNERS.keys() - BUILTIN_LEARNERS.keys():
        del LEARNERS[name]


@pytest.fixture
def plugin(monkeypatch, tmp_path):
    Path("centroids.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("centroids")
    del sys.modules["centroids"]


@pytest.mark.parametrize("name", [name for name, learner in BUILTIN_LEARNERS.items() if not learner.fine_tunes])
def test_builtin_learner_passes_the_checks_on_features(name):
    check_learner(BUILTIN_LEARNERS[name])


def test_loss_passes_the_checks_on_images():
    check_learner(FixMatch, images=True, space={"batch_size": 8}, steps=30)


def test_fine_tuning_passes_the_checks(offline_timm):
    space = {"batch_size": 8, "unlabeled_ratio": 1}
    options = {"model": f"{TINY_ENCODER}@32", "space": space, "steps": 20, "checkpoints": 1}
    check_learner(BUILTIN_LEARNERS["fine-tuning"], images=True, **options)


def test_checks_use_the_hyperparameters_that_space_fixes(monkeypatch):
    penalties = set()
    linear = BUILTIN_LEARNERS["linear"]
    solve = linear.solve

    def record_penalty(self, problem, seed):
        penalties.add(self.penalty)
        return solve(self, problem, seed)

    monkeypatch.setattr(linear, "solve", record_penalty)
    check_learner(linear, space={"penalty": 7.0})
    assert penalties == {7.0}


def test_external_learner_passes_the_checks(plugin):
    check_learner(plugin.NearestCentroid)


def test_external_learner_joins_the_ensemble_and_loads_in_another_process(plugin, features):
    result = run_short_study(features, ["nearest-centroid", "linear"], n_trials=3)
    assert set(result.members["algorithm"]) == {"nearest-centroid", "linear"}
    np.save("x.npy", X)
    output = run_python("-m", "slamtune", "--plugin", "centroids", "predict", "study", "x.npy")
    confidences = [float(line.split(",")[-1]) for line in output.splitlines()[1:]]
    np.testing.assert_allclose(confidences, result.predict_proba(X).max(1), atol=1e-4)

    del LEARNERS["nearest-centroid"]
    with pytest.raises(InputError, match="needs the learner 'nearest-centroid', which is not registered"):
        slamtune.load("study")


def test_external_learner_runs_in_worker_processes(features):
    @register_learner
    @dataclass(eq=False, kw_only=True)
    class Local(Linear):
        name = "local"

    assert run_short_study(features, "local", workers=2).trials["algorithm"].tolist() == ["local", "local"]


def test_resuming_with_changed_learner_code_is_refused(plugin, features, monkeypatch):
    run_short_study(features, "nearest-centroid", n_trials=1)
    assert len(run_short_study(features, "nearest-centroid", n_trials=2).trials) == 2
    monkeypatch.setattr(plugin.Distances, "forward", lambda self, x: x @ self.centroids.mT)
    with pytest.raises(InputError, match="algorithm: nearest-centroid gives other results"):
        run_short_study(features, "nearest-centroid", n_trials=3)


def test_learner_that_could_not_be_loaded_is_refused_before_training(features):
    class Renamed(Linear):
        name = "renamed"

    class Impostor(Linear):
        pass

    for learner in (Renamed, Impostor):
        with pytest.raises(InputError, match=f"{learner.__name__} is not registered"):
            run_short_study(features, learner)
    with pytest.raises(InputError, match=r"Impostor\.name is 'linear'"):
        register_learner(Impostor)
    assert not Path("study").exists()


def test_undeclared_field_is_refused(features):
    @dataclass(eq=False, kw_only=True)
    class Plain(FixMatch):
        depth: int = 3

    with pytest.raises(InputError, match="Declare the field depth of Plain"):
        run_short_study(features, Plain)


@dataclass(eq=False, kw_only=True)
class FullBatch(Learner):
    """Implements the interface directly, with its own loop and without a resume state."""

    name = "full-batch"

    learning_rate: float = setting(0.01)

    def fit(self, context):
        x = context.data.inputs(context.data.labeled)
        labels = torch.as_tensor(context.data.labels)
        torch.manual_seed(context.seed)
        network = context.build_network()
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate)
        for step in range(1, context.steps + 1):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(x), labels).backward()
            optimizer.step()
            context.on_step(step)
            if step % 5 == 0:
                yield Checkpoint(step, network)


def build_linear_network(n_classes):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(n_classes))


def test_learner_with_its_own_loop_loads_without_registration(images):
    check_learner(FullBatch, images=True, model=build_linear_network)
    result = run_short_study(images, FullBatch, n_trials=1, pruner=NopPruner())
    assert result.checkpoints["step"].tolist() == [5, 10, 15, 20]
    np.testing.assert_array_equal(
        slamtune.load("study").predict_proba(images.samples), result.predict_proba(images.samples)
    )


def test_interrupted_learner_without_state_does_not_repeat_checkpoints(images):
    class Interrupted(FullBatch):
        should_interrupt = True

        def fit(self, context):
            for checkpoint in super().fit(context):
                if checkpoint.step == 15 and Interrupted.should_interrupt:
                    raise KeyboardInterrupt
                yield checkpoint

    with pytest.raises(KeyboardInterrupt):
        run_short_study(images, Interrupted, n_trials=1, pruner=NopPruner())
    Interrupted.should_interrupt = False
    result = run_short_study(images, Interrupted, n_trials=1, pruner=NopPruner())
    assert result.checkpoints["step"].tolist() == [5, 10, 15, 20]


def test_model_without_folds_is_refused_in_a_cross_validated_trial(features):
    with pytest.raises(InputError, match=r"FullBatch\.fit must yield a FoldEnsemble"):
        run_short_study(features, FullBatch)


def test_trial_chooses_between_frozen_and_fine_tuned(images, offline_timm):
    @dataclass(eq=False, kw_only=True)
    class EitherWay(FixMatch):
        name = "either-way"

        encoder: str = choice("frozen", "fine-tuned", searched=True)

        @property
        def fine_tunes(self):
            return self.encoder == "fine-tuned"

    space = {"threshold": 0.95, "unlabeled_weight": 1, "batch_size": 2, "unlabeled_ratio": 1}
    result = run_short_study(images, EitherWay, model=f"{TINY_ENCODER}@32", space=space, steps=2, checkpoints=1)
    assert result.trials["encoder"].tolist() == ["frozen", "fine-tuned"]
    models = slamtune.load("study").ensemble(2).models
    assert sorted(isinstance(model, FoldEnsemble) for model in models) == [False, True]


def test_trial_chooses_cross_validation_on_images(images):
    class CrossValidated(FixMatch):
        name = "cross-validated"
        cross_validates = True

    x, _, truth = generate_stripes(seed=1)
    result = run_short_study(images, CrossValidated, n_trials=1, model=build_linear_network)
    assert result.estimate.labels == len(images.labeled)
    assert np.mean(slamtune.load("study", model=build_linear_network).predict(x) == truth) > 0.9
    assert run_short_study(images, n_trials=1, model=build_linear_network, directory="plain").estimate is None


class LeaksLabels(Classical):
    layers = (Affine,)

    def solve(self, problem, seed):
        weight = problem.x.T @ (nn.functional.one_hot(problem.labels).float() - 0.5)
        return [Affine(weight=weight.expand(5, -1, -1), bias=torch.zeros(5, 1, 2))]


class IgnoresSeed(Linear):
    def solve(self, problem, seed):
        [layer] = super().solve(problem, seed)
        return [
            Affine(
                weight=layer.weight,
                bias=layer.bias + float(np.random.default_rng().uniform(1, 9)) * torch.tensor([0, 0.1]),
            )
        ]


class LosesWeights(Linear):
    def save(self, model):
        return {name: 2 * tensor if "weight" in name else tensor for name, tensor in model.state_dict().items()}


class RepeatsCheckpoints(Linear):
    def fit(self, context):
        yield from 2 * list(super().fit(context))


class Untrained(Linear):
    def solve(self, problem, seed):
        return [Affine(weight=torch.zeros(5, 144, 2), bias=torch.zeros(5, 1, 2))]


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (LeaksLabels, "must not train a fold's model on that fold's labels"),
        (IgnoresSeed, "must be deterministic"),
        (LosesWeights, "must load the model that it saved"),
        (RepeatsCheckpoints, "increasing steps"),
        (Untrained, "must learn an easy task"),
    ],
)
def test_checks_detect_a_faulty_learner(learner, message):
    faulty = register_learner(type("Faulty", (learner,), {"name": "faulty"}))
    with pytest.raises(AssertionError, match=message):
        check_learner(faulty)
