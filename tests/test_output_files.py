"""Output paths that cannot be written, and what a replaced file keeps."""

import os
import re
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

import slamtune
from slamtune import InputError
from slamtune.cli import app
from slamtune.storage.files import SIGNATURE, write_atomically
from tests.helpers import run_short_study

ERROR_BY_PATH = {
    "missing/output.svg": "missing does not exist. Create it",
    "dangling.svg": "missing does not exist. Create it",
    "directory.svg": "it is a directory. Give the path of a file",
    "read-only.svg/output.svg": "Not a directory. Choose another path",
    "loop.svg": "symbolic links. Choose another path",
    "x" * 300 + ".svg": "too long. Choose another path",
    "read-only/output.svg": "read-only is read-only. Change its permissions",
    "read-only.svg": "lacks read or write permission. Change its permissions",
}


@pytest.fixture(scope="module")
def result(features, tmp_path_factory):
    return run_short_study(features, "linear", n_trials=1, directory=tmp_path_factory.mktemp("study"))


@pytest.fixture
def unwritable_paths(monkeypatch):
    Path("directory.svg").mkdir()
    Path("read-only").mkdir(mode=0o555)
    Path("read-only.svg").write_text(SIGNATURE)
    Path("read-only.svg").chmod(0o444)
    Path("dangling.svg").symlink_to("missing/output.svg")
    Path("loop.svg").symlink_to("loop.svg")
    if os.getuid() == 0:  # root ignores permission bits, so apply the owner's bits as for any other user

        def has_owner_access(path, mode):
            return Path(path).exists() and (Path(path).stat().st_mode >> 6) & mode == mode

        monkeypatch.setattr(os, "access", has_owner_access)


def run_show(result, option, path):
    app(["show", str(result.directory), option, path], standalone_mode=False)


def start_fit(features, path):
    slamtune.SlamCallback(slamtune.Scorer(features), path=path).on_fit_start(SimpleNamespace(world_size=1), None)


@pytest.mark.parametrize("path", ERROR_BY_PATH, ids=lambda path: path[:30])
def test_an_unwritable_output_path_raises_an_input_error_with_the_path_and_the_fix(result, unwritable_paths, path):
    expected = f"Cannot write {re.escape(path)}: .*{ERROR_BY_PATH[path]}"
    with pytest.raises(InputError, match=expected):
        result.report(path)
    with pytest.raises(InputError, match=expected):
        run_show(result, "--plot", path)
    assert not Path("missing").exists()
    assert Path("read-only.svg").read_text() == SIGNATURE


def test_show_rejects_a_report_in_a_missing_directory(result):
    with pytest.raises(InputError, match="missing does not exist"):
        run_show(result, "--report", "missing/report.html")


def test_the_lightning_callback_creates_parent_directories_or_raises_before_training(features, unwritable_paths):
    start_fit(features, "new/nested/weights.safetensors")
    assert Path("new/nested").is_dir()
    for path in ("directory.svg", "read-only.svg/output.svg", "read-only/output.svg"):
        with pytest.raises(InputError, match=ERROR_BY_PATH[path]):
            start_fit(features, path)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755], ids=oct)
def test_a_replaced_file_keeps_its_permission_bits(mode):
    path = Path("output")
    path.write_bytes(b"old")
    path.chmod(mode)
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_new_file_gets_the_default_permission_bits():
    Path("reference").touch()
    write_atomically(Path("output"), b"new")
    assert Path("output").stat().st_mode == Path("reference").stat().st_mode


@pytest.mark.parametrize("option", ["--report", "--plot"])
def test_an_output_is_written_through_a_symbolic_link(result, option):
    target = Path("public/target.svg")
    target.parent.mkdir()
    Path("link.svg").symlink_to(target)
    run_show(result, option, "link.svg")
    target.write_text(SIGNATURE)
    run_show(result, option, "link.svg")
    assert Path("link.svg").is_symlink()
    assert "<svg" in target.read_text()
    assert list(target.parent.iterdir()) == [target]
