"""Each loss against analytic values, and against a reference implementation that loops over samples."""

import math

import numpy as np
import pytest
import torch

from slamtune.algorithms import Batch, Task
from slamtune.algorithms.neural import functional, mixmatch, remixmatch
from slamtune.seeding import use_seed
from tests.helpers import ALGORITHMS

LN = math.log
WEAK = 1.0  # the augmentations and the teacher multiply their input by these
STRONG = 0.5
TEACHER = 2.0
MIXUP_WEIGHT = 0.75


class IdentityNetwork:
    """A network whose logits, and features, are its input."""

    def __call__(self, x):
        return x.flatten(1)

    def with_features(self, x):
        return self(x), self(x)

    def guess(self, x):
        return self(x).softmax(1)

    def teacher(self, x):
        return self.guess(TEACHER * x)


@pytest.fixture(autouse=True)
def deterministic_mixup(monkeypatch):
    """Mix each sample with the previous one."""

    def apply_mixup(inputs, targets, alpha):
        return [MIXUP_WEIGHT * rows + (1 - MIXUP_WEIGHT) * rows.roll(1, 0) for rows in (inputs, targets)]

    monkeypatch.setattr(mixmatch, "apply_mixup", apply_mixup)
    monkeypatch.setattr(remixmatch, "apply_mixup", apply_mixup)


def build_step_function(name, counts, n_unlabeled, strong=STRONG, **hyperparameters):
    algorithm = ALGORITHMS[name](**hyperparameters)
    with use_seed(0):
        algorithm.setup(Task(torch.tensor(counts), n_unlabeled, len(counts), steps=100))  # averages span 3 steps

    def run_step(x, y, u, progress=1.0):
        x, u = (torch.tensor(np.array(rows), dtype=torch.float32) for rows in (x, u))
        batch = Batch(x, torch.tensor(y), u, torch.arange(len(u)), lambda v: WEAK * v, lambda v: strong * v, progress)
        return algorithm.loss(IdentityNetwork(), batch).item()

    return algorithm, run_step


# One labeled sample at odds of 3:1 and unlabeled ones at 99:1 and 1:1. The strong augmentation is the identity.
LABELED = [LN(3), 0]
CONFIDENT = [LN(99), 0]
UNCERTAIN = [0, 0]


@pytest.mark.parametrize(
    ("name", "hyperparameters", "unlabeled_loss"),
    [
        ("supervised", {}, 0),
        ("fixmatch", {"unlabeled_weight": 2.0}, 2 * -LN(0.99) / 2),
        ("fixmatch", {"threshold": 0.5}, (-LN(0.99) + LN(2)) / 2),
        ("pseudo-label", {}, -LN(0.99) / 2),
        ("flexmatch", {}, (-LN(0.99) + LN(2)) / 2),  # nothing is learned yet, so every threshold is 0
        ("freematch", {"fairness_weight": 0.0}, -LN(0.99) / 2),  # the threshold is 0.5 + 0.245 / 3
        ("mean-teacher", {}, 50 * (9801 / 9802 - 0.99) ** 2 / 2),
    ],
)
def test_loss_matches_analytic_value(name, hyperparameters, unlabeled_loss):
    _, run_step = build_step_function(name, [1, 1], 2, strong=1, **hyperparameters)
    assert run_step([LABELED], [0], [CONFIDENT, UNCERTAIN]) == pytest.approx(-LN(0.75) + unlabeled_loss, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "hyperparameters", "unlabeled_count"),
    [
        ("supervised", {}, 0),
        ("fixmatch", {}, 1),
        ("flexmatch", {}, 1),
        ("freematch", {"fairness_weight": 0.0}, 1),
        ("softmatch", {}, 1),
    ],
)
def test_label_smoothing_is_delayed_and_does_not_affect_pseudo_labels(name, hyperparameters, unlabeled_count):
    # The loss sees odds of 9:1 as 3:1, and 81:1 as 9:1, which would not pass the threshold. The targets are 19:1.
    _, run_step = build_step_function(name, [1, 1], 1, strong=1, smoothing=0.1, **hyperparameters)
    expected = -0.95 * LN(0.75) - 0.05 * LN(0.25) + unlabeled_count * (-0.95 * LN(0.9) - 0.05 * LN(0.1))
    assert run_step([[LN(9), 0]], [0], [[LN(81), 0]], progress=0.4) == pytest.approx(expected, rel=1e-5)
    unsmoothed = -LN(0.9) - unlabeled_count * LN(81 / 82)
    assert run_step([[LN(9), 0]], [0], [[LN(81), 0]], progress=0.39) == pytest.approx(unsmoothed, rel=1e-5)


def test_softmatch_matches_analytic_value():
    # Confidences 0.99, 0.99, 0.5: mean 0.5 + 0.32667 / 3, variance 1 + (0.080033 - 1) / 3.
    weight = math.exp(-((2 * 0.108889) ** 2) / (2 * 0.693344))
    _, run_step = build_step_function("softmatch", [1, 1], 3, strong=1)
    expected = -LN(0.75) + (-2 * LN(0.99) + weight * LN(2)) / 3
    assert run_step([LABELED], [0], [CONFIDENT, CONFIDENT[::-1], UNCERTAIN]) == pytest.approx(expected, rel=1e-5)


def test_mixmatch_matches_analytic_value():
    # The pseudo-label of 0.75 sharpens to 0.9. Mixed targets: 0.975 for the labeled sample, 0.925 for the other.
    _, run_step = build_step_function("mixmatch", [1, 1], 1, views=1)
    expected = -0.975 * LN(0.75) - 0.025 * LN(0.25) + 75 * 0.5 * (0.925 - 0.75) ** 2
    assert run_step([LABELED], [0], [LABELED], progress=0.2) == pytest.approx(expected, rel=1e-5)


def test_remixmatch_matches_analytic_value():
    # Recent predictions average (0.5 + 0.5 + 0.75) / 3 = 7/12, which aligns 3:1 to 15:7, and that sharpens to 225:49.
    def compute_loss(target):
        return -target * LN(0.75) - (1 - target) * LN(0.25)

    pseudo_label = 225 / 274
    mixed_loss = (compute_loss(0.75 * pseudo_label + 0.25) + compute_loss(pseudo_label)) / 2
    _, run_step = build_step_function("remixmatch", [1, 1], 1, strong=1, views=1, rotation_weight=0.0)
    expected = compute_loss(0.75 + 0.25 * pseudo_label) + 1.5 * mixed_loss + 0.5 * compute_loss(pseudo_label)
    assert run_step([LABELED], [0], [LABELED]) == pytest.approx(expected, rel=1e-5)


def softmax(z):
    return np.exp(z.ravel()) / np.exp(z).sum()


def compute_cross_entropy(z, target):
    return -np.log(softmax(z))[target] if np.isscalar(target) else -target @ np.log(softmax(z))


def normalize_sum(p):
    return p / p.sum()


def mix_with_previous(values):
    return [MIXUP_WEIGHT * values[i] + (1 - MIXUP_WEIGHT) * values[i - 1] for i in range(len(values))]


class ReferenceLosses:
    """The definitions, for 4 classes and the published hyperparameters at half of their ramp."""

    def __init__(self, algorithm, counts):
        self.algorithm = algorithm
        self.prior = normalize_sum(np.array(counts))
        self.recent = [self.prior] * 3
        self.assigned = {}
        self.mean = 0.25
        self.variance = 1.0
        self.p = np.full(4, 0.25)
        self.histogram = np.full(4, 0.25)

    def update_averages(self, **values):
        for name, value in values.items():
            setattr(self, name, getattr(self, name) * 2 / 3 + value / 3)

    def compute_supervised(self, x, y, u):
        return np.mean([compute_cross_entropy(sample, label) for sample, label in zip(x, y, strict=True)])

    def compute_weighted(self, x, y, u, weight, scale=STRONG):
        losses = [weight(softmax(z)) * compute_cross_entropy(scale * z, z.argmax()) for z in u]
        return self.compute_supervised(x, y, u) + np.mean(losses)

    def compute_fixmatch(self, x, y, u):
        return self.compute_weighted(x, y, u, lambda p: p.max() >= 0.95)

    def compute_pseudo_label(self, x, y, u):
        return self.compute_weighted(x, y, u, lambda p: 0.5 * (p.max() >= 0.95), WEAK)

    def compute_mean_teacher(self, x, y, u):
        return self.compute_supervised(x, y, u) + 25 * np.mean([(softmax(z) - softmax(TEACHER * z)) ** 2 for z in u])

    def compute_flexmatch(self, x, y, u):
        counts = [list(self.assigned.values()).count(label) for label in range(4)]
        learned = np.array(counts) / max(*counts, len(u) - len(self.assigned))
        self.assigned |= {i: z.argmax() for i, z in enumerate(u) if softmax(z).max() >= 0.95}
        thresholds = 0.95 * learned / (2 - learned)
        return self.compute_weighted(x, y, u, lambda p: p.max() >= thresholds[p.argmax()])

    def compute_freematch(self, x, y, u):
        probabilities = np.array([softmax(z) for z in u])
        histogram = np.bincount(probabilities.argmax(1), minlength=4) / len(u)
        self.update_averages(mean=probabilities.max(1).mean(), p=probabilities.mean(0), histogram=histogram)

        def is_confident(p):
            return p.max() >= self.mean * self.p[p.argmax()] / self.p.max()

        unmasked = np.array([softmax(STRONG * z) for z in u if is_confident(softmax(z))])
        strong = normalize_sum(unmasked.mean(0) / np.bincount(unmasked.argmax(1), minlength=4))
        fairness_loss = normalize_sum(self.p / self.histogram) @ np.log(strong)
        return self.compute_weighted(x, y, u, is_confident) + 0.001 * fairness_loss

    def compute_softmatch(self, x, y, u):
        self.update_averages(p=np.mean([softmax(z) for z in u], 0))
        confidence = [normalize_sum(softmax(z) / self.p).max() for z in u]
        self.update_averages(mean=np.mean(confidence), variance=np.var(confidence, ddof=1))
        width = 2 * self.variance / 2**2

        def compute_weight(p):
            return np.exp(-(min(normalize_sum(p / self.p).max() - self.mean, 0) ** 2) / width)

        return self.compute_weighted(x, y, u, compute_weight)

    def compute_mixmatch(self, x, y, u):
        pseudo_labels = [normalize_sum(softmax(z) ** 2) for z in u]
        inputs = mix_with_previous([*x, *u, *u])
        targets = mix_with_previous([*np.eye(4)[y], *pseudo_labels, *pseudo_labels])
        pairs = list(zip(inputs, targets, strict=True))
        unlabeled = np.mean([(softmax(z) - target) ** 2 for z, target in pairs[len(x) :]])
        return np.mean([compute_cross_entropy(*pair) for pair in pairs[: len(x)]]) + 37.5 * unlabeled

    def compute_remixmatch(self, x, y, u):
        self.recent = [*self.recent[1:], np.mean([softmax(z) for z in u], 0)]
        aligned = [normalize_sum(softmax(z) * self.prior / np.mean(self.recent, 0)) for z in u]
        pseudo_labels = [normalize_sum(p**2) for p in aligned]
        inputs = [*STRONG * x, *STRONG * u, *STRONG * u, *u]
        targets = [*np.eye(4)[y], *pseudo_labels * 3]
        losses = list(map(compute_cross_entropy, mix_with_previous(inputs), mix_with_previous(targets), strict=True))
        unmixed = np.mean(list(map(compute_cross_entropy, STRONG * u, pseudo_labels, strict=True)))
        weight, bias = (tensor.detach().numpy() for tensor in self.algorithm.rotation_head.parameters())
        rotations = [4 * i // len(u) for i in range(len(u))]
        rotation = [
            compute_cross_entropy(weight @ np.rot90(STRONG * z[0], k).ravel() + bias, k)
            for z, k in zip(u, rotations, strict=True)
        ]
        unlabeled = 1.5 * np.mean(losses[len(x) :]) + 0.5 * unmixed
        return np.mean(losses[: len(x)]) + 0.5 * unlabeled + 0.5 * np.mean(rotation)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_loss_matches_reference_over_several_steps(name):
    rng = np.random.default_rng(0)
    counts = [1, 2, 3, 4]
    algorithm, run_step = build_step_function(name, counts, 80)
    reference = getattr(ReferenceLosses(algorithm, counts), "compute_" + name.replace("-", "_"))
    for _ in range(4):
        x = rng.normal(0, 3, (6, 1, 2, 2))
        y = rng.integers(0, 4, 6)
        u = rng.normal(0, 3, (80, 1, 2, 2))
        assert run_step(x, y, u, progress=0.2) == pytest.approx(reference(x, y, u), rel=1e-5)


def test_mixup_keeps_the_larger_weight_and_mixes_targets_like_inputs():
    with use_seed(0):
        inputs, targets = functional.apply_mixup(torch.eye(500), torch.eye(500), 0.75)
    assert torch.equal(inputs, targets)
    assert inputs.diagonal().min() >= 0.5
    assert inputs.diagonal().mean() == pytest.approx(0.778, abs=0.02)  # the mean of max(b, 1 - b)
    assert len(inputs.diagonal().unique()) > 400


def test_rotation_keeps_the_shape_of_non_square_images():
    image = torch.zeros(4, 1, 4, 8)
    image[..., :2, :4] = 1  # the top left, which a counterclockwise rotation moves to the bottom left
    rotated, rotations = remixmatch.rotate_images(image)
    assert rotations.tolist() == [0, 1, 2, 3]
    assert rotated[:, 0, [0, -1, -1, 0], [0, 0, -1, -1]].tolist() == torch.eye(4).tolist()
