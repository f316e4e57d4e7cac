"""RandAugment and CTAugment, and each of their operations against Pillow."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from slamtune.augment import operations as ops
from slamtune.augment import policies
from slamtune.augment.policies import CT_AUGMENT, RAND_AUGMENT, CTAugment, Operation, RandAugment
from slamtune.seeding import use_seed

HEIGHT = 30
WIDTH = 44
WEIGHTS = [0.3, 1.0]
FACTORS = [0.05, 0.6, 1.9]
SLOPES = [-0.293, 0.117]
# The policies bind the `axis` argument of these four, so the tests take them from there.
SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y = (operation.function for operation in policies.COMMON_OPERATIONS[2:])


def transform_affine(image, *coefficients):
    return image.transform(image.size, Image.Transform.AFFINE, coefficients)


def zoom_image(image, fraction):
    box = [(1 + sign * fraction) / 2 * length for sign in (-1, 1) for length in (WIDTH, HEIGHT)]
    return image.resize(image.size, Image.Resampling.BILINEAR, box)


# For each operation: magnitudes, the Pillow reference, and the tolerance for its rounding in gray levels.
PILLOW_REFERENCES = {
    ops.apply_identity: ([0], lambda image, v: image, 0),
    ops.apply_autocontrast: (WEIGHTS, lambda image, v: Image.blend(image, ImageOps.autocontrast(image), v), 1.5),
    ops.equalize_histogram: ([1.0], lambda image, v: ImageOps.equalize(image), 0),
    ops.invert_images: (WEIGHTS, lambda image, v: Image.blend(image, ImageOps.invert(image), v), 1),
    ops.smooth_images: (WEIGHTS, lambda image, v: Image.blend(image, image.filter(ImageFilter.SMOOTH), v), 1.5),
    ops.blur_images: (WEIGHTS, lambda image, v: Image.blend(image, image.filter(ImageFilter.BLUR), v), 1.5),
    ops.adjust_brightness: (FACTORS, lambda image, v: ImageEnhance.Brightness(image).enhance(v), 1),
    ops.adjust_saturation: (FACTORS, lambda image, v: ImageEnhance.Color(image).enhance(v), 1.5),
    ops.adjust_contrast: (FACTORS, lambda image, v: ImageEnhance.Contrast(image).enhance(v), 1.5),
    ops.adjust_sharpness: (FACTORS, lambda image, v: ImageEnhance.Sharpness(image).enhance(v), 1.5),
    ops.posterize_images: ([1, 4.7, 7, 8.9], lambda image, v: ImageOps.posterize(image, int(v)), 0),
    ops.solarize_images: ([0, 0.31, 0.7], lambda image, v: ImageOps.solarize(image, 255 * v), 0),
    ops.rotate_images: ([-29, 11, 43], lambda image, v: image.rotate(v), 0),
    SHEAR_X: (SLOPES, lambda image, v: transform_affine(image, 1, v, 0, 0, 1, 0), 0),
    SHEAR_Y: (SLOPES, lambda image, v: transform_affine(image, 1, 0, 0, v, 1, 0), 0),
    TRANSLATE_X: (SLOPES, lambda image, v: transform_affine(image, 1, 0, v * WIDTH, 0, 1, 0), 0),
    TRANSLATE_Y: (SLOPES, lambda image, v: transform_affine(image, 1, 0, 0, 0, 1, v * HEIGHT), 0),
    ops.zoom_images: ([0.5, 0.83], zoom_image, 1.5),
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "operation", PILLOW_REFERENCES, ids=lambda function: getattr(function, "func", function).__name__
)
def test_operation_matches_pillow(operation, channels):
    values, reference, tolerance = PILLOW_REFERENCES[operation]
    pixels = np.uint8(20 + 200 * np.random.default_rng(0).random((len(values), HEIGHT, WIDTH, channels)) ** 2)
    expected = [reference(Image.fromarray(array.squeeze()), value) for array, value in zip(pixels, values, strict=True)]
    actual = operation(torch.tensor(pixels).permute(0, 3, 1, 2) / 255, torch.tensor(values).float())
    errors = np.abs(255 * actual.permute(0, 2, 3, 1).numpy() - np.reshape(expected, pixels.shape))
    max_mismatch_rate = 0.002 if operation is ops.rotate_images else 0  # Pillow rotates in fixed-point arithmetic
    assert (errors > tolerance + 1e-3).mean() <= max_mismatch_rate


def test_every_operation_has_a_reference():
    assert (len(RAND_AUGMENT), len(CT_AUGMENT)) == (14, 19)
    assert {operation.function for operation in RAND_AUGMENT + CT_AUGMENT} == {*PILLOW_REFERENCES, ops.apply_cutout}


def test_cutout_fills_a_gray_square_of_the_given_size():
    with use_seed(0):
        erased = ops.apply_cutout(torch.zeros(200, 1, 32, 32), torch.tensor([0.25, 0.5]).repeat(100))
    assert set(erased.unique().tolist()) == {0, 0.5}
    assert (erased > 0).sum((1, 2, 3)).view(100, 2).amax(0).tolist() == [8 * 8, 16 * 16]


@given(
    st.sampled_from([RandAugment, CTAugment]),
    st.tuples(st.integers(0, 40), st.integers(1, 5), st.integers(1, 20), st.integers(1, 20)),
    st.sampled_from([0.0, 0.5, 1.0, 2.0]),
    st.booleans(),
)
def test_policy_preserves_shape_and_range_and_is_identity_at_zero_strength(policy, shape, strength, is_constant):
    with use_seed(0):
        x = torch.full(shape, 0.3) if is_constant else torch.rand(shape)
        augmented = policy(torch.clone)(x, strength)
    assert augmented.shape == x.shape
    assert ((augmented >= 0) & (augmented <= 1 + 1e-6)).all()
    assert strength > 0 or torch.allclose(augmented, x, atol=1e-4)


def test_rand_augment_samples_two_independent_operations_per_image(monkeypatch):
    def build_addition(low, high):
        return Operation(lambda x, value: x + value[:, None, None, None], low, high)

    monkeypatch.setattr(policies, "RAND_AUGMENT", [build_addition(100, 101), build_addition(10, 11)])
    with use_seed(0):
        sums = RandAugment(torch.clone)(torch.zeros(2000, 1, 4, 4)).amax((1, 2, 3))
    tens, counts = (sums // 10).unique(return_counts=True)
    assert tens.tolist() == [2, 11, 20]
    np.testing.assert_allclose(counts / 2000, [0.25, 0.5, 0.25], atol=0.03)
    assert float((sums % 10).var()) == pytest.approx(2 / 12, rel=0.1)


def test_ct_augment_updates_a_match_by_one_percent_per_use():
    def predict_proba(x):
        return torch.tensor([[0.6, 0.4]]).expand(len(x), 2)

    policy = CTAugment(torch.clone)
    bin_mask = policy.matches > 0
    with use_seed(0):
        policy.update_matches(torch.rand(100, 1, 4, 4), torch.ones(100, dtype=torch.long), predict_proba)
    update_counts = ((policy.matches[bin_mask] - 0.4) / 0.6).log() / np.log(0.99)
    torch.testing.assert_close(update_counts, update_counts.round(), atol=0.01, rtol=0)
    assert update_counts.round().sum() == 200
    assert (bin_mask.sum(), policy.matches[~bin_mask].sum()) == (18 * 17 + 8, 0)


def test_ct_augment_excludes_magnitudes_that_change_the_prediction(monkeypatch):
    monkeypatch.setattr(policies, "CT_AUGMENT", [Operation(lambda x, v: x.maximum(v[:, None, None, None]), 0, 1)])
    policy = CTAugment(torch.clone)
    x = torch.zeros(500, 1, 1, 1)
    with use_seed(0):
        assert policy(x).max() > 0.99
        for _ in range(10):
            policy.update_matches(
                x, torch.zeros(500, dtype=torch.long), lambda batch: (batch.flatten(1) < 8 / 17).float()
            )
        assert 7 / 17 < policy(x).max() < 8 / 17


def test_ct_augment_tolerates_nan_predictions():
    policy = CTAugment(torch.clone)
    x = torch.rand(8, 1, 4, 4)
    policy.update_matches(x, torch.zeros(8, dtype=torch.long), lambda x: torch.full((len(x), 2), torch.nan))
    assert policy(x).isfinite().all()
