"""Prediction preprocesses a sample as training did, in every input type and in every batch."""

import json
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slamtune import Data
from slamtune.data import Preprocessor, iterate_batches

ROW_COUNT = 14
COLUMNS = {
    "count": lambda rng: rng.integers(0, 5000, ROW_COUNT),
    "size": lambda rng: rng.normal(0, 900, ROW_COUNT).round(3),
    "code": lambda rng: rng.choice([1, 2, 10], ROW_COUNT),
    "soil": lambda rng: rng.choice(["clay", "löss", 'a "b", c', "1"], ROW_COUNT),
    "alive": lambda rng: rng.random(ROW_COUNT) < 0.5,
    "day": lambda rng: pd.Timestamp("2020-01-31") + pd.to_timedelta([0, *rng.integers(0, 900, ROW_COUNT - 1)], "D"),
    "wait": lambda rng: pd.to_timedelta(rng.integers(0, 10**6, ROW_COUNT), "s"),
}
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "b.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "c.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False, date_format="%m/%d/%Y"),
    "d.xlsx": lambda frame, path: frame.assign(**frame.filter(["wait"]).astype("string")).to_excel(path, index=False),
    "e.parquet": lambda frame, path: frame.to_parquet(path),
}


def assert_same_inputs(data, x, rows=slice(None)):
    preprocessor = Preprocessor.from_json(json.loads(json.dumps(data.preprocessor.to_json())))
    actual = torch.cat([*iterate_batches(preprocessor, preprocessor.transform(x))])
    torch.testing.assert_close(actual, data.inputs(np.arange(len(data))[rows]), atol=1e-6, rtol=0)


@given(
    st.sets(st.sampled_from(list(COLUMNS))), st.sampled_from(list(WRITERS)), st.integers(0, ROW_COUNT - 1), st.randoms()
)
def test_file_frame_and_single_row_give_the_same_inputs(names, name, row, random):
    rng = np.random.default_rng(random.getrandbits(32))
    frame = pd.DataFrame({column: COLUMNS[column](rng) for column in sorted({"code", *names})})
    frame = frame.mask((rng.random(frame.shape) < 0.15) & (frame.index > 0)[:, None])
    frame = frame.assign(weight=np.arange(ROW_COUNT) ** 2 + 0.5, y=["a", "b", *[None] * (ROW_COUNT - 2)])
    WRITERS[name](frame, name)
    data = Data.from_table(name, "y", categorical=["code"])
    torch.testing.assert_close(Data.from_table(frame, "y", categorical=["code"]).samples, data.samples)
    assert_same_inputs(data, name)
    assert_same_inputs(data, frame)
    single = frame.iloc[row : row + 1]
    WRITERS[name](single, name)
    for source in (name, single, frame.iloc[row], single.to_dict("records")):
        assert_same_inputs(data, source, slice(row, row + 1))


@given(
    st.sampled_from(
        [
            ("uint8", 255),
            ("uint16", 255),
            ("uint16", 4095),
            ("uint16", 65535),
            ("float32", 1),
            ("float32", 200),
            ("float32", 3e4),
        ]
    ),
    st.sampled_from([(), (3,)]),
    st.sampled_from([None, 5]),
    st.integers(0, 3),
    st.randoms(),
)
def test_image_files_array_and_single_image_give_the_same_inputs(depth, channels, side, row, random):
    dtype, max_value = depth
    rng = np.random.default_rng(random.getrandbits(32))
    channels = () if dtype == "float32" else channels
    brightness = np.reshape([1, 0.5, 0.003, 0], (4, 1, 1, *[1] * len(channels)))
    images = (max_value * brightness * rng.random((4, 8, 9, *channels))).astype(dtype)
    root = Path(tempfile.mkdtemp(dir="."))
    paths = [root / name for name in ("labeled/a/0.tif", "labeled/b/1.tif", "unlabeled/2.tif", "unlabeled/3.tif")]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(imagecodecs.tiff_encode(image, photometric="rgb" if channels else "minisblack"))
    single = slice(row, row + 1)
    data = Data.from_folder(root, image_size=side)
    for source in (root, paths, images):
        assert_same_inputs(data, source)
    with Image.open(paths[row]) as pil_image:
        for source in (paths[row], images[single], pil_image):
            assert_same_inputs(data, source, single)
    arrays = Data.from_arrays(images, ["a", "b", None, None], image_size=side)
    assert_same_inputs(arrays, images[single], single)
    if side is None:
        assert_same_inputs(arrays, data.samples)
