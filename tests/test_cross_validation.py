"""Cross-validated training of one network per fold, stacked or sequential."""

import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from slamtune import Augment, Data
from slamtune.algorithms import Batch, FitContext, Task, base
from slamtune.algorithms.neural.fixmatch import FixMatch
from slamtune.augment.features import PrecomputedAugmentation
from slamtune.models import build_fold_ensemble, build_model
from slamtune.models.folds import assign_folds, select_out_of_fold
from slamtune.models.inspection import LayerInfo
from slamtune.models.members import FoldNetworks, StackedMLP
from slamtune.seeding import use_seed
from slamtune.training import BatchSampler, Hardware
from slamtune.training.cross_validation import FoldTrainer, SequentialTrainer, StackedTrainer
from slamtune.training.network import Network
from tests.helpers import ALGORITHMS, generate_blobs, hide_labels
from tests.test_training import build_algorithm

BOTH_TRAINERS = pytest.mark.parametrize("stacked", [True, False])


def make_network_factory(data, model="mlp"):
    return partial(build_model, model, data.preprocessor.shape, len(data.classes), data.scaling)


def build_trainer(
    data, name="fixmatch", stacked=True, steps=6, model="mlp", augment=None, balanced=False, **hyperparameters
):
    learner = build_algorithm(name, data, **hyperparameters) if isinstance(name, str) else name
    sampler = BatchSampler(data, Hardware.from_arguments("cpu"), balanced)
    augmentations = Augment.from_argument(augment).build_augmentations(data)
    build_network = make_network_factory(data, model)
    context = FitContext(sampler, augmentations, build_network, steps, checkpoints=1, cross_validated=True)
    return base.build_trainer(learner, replace(context, has_custom_network=not stacked))


def train_to_completion(trainer):
    *_, last = trainer.run_training(1)
    return last.model


@pytest.mark.parametrize(("name", "stacked"), [*((name, True) for name in ALGORITHMS), ("fixmatch", False)])
def test_every_fold_converges(features, name, stacked):
    x, _, true_labels = generate_blobs(seed=1)
    overrides = {"unlabeled_weight": 5.0} if name == "mixmatch" else {}  # a low weight suits this short run
    trainer = build_trainer(features, name, stacked, steps=60, **overrides)
    assert isinstance(trainer, StackedTrainer if stacked else SequentialTrainer)
    logits = train_to_completion(trainer).members(torch.tensor(x))
    assert logits.shape == (5, 150, 3)
    assert (logits.argmax(2).numpy() == true_labels).mean(1).min() > 0.9


@pytest.mark.parametrize("name", ALGORITHMS)
def test_stacked_gradients_match_per_fold_gradients(features, name):
    hyperparameters = {"threshold": 0.4} if "threshold" in ALGORITHMS[name].get_hyperparameters() else {}
    counts = torch.tensor([[1, 5], [2, 1], [3, 1]])
    with use_seed(0):
        members = [make_network_factory(features)() for _ in range(2)]
        batches = [(torch.randn(4, 2, 5), torch.randint(3, (4, 2)), 9 * torch.randn(12, 2, 5)) for _ in range(3)]

    def accumulate_gradients(model, counts, select_fold):
        learner = build_algorithm(name, features, **hyperparameters)
        network = Network(model, LayerInfo([], None, 3))
        learner.setup(Task(counts, 12, 3, steps=100))
        with use_seed(1):
            for tensors in batches:
                batch = Batch(*map(select_fold, tensors), torch.arange(12), torch.clone, torch.sin, 0.5)
                learner.loss(network, batch).backward()

    stack = StackedMLP(members)
    accumulate_gradients(stack, counts, torch.clone)
    for fold, member in enumerate(members):
        accumulate_gradients(member, counts[:, fold], lambda tensor, fold=fold: tensor[:, fold])
        torch.testing.assert_close(2 * stack.weights[0].grad[fold].T, member[1].weight.grad)
        torch.testing.assert_close(2 * stack.biases[2].grad.view(2, -1)[fold], member[5].bias.grad)


@pytest.mark.parametrize("scale", [0.1, 30])
def test_stacked_updates_match_single_fold_updates(monkeypatch, scale):
    """Every batch repeats the first sample. At the larger scale, gradients are clipped."""
    monkeypatch.setattr(BatchSampler, "sample_labeled_indices", lambda self, count: torch.zeros(count).long())
    data = Data.from_arrays(np.repeat(scale * np.float32([[1, -2], [3, 1]]), 6, 0), [0] * 5 + [-1] + [1] * 5 + [-1])
    with use_seed(0):
        initial = nn.Linear(2, 2)

    def train_model(trainer_class):
        sampler = BatchSampler(data, Hardware.from_arguments("cpu"))
        augmentations = Augment.from_argument([torch.clone] * 2).build_augmentations(data)
        learner = build_algorithm("supervised", data, weight_decay=0.1)
        trainer = trainer_class(learner, partial(copy.deepcopy, initial), sampler, augmentations, steps=5, seed=0)
        return train_to_completion(trainer)

    expected = train_model(FoldTrainer).state_dict()
    for member in train_model(StackedTrainer).members:
        torch.testing.assert_close(member.state_dict(), expected)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(
    ("name", "stacked"), [*((name, True) for name in ALGORITHMS), ("remixmatch", False), ("flexmatch", False)]
)
def test_validation_labels_do_not_leak_into_their_fold_model(monkeypatch, name, stacked, balanced):
    x, y, _ = generate_blobs()
    folds = assign_folds(y[y >= 0])
    monkeypatch.setattr("slamtune.training.cross_validation.assign_folds", lambda labels: folds)
    changed = y.copy()
    changed[np.flatnonzero(y >= 0)[folds == 0]] = 2
    datasets = [Data.from_arrays(x, labels) for labels in (y, changed)]
    models = [train_to_completion(build_trainer(data, name, stacked, balanced=balanced)) for data in datasets]
    first, second = (model.members(torch.tensor(x)) for model in models)
    assert torch.equal(first[0], second[0])
    assert not torch.equal(first[1], second[1])


def test_high_learning_rate_is_stable_on_wide_correlated_features():
    x, y, true_labels = generate_blobs()
    wide = x @ np.random.default_rng(0).normal(size=(5, 1000)).astype(np.float32)
    trainer = build_trainer(Data.from_arrays(wide, y), steps=40, learning_rate=0.1, unlabeled_ratio=1)
    model = train_to_completion(trainer)
    assert (model(torch.tensor(wide)).argmax(1).numpy() == true_labels).mean() > 0.95


def test_random_labels_are_memorized_only_by_folds_that_train_on_them():
    rng = np.random.default_rng(0)
    data = Data.from_arrays(rng.normal(size=(70, 30)), np.r_[np.arange(60) % 3, [-1] * 10])
    model = train_to_completion(build_trainer(data, "supervised", steps=100, learning_rate=0.1))
    logits = model.members(data.inputs(data.labeled))
    labels = torch.tensor(data.labels)
    assert (select_out_of_fold(logits, model.folds).argmax(1) == labels).float().mean() < 0.55
    assert torch.equal(select_out_of_fold(logits.roll(1, 0), model.folds).argmax(1), labels)


@BOTH_TRAINERS
@pytest.mark.parametrize("name", ["flexmatch", "remixmatch"])
def test_resumed_run_is_bit_identical(features, name, stacked):
    uninterrupted = build_trainer(features, name, stacked)
    resumed = build_trainer(features, name, stacked)
    steps = []
    states = [safetensors.torch.save(uninterrupted.state_dict()) for _ in uninterrupted.run_training(2, steps.append)]
    assert steps == sorted(steps)
    assert steps[-1] == 6
    resumed.load_state_dict(safetensors.torch.load(states[0]))
    assert resumed.step == 3
    assert [checkpoint.step for checkpoint in resumed.run_training(2)] == [6]
    assert safetensors.torch.save(resumed.state_dict()) == states[1]


@BOTH_TRAINERS
@pytest.mark.parametrize(("per_class", "n_folds"), [(1, 1), (2, 5)])
def test_checkpoint_loads_into_a_new_model(stacked, per_class, n_folds):
    x, _, true_labels = generate_blobs()
    data = Data.from_arrays(x, hide_labels(true_labels, per_class))
    rng_state = torch.get_rng_state()
    trained = train_to_completion(build_trainer(data, stacked=stacked))
    assert torch.equal(rng_state, torch.get_rng_state())
    loaded = build_fold_ensemble(partial(build_model, "mlp", (5,), 3), assign_folds(data.labels))
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(trained.state_dict())))
    assert (len(loaded.members), trained.training) == (n_folds, False)
    assert torch.equal(loaded(torch.tensor(x)), trained(torch.tensor(x)))


@dataclass(eq=False, kw_only=True)
class CustomAlgorithm(FixMatch):
    def loss(self, network, batch):
        assert batch.labeled.shape == (self.batch_size, 5)
        return F.cross_entropy(network(batch.labeled), batch.labels)


def test_custom_algorithms_and_networks_train_sequentially(features):
    def build_batch_norm_mlp(n_classes):
        return nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Linear(8, n_classes))

    for trainer in build_trainer(features, CustomAlgorithm()), build_trainer(features, model=build_batch_norm_mlp):
        assert isinstance(trainer, SequentialTrainer)
        assert train_to_completion(trainer)(torch.zeros(1, 5)).isfinite().all()


def test_custom_augmentation_receives_one_fold_at_a_time(features):
    shapes = set()

    def record_shape(x):
        shapes.add(x.shape[1:])
        return x

    train_to_completion(build_trainer(features, augment={"strong": record_shape}))
    assert shapes == {(5,)}


@given(st.integers(1, 5), st.integers(1, 6), st.integers(2, 4), st.booleans())
def test_stacked_mlp_matches_its_members(folds, width, n_classes, deep):
    with use_seed(0):
        build_network = partial(build_model, "mlp", (width,), n_classes, (torch.rand(width), torch.rand(width) + 1))
        members = FoldNetworks(build_network() if deep else nn.Linear(width, n_classes) for _ in range(folds))
        x = torch.randn(7, width)
    assert StackedMLP.can_stack(members[0])
    torch.testing.assert_close(StackedMLP(members)(torch.stack([x] * folds, 1)).permute(2, 0, 1), members(x))


def test_stacked_augmentation_matches_per_fold_augmentation(features):
    for augmentations, shape in (Augment().build_augmentations(features), (5,)), (PrecomputedAugmentation(), (6, 4)):
        x = torch.rand(8, 3, *shape, generator=torch.Generator().manual_seed(0))
        for augment in augmentations.weak, augmentations.strong:
            with use_seed(0):
                stacked = augment(x)
            with use_seed(0):
                torch.testing.assert_close(stacked[:, 2], augment(x[:, 2]))
