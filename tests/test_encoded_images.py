"""Images in a table's cells, and HEIC photos."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from slamtune import Data, InputError
from tests.inputs import encode_image, get_labels_by_id, read_samples, write_images

HEIC_DIRECTORY = Path(__file__).parent / "heic"
QUADRANT_COLORS = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [128, 128, 128]]
CONTENTS = [encode_image(seed) for seed in range(6)]
PIXELS = np.stack([Image.open(io.BytesIO(content)) for content in CONTENTS])
LABELS = ["dark", "bright", None, None, None, None]
CELLS = {
    "struct": [{"bytes": content, "path": f"{row}.png"} for row, content in enumerate(CONTENTS)],
    "no path": [{"bytes": content, "path": None} for content in CONTENTS],
    "repeated path": [{"bytes": content, "path": f"{row % 4}.png"} for row, content in enumerate(CONTENTS)],
    "bytes": CONTENTS,
}


def build_table(cells):
    return pd.DataFrame({"photo": cells, "camera": [1, 2] * 3, "kind": LABELS})


@pytest.mark.parametrize("cell_type", CELLS)
def test_encoded_images_are_found_and_decoded(cell_type):
    table = build_table(CELLS[cell_type])
    table.to_parquet("a.parquet")
    for data in (Data.from_table("a.parquet", "kind"), Data.from_table(table, "kind", images="photo")):
        np.testing.assert_array_equal(data.samples, PIXELS)
        assert "Images from the column photo" in data.describe()
    for source in ("a.parquet", table, table["photo"], CELLS[cell_type], table.to_dict("records")):
        np.testing.assert_array_equal(read_samples(data, source), PIXELS)
    np.testing.assert_array_equal(read_samples(data, CELLS[cell_type][3]), PIXELS[3:4])


@pytest.mark.parametrize("cell_type", CELLS)
def test_ids_survive_sorting_and_filtering(cell_type):
    table = build_table(CELLS[cell_type])
    ids = Data.from_table(table, "kind").ids
    assert len(set(ids)) == 6
    data = Data.from_table(table.iloc[[5, 4, 3, 1, 0]], "kind", labels={ids[3]: "bright"})
    assert get_labels_by_id(data) == {ids[0]: "dark", ids[1]: "bright", ids[3]: "bright"}
    np.testing.assert_array_equal(data.samples[data.rows([ids[3]])], PIXELS[3:4])


def test_structs_without_bytes_are_paths_relative_to_the_table():
    write_images("set", [f"{row}.png" for row in range(6)])
    cells = [{"bytes": content if row % 2 else None, "path": f"{row}.png"} for row, content in enumerate(CONTENTS)]
    build_table(cells).to_parquet("set/a.parquet")
    data = Data.from_table("set/a.parquet", "kind")
    np.testing.assert_array_equal(data.samples, PIXELS)
    assert data.ids.tolist() == [f"{row}.png" for row in range(6)]
    np.testing.assert_array_equal(read_samples(Data.from_folder("set"), "set/a.parquet"), PIXELS)


def test_a_changed_image_is_not_served_from_the_cache():
    Data.from_table(build_table(CONTENTS), "kind")
    data = Data.from_table(build_table([CONTENTS[0], *CONTENTS[:0:-1]]), "kind")
    np.testing.assert_array_equal(data.samples[1:], PIXELS[:0:-1])


def test_other_binary_data_is_dropped():
    data = Data.from_table(build_table([bytes([255, row]) * 40 for row in range(6)]), "kind")
    assert data.preprocessor.names == ["camera"]
    assert "photo (binary data" in data.describe()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (build_table([*CONTENTS[:5], b"truncated"]), "row 5: not an image"),
        (build_table([*CONTENTS[:5], None]), "row 5, names no image"),
        (build_table(CONTENTS).assign(mask=CONTENTS), "Choose one with the images option"),
    ],
)
def test_invalid_image_columns_are_rejected(table, message):
    with pytest.raises(InputError, match=message):
        Data.from_table(table, "kind")


@pytest.mark.parametrize("name", ["upright.heic", "rotated.heic", "ten_bit.heic"])
def test_heic_is_decoded_upright(name):
    Path("photos").mkdir()
    shutil.copy(HEIC_DIRECTORY / name, "photos/IMG_1.HEIC")
    data = Data.from_folder("photos")
    assert data.preprocessor.shape == (3, 43, 64)
    content = (HEIC_DIRECTORY / name).read_bytes()
    generic_brand = content[:8] + b"mif1" + content[12:]
    for image in (data.samples[0], *read_samples(data, "photos"), *read_samples(data, [content, generic_brand])):
        np.testing.assert_allclose(image[[5, 5, 38, 38], [5, 58, 5, 58]], QUADRANT_COLORS, atol=4)
    assert "HEIF" not in Image.OPEN
    assert ".heic" not in Image.EXTENSION


@pytest.mark.parametrize("length", [100, -60])
def test_error_names_a_truncated_heic_file(length):
    Path("photos").mkdir()
    Path("photos/cut.heic").write_bytes((HEIC_DIRECTORY / "upright.heic").read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut\.heic"):
        Data.from_folder("photos")
