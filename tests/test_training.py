"""The trainer, the batch sampler, SGD and the built-in networks."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import slamtune
from slamtune.models import build_model, inspect_layers
from slamtune.seeding import use_seed
from slamtune.training import BatchSampler, Hardware, Trainer
from slamtune.training.optimizers import NesterovSGD
from tests.helpers import ALGORITHMS, generate_blobs, generate_stripes, have_equal_weights, hide_labels, run_short_study


def build_algorithm(name, data, **hyperparameters):
    declarations = ALGORITHMS[name].get_hyperparameters()
    defaults = {key: declaration.cpu_default for key, declaration in declarations.items()}
    if name == "remixmatch" and data.preprocessor.kind != "images":
        defaults["rotation_weight"] = 0.0
    return ALGORITHMS[name](**defaults | hyperparameters)


def build_trainer(data, name="fixmatch", seed=0, steps=6, device="cpu", model=None, **hyperparameters):
    model = model or ("mlp" if data.preprocessor.kind == "features" else "cnn")
    build_network = partial(build_model, model, data.preprocessor.shape, len(data.classes), data.scaling)
    sampler = BatchSampler(data, Hardware.from_arguments(device))
    augmentations = slamtune.Augment().build_augmentations(data)
    algorithm = build_algorithm(name, data, **hyperparameters)
    return Trainer(algorithm, build_network, sampler, augmentations, steps=steps, seed=seed)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_converges(features, name):
    x, _, true_labels = generate_blobs(seed=1)
    *_, last = build_trainer(features, name, steps=60).run_training(1)
    assert (last.model(torch.tensor(x)).argmax(1).numpy() == true_labels).mean() > 0.95


def train_on_parallel_clusters(name, seed=0, **hyperparameters):
    """Return the accuracy of a linear model on two long clusters, which are separated along the first axis.

    The labeled samples lie at opposite ends of the clusters, so the labels alone give a diagonal decision boundary.
    """
    labels = np.arange(400) % 2
    signs = 2 * labels - 1
    x = np.column_stack([signs, np.repeat(np.linspace(1.5, -1.5, 200), 2)]).astype(np.float32)
    x[:2, 1] = 1.1 * signs[:2]
    data = slamtune.Data.from_arrays(x, hide_labels(labels, labels_per_class=1))

    def add_noise(batch):
        return batch + torch.randn_like(batch) * torch.tensor([0.15, 0.5])

    augmentations = slamtune.Augment(weak=add_noise, strong=add_noise).build_augmentations(data)
    sampler = BatchSampler(data, Hardware.from_arguments("cpu"))
    learner = build_algorithm(name, data, learning_rate=0.05, **hyperparameters)
    *_, last = Trainer(learner, partial(nn.Linear, 2, 2), sampler, augmentations, steps=150, seed=seed).run_training(1)
    return np.mean(last.model(torch.tensor(x)).argmax(1).numpy() == labels)


# MixUp would bring unlabeled samples into the labeled loss, so mixup_alpha is at its minimum.
CLUSTER_HYPERPARAMETERS = {
    "mixmatch": {"mixup_alpha": 0.01},
    "remixmatch": {"mixup_alpha": 0.01, "unmixed_weight": 0.0},
    "pseudo-label": {"threshold": 0.5, "unlabeled_weight": 4.0, "unlabeled_ratio": 7},
}


@pytest.mark.parametrize("name", [name for name in ALGORITHMS if name != "supervised"])
def test_the_unlabeled_loss_corrects_the_decision_boundary(name):
    hyperparameters = CLUSTER_HYPERPARAMETERS.get(name, {})
    assert train_on_parallel_clusters(name, **hyperparameters) > 0.97
    assert train_on_parallel_clusters(name, **hyperparameters | {"unlabeled_weight": 0.0}) < 0.9


def test_the_unmixed_loss_of_remixmatch_corrects_the_decision_boundary():
    assert train_on_parallel_clusters("remixmatch", mixup_alpha=0.01, unlabeled_weight=0.0, unmixed_weight=1.5) > 0.97


@pytest.mark.parametrize("name", ALGORITHMS)
def test_resumed_run_is_bit_identical(name):
    data = slamtune.Data.from_arrays(*generate_stripes(height=6, width=10)[:2])
    uninterrupted = build_trainer(data, name)
    resumed = build_trainer(data, name, seed=0)
    states = [copy.deepcopy(uninterrupted.state_dict()) for _ in uninterrupted.run_training(2)]
    torch.manual_seed(99)
    resumed.load_state_dict(states[0])
    assert [checkpoint.step for checkpoint in resumed.run_training(2)] == [6]
    assert all(torch.equal(tensor, states[1][key]) for key, tensor in resumed.state_dict().items())


def test_run_depends_only_on_its_seed_and_preserves_global_rng_state(images):
    rng_state = torch.get_rng_state()
    first, same_seed, other_seed = (next(build_trainer(images, seed=seed).run_training(1)).model for seed in (1, 1, 2))
    assert have_equal_weights(first, same_seed)
    assert not have_equal_weights(first, other_seed)
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.parametrize("momentum", [0.9, 0.5, 0.0])
def test_sgd_matches_torch_with_no_weight_decay_on_biases(momentum):
    actual = nn.Linear(3, 2)
    expected = copy.deepcopy(actual)
    groups = [{"params": [expected.weight], "weight_decay": 0.1}, {"params": [expected.bias]}]
    optimizer = NesterovSGD(list(actual.parameters()), 0.1, momentum)
    reference = torch.optim.SGD(groups, 0.05, momentum, nesterov=momentum > 0)
    for x in torch.randn(4, 5, 3, generator=torch.Generator().manual_seed(0)):
        reference.zero_grad()
        for model in (actual, expected):
            model(x).square().mean().backward()
        optimizer.step(0.05)
        reference.step()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())


def test_wrn_28_2_matches_the_published_architecture():
    model = build_model("wrn-28-2", (3, 32, 32), 10)
    assert sum(parameter.numel() for parameter in model.parameters()) == 1_467_610
    layer_info = inspect_layers(model, torch.zeros(2, 3, 32, 32), 10)
    assert (len(layer_info.layers), layer_info.n_features) == (29, 128)


@pytest.mark.parametrize("shape", [(1, 2, 2), (3, 33, 70), (5, 200, 200)])
@pytest.mark.parametrize("name", ["cnn", "wrn-10-1"])
def test_image_networks_accept_any_image_size(name, shape):
    assert build_model(name, shape, 7)(torch.rand(2, *shape)).shape == (2, 7)


def test_supervised_training_needs_no_unlabeled_samples():
    x, _, true_labels = generate_blobs()
    *_, last = build_trainer(slamtune.Data.from_arrays(x, true_labels), "supervised", steps=40).run_training(1)
    assert (last.model(torch.tensor(x)).argmax(1).numpy() == true_labels).mean() > 0.95


@pytest.mark.parametrize(("balanced", "expected_fractions"), [(False, [8 / 11, 2 / 11, 1 / 11]), (True, [1 / 3] * 3)])
def test_sampler_respects_its_mask_and_class_balancing(balanced, expected_fractions):
    y = np.array([0] * 9 + [1] * 3 + [2, -1])
    data = slamtune.Data.from_arrays(np.arange(14.0)[:, None], y)
    sampler = BatchSampler(data, Hardware.from_arguments("cpu"), balanced)
    with use_seed(0):
        x, labels, _, _ = sampler.select_labeled(torch.arange(13) % 9 > 0).sample_batch(6000, 1)
    assert set(x.flatten().tolist()) == set(range(13)) - {0, 9}
    assert torch.equal(labels, torch.tensor(y)[x.flatten().long()])
    np.testing.assert_allclose(labels.bincount() / 6000, expected_fractions, atol=0.02)


def generate_sine_waves(seed):
    """Return two-channel noisy sine waves with random phases. The frequency determines the class."""
    rng = np.random.default_rng(seed)
    true_labels = np.arange(60) % 2
    x = np.sin(np.arange(64) * (0.3 + 0.5 * true_labels)[:, None, None] + rng.uniform(0, 7, (60, 2, 1)))
    return (x + 0.3 * rng.normal(size=x.shape)).astype(np.float32), hide_labels(true_labels), true_labels


def generate_pulses(seed):
    """Return noisy Gaussian pulses. The position of the pulse determines the class."""
    rng = np.random.default_rng(seed)
    true_labels = np.arange(60) % 2
    x = np.exp(-(((np.arange(128) - 50 - 25 * true_labels[:, None, None]) / 4) ** 2))
    return (x + 0.1 * rng.normal(size=x.shape)).astype(np.float32), hide_labels(true_labels), true_labels


@pytest.mark.parametrize("generate_signals", [generate_sine_waves, generate_pulses])
def test_default_network_classifies_signals(generate_signals):
    x, _, true_labels = generate_signals(1)
    data = slamtune.Data.from_arrays(*generate_signals(0)[:2], kind="signals")
    *_, last = build_trainer(data, steps=50).run_training(1)
    assert (last.model(torch.tensor(x)).argmax(1).numpy() == true_labels).mean() > 0.95


@pytest.mark.parametrize("shape", [(1, 2), (12, 100), (2, 20_000)])
def test_signal_cnn_accepts_any_length(shape):
    assert build_model("cnn", shape, 7)(torch.rand(2, *shape)).shape == (2, 7)


class ContiguousOnlyCNN(nn.Module):
    """A CNN that calls `view`, which fails on channels-last tensors, and validates its input."""

    def __init__(self, n_classes):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(144, n_classes)

    def forward(self, x):
        assert (x.dtype, x.shape[1:]) == (torch.float32, (1, 8, 8))
        assert 0 <= x.min() <= x.max() <= 1
        return self.head(self.dropout(self.conv(x).relu().view(len(x), -1)))


def test_model_without_channels_last_support_trains_with_the_rotation_loss(images):
    x, _, true_labels = generate_stripes(seed=1)
    result = run_short_study(images, "remixmatch", model=ContiguousOnlyCNN, n_trials=1, steps=80)
    assert isinstance(result.model, ContiguousOnlyCNN)
    assert np.mean(result.predict(x) == true_labels) > 0.9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
class TestCuda:
    @pytest.mark.parametrize("name", ["fixmatch", "mixmatch", "remixmatch"])
    def test_study_converges_and_loads_on_cpu(self, images, name):
        x, _, true_labels = generate_stripes(seed=1)
        on_gpu = run_short_study(images, name, device="cuda", model="cnn", steps=100).predict_proba(x)
        assert np.mean(on_gpu.argmax(1) == true_labels) > 0.9
        np.testing.assert_allclose(slamtune.load("study", device="cpu").predict_proba(x), on_gpu, atol=1e-3)

    def test_default_study_on_features_converges(self, features):
        x, _, true_labels = generate_blobs(seed=1)
        result = slamtune.tune(features, device="cuda", directory="study", progress=False)
        assert set(result.trials["state"]) <= {"COMPLETE", "PRUNED"}
        assert np.mean(result.predict(x) == true_labels) > 0.95

    @pytest.mark.parametrize("optimizer", ["sgd", "muon"])
    def test_training_step_does_not_synchronize_with_the_device(self, images, optimizer):
        trainer = build_trainer(images, device="cuda", model="cnn", optimizer=optimizer)
        steps = []

        def set_sync_check(step):
            steps.append(step)
            torch.cuda.set_sync_debug_mode("error" if 1 < step < 6 else "default")

        try:
            list(trainer.run_training(1, set_sync_check))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert steps == [1, 2, 3, 4, 5, 6]
