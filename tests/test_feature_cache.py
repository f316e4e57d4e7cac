import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch

from slamtune.encoders.cache import FeatureCache, compute_digest

FEATURES = np.random.default_rng(0).normal(size=(40, 384)).astype(np.float32)
KEYS = [compute_digest([row]) for row in FEATURES]
CORRUPTIONS = {
    "empty": lambda contents: b"",
    "truncated_header": lambda contents: contents[:50],
    "truncated_by_half": lambda contents: contents[: len(contents) // 2],
    "truncated_last_page": lambda contents: contents[:-100],
    "not_a_database": lambda contents: b"not a database" * 100,
    "zeroed_pages": lambda contents: contents[:4096] + bytes(len(contents) - 4096),
    "changed_schema": lambda contents: contents.replace(b"checksum", b"checkxum"),
    "undecodable_schema": lambda contents: contents.replace(b"CREATE TABLE", b"CREATE \xffABLE"),
    "changed_value": lambda contents: contents.replace(FEATURES[7, :4].tobytes(), bytes(16)),
}


def count_computed_rows():
    """Read all features through the cache, check them, and return how many were not cached."""
    computed_indices = []

    def compute_features(indices):
        computed_indices.extend(indices)
        return torch.from_numpy(FEATURES[indices])

    np.testing.assert_array_equal(FeatureCache(b"network").get_or_compute(KEYS, compute_features), FEATURES)
    return len(computed_indices)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_cache_is_rebuilt(corruption):
    assert count_computed_rows() == 40
    path = FeatureCache(b"network").path
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert count_computed_rows() > 0
    assert count_computed_rows() == 0


def test_locked_cache_is_not_deleted(monkeypatch):
    count_computed_rows()
    connect = partial(sqlite3.connect, timeout=0)
    monkeypatch.setattr(sqlite3, "connect", lambda path, timeout: connect(path))
    with closing(connect(FeatureCache(b"network").path)) as database:
        database.execute("BEGIN EXCLUSIVE")
        assert count_computed_rows() == 40
    assert count_computed_rows() == 0
