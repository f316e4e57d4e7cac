"""CPU parallelism without torch's intra-op threads, which all wait at every operation for the slowest core."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from slamtune.training.memory import measure_activation_bytes

MAX_SMALL_PARAMETERS = 2_000_000
MAX_SMALL_ACTIVATION_BYTES = 2**19
MAX_THREADS = 8  # each thread holds the activations of one batch


def is_small_network(network: nn.Module, sample: Tensor) -> bool:
    """Return whether `network` is too small to benefit from a second thread. `sample` is a batch of one input."""
    count = sum(parameter.numel() for parameter in network.parameters())
    return count <= MAX_SMALL_PARAMETERS and measure_activation_bytes(network, sample) <= MAX_SMALL_ACTIVATION_BYTES


@contextmanager
def use_one_thread() -> Iterator[None]:
    """Limit torch, and the BLAS and OpenMP libraries of NumPy and scikit-learn, to one thread."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.enter_context(threadpool_limits(1))
        torch.set_num_threads(1)
        yield


def map_in_threads[T](function: Callable[[T], Tensor], batches: Iterable[T], device: torch.device) -> Tensor:
    """Apply `function` to each batch without gradients, and concatenate the results in order.

    On a CPU, the batches run concurrently, each on a single thread.
    """
    function = torch.no_grad()(function)
    thread_count = min(torch.get_num_threads(), MAX_THREADS)
    if device.type != "cpu" or thread_count == 1 or len(batches := list(batches)) == 1:
        return torch.cat(list(map(function, batches)))
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        pool = stack.enter_context(ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)))
        return torch.cat(list(pool.map(function, batches)))
