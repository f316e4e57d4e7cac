"""Global test configuration, and the fixtures that most test modules use."""

import os

import hypothesis
import pytest
import torch

import slamtune
from slamtune.models import pretrained
from slamtune.seeding import use_seed
from tests.helpers import generate_blobs, generate_stripes

hypothesis.settings.register_profile("fast", max_examples=30, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("fast")
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that tests start

pytest_plugins = ["tests.services"]


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Use tmp_path as the working directory and for the cache, and unset SLAMTUNE_STORAGE."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLAMTUNE_CACHE", str(tmp_path / ".cache"))
    monkeypatch.delenv("SLAMTUNE_STORAGE", raising=False)


@pytest.fixture(scope="session")
def features():
    return slamtune.Data.from_arrays(*generate_blobs()[:2])


@pytest.fixture(scope="session")
def images():
    return slamtune.Data.from_arrays(*generate_stripes()[:2])


@pytest.fixture
def offline_timm(monkeypatch):
    """Replace every download of timm weights with seeded random weights."""

    def create_random_network(name, plan):
        with use_seed(0):
            return pretrained._create_timm_network(plan)

    monkeypatch.setattr(pretrained, "_load_timm_network", create_random_network)
