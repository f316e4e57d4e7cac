"""recipe="published", and the hyperparameters of the training loop that any recipe can fix or search."""

import copy
from dataclasses import replace

import numpy as np
import optuna
import pytest
import torch
import torch.nn.functional as F
from optuna.distributions import FloatDistribution
from torch import nn

import slamtune
from slamtune.algorithms import base
from slamtune.algorithms.neural import functional
from slamtune.augment.features import PrecomputedAugmentation
from slamtune.cli.commands import app
from slamtune.seeding import use_seed
from tests.helpers import ALGORITHMS, generate_stripes, run_short_study

SMALL_BATCH = {"batch_size": 4}


def build_tiny_cnn(n_classes):
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, n_classes))


def build_trial(context, params):
    """Return the trainer and the scorer that a trial with `params` and a seed of 0 would use."""
    learner = context.space.build_learner(params)
    resources = context.get_resources(context.config.build_trial_spec(learner))
    return base.build_trainer(learner, replace(resources.fit_context, seed=0)), resources.scorer


def build_trainer(data, name, *, steps=4, recipe="published", augment=None, **space):
    """Return the trainer of a study's first trial."""
    options = {"model": build_tiny_cnn, "steps": steps, "recipe": recipe, "augment": augment, "precision": "float32"}
    context = slamtune.Objective(data, name, space=space, device="cpu", **options).build_context()
    trainer, _ = build_trial(context, context.config.initial_trials[0] | space)
    return trainer


def record_first_step(trainer):
    """Return the input of each forward pass of the first step with whether it had gradients, and the checkpoint."""
    forward_passes = []

    def record_forward_pass(module, inputs):
        forward_passes.append((inputs[0], torch.is_grad_enabled()))

    trainer.network.model.register_forward_pre_hook(record_forward_pass)
    return forward_passes, next(trainer.run_training(trainer.steps))


def record_last_input(trainer):
    """Return the input of the last forward pass of the first step, which has strongly augmented samples."""
    forward_passes, _ = record_first_step(trainer)
    x, _ = forward_passes[-1]
    return x


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, [(960, True)]) for name in ("fixmatch", "flexmatch", "freematch", "softmatch")),
        ("mixmatch", [(64, False)] * 2 + [(64, True)] * 3),
        ("remixmatch", [(64, False)] + [(64, True)] * 6),
    ],
)
def test_cpu_runs_the_published_batch_sizes_and_forward_passes(images, name, expected):
    forward_passes, _ = record_first_step(build_trainer(images, name))
    assert [(len(x), has_gradients) for x, has_gradients in forward_passes] == expected


def test_fixmatch_computes_pseudo_labels_and_loss_in_one_forward_pass(images):
    trainer = build_trainer(images, "fixmatch", threshold=0.6, **SMALL_BATCH)
    model = copy.deepcopy(trainer.network.model)
    sample_batch = trainer.sampler.sample_batch
    batches = []

    def record_batch(*sizes):
        batches.append(sample_batch(*sizes))
        return batches[-1]

    trainer.sampler.sample_batch = record_batch
    [(x, _)], checkpoint = record_first_step(trainer)
    [(_, labels, _, _)] = batches
    weak_logits, labeled_logits, strong_logits = model(x).split([28, 4, 28])
    confidence, pseudo_labels = weak_logits.softmax(1).max(1)
    mask = confidence >= 0.6
    assert 0 < mask.sum() < 28
    unlabeled_loss = (F.cross_entropy(strong_logits, pseudo_labels, reduction="none") * mask).mean()
    expected = F.cross_entropy(labeled_logits, labels) + unlabeled_loss
    assert checkpoint.loss == pytest.approx(expected.item(), rel=1e-5)


def test_interleaved_forward_passes_mix_all_batches_and_preserve_row_order():
    x = torch.arange(18)[:, None]
    batch_indices = []

    def record_rows(rows):
        batch_indices.append((rows.flatten() // 6).tolist())
        return rows

    assert torch.equal(functional.forward_interleaved(record_rows, x, 6), x)
    assert batch_indices == [[0, 0, 1, 1, 2, 2]] * 3


@pytest.mark.parametrize("name", ALGORITHMS)
def test_resumed_run_is_bit_identical(images, name):
    uninterrupted = build_trainer(images, name, **SMALL_BATCH)
    resumed = build_trainer(images, name, **SMALL_BATCH)
    first_state, final_state = [copy.deepcopy(uninterrupted.state_dict()) for _ in uninterrupted.run_training(2)]
    resumed.load_state_dict(first_state)
    assert [checkpoint.step for checkpoint in resumed.run_training(2)] == [4]
    assert all(torch.equal(tensor, final_state[key]) for key, tensor in resumed.state_dict().items())
    assert ("augment.matches" in first_state) == (name == "remixmatch")
    if name == "remixmatch":
        assert not torch.equal(first_state["augment.matches"], final_state["augment.matches"])


@pytest.mark.parametrize("name", ["fixmatch", "mixmatch", "remixmatch"])
def test_published_recipe_converges(images, name):
    x, _, true_labels = generate_stripes(seed=1)
    trainer = build_trainer(images, name, steps=60, batch_size=8, ema_decay=0.8, unlabeled_weight=1.0)
    [checkpoint] = trainer.run_training(1)
    assert (checkpoint.model(torch.tensor(x)[:, None] / 255).argmax(1).numpy() == true_labels).mean() > 0.9


def test_custom_strong_augmentation_replaces_the_published_policy(images):
    augment = {"strong": torch.zeros_like, "lighting": False}
    assert not record_last_input(build_trainer(images, "remixmatch", augment=augment, **SMALL_BATCH)).any()


def test_moving_averages_use_the_published_window_in_a_short_trial(images):
    assert len(build_trainer(images, "remixmatch").algorithm.recent) == 128
    assert build_trainer(images, "freematch").algorithm.rate == 0.001


@pytest.mark.parametrize(
    ("recipe", "space", "expected_fraction"),
    [
        ("published", {}, 0.001),
        ("published", {"ema_decay": 0.0}, 1),
        ("fast", {"ema_decay": 0.9}, 0.1),
        ("fast", {}, 1),
    ],
)
def test_first_ema_update_follows_ema_decay(images, recipe, space, expected_fraction):
    trainer = build_trainer(images, "supervised", recipe=recipe, learning_rate=1.0, **space)
    initial_weight = trainer.network.model[0].weight.detach().clone()
    ema_update = next(trainer.run_training(4)).model[0].weight - initial_weight
    model_update = trainer.network.model[0].weight - initial_weight
    torch.testing.assert_close(ema_update, expected_fraction * model_update, atol=1e-7, rtol=1e-3)


def test_first_nesterov_update_scales_with_one_plus_momentum(images):
    def compute_first_update(momentum):
        trainer = build_trainer(images, "supervised", recipe="fast", momentum=momentum)
        initial_weight = trainer.network.model[-1].weight.detach().clone()
        return next(trainer.run_training(4)).model[-1].weight - initial_weight

    torch.testing.assert_close(compute_first_update(0.5), 1.5 * compute_first_update(0.0))


@pytest.mark.parametrize(
    ("kind", "shape"), [("images", (1, 12, 12)), ("features", (6,)), ("signals", (2, 12)), ("precomputed", (3, 6))]
)
def test_strength_scales_the_strong_augmentation(kind, shape):
    x = torch.rand(200, *shape, generator=torch.Generator().manual_seed(0))
    if kind == "precomputed":
        augmentations = PrecomputedAugmentation()
        unaugmented = x[:, 2]
    else:
        data = slamtune.Data.from_arrays(x.squeeze(1).numpy(), np.arange(200) % 2, kind=kind)
        augmentations = slamtune.Augment(colour=kind == "images").build_augmentations(data)
        unaugmented = x
    with use_seed(0):
        distances = {
            strength: (augmentations.strong(x, strength) - unaugmented).abs().mean() for strength in (0, 0.1, 1, 2)
        }
    assert distances[0] < 1e-5 < distances[0.1] < distances[1] < distances[2]


@pytest.mark.parametrize("recipe", ["fast", "published"])
def test_loop_hyperparameters_are_searched_and_do_not_affect_the_scorer(images, recipe):
    space = {"augment_strength": [0.0, 2.0], "momentum": FloatDistribution(0.5, 0.9), "ema_decay": [0.5, 0.9]}
    space |= SMALL_BATCH
    options = {"model": build_tiny_cnn, "steps": 2, "checkpoints": 1, "recipe": recipe, "space": space}
    objective = slamtune.Objective(images, "fixmatch", **options)
    context = objective.build_context()
    study = optuna.create_study()
    study.optimize(objective, n_trials=2)
    assert set(space) <= set(study.best_params)

    inputs = []
    for strength in space["augment_strength"]:
        trainer, scorer = build_trial(context, study.best_params | {"augment_strength": strength})
        inputs.append(record_last_input(trainer))
        assert scorer(trainer.network.ema_model) == slamtune.Scorer(images)(trainer.network.ema_model)
    assert not torch.equal(*inputs)


def test_published_study_trains_one_network_from_scratch_and_stores_its_recipe():
    data = slamtune.Data.from_arrays(*generate_stripes(20, 40, 40)[:2])
    options = {"n_trials": 1, "steps": 2, "checkpoints": 1, "space": SMALL_BATCH}
    config = slamtune.Objective(data, recipe="published", device="cpu").build_context().config
    assert config.model == ["cnn"]
    assert (config.frozen, config.cross_validated, config.is_ensemble) == (False, False, False)
    result = run_short_study(data, recipe="published", **options)
    joined = slamtune.join(data, "sqlite:///study/study.db", "study", device="cpu", progress=False)
    assert joined.best_score == result.best_score
    with pytest.raises(slamtune.InputError, match="recipe was 'published', and is now 'fast'"):
        run_short_study(data, model="cnn", **options)


def test_cli_accepts_the_recipe_option():
    x, y, _ = generate_stripes()
    np.savez("data", x=x, y=y)
    command = "tune data.npz --recipe published --algorithm supervised --steps 2 --out run"
    app(command.split(), standalone_mode=False)
    with pytest.raises(slamtune.InputError, match="recipe was 'published'"):
        run_short_study(slamtune.Data.from_arrays(x, y), "supervised", model="cnn", directory="run")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "publish"}, "Did you mean 'published'"),
        ({"model": "timm:resnet18.a1_in1k"}, "trains from scratch"),
        ({"model": ["cnn", "timm:resnet18.a1_in1k"]}, "trains from scratch"),
        ({"frozen": True}, "trains from scratch"),
        ({"algorithm": "random-forest"}, "needs features"),
        ({"augment": {"lighting": False}}, "change the lighting"),
        ({"augment": {"strong": torch.clone}, "space": {"augment_strength": 2}}, "only the built-in strong"),
        ({"space": {"momentum": 1}}, "momentum must be"),
        ({"space": {"ema_decay": [0.9, 99]}}, "ema_decay must be"),
    ],
)
def test_unsupported_options_are_rejected(images, options, message):
    with pytest.raises(slamtune.InputError, match=message):
        slamtune.Objective(images, **{"recipe": "published"} | options)


def test_published_recipe_rejects_data_other_than_images(features):
    signals = slamtune.Data.from_arrays(*generate_stripes()[:2], kind="signals")
    texts = slamtune.Data.from_texts(["a red pear", "a blue car", "a red car"], ["fruit", "thing", None])
    for data in (features, signals, texts):
        with pytest.raises(slamtune.InputError, match=f"for images, and this data is {data.preprocessor.kind}"):
            slamtune.Objective(data, recipe="published")
