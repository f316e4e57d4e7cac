"""The label sampling of the image and text benchmark."""

import numpy as np
import pytest

from studies.datasets import Split
from studies.encoders.tasks import sample_labels

LABELS = np.arange(330) % 3
DATASET = Split(np.arange(330), LABELS, np.arange(300), LABELS[:300])  # each sample is its own index


@pytest.mark.parametrize(
    ("seed", "long_tail", "expected_label_counts", "expected_test_counts"),
    [(1, False, [10] * 3, [100] * 3), (0, True, [10] * 3, [10, 32, 100]), (1, True, [2, 7, 21], [10, 32, 100])],
)
def test_sampled_labels_are_correct_and_have_expected_counts(
    seed, long_tail, expected_label_counts, expected_test_counts
):
    split = sample_labels(DATASET, 10, seed, long_tail)
    is_labeled = split.y >= 0
    assert np.array_equal(split.y[is_labeled], LABELS[split.x[is_labeled]])
    assert np.array_equal(split.y_test, LABELS[split.x_test])
    assert sorted(np.bincount(split.y[is_labeled])) == expected_label_counts
    assert sorted(np.bincount(split.y_test)) == expected_test_counts
