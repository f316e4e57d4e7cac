"""Studies on pretrained networks. timm's small test network with random weights replaces the download."""

import copy
from functools import partial

import numpy as np
import pytest
import timm
import torch

import slamtune
from slamtune.algorithms.neural.supervised import Supervised
from slamtune.augment import Augment
from slamtune.config.arguments import TrialArguments
from slamtune.config.planner import StudyPlanner
from slamtune.encoders.vision import ImageEncoder
from slamtune.models import build_model, pretrained
from slamtune.seeding import use_seed
from slamtune.training import BatchSampler, Hardware, Trainer
from tests.helpers import generate_stripes, have_equal_weights, run_short_study

MODEL = "timm:test_resnet.r160_in1k"
X, _, TRUE_LABELS = generate_stripes(seed=1)


@pytest.fixture
def pretrained_network(monkeypatch):
    with use_seed(0):
        network = timm.create_model(MODEL.removeprefix("timm:"), num_classes=0)
    monkeypatch.setattr(pretrained, "_load_timm_network", lambda *_: copy.deepcopy(network))
    return network


def test_frozen_network_runs_once_and_loads_offline(images, pretrained_network, monkeypatch):
    result = run_short_study(images, model=MODEL, n_trials=3, steps=60, monitor=(X, TRUE_LABELS))
    assert have_equal_weights(result.model[0].backbone[-1], pretrained_network)
    accuracy = np.mean(result.predict(X) == TRUE_LABELS)
    assert accuracy == result.trials["monitor_accuracy"][result.best_trial] > 0.9

    monkeypatch.delattr(pretrained, "_load_timm_network")
    np.testing.assert_allclose(slamtune.load("study").predict_proba(X), result.predict_proba(X))
    assert slamtune.Scorer(images)(result.model).value == pytest.approx(result.best_score)
    monkeypatch.delattr(ImageEncoder, "_run_backbone")
    assert len(run_short_study(images, model=MODEL, n_trials=4, steps=60).trials) == 4


def test_frozen_network_encodes_augmentations(images, pretrained_network):
    result = run_short_study(images, "auto", model=MODEL, augment="flip", steps=60)
    assert result.trials["algorithm"].tolist() == ["fixmatch", "supervised"]
    assert np.mean(result.predict(X) == TRUE_LABELS) > 0.9


def test_fine_tuning_makes_small_weight_updates(images, pretrained_network):
    result = run_short_study(images, model=MODEL, frozen=False, n_trials=1, steps=2, space={"batch_size": 4})
    max_update = (result.model[-1].conv1[0].weight - pretrained_network.conv1[0].weight).abs().max()
    assert 0 < max_update < 0.1
    assert have_equal_weights(slamtune.load("study").model, result.model)


@pytest.mark.parametrize(
    ("name", "resolution", "size"),
    [("resnet18.a1_in1k", 300, 224), ("resnet18.a1_in1k", 32, 128), ("test_vit", 8, 160)],
)
def test_images_are_resized_and_normalized_for_network(name, resolution, size):
    config = timm.get_pretrained_cfg(name)
    inputs = build_model(f"timm:{name}", (1, resolution, resolution), 2)[:2](torch.ones(1, 1, resolution, resolution))
    assert inputs.shape == (1, 3, size, size)
    assert inputs.mean((0, 2, 3)).tolist() == pytest.approx((1 - np.array(config.mean)) / config.std, rel=1e-4)


def test_unknown_name_error_suggests_closest_match(images):
    with pytest.raises(slamtune.InputError, match=r"Did you mean 'resnet18\.a1_in1k'"):
        run_short_study(images, model="timm:resnet18.a1_in1")


def test_fine_tuning_is_searched_on_cuda_and_ensembles_with_frozen_models(images, pretrained_network):
    planner = StudyPlanner(TrialArguments(images, model=[MODEL], device="cuda"))
    assert "fine-tuning" in planner.build_config().algorithm
    assert "fine-tuning" not in planner.build_config(on_cpu=True).algorithm
    run_short_study(images, ["linear", "fine-tuning"], model=MODEL, steps=1, space={"batch_size": 2})
    ensemble = slamtune.load("study").ensemble(2)
    probabilities = [model(images.inputs(np.arange(4))).softmax(1).detach() for model in ensemble.models]
    np.testing.assert_allclose(ensemble.predict_proba(images.samples[:4, ..., 0]), np.mean(probabilities, 0), atol=1e-3)


def test_fine_tuning_resumes_from_state_without_architecture_config(images, pretrained_network):
    def build_trainer():
        build_network = partial(build_model, MODEL, images.preprocessor.shape, 2, images.scaling)
        sampler = BatchSampler(images, Hardware.from_arguments("cpu", "float32"))
        augmentations = Augment().build_augmentations(images)
        return Trainer(Supervised(batch_size=2), build_network, sampler, augmentations, steps=2, seed=0)

    trained = build_trainer()
    list(trained.run_training(1))
    resumed = build_trainer()
    resumed.load_state_dict({name: tensor for name, tensor in trained.state_dict().items() if "blueprint" not in name})
    assert resumed.step == 2
    assert have_equal_weights(resumed.network.model, trained.network.model)
