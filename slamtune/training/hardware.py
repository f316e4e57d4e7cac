"""Device and precision selection, and allocator tuning."""

import ctypes
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil
import torch

from slamtune.checks import InputError, check_name

DEVICE_TYPES = ("cuda", "mps", "cpu")  # fastest first
HEAP_BLOCK_BYTES = 31 * 2**20  # just below 32 MiB, the limit of glibc's adaptive mmap threshold
HEAP_RESERVE_BYTES = 2**31


class Hardware(NamedTuple):
    device: torch.device
    bfloat16: bool

    @classmethod
    def from_arguments(cls, device: str | torch.device | None = None, precision: str = "auto") -> Hardware:
        """Check that `device` is available. With `precision="auto"`, use bfloat16 if it has instructions for it."""
        check_name("precision", precision, ["auto", "bfloat16", "float32"])
        name = resolve_device_name(device)
        device_type, _, index = name.partition(":")
        if (index or "0") not in map(str, _list_device_indices(device_type)):
            is_unsupported = device_type == "cuda" and torch.cuda.device_count() > len(list_usable_gpus())
            reason = ": this build of torch does not support a GPU or its driver" if is_unsupported else ""
            raise InputError(f"The device {name!r} is not available here{reason}. Omit device=, or use 'cpu'.")
        device = torch.device(name)
        return cls(device, _has_native_bfloat16(device) if precision == "auto" else precision == "bfloat16")


def resolve_device_name(device: str | torch.device | None) -> str:
    """Return the name of `device`, which need not exist locally, or of the fastest local device for None or "auto"."""
    if device in (None, "auto"):
        device_type, index = next((name, index) for name in DEVICE_TYPES for index in _list_device_indices(name))
        return f"{device_type}:{index}" if index else device_type
    check_name("device", str(device).partition(":")[0], DEVICE_TYPES)
    return str(device)


def list_usable_gpus() -> list[int]:
    """Return the indices of the CUDA devices that torch can use. `device_count` queries NVML, which counts any GPU."""
    if not torch.cuda.is_available():
        return []
    try:
        return [index for index in range(torch.cuda.device_count()) if _has_kernels(index)]
    except RuntimeError:  # the driver is too old, and `is_available` was configured to query NVML too
        return []


def _has_kernels(index: int) -> bool:
    """Return whether this build of torch has kernels for the GPU at `index`.

    Machine code (sm_86) runs on later GPUs of the same major version, and PTX (compute_86) on all later GPUs.
    """
    capability = torch.cuda.get_device_capability(index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))  # empty on ROCm
    return not targets or any(
        (int(major), int(minor)) <= capability and (prefix == "compute" or int(major) == capability[0])
        for prefix, major, minor in targets
    )


def _list_device_indices(device_type: str) -> list[int]:
    if device_type == "cuda":
        return list_usable_gpus()
    return [0] if device_type == "cpu" or torch.backends.mps.is_available() else []


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is an allocation failure. On a CPU and on MPS, torch raises a plain `RuntimeError`."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    has_message = isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    return has_message or isinstance(error, MemoryError | torch.OutOfMemoryError)


@contextmanager
def reuse_freed_memory(reserve_heap: bool = True) -> Iterator[None]:
    """Make glibc keep freed blocks for the next step, which would otherwise page-fault on all of them again.

    `mallopt` cannot be undone and overrides the user's MALLOC_* variables, so this uses ordinary allocations only.
    Freeing one large block raises glibc's adaptive thresholds, as in any program. With `reserve_heap`, the heap then
    grows by `HEAP_RESERVE_BYTES` of untouched address space. glibc serves any size from that free range before it calls
    mmap, and cannot trim the range while the block at its end is allocated.

    Nothing is reserved under `ulimit -v`, where a reserve could leave no address space for thread stacks.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes = [ctypes.c_size_t]
    libc.malloc.restype = ctypes.c_void_p
    libc.free.argtypes = [ctypes.c_void_p]
    libc.free(libc.malloc(HEAP_BLOCK_BYTES))
    is_unlimited = psutil.Process().rlimit(psutil.RLIMIT_AS)[0] == psutil.RLIM_INFINITY
    block_count = HEAP_RESERVE_BYTES // HEAP_BLOCK_BYTES if reserve_heap and is_unlimited else 0
    addresses = sorted(libc.malloc(HEAP_BLOCK_BYTES) or 0 for _ in range(block_count))
    for address in addresses[:-1]:
        libc.free(address)
    try:
        yield
    finally:
        libc.free(max(addresses, default=0))
