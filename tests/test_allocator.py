"""Training reuses freed memory, and leaves glibc's allocator configured as it was."""

import ctypes
import platform

import pytest

from slamtune.training.hardware import reuse_freed_memory
from tests.helpers import run_python

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
MALLINFO_FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class Mallinfo(ctypes.Structure):
    """`arena` is the heap's size in bytes, and `hblks` is the number of blocks that were allocated with mmap."""

    _fields_ = [(name, ctypes.c_size_t) for name in MALLINFO_FIELDS.split()]


def load_libc():
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Mallinfo
    libc.malloc.restype = ctypes.c_void_p
    libc.free.argtypes = [ctypes.c_void_p]
    return libc


def is_allocated_with_mmap(size):
    libc = load_libc()
    mmap_count = libc.mallinfo2().hblks
    address = libc.malloc(size)
    is_mapped = libc.mallinfo2().hblks > mmap_count
    libc.free(address)
    return is_mapped


def test_large_blocks_come_from_the_heap_and_the_heap_shrinks_afterwards():
    libc = load_libc()
    initial_heap_bytes = libc.mallinfo2().arena
    with pytest.raises(KeyboardInterrupt), reuse_freed_memory():
        heap_bytes = libc.mallinfo2().arena
        assert not is_allocated_with_mmap(2**28)
        assert libc.mallinfo2().arena >= heap_bytes  # freeing the block did not trim the heap
        raise KeyboardInterrupt
    assert libc.mallinfo2().arena < initial_heap_bytes + 2**27


def test_an_address_space_limit_disables_the_reserve():
    resource = pytest.importorskip("resource")
    libc = load_libc()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    initial_heap_bytes = libc.mallinfo2().arena
    resource.setrlimit(resource.RLIMIT_AS, (2**46, limits[1]))
    try:
        with reuse_freed_memory():
            assert libc.mallinfo2().arena < initial_heap_bytes + 2**27
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_the_mmap_threshold_of_the_user_still_applies_afterwards(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.mmap_threshold=65536")
    script = """
from tests.test_allocator import is_allocated_with_mmap, reuse_freed_memory
with reuse_freed_memory():
    pass
print(is_allocated_with_mmap(2**24))
"""
    assert run_python("-c", script) == "True\n"
