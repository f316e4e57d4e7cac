"""timm networks, with timm's transform and forward pass as the reference."""

import json

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from slamtune import Data, InputError
from slamtune.encoders import caching, create_encoder
from slamtune.encoders.registry import restore_encoder
from slamtune.models import build_model
from slamtune.models.layers import INTERPOLATIONS, Resize
from slamtune.models.pretrained import build_architecture_config, build_legacy_architecture_config, bytes_to_tensor
from slamtune.training import Hardware
from tests.tiny_models import VIT, save_timm_model

CPU = Hardware.from_arguments("cpu", "float32")
DINOV3 = "vit_small_patch16_dinov3"
DINOV3_ARGUMENTS = VIT | {"embed_dim": 32, "init_values": 1.0}
SCALING = (torch.zeros(3), torch.ones(3))  # makes build_model load the pretrained weights


def generate_pixels(height, width):
    """Noise in the middle of the range, where Pillow does not clip a filter's overshoot."""
    return np.random.default_rng(0).integers(64, 192, (2, height, width, 3), dtype=np.uint8)


def convert_to_tensor(pixels):
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def update_config(directory, pretrained_cfg=None, **entries):
    config = json.loads((directory / "config.json").read_text()) | entries
    config["pretrained_cfg"] |= pretrained_cfg or {}
    (directory / "config.json").write_text(json.dumps(config))


def load_with_timm(name, **options):
    network = timm.create_model(name, pretrained=False, num_classes=7, **options)
    network.load_state_dict(load_file(name.removeprefix("local-dir:") + "/model.safetensors"))
    network.reset_classifier(0)
    return network.eval()


def build_encoder(name, x):
    return create_encoder(name, Data.from_arrays(x.numpy(), [0, 1]), CPU)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("shape", [(150, 150), (20, 20), (64, 300), (40, 300), (300, 40)])
def test_resize_equals_timm_transform(shape, interpolation):
    pixels = generate_pixels(*shape)
    options = {"crop_pct": 1.0, "crop_mode": "squash", "mean": (0, 0, 0), "std": (1, 1, 1)}
    transform = timm.data.create_transform((3, 64, 48), interpolation=interpolation, **options)
    expected = torch.stack([transform(Image.fromarray(image)) for image in pixels])
    resized = Resize(3, 64, 48, interpolation)(convert_to_tensor(pixels))
    torch.testing.assert_close(resized, expected, atol=1.5 / 255, rtol=0)  # Pillow rounds after each axis


@pytest.mark.parametrize("shape", [(150, 30), (40, 300)])
def test_resize_exports_to_onnx(shape):
    class ResizeWithEachInterpolation(nn.Module):
        def forward(self, x):
            return [Resize(3, 64, 48, interpolation)(x) for interpolation in [None, *INTERPOLATIONS]]

    module = ResizeWithEachInterpolation().eval()
    x = torch.rand(5, 1, *shape, generator=torch.Generator().manual_seed(0))
    dynamic_shapes = [{0: torch.export.Dim.DYNAMIC}]
    program = torch.onnx.export(module, (x[:3],), dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False)
    outputs = onnxruntime.InferenceSession(program.model_proto.SerializeToString()).run(None, {"x": x.numpy()})
    for interpolation, output, expected in zip([None, *INTERPOLATIONS], outputs, module(x), strict=True):
        np.testing.assert_allclose(output, expected, atol=1e-4, err_msg=str(interpolation))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_features_equal_timm_features(tmp_path, interpolation):
    name = save_timm_model(tmp_path / "vit")
    update_config(tmp_path / "vit", {"interpolation": interpolation, "crop_pct": 1.0, "crop_mode": "squash"})
    network = load_with_timm(name)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    x = convert_to_tensor(generate_pixels(48, 200))
    encoder = restore_encoder(build_encoder(f"{name}@64", x[..., :48]).get_state())
    torch.testing.assert_close(encoder.backbone(x), network(transform(x)), atol=1e-4, rtol=0)


def test_interpolation_is_read_from_timm_registry_and_checked(tmp_path):
    assert build_architecture_config("timm:resnet18.tv_in1k", (3, 32, 32))["interpolation"] == "bilinear"
    name = save_timm_model(tmp_path / "vit")
    update_config(tmp_path / "vit", {"interpolation": "cubic"})
    with pytest.raises(InputError, match="Did you mean 'bicubic'"):
        build_architecture_config(name, (3, 32, 32))


def test_interpolation_is_part_of_cache_key(tmp_path):
    name = save_timm_model(tmp_path / "vit") + "@32"
    x = convert_to_tensor(generate_pixels(50, 50))
    for interpolation in ("bicubic", "nearest"):
        update_config(tmp_path / "vit", {"interpolation": interpolation})
        encoder = build_encoder(name, x)
        with caching():
            cached = encoder.embed(x)
        torch.testing.assert_close(cached, encoder.backbone(x))


@pytest.mark.parametrize(
    ("entries", "global_pool"),
    [({}, "token"), ({"num_classes": 7}, "avg"), ({"model_args": DINOV3_ARGUMENTS | {"global_pool": "max"}}, "max")],
)
def test_dinov3_uses_class_token_unless_config_fixes_pooling(tmp_path, entries, global_pool):
    name = save_timm_model(tmp_path / "vit", DINOV3, DINOV3_ARGUMENTS)
    update_config(tmp_path / "vit", **entries)
    network = load_with_timm(name, global_pool=global_pool)
    x = convert_to_tensor(generate_pixels(64, 64))
    backbone = restore_encoder(build_encoder(f"{name}@64", x).get_state()).backbone
    torch.testing.assert_close(backbone(x), network(backbone[:2](x)))


def test_class_token_applies_to_registered_dinov3_transformers_only():
    names = [f"{DINOV3}.lvd1689m", "convnext_tiny.dinov3_lvd1689m", "vit_small_patch14_dinov2.lvd142m"]
    configs = [build_architecture_config(f"timm:{name}", (3, 32, 32)) for name in names]
    assert [config.get("global_pool") for config in configs] == ["token", None, None]


@pytest.mark.parametrize("scaling", [None, SCALING], ids=["without_weights", "with_weights"])
def test_fine_tuned_network_follows_presence_of_stored_architecture_config(offline_timm, scaling):
    name = "timm:test_resnet.r160_in1k"
    x = convert_to_tensor(generate_pixels(30, 300))
    trained = build_model(name, x.shape[1:], 2, SCALING).eval()
    legacy_state = {key: value for key, value in trained.state_dict().items() if key != "blueprint"}
    legacy_output = trained[1:](F.interpolate(x, (160, 160), mode="bicubic"))
    assert not torch.equal(trained(x), legacy_output)
    for state, expected in [(trained.state_dict(), trained(x)), (legacy_state, legacy_output)]:
        network = build_model(name, x.shape[1:], 2, scaling).eval()
        parameters = list(network.parameters())
        network.load_state_dict(state)
        assert torch.equal(network(x), expected)
        assert list(map(id, network.parameters())) == list(map(id, parameters))
        assert network.state_dict().keys() == state.keys()


@pytest.mark.parametrize("scaling", [None, SCALING], ids=["without_weights", "with_weights"])
def test_fine_tuned_dinov3_keeps_stored_pooling(tmp_path, scaling):
    name = save_timm_model(tmp_path / "vit", DINOV3, DINOV3_ARGUMENTS)
    x = convert_to_tensor(generate_pixels(64, 64))
    state = build_model(name, x.shape[1:], 0, SCALING).state_dict()
    legacy_config = bytes_to_tensor(json.dumps(build_legacy_architecture_config(name, x.shape[1:])).encode())
    for stored, global_pool in [(state, "token"), (state | {"blueprint": legacy_config}, "avg")]:
        network = build_model(name, x.shape[1:], 0, scaling)
        network.load_state_dict(stored)
        reference = load_with_timm(name, global_pool=global_pool)
        torch.testing.assert_close(network.eval()(x), reference(network[:2](x)))
