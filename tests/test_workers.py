"""Parallel workers on each storage and executor, and recovery from their failures."""

import os
import signal
import subprocess
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import numpy as np
import optuna
import pandas as pd
import psutil
import pytest
import submitit
from optuna.storages._grpc.server import make_server
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState
from torch import nn

import slamtune
from slamtune.storage import database
from slamtune.storage.client import StudyClient
from slamtune.workers.heartbeat import Heartbeat
from studies.postgres import PASSWORD, find_free_port
from tests.helpers import ROOT, generate_blobs, have_equal_weights, run_short_study, start_python, wait_until

X, Y, TRUE_LABELS = generate_blobs()
GRID = {"threshold": [0.5, 0.8, 0.95], "unlabeled_weight": [1, 2]}


def assert_study_complete(result, n_trials):
    """Assert that exactly `n_trials` distinct trials exist, all finished, and that the model is accurate."""
    trials = result.study.trials
    assert len(trials) == n_trials
    assert all(trial.state in (TrialState.COMPLETE, TrialState.PRUNED) for trial in trials)
    assert len({tuple(trial.params.items()) for trial in trials}) == n_trials
    assert np.mean(result.predict(X) == TRUE_LABELS) > 0.9


def assert_no_password_in(directory):
    files = [path for path in Path(directory).rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


def test_worker_processes_memory_map_the_samples_and_accept_a_local_model_function(features):
    marker_directory = Path.cwd()

    def build_network(n_classes):
        is_mapped = any(region.path.endswith("samples.npy") for region in psutil.Process().memory_maps())
        (marker_directory / f"{os.getpid()}.marker").write_text(str(is_mapped))
        return nn.Linear(5, n_classes)

    result = run_short_study(features, model=build_network, workers=2, n_trials=20, space=GRID, steps=40)
    assert_study_complete(result, 6)
    worker_markers = [path for path in marker_directory.glob("*.marker") if path.stem != str(os.getpid())]
    assert {path.read_text() for path in worker_markers} == {"True"}


def test_journal_storage_supports_several_workers_and_the_directory_loads_without_it(features):
    journal = optuna.storages.JournalStorage(JournalFileBackend(str(Path.cwd() / "journal.log")))
    result = run_short_study(features, storage=journal, workers=2, n_trials=5)
    assert_study_complete(result, 5)
    assert have_equal_weights(slamtune.load("study").model, result.model)


def test_dask_workers_on_postgres_and_s3(features, postgres, bucket, monkeypatch):
    from distributed import Client, LocalCluster

    url = postgres.create_database().replace("postgresql:", "postgres:")
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        result = run_short_study(
            features, storage=url, name="shared", artifacts=bucket, executor=client, workers=2, n_trials=5
        )
    assert_study_complete(result, 5)
    assert boto3.client("s3").list_objects_v2(Bucket=bucket[5:], Prefix="trial-")["KeyCount"] == 5
    assert not Path("study/artifacts").exists()
    assert have_equal_weights(slamtune.load(storage=url, name="shared").model, result.model)
    monkeypatch.setenv("SLAMTUNE_STORAGE", url)
    assert have_equal_weights(slamtune.load("study").model, result.model)


def create_submitit_executor(monkeypatch, minutes):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    executor = submitit.LocalExecutor(Path.cwd() / "jobs")
    executor.update_parameters(timeout_min=minutes)
    return executor


def create_rdb_storage(url):
    return optuna.storages.RDBStorage(url.replace(":", "+psycopg:", 1))


@pytest.mark.parametrize("create_storage", [str, create_rdb_storage])
def test_submitit_job_files_contain_no_password(features, postgres, monkeypatch, create_storage):
    executor = create_submitit_executor(monkeypatch, 5)
    result = run_short_study(features, executor=executor, storage=create_storage(postgres.create_database()))
    assert_study_complete(result, 2)
    assert_no_password_in("jobs")


@pytest.mark.parametrize(("minutes", "expected_job_count"), [(5, 2), (600, 1)], ids=["time limit", "pre-emption"])
def test_slurm_signal_replaces_or_requeues_the_job(features, monkeypatch, minutes, expected_job_count):
    """submitit interprets any signal to a job with a short timeout as its time limit."""
    marker = Path.cwd() / "signalled"
    parent_pid = os.getpid()

    def compute_score(outputs):
        if outputs.checkpoint == 3 and os.getpid() != parent_pid and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGUSR2)
        return -outputs.checkpoint

    executor = create_submitit_executor(monkeypatch, minutes)
    assert_study_complete(run_short_study(features, executor=executor, score=compute_score), 2)
    assert marker.exists()
    assert len(list(Path("jobs").glob("*_submitted.pkl"))) == expected_job_count


def test_grpc_storage_outage_is_retried(features):
    port = find_free_port()
    backend = optuna.storages.InMemoryStorage()
    servers = []

    def start_server():
        servers.append(make_server(backend, "127.0.0.1", port))
        servers[-1].start()

    def compute_score(outputs):
        if outputs.checkpoint == 3 and len(servers) == 1:
            servers[0].stop(0).wait()
            threading.Timer(2, start_server).start()
        return -outputs.checkpoint

    start_server()
    try:
        with warnings.catch_warnings(action="ignore"):
            storage = optuna.storages.GrpcStorageProxy(host="127.0.0.1", port=port)
        assert_study_complete(run_short_study(features, storage=storage, score=compute_score), 2)
        assert len(servers) == 2
    finally:
        servers[-1].stop(0)


@pytest.mark.parametrize("checkpoint", [3, 4])
def test_a_trial_that_the_user_fails_is_replaced(features, checkpoint):
    def compute_score(outputs):
        if outputs.checkpoint == checkpoint and len((study := slamtune.load_study("study")).trials) == 1:
            study.tell(0, state=TrialState.FAIL)
        return -outputs.checkpoint

    assert run_short_study(features, score=compute_score).trials["trial"].tolist() == [1, 2]


def test_worker_command_joins_a_study_without_exposing_the_password(features, postgres):
    url = postgres.create_database()
    run_short_study(features, storage=url, name="joined", n_trials=4, space=GRID, timeout=0)
    np.savez("data.npz", x=X, y=Y)
    worker = start_python(
        "-m", "slamtune", "worker", "data.npz", "--storage", url, "--name", "joined", stderr=subprocess.PIPE
    )
    wait_until(lambda: "-P" in psutil.Process(worker.pid).cmdline())
    assert PASSWORD not in " ".join(psutil.Process(worker.pid).cmdline())
    log = worker.communicate(timeout=120)[1]
    assert worker.returncode == 0, log
    result = slamtune.load(url)
    assert_study_complete(result, 4)
    records = [*result.study.trials, *StudyClient(result.study).storage.get_all_studies()]
    stored = f"{log}{[vars(record) for record in records]}"
    assert "slamtune:launch" in stored
    assert PASSWORD not in stored
    assert_no_password_in("study")
    with pytest.raises(slamtune.InputError, match="data: contents was"):
        slamtune.join(slamtune.Data.from_arrays(X + 1, Y), url, "joined")


def test_connection_and_authentication_failures_raise_storage_error(features, postgres, monkeypatch):
    monkeypatch.setattr(database, "OPEN_TIMEOUT_SECONDS", 0.3)
    url_by_message = {
        "refused": f"postgresql://tuner:{PASSWORD}@127.0.0.1:{find_free_port()}/none",
        "authentication": postgres.create_database().replace(PASSWORD, PASSWORD * 2),
    }
    for message, url in url_by_message.items():
        with pytest.raises(slamtune.StorageError, match=message) as error:
            run_short_study(features, storage=url, directory=message)
        assert PASSWORD not in str(error.value)


class FailingLinear(nn.Linear):
    def forward(self, x):
        return 1 / 0 if self.training and len(x) > 16 else super().forward(x)


@pytest.mark.parametrize("workers", [1, 2])
def test_exception_in_the_users_model_stops_the_study_with_its_traceback(features, workers):
    with pytest.raises(ZeroDivisionError) as error:
        run_short_study(features, model=lambda n: FailingLinear(5, n), n_trials=20, workers=workers, heartbeat=0.5)
    assert "in forward" in "".join(traceback.format_exception(error.value))
    assert len(optuna.load_study(study_name="study", storage="sqlite:///study/study.db").trials) <= workers
    result = run_short_study(features, model=lambda n: type("FailingLinear", (nn.Linear,), {})(5, n), n_trials=2)
    assert len(result.trials) == 2


SCRIPT = """
import os, sys
from tests.helpers import generate_blobs, run_short_study, slamtune

def compute_score(outputs):
    if len(sys.argv) > 1 and outputs.checkpoint == 3:
        os.kill(os.getpid(), int(sys.argv[1]))
    return -outputs.checkpoint

def run_study(directory):
    data = slamtune.Data.from_arrays(*generate_blobs()[:2])
    return run_short_study(data, "remixmatch", score=compute_score, directory=directory)

if __name__ == "__main__":
    run_study("study")
"""


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_interrupted_trial_resumes_from_its_checkpoint_with_identical_results(signal_number, monkeypatch):
    Path("script.py").write_text(SCRIPT)
    process = start_python("script.py", int(signal_number), stderr=subprocess.PIPE, preexec_fn=reset_sigint_handler)
    log = process.communicate(timeout=120)[1]
    (trial,) = optuna.load_study(study_name="study", storage="sqlite:///study/study.db").trials
    assert list(trial.intermediate_values) == [5, 10]
    if signal_number != signal.SIGKILL:
        assert trial.state == TrialState.WAITING
        assert "To resume, run again" in log

    monkeypatch.setattr("sys.argv", ["script.py"])
    script = {"__name__": "script"}
    exec(SCRIPT, script)
    resumed = script["run_study"]("study")
    expected = script["run_study"]("uninterrupted")
    pd.testing.assert_frame_equal(resumed.checkpoints, expected.checkpoints, check_exact=True)
    assert have_equal_weights(resumed.model, expected.model)


def test_interrupted_trial_with_a_missing_artifact_restarts(features):
    def compute_score(outputs):
        if outputs.checkpoint == 3 and not Path("interrupted").exists():
            Path("interrupted").touch()
            raise KeyboardInterrupt
        return -outputs.checkpoint

    with pytest.raises(KeyboardInterrupt):
        run_short_study(features, score=compute_score)
    next(Path("study/artifacts").glob("*-state-*")).unlink()
    resumed = run_short_study(features, score=compute_score)
    expected = run_short_study(features, score=compute_score, directory="uninterrupted")
    assert have_equal_weights(resumed.model, expected.model)


def reset_sigint_handler():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job starts with it ignored


def test_a_dead_worker_is_replaced(features):
    marker = Path.cwd() / "died"
    parent_pid = os.getpid()

    def compute_score(outputs):
        if outputs.checkpoint == 2 and os.getpid() != parent_pid and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return -outputs.checkpoint

    assert_study_complete(run_short_study(features, score=compute_score, workers=2, n_trials=4), 4)
    assert marker.exists()


def test_heartbeat_lock_is_mutually_exclusive():
    study = optuna.create_study(storage="sqlite:///lock.db")
    study.set_user_attr("count", 0)

    def increment_count(_):
        with Heartbeat(StudyClient(study), 1) as heartbeat:
            for _ in range(5):
                with heartbeat.acquire_lock():
                    study.set_user_attr("count", study.user_attrs["count"] + 1)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_count, range(4)))
    assert study.user_attrs["count"] == 20
