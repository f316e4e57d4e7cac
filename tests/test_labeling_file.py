"""The labeling file: its encoding, failed writes, and concurrent commands."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import slamtune
from slamtune import Data
from tests.helpers import generate_blobs, start_python
from tests.test_cli import command  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def write_table(isolated_environment):
    table = pd.DataFrame(generate_blobs()[0]).add_prefix("f").assign(id=[f"榆{row}" for row in range(150)])
    table.loc[:1, "id"] = ["é0", "é1"]
    table.to_csv("plants.csv", index=False)


def read_entries():
    return pd.read_csv("todo.csv", dtype=str, keep_default_na=False)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_file_has_its_own_encoding(command, encoding):
    Path("todo.csv").write_text("id,label\né0,Löss\né1,Ton\n", encoding)
    assert "labels_encoding" in command("to-label", "plants.csv", code=2).err
    assert Data.from_table("plants.csv", labels="todo.csv", labels_encoding=encoding).classes == ["Löss", "Ton"]
    for _ in range(2):
        command("to-label", "plants.csv", "-n", 2, "--labels-encoding", encoding)
    entries = read_entries()
    assert entries["label"].tolist() == ["Löss", "Ton", "", "", "", ""]
    assert entries["id"][2:].str.startswith("榆").all()


def test_failed_write_leaves_the_file_unchanged(command, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    command("to-label", "plants.csv", "-n", 3)
    before = Path("todo.csv").read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "It is unchanged" in command("to-label", "plants.csv", code=2).err
    assert Path("todo.csv").read_bytes() == before
    assert sorted(path.name for path in Path().iterdir()) == ["plants.csv", "todo.csv"]


def test_labels_saved_during_the_command_are_kept(command, monkeypatch):
    def save_and_select(*arguments, **options):
        read_entries().assign(label="oak").to_csv("todo.csv", index=False, sep=";")
        return np.array([0])

    command("to-label", "plants.csv", "-n", 2)
    monkeypatch.setattr(slamtune, "to_label", save_and_select, raising=False)
    command("to-label", "plants.csv", "-n", 1)
    assert pd.read_csv("todo.csv", sep=";", keep_default_na=False)["label"].tolist() == ["oak", "oak", ""]


def test_concurrent_commands_select_different_samples():
    processes = [start_python("-m", "slamtune", "to-label", "plants.csv", "-n", 5) for _ in range(2)]
    assert [process.wait(300) for process in processes] == [0, 0]
    assert read_entries()["id"].nunique() == len(read_entries()) == 10


def test_skipped_entries_are_not_pending(command):
    command("to-label", "plants.csv", "-n", 3)
    read_entries().assign(label=["(skip)", "(skip)", ""]).to_csv("todo.csv", index=False)
    assert "Added 147 rows to todo.csv, after 1 that" in command("to-label", "plants.csv", "-n", 999).err
    assert read_entries()["id"].nunique() == 150


def test_missing_output_directory_is_rejected(command):
    assert "does not exist" in command("to-label", "plants.csv", "--out", "missing/todo.csv", code=2).err
