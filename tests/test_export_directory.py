"""An export is replaced atomically, and never overwrites a user's file."""

import contextlib
import os
from pathlib import Path

import pytest

from slamtune import InputError
from slamtune.export.directory import replace_export
from tests.helpers import start_python

OLD = {"model.json": "old", "model.onnx": "old", "encoder_0.onnx": "old", "runtime/reader.py": "old"}
NEW = {"model.json": "new", "model.onnx": "new", "runtime/reader.py": "new", "runtime/other.py": "new"}
USER_FILES = {"notes.txt": "user", "runtime/patch.py": "user"}
# Exits without any clean-up at the n-th operation on the file system.
KILLED_EXPORT = """
import os, sys
from tests.test_export_directory import NEW, write_export

def count_event(event, arguments):
    global remaining
    if event.startswith(("os.", "shutil.", "ctypes.")) or event == "open":
        remaining -= 1
        if remaining == 0:
            os._exit(9)

for line in sys.stdin:
    remaining, working_directory, directory = line.split()
    remaining = int(remaining)
    if not os.fork():
        os.chdir(working_directory)
        sys.addaudithook(count_event)
        write_export(directory, NEW)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def write_files(directory, contents):
    for name, text in contents.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text(text)


def write_export(directory, contents):
    with replace_export(Path(directory).resolve()) as staging:
        write_files(staging, contents)


def read_files(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file() and path.name != "checksums.json"]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths if path.name[0] != "."}


@pytest.mark.parametrize("is_working_directory", [False, True])
def test_killed_export_never_mixes_two_models(is_working_directory):
    with start_python("-c", KILLED_EXPORT, stdin=-1, stdout=-1) as process:
        for event_count in range(1, 1000):
            directory = f"served-{event_count}"
            write_export(directory, OLD)
            write_files(directory, USER_FILES)
            arguments = f"{directory} ." if is_working_directory else f". {directory}"
            print(event_count, arguments, file=process.stdin, flush=True)
            exit_code = int(process.stdout.readline())
            contents = read_files(directory)
            is_unloadable = is_working_directory and "model.json" not in contents
            assert is_unloadable or contents in (OLD | USER_FILES, NEW | USER_FILES)
            write_export(directory, NEW)
            assert read_files(directory) == NEW | USER_FILES
            if exit_code == 0:
                break
    assert 20 < event_count < 999
    assert not list(Path().glob(".served*"))


def test_failed_export_leaves_the_old_one():
    write_export("served", OLD)
    with pytest.raises(InputError, match="No space left"), replace_export(Path("served").resolve()) as staging:
        write_files(staging, NEW)
        raise OSError(28, os.strerror(28))
    assert read_files("served") == OLD
    assert [path.name for path in Path().iterdir()] == ["served"]


@pytest.mark.parametrize("name", ["model.json", "runtime/reader.py", "encoder_0.onnx"])
def test_edited_file_is_kept(name):
    write_export("served", OLD)
    write_files("served", {name: "old, edited"})
    with pytest.raises(InputError, match=f"{name} was edited"):
        write_export("served", NEW)
    assert read_files("served") == OLD | {name: "old, edited"}
    Path("served", name).unlink()
    write_export("served", NEW)
    assert read_files("served") == NEW


@pytest.mark.parametrize("name", ["model.onnx", "checksums.json"])
def test_foreign_file_is_kept(name):
    write_files("served", {name: "{}"})
    with pytest.raises(InputError, match=f"{name} exists"):
        write_export("served", NEW)
    assert [(path.name, path.read_text()) for path in Path("served").iterdir()] == [(name, "{}")]


def test_working_directory_stays_valid():
    write_files("served", USER_FILES)
    with contextlib.chdir("served"):
        for contents in (OLD, NEW):
            write_export(".", contents)
            assert read_files(".") == contents | USER_FILES
