"""The on-disk array cache: permissions, cleanup and recovery."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from slamtune import InputError
from slamtune.data.cache import load_cached_array


def fill_constant(allocate):
    allocate((3,), "uint8")[:] = 7


@pytest.fixture
def cache_directory():
    path = Path(os.environ["SLAMTUNE_CACHE"])
    path.mkdir(0o777)
    return path


@pytest.mark.skipif(os.name == "nt", reason="Windows has no mode bits")
def test_partial_and_final_files_have_mode_600(cache_directory):
    modes = []

    def fill_and_inspect(allocate):
        fill_constant(allocate)
        modes.extend(path.stat().st_mode & 0o777 for path in cache_directory.iterdir())

    array = load_cached_array("source", 1, fill_and_inspect)
    assert [*modes, Path(array.filename).stat().st_mode & 0o777] == [0o600, 0o600]


def test_partial_files_are_removed_after_their_process_exits(cache_directory):
    exited_process = subprocess.Popen([sys.executable, "-c", ""])
    exited_process.wait()
    partial_paths = []

    def fill_and_inspect(allocate):
        fill_constant(allocate)
        partial_paths.extend(cache_directory.iterdir())
        load_cached_array("another", 1, fill_constant)
        assert partial_paths[0].exists()

    load_cached_array("source", 1, fill_and_inspect)
    abandoned = cache_directory / partial_paths[0].name.replace(f"-{os.getpid()}-", f"-{exited_process.pid}-")
    other_host = "0" * 16
    recent = cache_directory / f".{other_host}-1-{'0' * 32}.partial"
    old = cache_directory / f".{other_host}-2-{'0' * 32}.partial"
    for path in (abandoned, recent, old):
        path.touch()
    os.utime(old, (0, 0))
    load_cached_array("source", 1, fill_constant)
    assert list(cache_directory.glob("*.partial")) == [recent]


def test_only_older_versions_of_the_same_source_are_removed(cache_directory):
    first = Path(load_cached_array("source", 1, fill_constant).filename)
    unrelated_paths = [
        cache_directory / name for name in (f"{first.name[:16]}-mine.npy", ".download.partial", "notes.txt")
    ]
    for path in unrelated_paths:
        path.touch()
        os.utime(path, (0, 0))
    second = Path(load_cached_array("source", 2, fill_constant).filename)
    assert set(cache_directory.iterdir()) == {second, *unrelated_paths}


def test_truncated_file_is_rebuilt(cache_directory):
    path = Path(load_cached_array("source", 1, fill_constant).filename)
    path.write_bytes(path.read_bytes()[:-2])
    assert load_cached_array("source", 1, fill_constant).tolist() == [7, 7, 7]


def test_unwritable_directory_error_names_the_environment_variable():
    Path(os.environ["SLAMTUNE_CACHE"]).touch()
    with pytest.raises(InputError, match="Set SLAMTUNE_CACHE"):
        load_cached_array("source", 1, fill_constant)
