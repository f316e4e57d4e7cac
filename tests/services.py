"""Fixtures for external programs. The tests start each server themselves, on 127.0.0.1."""

import os
import shutil

import boto3
import pytest

from studies.postgres import Postgres, find_bin_directory, find_free_port


def require_program(path, program_name):
    """Return `path`. If it is None, fail the test in CI, and skip it elsewhere."""
    if not path:
        if os.environ.get("CI"):
            pytest.fail(f"{program_name} is not installed")
        pytest.skip(f"{program_name} is not installed")
    return path


@pytest.fixture(scope="session")
def postgres():
    require_program(find_bin_directory(), "PostgreSQL")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def chromium():
    return require_program(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")


@pytest.fixture
def bucket(monkeypatch):
    """The URL of an empty bucket on a mock S3 server."""
    from moto.server import ThreadedMotoServer

    port = find_free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    variables = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "DEFAULT_REGION": "us-east-1"}
    variables |= {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    for name, value in variables.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    boto3.client("s3").create_bucket(Bucket=f"weights-{port}")  # moto's servers share their buckets
    yield f"s3://weights-{port}"
    server.stop()
