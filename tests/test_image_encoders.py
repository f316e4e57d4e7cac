import copy
import pickle
import shutil
import stat

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from slamtune import Data, InputError
from slamtune.augment import Augment
from slamtune.encoders import ModelUnavailableError, caching, create_encoder, get_default_encoders
from slamtune.encoders.defaults import IMAGE_MODEL
from slamtune.encoders.registry import check_encoder, restore_encoder
from slamtune.encoders.vision import restore_legacy_encoder
from slamtune.models import build_model
from slamtune.models.pretrained import build_architecture_config
from slamtune.training import Hardware
from tests.helpers import generate_stripes
from tests.tiny_models import save_timm_model

CPU = Hardware.from_arguments("cpu", "float32")
X, Y, TRUE_LABELS = generate_stripes()


@pytest.fixture
def name(tmp_path):
    return save_timm_model(tmp_path / "vit") + "@32"


def encode_and_count(name, data):
    """Return the features, and how many images went through the network."""
    encoder = create_encoder(name, data, CPU)
    counts = []
    encoder.backbone.register_forward_hook(lambda module, inputs, output: counts.append(len(output)))
    return encoder.encode(data).samples, sum(counts)


def test_restored_encoder_reproduces_features_without_model_files(images, name, tmp_path):
    encoder = create_encoder(name, images, CPU)
    encoded = encoder.encode(images)
    assert (encoded.preprocessor.kind, encoded.preprocessor.shape) == ("features", (24,))
    assert encoded.classes == images.classes
    assert encoded.label_digest == images.label_digest
    np.testing.assert_allclose(np.square(encoded.samples).mean(1), 1, rtol=1e-4)

    shutil.rmtree(tmp_path / "vit")
    restored = restore_encoder(safetensors.torch.load(safetensors.torch.save(encoder.get_state())))
    for instance in (encoder, restored, copy.deepcopy(restored), pickle.loads(pickle.dumps(encoder)).train()):
        np.testing.assert_allclose(instance(images.inputs(np.arange(9))), encoded.samples[:9], atol=2e-3)
    subset = Data.from_arrays(X[:40], TRUE_LABELS[:40])
    np.testing.assert_allclose(restored.encode(subset).samples, encoded.samples[:40], atol=1e-4)


def test_only_uncached_images_are_encoded(name, tmp_path):
    assert encode_and_count(name, Data.from_arrays(X[:50], TRUE_LABELS[:50]))[1] == 50
    assert encode_and_count(name, Data.from_arrays(X[59::-1], TRUE_LABELS[:60]))[1] == 10
    assert encode_and_count(name.replace("@32", "@48"), Data.from_arrays(X[:50], TRUE_LABELS[:50]))[1] == 50
    save_timm_model(tmp_path / "vit", seed=1)
    assert encode_and_count(name, Data.from_arrays(X[:50], TRUE_LABELS[:50]))[1] == 50
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / ".cache").iterdir()} == {0o600}


def test_prediction_uses_cache_only_inside_caching_block(images, name):
    encoder = create_encoder(name, images, CPU)
    counts = []
    x = torch.rand(5, *images.preprocessor.shape)
    encoder.encode(images)
    encoder.backbone.register_forward_hook(lambda module, inputs, output: counts.append(len(output)))
    expected = encoder(x)
    with caching():
        assert torch.equal(encoder(x), expected) and torch.equal(encoder(x), expected)
    assert counts == [5, 5]


def test_corrupt_cache_does_not_change_features(images, name, tmp_path):
    features, _ = encode_and_count(name, images)
    for path in (tmp_path / ".cache").iterdir():
        path.write_bytes(b"not a database" * 100)
    np.testing.assert_allclose(encode_and_count(name, images)[0], features, atol=1e-4)


def test_augmented_features_are_stacked_after_original_features(images, name):
    encoder = create_encoder(name, images, CPU)
    augmentations = Augment(weak=lambda x: x, strong=lambda x: 1 - x).build_augmentations(images)
    augmented = encoder.encode(images, augmentations)
    assert augmented.preprocessor.shape == (14, 24)
    x = images.inputs(np.arange(5))
    for index, expected in [(0, x), (2, x), (3, 1 - x)]:
        np.testing.assert_allclose(augmented.samples[:5, index], encoder(expected), atol=0.01)


@pytest.mark.parametrize(
    ("resolution", "shape", "size"),
    [(112, (3, 32, 32), [112, 112]), (168, (3, 168, 224), [140, 196]), (112, (1, 900, 9), [224, 56])],
)
def test_resolution_sets_input_area_in_aspect_ratio_of_images(resolution, shape, size):
    assert build_architecture_config(f"{IMAGE_MODEL}@{resolution}", shape)["input_size"] == [3, *size]


def test_fine_tuned_network_loads_without_model_directory(images, name, tmp_path):
    x = images.inputs(np.arange(4))
    network = build_model(name, images.preprocessor.shape, 3, images.scaling).eval()
    shutil.rmtree(tmp_path / "vit")
    loaded = build_model(name, images.preprocessor.shape, 3)
    loaded.load_state_dict(network.state_dict())
    assert torch.equal(pickle.loads(pickle.dumps(loaded)).eval()(x), network(x))


def test_encoder_of_storage_format_1_is_restored():
    model = "timm:test_resnet.r160_in1k"
    shape = (1, 8, 8)
    backbone = build_model(model, shape, 0).eval().requires_grad_(False)
    x = torch.rand(3, *shape)
    mean = torch.rand(96) / 10
    axes = torch.randn(96, 64)
    tensors = {f"backbone.{key}": value for key, value in backbone.state_dict().items()} | {"mean": mean, "axes": axes}
    expected = F.normalize((F.normalize(backbone(x).sqrt()) - mean) @ axes) * 8
    torch.testing.assert_close(restore_legacy_encoder(tensors, model, shape)(x), expected, atol=1e-4, rtol=0)


def test_default_encoder_requires_minimum_resolution_and_1_or_3_channels():
    for shape, expected in [((8, 8, 3), []), ((28, 28, 4), []), ((28, 28, 1), [IMAGE_MODEL])]:
        assert get_default_encoders(Data.from_arrays(np.zeros((2, *shape)), [0, 1])) == expected


def test_invalid_names_and_pickled_weights_are_refused(images, features, name, tmp_path):
    with pytest.raises(InputError, match="takes images"):
        check_encoder(name, features)
    with pytest.raises(InputError, match="from 16 to 1024"):
        check_encoder(f"{IMAGE_MODEL}@3", images)
    with pytest.raises(InputError, match=r"no config\.json"):
        check_encoder("timm:local-dir:nowhere", images)
    (tmp_path / "vit/model.safetensors").rename(tmp_path / "vit/pytorch_model.bin")
    with pytest.raises(InputError, match="pickled"):
        check_encoder(name, images)


def test_uncached_model_is_unavailable_offline(images, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    with pytest.raises(ModelUnavailableError, match="Connect once"):
        create_encoder(IMAGE_MODEL, images, CPU)
