"""Arrays and torch Datasets as input: labels, shapes, scaling and validation."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import TensorDataset

from slamtune import Data, InputError
from slamtune.data import iterate_batches
from tests.helpers import generate_blobs, generate_stripes, run_short_study

Y = [0, 1, -1, -1]


def preprocess_inputs(data, x=None):
    """Return the model inputs for the new samples `x`, or by default for the training samples."""
    if x is None:
        return data.inputs(np.arange(len(data)))
    return torch.cat([*iterate_batches(data.preprocessor, data.preprocessor.transform(x))])


@pytest.mark.parametrize(
    ("y", "classes", "labels"),
    [
        (["b", "a", None, -1], ["a", "b"], [1, 0]),
        (np.array(["b", "a", -1, np.nan]), ["a", "b"], [1, 0]),
        ([70, 3, np.nan, np.nan], [3, 70], [1, 0]),
        (torch.tensor([5, 2, -1, -1]), [2, 5], [1, 0]),
        (pd.Series(["NA", "None", pd.NA, None], index=[9, 8, 7, 6]), ["NA", "None"], [0, 1]),
        (np.ma.array([1, 0, 1, 1], mask=[0, 0, 1, 1]), [0, 1], [1, 0]),
        (np.array([b"oak", b"elm", b"", b"-1"]), ["elm", "oak"], [1, 0]),
        ([True, False, None, None], [False, True], [1, 0]),
    ],
)
def test_labels_are_encoded_and_keep_their_type(y, classes, labels):
    data = Data.from_arrays(np.zeros((4, 2)), y)
    assert (data.classes, list(map(type, data.classes))) == (classes, list(map(type, classes)))
    assert (data.labels.tolist(), data.unlabeled.tolist()) == (labels, [2, 3])


def test_ambiguous_minus_one_requires_the_unlabeled_option():
    x = np.zeros((4, 2))
    for y in ([-1, 1, 1, -1], [-1, 0, 1, np.nan]):
        with pytest.raises(InputError, match="unlabeled="):
            Data.from_arrays(x, y)
    assert Data.from_arrays(x, [-1, 1, None, None], unlabeled=None).classes == [-1, 1]
    assert Data.from_arrays(x, [-1, 1, 0, 0], unlabeled=0).classes == [-1, 1]


@given(st.lists(st.one_of(st.none(), st.text("abé =", min_size=1, max_size=3)), max_size=20))
def test_label_encoding_round_trips(extra_labels):
    y = ["x", "y", None, *extra_labels]
    data = Data.from_arrays(np.zeros((len(y), 1)), y)
    assert [data.classes[index] for index in data.labels] == [label for label in y if label is not None]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((4, 2)), ["a", "b", "?", "?"], r"unlabeled='\?'"),
        (np.zeros((4, 1, 5, 5, 5)), Y, "volumes"),
        (np.zeros((5, 2)), Y, "5 samples but y has 4"),
        (np.array([[0], [0], [np.nan], [0]]), Y, "NaN .* sample 2"),
        (np.full((4, 5, 5), np.inf), Y, "infinite"),
        (np.ma.masked_equal(np.eye(4), 1), Y, "masked"),
        (np.zeros(4), Y, "shape"),
        (np.zeros((4, 2)), np.eye(4), "one-hot"),
        (np.zeros((4, 2)), ["a", 1, -1, -1], "mix strings"),
        (np.array([["a"]] * 4), Y, "real numbers"),
        ([np.zeros((5, 5))] * 3 + [np.zeros((6, 6))], Y, "one shape"),
        (np.zeros((4, 3, 8, 3)), Y, "channel_axis"),
        (np.zeros((4, 8, 8, 8)), Y, "channel_axis"),
        (np.zeros((4, 1025, 2), np.uint8), Y, "image_size"),
        (np.zeros((4, 50_001), np.uint8), Y, "50,000"),
        (np.zeros((2002, 1)), [*range(2001), -1], "limit is 2,000"),
    ],
)
def test_invalid_arrays_are_rejected(x, y, message):
    with pytest.raises(InputError, match=message):
        Data.from_arrays(x, y)


def test_fully_labeled_data_is_described_as_supervised():
    data = Data.from_arrays(np.eye(4), [0, 1, 0, 1])
    assert (len(data.unlabeled), "supervised" in data.describe()) == (0, True)
    assert Data.from_arrays(np.eye(4), list("ab??"), unlabeled=None).classes == ["?", "a", "b"]


def test_unlabeled_marker_matches_as_string_or_number():
    for y, marker in [
        (np.uint8([0, 1, 255, 255]), "255"),
        ([0.0, 1, 255, 255], "255"),
        (["a", "b", "255", "255"], 255),
    ]:
        assert Data.from_arrays(np.eye(4), y, unlabeled=marker).unlabeled.tolist() == [2, 3]
    with pytest.raises(InputError, match="No label is '25'"):
        Data.from_arrays(np.eye(4), [0, 1, 255, 255], unlabeled="25")


def test_identical_labeled_samples_are_not_trainable():
    Data.from_arrays(np.eye(4), Y).check_trainable()
    with pytest.raises(InputError, match="all alike"):
        Data.from_arrays(np.full((4, 8, 8), 255, np.uint8), Y).check_trainable()


def test_signals_are_not_scaled():
    x = np.random.default_rng(0).normal(100, 5, (4, 3, 20))
    pairs = list(zip(x, "ab", strict=False))
    for data, variant in [
        (Data.from_arrays(x, Y, kind="signals"), x),
        (Data.from_arrays(x.swapaxes(1, 2), Y, kind="signals", channel_axis=-1), x.swapaxes(1, 2)),
        (Data.from_datasets(pairs, list(x[2:]), kind="signals"), torch.tensor(x)),
    ]:
        assert (data.preprocessor.kind, data.preprocessor.shape) == ("signals", (3, 20))
        expected = x.astype(np.float32).tolist()
        assert preprocess_inputs(data).tolist() == preprocess_inputs(data, variant).tolist() == expected
    assert Data.from_arrays(x[:, 0], Y, kind="signals").preprocessor.shape == (1, 20)
    with pytest.raises(InputError, match=r"signals as \(N, 3, 20\)"):
        preprocess_inputs(data, x[0])
    with pytest.raises(InputError, match="channel_axis=-1"):
        Data.from_arrays(x.swapaxes(1, 2), Y, kind="signals")


def test_moments_are_per_channel_and_exact_across_batches():
    x = np.random.default_rng(0).normal([[1e4], [0], [0.1]], [[1], [5], [0]], (4, 3, 200_000)).astype(np.float32)
    mean, std = Data.from_arrays(x, Y, kind="signals").moments
    np.testing.assert_allclose(mean, x.mean((0, 2), float), rtol=1e-6)
    np.testing.assert_allclose(std[:2], x.std((0, 2), float)[:2], rtol=1e-6)
    assert std[2] == 0


def test_reference_inputs_of_large_images_have_bounded_size():
    x = np.broadcast_to(np.uint8(0), (64, 1024, 1024, 3))
    assert Data.from_arrays(x, [0, 1] * 32).sample_reference_inputs().nbytes < 2**25


def test_every_layout_gives_the_same_images_without_a_copy():
    x = np.random.default_rng(0).integers(0, 256, (4, 6, 9, 3), np.uint8)
    expected = torch.tensor(x).permute(0, 3, 1, 2) / 255
    nchw = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    for variant in (x, nchw, torch.from_numpy(nchw), x.astype(">u2"), x / 255, x.astype(np.float32)):
        data = Data.from_arrays(variant, Y)
        assert np.shares_memory(data.samples, np.asarray(variant))
        torch.testing.assert_close(preprocess_inputs(data), expected)
        torch.testing.assert_close(preprocess_inputs(data, variant), expected)


def test_twelve_bit_images_are_scaled_once_for_the_data_set():
    x = np.array([100, 2000, 3000, 4000], np.uint16)[:, None, None] * np.ones((4, 5, 5), np.uint16)
    data = Data.from_arrays(x, Y)
    assert data.samples.dtype == np.uint16
    assert preprocess_inputs(data, x[:1]).mean() == pytest.approx(100 / 4095)


def test_arrays_of_a_known_bit_depth_are_converted():
    x = np.full((4, 5, 5), 204, np.uint8)
    for trained, new in [(x, x * np.uint16(257)), (x * np.uint16(16), x), (x, x.astype(int))]:
        assert preprocess_inputs(Data.from_arrays(trained, Y), new).mean() == pytest.approx(0.8)


def test_palette_and_cmyk_images_are_converted_to_rgb():
    red = Image.new("RGB", (5, 5), (255, 0, 0))
    data = Data.from_arrays([red] * 4, Y)
    assert preprocess_inputs(data, [red.convert("P"), red.convert("CMYK")]).mean((0, 2, 3)).tolist() == [1, 0, 0]


def test_preprocessing_does_not_modify_the_input_array():
    x = np.linspace(-3, 3, 100, dtype=np.float32).reshape(4, 5, 5)
    original = x.copy()
    inputs = preprocess_inputs(Data.from_arrays(x, Y), x)
    assert (inputs.min(), inputs.max()) == (0, 1)
    assert np.array_equal(x, original)


def test_resizing_is_repeated_for_new_images_of_any_size():
    x = np.full((4, 20, 30), 51, np.uint8)
    data = Data.from_arrays(x, Y, image_size=(4, 6))
    assert (data.samples.shape, data.samples.dtype) == ((4, 4, 6, 1), np.uint8)
    torch.testing.assert_close(preprocess_inputs(data, x[:1, :9, :9]), torch.full((1, 1, 4, 6), 0.2))


def test_new_images_with_different_scale_or_shape_are_rejected():
    x, y, _ = generate_stripes()
    for trained, new, message in [
        (x, x / 255, "same scale"),
        (x / 255, x, "same scale"),
        (x, x / 64 - 2, "same scale"),
        (x, x[0], r"x\[None\]"),
    ]:
        with pytest.raises(InputError, match=message):
            preprocess_inputs(Data.from_arrays(trained, y), new)


def test_dataframe_features_are_matched_by_name():
    frame = pd.DataFrame(np.arange(8.0).reshape(4, 2), columns=["a", "b"])
    assert preprocess_inputs(Data.from_arrays(frame, Y), frame[["b", "a"]]).tolist() == frame.to_numpy().tolist()


def test_labels_of_the_unlabeled_dataset_are_ignored():
    x, _, y_true = map(torch.as_tensor, generate_blobs())
    data = Data.from_datasets(TensorDataset(x[:9], y_true[:9]), TensorDataset(x[9:], y_true[9:]))
    assert (data.classes, len(data.labeled)) == ([0, 1, 2], 9)
    torch.testing.assert_close(preprocess_inputs(data), x)
    result = run_short_study(data, n_trials=1)
    assert np.array_equal(result.predict(TensorDataset(x, y_true)), result.predict(x))


def test_datasets_of_pil_images_may_differ_in_size():
    images = [Image.new("RGB", (side, side), (255, 0, 51)) for side in (10, 12, 12, 30)]
    data = Data.from_datasets(list(zip(images, "ab", strict=False)), images[2:])
    assert data.preprocessor.shape == (3, 12, 12)
    assert preprocess_inputs(data, images).mean((0, 2, 3)).tolist() == pytest.approx([1, 0, 0.2])


def test_datasets_with_mismatched_tensor_shapes_are_rejected():
    with pytest.raises(InputError, match="Sample 2"):
        Data.from_datasets([(torch.zeros(3), 0), (torch.zeros(3), 1)], [torch.zeros(4)])
