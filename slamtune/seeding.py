"""Seed derivation, and temporary seeding of the global random number generators."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

CPU = torch.device("cpu")


def derive_seed(*parts: int) -> int:
    """Hash integers, such as a study's seed and a trial's number, into one 32-bit seed."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1)[0])


@contextmanager
def use_seed(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch (the CPU and `device`), and restore them on exit.

    Dropout and user-defined functions use the global generators, so a local generator would not be enough.
    """
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        yield
