"""Emulated MPS and CUDA devices, and gradient accumulation over micro-batches."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from slamtune import Data, InputError
from slamtune.algorithms.neural.remixmatch import rotate_images
from slamtune.models import build_model, inspection, use_eval_mode
from slamtune.seeding import use_seed
from slamtune.training import BatchSampler, Hardware, list_usable_gpus, memory, resolve_device_name
from tests.helpers import ALGORITHMS, generate_blobs, generate_stripes
from tests.test_training import build_algorithm, build_trainer

MPS = torch.device("mps")


class MockMpsTensor(torch.Tensor):
    device = MPS

    def cpu(self):
        return self.as_subclass(torch.Tensor)


class MpsEmulation(TorchFunctionMode):
    """Fails where MPS does: on float64, and on area interpolation to a size that does not divide the input size."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "device"}
        if func is torch.Tensor.to and args[1:] == (MPS,):
            assert args[0].dtype != torch.float64
            return args[0].as_subclass(MockMpsTensor)
        if func is torch.Tensor.to and args[1:] == ("cpu",):
            return args[0].cpu()
        if func is F.interpolate and kwargs["mode"] == "area" and isinstance(args[0], MockMpsTensor):
            assert not any(side % kwargs["size"] for side in args[0].shape[2:])
        return func(*args, **kwargs)


def test_float64_data_is_cast_to_float32_before_transfer_to_mps():
    x, y, _ = generate_blobs()
    sampler = BatchSampler(Data.from_arrays(x.astype(np.float64), y), Hardware(MPS, False))
    with MpsEmulation():
        labeled, _, unlabeled, _ = sampler.sample_batch(2, 3)
    assert {(batch.device, batch.dtype) for batch in (labeled, unlabeled)} == {(MPS, torch.float32)}


def test_rotation_of_non_square_images_on_mps_matches_cpu():
    images = torch.arange(4 * 60.0).view(4, 1, 6, 10)
    with MpsEmulation():
        rotated, _ = rotate_images(images.to(MPS))
    assert rotated.device == MPS
    assert torch.equal(rotated.cpu(), rotate_images(images)[0])


@pytest.fixture
def mock_gpus(monkeypatch):
    def install_mocks(*capabilities, driver=True, builds=("sm_75", "sm_86", "sm_90a", "compute_120")):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(builds))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])

    return install_mocks


@pytest.mark.parametrize(("capability", "driver"), [((6, 1), True), ((7, 0), True), ((10, 0), True), ((8, 6), False)])
def test_unsupported_gpu_falls_back_to_cpu(mock_gpus, capability, driver):
    mock_gpus(capability, driver=driver)
    assert Hardware.from_arguments().device.type == "cpu"
    with pytest.raises(InputError, match="does not support a GPU or its driver"):
        Hardware.from_arguments("cuda")


def test_first_supported_gpu_is_selected(mock_gpus):
    mock_gpus((6, 1), (8, 9), (13, 0))
    assert (list_usable_gpus(), resolve_device_name(None)) == ([1, 2], "cuda:1")
    mock_gpus((9, 4), builds=["gfx942"])
    assert resolve_device_name(None) == "cuda"


def test_evaluation_mode_restores_cudnn_fp32_precision(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(inspection, "get_device", lambda model: torch.device("cuda"))
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")
    with use_eval_mode(nn.Identity()):
        assert cudnn.conv.fp32_precision == "ieee"
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee")


def test_activation_bytes_count_each_storage_once_and_exclude_weights():
    model = nn.Sequential(nn.Linear(10, 100), nn.ReLU(), nn.Linear(100, 2))
    assert memory.measure_activation_bytes(model, torch.zeros(1, 10)) == 4 * (10 + 100)


@pytest.mark.parametrize(("gibibytes", "expected"), [(80, [64]), (24, [21, 21, 22]), (8, [8] * 8)])
def test_micro_batch_sizes_follow_gpu_memory(monkeypatch, gibibytes, expected):
    gpu = SimpleNamespace(total_memory=gibibytes * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(memory, "measure_activation_bytes", lambda model, sample: 40 * 2**20)
    sample = SimpleNamespace(device=torch.device("cuda"), nbytes=2**19)
    assert memory.plan_micro_batches(ALGORITHMS["fixmatch"](), nn.Identity(), sample) == expected


@pytest.mark.parametrize("name", ALGORITHMS)
def test_only_large_images_need_micro_batches(images, name):
    def plan_sizes(model, side):
        network = build_model(model, (3, side, side), 2)
        return memory.plan_micro_batches(build_algorithm(name, images), network, torch.zeros(1, 3, side, side))

    assert plan_sizes("cnn", 96) == plan_sizes("wrn-28-2", 32) == [32]
    sizes = plan_sizes("cnn", 1024)
    assert sum(sizes) == 32
    assert max(sizes) <= (3 if name == "supervised" else 1)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_training_converges_with_minimum_size_micro_batches(monkeypatch, features, name):
    monkeypatch.setattr(memory, "compute_memory_budget", lambda model, device: 1)
    x, _, true_labels = generate_blobs(seed=1)
    overrides = {} if name == "supervised" else {"unlabeled_weight": 1.0}  # a low weight suits this short run
    *_, last = build_trainer(features, name, steps=25, batch_size=8, **overrides).run_training(1)
    assert np.isfinite(last.loss)
    assert (last.model(torch.tensor(x)).argmax(1).numpy() == true_labels).mean() > 0.9


def test_gradient_accumulation_matches_a_full_batch_step(monkeypatch, features):
    def run_one_step():
        trainer = build_trainer(features, "supervised", batch_size=7)
        indices = iter(range(7))
        trainer._scaled_augmentations = [lambda x: x] * 2
        trainer.sampler.sample_labeled_indices = lambda count: torch.tensor([next(indices) for _ in range(count)])
        trainer.steps = 1
        return next(trainer.run_training(1)).loss, trainer.state_dict()

    expected = run_one_step()
    monkeypatch.setattr(memory, "compute_memory_budget", lambda model, device: 1)
    torch.testing.assert_close(run_one_step(), expected, rtol=1e-5, atol=1e-6)


def test_single_image_gets_all_four_rotations():
    image = torch.tensor(generate_stripes(1)[0][:, None]).float()
    with use_seed(0):
        rotated = [rotate_images(image) for _ in range(30)]
    assert {int(turns) for _, turns in rotated} == {0, 1, 2, 3}
    assert all(torch.equal(actual, image.rot90(int(turns), (2, 3))) for actual, turns in rotated)
