"""The default augmentations, and the `augment=` argument."""

import math

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from slamtune import Augment, Data, InputError
from slamtune.augment.images import ImageAugmentation, build_rotation_matrices, warp_affine
from slamtune.augment.signals import SignalAugmentation
from slamtune.seeding import use_seed


@given(st.integers(1, 5), st.integers(2, 20), st.integers(2, 20), st.booleans())
def test_image_augmentation_preserves_shape_range_and_input(channels, height, width, all_enabled):
    with use_seed(0):
        x = torch.rand(3, channels, height, width)
        original = x.clone()
        augmentation = ImageAugmentation(*[all_enabled] * 4)
        for augmented in (augmentation.weak(x), augmentation.strong(x)):
            assert augmented.shape == x.shape
            assert 0 <= augmented.min() <= augmented.max() <= 1
    assert torch.equal(x, original)


def test_each_image_gets_independent_random_parameters():
    with use_seed(0):
        x = torch.rand(1, 1, 32, 32).expand(32, -1, -1, -1)
        assert len(ImageAugmentation().strong(x).unique(dim=0)) == 32
        assert len(ImageAugmentation().weak(x).unique(dim=0)) > 16


def test_warp_affine_matches_exact_rotation_and_translation():
    x = torch.arange(2 * 36.0).view(2, 1, 6, 6)
    rotated = warp_affine(x, build_rotation_matrices(torch.full((2,), math.pi / 2)), torch.zeros(2, 2), "nearest")
    assert torch.equal(rotated, x.rot90(1, (2, 3)))
    identity = build_rotation_matrices(torch.zeros(2))
    shifted = warp_affine(x[..., :4, :], identity, torch.tensor([[2 / 6, 0]] * 2), "nearest")
    assert torch.equal(shifted[..., :5], x[..., :4, 1:])


def test_flips_and_color_jitter_are_opt_in():
    x = torch.zeros(200, 3, 16, 16)
    x[:, 0, :, :8] = 0.9  # red on the left

    def count_flips(augmentation):
        right = augmentation.weak(x)[..., 8:].sum((1, 2, 3))
        left = augmentation.weak(x)[..., :8].sum((1, 2, 3))
        return int((right > left).sum())

    def changes_color(augmentation):
        red, green, blue = augmentation.strong(x).unbind(1)
        return bool((red < green).any() or (green != blue).any())

    with use_seed(0):
        assert count_flips(ImageAugmentation()) == 0
        assert not changes_color(ImageAugmentation())
        assert count_flips(ImageAugmentation(flip=True)) > 50
        assert changes_color(ImageAugmentation(colour=True))


@given(st.integers(1, 4), st.integers(1, 200))
def test_signal_augmentation_preserves_shape_mean_and_input(channels, length):
    with use_seed(0):
        x = torch.randn(3, channels, length) + 1000
        original = x.clone()
        for augmented in (SignalAugmentation().weak(x), SignalAugmentation().strong(x)):
            torch.testing.assert_close(augmented, original, rtol=0, atol=10)
    assert torch.equal(x, original)


def test_signal_channels_share_one_bounded_time_shift():
    x = torch.zeros(200, 2, 100)
    x[:, :, 50] = 1
    with use_seed(0):
        peaks = SignalAugmentation().weak(x).argmax(2)
    assert torch.equal(peaks[:, 0], peaks[:, 1])
    assert peaks.unique().tolist() == list(range(47, 54))


def test_feature_corruption_replaces_one_hot_columns_together():
    frame = pd.DataFrame({"color": list("rgb") * 100, "y": ["a", "b", *[None] * 298]})
    data = Data.from_table(frame, "y")
    x = data.inputs(data.unlabeled)
    with use_seed(0):
        augmented = Augment().build_augmentations(data).strong(x)
    assert (augmented.round().sum(1) == 1).all()
    assert 0 < (augmented.argmax(1) != x.argmax(1)).sum() < 60


def test_augment_argument_accepts_names_dicts_and_function_pairs(images):
    for argument in ("flip", ["flip"], {"flip": True}):
        assert Augment.from_argument(argument) == Augment(flip=True)
    x = torch.ones(2, 1, 8, 8)
    augmentations = Augment.from_argument((lambda batch: batch.mul_(0.5), torch.zeros_like)).build_augmentations(images)
    assert (augmentations.weak(x).mean(), augmentations.strong(x).mean(), x.mean()) == (0.5, 0, 1)


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        ({"flips": True}, "Did you mean 'flip'"),
        ({"flip": "yes"}, "True or False"),
        ({"weak": lambda x: x[0]}, "must return"),
        ("flip", "for images"),
    ],
)
def test_invalid_augment_argument_raises(features, augment, message):
    with pytest.raises(InputError, match=message):
        Augment.from_argument(augment).build_augmentations(features)
