"""Generators and assertions for the tests of input formats."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from slamtune.data import Preprocessor

TOPICS = {"billing": ["invoice", "refund", "charge", "price"], "shipping": ["parcel", "courier", "customs", "delay"]}


def generate_tickets(row_count=40, label_count=12):
    """Return a table with the columns text and topic. Row i is about topic i % 2, and the first rows are labeled."""
    rng = np.random.default_rng(0)
    topics = [list(TOPICS)[row % 2] for row in range(row_count)]
    texts = [f"about my {' '.join(rng.choice(TOPICS[topic], 3))}, case {row}" for row, topic in enumerate(topics)]
    return pd.DataFrame({"text": texts, "topic": topics[:label_count] + [None] * (row_count - label_count)})


def encode_image(seed, format="PNG"):
    """Return an 8 x 8 image that is dark for an even `seed`, and bright for an odd one."""
    pixels = np.random.default_rng(seed).integers(0, 60, (8, 8, 3)) + 180 * (seed % 2)
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, format)
    return buffer.getvalue()


def write_images(root, paths):
    for seed, name in enumerate(paths):
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_image(seed))
    return root


def write_json_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def get_labels_by_id(data):
    return {data.ids[row]: data.classes[index] for row, index in zip(data.labeled, data.labels, strict=True)}


def read_samples(data, source):
    """Return `source` as the stored preprocessor of `data` transforms it for prediction."""
    preprocessor = Preprocessor.from_json(json.loads(json.dumps(data.preprocessor.to_json())))
    return np.concatenate(list(preprocessor.transform(source)))


def assert_same_samples(actual, expected):
    for name in actual.dtype.names or [...]:
        np.testing.assert_array_equal(actual[name], expected[name])
