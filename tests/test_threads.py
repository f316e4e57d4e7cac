"""Multi-core execution: how work is distributed, and that the result does not depend on the number of cores."""

import threading
import time

import numpy as np
import pytest
import torch
from optuna.trial import TrialState
from torch import nn

import slamtune
from slamtune.models import build_model
from slamtune.storage.client import StudyClient
from slamtune.training.threads import is_small_network, map_in_threads
from slamtune.workers import launch, local
from tests.helpers import have_equal_weights, hide_labels, run_short_study


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def random_images():
    """Random images, on which the score curves of trials cross and some trials are pruned."""
    return slamtune.Data.from_arrays(np.random.default_rng(0).random((60, 6, 6)), hide_labels(np.arange(60) % 3))


def get_history(result):
    return [(trial.state, trial.params, trial.intermediate_values) for trial in result.study.trials]


def get_worker_ids(result):
    return {StudyClient.get_owner(trial)["id"] for trial in result.study.trials}


def test_extra_workers_do_not_change_the_study(random_images, monkeypatch):
    options = {"algorithm": ["fixmatch", "mixmatch"], "n_trials": 14, "steps": 12, "space": {"batch_size": 4}}
    sequential = run_short_study(random_images, directory="sequential", workers=1, **options)
    monkeypatch.setattr(local, "count_extra_workers", lambda open_job: 2)
    rng = np.random.default_rng(0)

    def delay_step(run, step):
        while len(run._worker.heartbeat.get_peer_ids()) < 2 and run.trial.number == 0:
            time.sleep(0.1)
        time.sleep(rng.uniform(0, 0.03))

    monkeypatch.setattr(local.DeterministicRun, "on_step", delay_step)
    parallel = run_short_study(random_images, directory="parallel", **options)
    assert len(get_worker_ids(sequential)) == 1
    assert len(get_worker_ids(parallel)) == 3
    assert {state for state, *_ in get_history(sequential)} == {TrialState.COMPLETE, TrialState.PRUNED}
    assert get_history(parallel) == get_history(sequential)
    assert have_equal_weights(parallel.model, sequential.model)


def test_study_continues_if_no_extra_worker_can_start(random_images, monkeypatch):
    def raise_disk_full(job, directory):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(local, "count_extra_workers", lambda open_job: 1)
    monkeypatch.setattr(launch, "_pickle_job", raise_disk_full)
    assert len(run_short_study(random_images, steps=4).trials) == 2


@pytest.mark.parametrize(
    ("core_count", "options", "expected"),
    [(1, {}, 0), (2, {}, 1), (64, {}, 3), (64, {"n_trials": 2}, 1), (64, {"steps": 10}, 0)],
)
def test_extra_worker_count_depends_on_cores_and_remaining_steps(
    random_images, monkeypatch, core_count, options, expected
):
    def raise_worker_count(open_job, *args, **kwargs):
        raise LookupError(local.count_extra_workers(open_job))

    monkeypatch.setattr(local, "count_cores", lambda: core_count)
    monkeypatch.setattr(local, "WORKER_MEMORY_BYTES", 1)
    monkeypatch.setattr(local, "Launch", raise_worker_count)
    with pytest.raises(LookupError) as raised:
        run_short_study(random_images, **{"n_trials": 20, "steps": 1000} | options)
    assert raised.value.args == (expected,)


@pytest.mark.parametrize(("width", "expected"), [(8, 1), (60_000, 2)])
def test_only_a_large_network_trains_on_several_threads(random_images, two_threads, width, expected):
    thread_counts = set()

    def record_thread_count(module, inputs, outputs):
        if len(outputs) > 10:
            thread_counts.add(torch.get_num_threads())

    def build_network(n_classes):
        network = nn.Sequential(nn.Flatten(), nn.Linear(36, width), nn.Linear(width, n_classes))
        network.register_forward_hook(record_thread_count)
        return network

    run_short_study(random_images, "supervised", model=build_network, steps=1, space={"batch_size": 12})
    assert min(thread_counts) == expected
    assert torch.get_num_threads() == 2


def test_the_cnn_is_small_and_a_wide_resnet_is_not():
    batch = torch.zeros(1, 3, 32, 32)
    assert is_small_network(build_model("cnn", (3, 32, 32), 10), batch) is True
    assert is_small_network(build_model("wrn-28-2", (3, 32, 32), 10), batch) is False


def test_batches_run_concurrently_on_one_thread_each_and_keep_their_order(two_threads):
    barrier = threading.Barrier(2, timeout=60)

    def get_thread_state(index):
        barrier.wait()
        return torch.tensor([[index, torch.get_num_threads(), torch.is_grad_enabled()]])

    states = map_in_threads(get_thread_state, range(4), torch.device("cpu"))
    assert states.tolist() == [[index, 1, 0] for index in range(4)]
    assert torch.get_num_threads() == 2
