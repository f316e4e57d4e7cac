"""Split a batch that would not fit in memory into micro-batches, for gradient accumulation."""

import math

import torch
from torch import Tensor, nn

from slamtune.models import use_eval_mode
from slamtune.seeding import use_seed
from slamtune.training.interfaces import Loss

GPU_MEMORY_FRACTION = 0.4  # the dataset may take a third, and the backward pass also needs memory
MIN_HOST_BYTES = 2**28
MAX_HOST_BYTES = 2**32
HOST_BYTES_PER_PARAMETER = 400
INPUT_COPIES = 3  # sampled, augmented and concatenated


def plan_micro_batches(algorithm: Loss, model: nn.Module, sample: Tensor, published: bool = False) -> list[int]:
    """Return the number of labeled samples in each micro-batch. Unlabeled samples are split in proportion.

    `sample` is a batch of one input. With `published`, the pseudo-labeling pass may keep its activations too, so it
    counts as one more unlabeled pass.
    """
    unlabeled_passes = algorithm.unlabeled_views + (1 if published and algorithm.unlabeled_views else 0)
    rows_per_label = 1 + algorithm.unlabeled_ratio * unlabeled_passes
    bytes_per_label = rows_per_label * (measure_activation_bytes(model, sample) + INPUT_COPIES * sample.nbytes)
    budget = MAX_HOST_BYTES if published and sample.is_cpu else compute_memory_budget(model, sample.device)
    min_size = 1 if rows_per_label > 1 and not published else 2  # batch norm needs two samples
    count = min(math.ceil(algorithm.batch_size / max(1, budget // bytes_per_label)), algorithm.batch_size // min_size)
    return [(algorithm.batch_size + index) // count for index in range(count)]


def compute_memory_budget(model: nn.Module, device: torch.device) -> int:
    """Return the bytes that a micro-batch may use. It ignores current free memory, so that runs are reproducible."""
    if device.type == "cuda":
        return int(GPU_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory)
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    return min(MIN_HOST_BYTES + HOST_BYTES_PER_PARAMETER * parameter_count, MAX_HOST_BYTES)


def measure_activation_bytes(model: nn.Module, sample: Tensor) -> int:
    """Return the bytes that autograd saves for the backward pass of `sample`, in float32, excluding the weights."""
    storages: dict[int, torch.UntypedStorage] = {}

    def record_storage(tensor: Tensor) -> None:
        if tensor.layout == torch.strided:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    hooks = torch.autograd.graph.saved_tensors_hooks(record_storage, lambda packed: packed)
    with use_seed(0, sample.device), use_eval_mode(model), torch.enable_grad(), hooks:
        model(sample.clone())
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.layout == torch.strided:
            storages.pop(tensor.untyped_storage().data_ptr(), None)
    return sum(storage.nbytes() for storage in storages.values())
