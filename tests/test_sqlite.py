"""A study's SQLite database never depends on WAL mode, which is unsafe on network file systems."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pytest

import slamtune
from tests.helpers import run_short_study


def get_journal_mode(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


def disable_shared_memory(monkeypatch):
    """Open every database with a VFS that has no shared memory, like a file system without mmap."""
    connect = sqlite3.connect

    def connect_without_shared_memory(path, **options):
        return connect(f"file:{path}?vfs=unix-dotfile", **options | {"uri": True})

    monkeypatch.setattr(sqlite3, "connect", connect_without_shared_memory)
    monkeypatch.setattr(sqlite3.dbapi2, "connect", connect_without_shared_memory)


@pytest.mark.parametrize(("storage", "path"), [(None, "study/study.db"), ("sqlite:///user.db", "user.db")])
def test_a_running_study_uses_the_rollback_journal(features, storage, path):
    journal_modes = set()

    class RecordingPruner(optuna.pruners.NopPruner):
        def prune(self, study, trial):
            journal_modes.add(get_journal_mode(path))
            return False

    run_short_study(features, n_trials=1, steps=4, storage=storage, pruner=RecordingPruner())
    assert journal_modes == {"delete"}


def test_a_study_left_in_wal_mode_keeps_its_commits_and_resumes_without_shared_memory(features, monkeypatch):
    run_short_study(features, "linear", n_trials=1)
    with closing(sqlite3.connect("study/study.db", autocommit=True)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("UPDATE studies SET study_name = 'only in the log'")
        shutil.copytree("study", "killed", ignore=shutil.ignore_patterns("*-shm"))
    disable_shared_memory(monkeypatch)
    with pytest.raises(sqlite3.OperationalError):
        get_journal_mode("killed/study.db")

    assert slamtune.load("killed").study.study_name == "only in the log"
    assert len(run_short_study(features, "linear", n_trials=2, directory="killed").trials) == 2
    assert get_journal_mode("killed/study.db") == "delete"
    assert not Path("killed/study.db-wal").exists()


def test_a_database_of_the_user_keeps_its_journal_mode(features):
    with closing(sqlite3.connect("user.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    run_short_study(features, "linear", n_trials=1, storage="sqlite:///user.db")
    assert get_journal_mode("user.db") == "wal"
