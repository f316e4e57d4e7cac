"""Image files in directories and in tables of paths: decoding, bit depths, caching and layout errors."""

import os
import zlib
from pathlib import Path
from unittest.mock import Mock

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

from slamtune import Data, InputError
from slamtune.data.images import decoding, loading
from tests.test_arrays import preprocess_inputs

RED = (255, 0, 0)


def write_dataset(*unlabeled, image=None):
    """Write photos/ with two labeled copies of `image`, and the `unlabeled` (name, image, save options) tuples."""
    labeled_image = image or Image.new("RGB", (8, 8), RED)
    files = [("labeled/café/1.png", labeled_image, {}), ("labeled/NA/deep/2.PNG", labeled_image, {})]
    for name, content, options in files + [(f"unlabeled/{name}", *rest) for name, *rest in unlabeled]:
        path = Path("photos", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        content.save(path, **options)
    return "photos"


def test_every_mode_and_size_decodes_to_the_expected_color():
    red = Image.new("RGB", (8, 8), RED)
    root = write_dataset(
        ("a.JPG", red.convert("CMYK").resize((40, 25)), {"quality": 100}),
        ("b.gif", red.convert("P"), {}),
        ("c.png", red.convert("RGBA"), {}),
        ("d.png", Image.new("RGBA", (8, 8), (0, 0, 0, 0)), {}),
        ("sub/é.bmp", Image.new("L", (8, 8), 51), {}),
        ("sub/ü.png", Image.new("I;16", (8, 8), 52428), {}),
    )
    for name in (".DS_Store", "._a.JPG", "notes.txt"):
        Path(root, "unlabeled", name).write_text("stray")
    data = Data.from_folder(root)
    expected = [[1, 0, 0]] * 3 + [[1, 1, 1], [0.2] * 3, [0.8] * 3]
    assert data.classes == ["NA", "café"]
    assert "Skipped 1 files" in data.describe()
    np.testing.assert_allclose(preprocess_inputs(data)[2:].mean((2, 3)), expected, atol=0.01)
    np.testing.assert_allclose(preprocess_inputs(data, Path(root, "unlabeled")).mean((2, 3)), expected, atol=0.01)


def test_exif_rotation_is_applied():
    upright = Image.fromarray(np.repeat(np.uint8([0, 255]), 32).reshape(8, 8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = Data.from_folder(write_dataset(("a.jpg", upright.rotate(90), {"exif": exif, "quality": 100}), image=upright))
    np.testing.assert_allclose(data.samples[2], data.samples[0], atol=2)


def test_12_bit_depth_is_preserved_in_gray_and_color():
    root = write_dataset(("a.tif", Image.new("I;16", (8, 8), 1001), {}), image=Image.new("I;16", (8, 8), 4000))
    data = Data.from_folder(root)
    assert (data.samples.dtype, data.preprocessor.white, data.samples[2].max()) == (np.uint16, 4095, 1001)
    Path(root, "unlabeled/b.png").write_bytes(imagecodecs.png_encode(np.full((8, 8, 3), [1, 2, 3001], np.uint16)))
    assert Data.from_folder(root).samples[3, 0, 0].tolist() == [1, 2, 3001]


def test_one_error_lists_all_unreadable_images():
    root = write_dataset(("cut.png", Image.effect_noise((64, 64), 50), {}))
    truncated = Path(root, "unlabeled/cut.png")
    truncated.write_bytes(truncated.read_bytes()[:500])
    Path(root, "unlabeled/text.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"(?s)2 of the images.*cut\.png.*text\.jpg"):
        Data.from_folder(root)


def test_files_are_decoded_once_until_one_changes(monkeypatch):
    root = write_dataset(("a.png", Image.new("RGB", (8, 8)), {}))
    decode_spy = Mock(wraps=decoding.decode_image)
    monkeypatch.setattr(loading, "decode_image", decode_spy)
    first = Data.from_folder(root)
    second = Data.from_folder(root)
    assert len(decode_spy.call_args_list) == 3
    assert isinstance(second.samples, np.memmap)
    Image.new("RGB", (8, 8), RED).save(Path(root, "unlabeled/a.png"))
    assert Data.from_folder(root).digest != first.digest
    assert len(list(Path(os.environ["SLAMTUNE_CACHE"]).iterdir())) == 1


def test_change_with_the_same_size_and_mtime_invalidates_the_cache():
    root = write_dataset(("a.bmp", Image.new("RGB", (8, 8)), {}))
    path = Path(root, "unlabeled/a.bmp")
    before = Data.from_folder(root).samples[2, 0, 0].tolist()
    stat = path.stat()
    Image.new("RGB", (8, 8), RED).save(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert (before, Data.from_folder(root).samples[2, 0, 0].tolist()) == ([0, 0, 0], list(RED))


def test_large_images_are_downscaled_unless_a_higher_resolution_is_requested():
    large = Image.new("RGB", (400, 200), RED)
    data = Data.from_folder(write_dataset(("a.png", large, {}), image=large))
    assert (data.preprocessor.shape, data.with_resolution(224).preprocessor.shape) == ((3, 32, 64), (3, 112, 224))
    assert Data.from_folder("photos", image_size=16).with_resolution(224).preprocessor.shape == (3, 16, 16)


def test_paths_are_relative_to_the_table_directory():
    root = write_dataset(("a.png", Image.new("RGB", (8, 8)), {}))
    Path(root, "list.csv").write_text("file,kind\nunlabeled\\a.png,\nlabeled/café/1.png,x\nlabeled/NA/deep/2.PNG,y\n")
    data = Data.from_table("photos/list.csv", label="kind")
    assert (data.classes, data.unlabeled.tolist()) == (["x", "y"], [0])
    assert preprocess_inputs(data, "photos/list.csv")[:, 0].mean((1, 2)).tolist() == [0, 1, 1]


def test_paths_in_a_table_may_omit_the_suffix():
    root = write_dataset(("a.jpg", Image.new("RGB", (8, 8)), {}))
    Path(root, "list.csv").write_text("id,kind\nunlabeled/a,\nlabeled/café/1,x\nlabeled/NA/deep/2,y\n")
    assert preprocess_inputs(Data.from_table("photos/list.csv", "kind", images="id"))[:, 0, 0, 0].tolist() == [0, 1, 1]
    Image.new("RGB", (8, 8)).save(Path(root, "unlabeled/a.png"))
    with pytest.raises(InputError, match="could be"):
        Data.from_table("photos/list.csv", "kind", images="id")


def test_any_iterable_of_paths_is_accepted():
    data = Data.from_folder(write_dataset(("a.png", Image.new("RGB", (8, 8)), {})))
    paths = list(Path("photos/unlabeled").glob("*"))
    for source in (
        Path("photos/unlabeled").glob("*"),
        set(paths),
        map(str, paths),
        np.array(paths, str),
        pd.Series(paths, [7]),
    ):
        assert preprocess_inputs(data, source).tolist() == preprocess_inputs(data)[2:].tolist()
    with pytest.raises(InputError, match="no samples"):
        preprocess_inputs(data, Path("photos").glob("*.gif"))


def test_unlabeled_directory_is_optional():
    data = Data.from_folder(write_dataset())
    assert (len(data), len(data.unlabeled)) == (2, 0)


def test_unreadable_directory_is_rejected(monkeypatch):
    root = write_dataset(("locked/a.png", Image.new("RGB", (8, 8)), {}))
    scandir = os.scandir

    def scandir_with_denial(path):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_with_denial)
    with pytest.raises(InputError, match="locked: Permission denied"):
        Data.from_folder(root)


def test_directory_symlinks_are_followed_without_cycles():
    root = Path(write_dataset(("a.png", Image.new("RGB", (8, 8)), {}))).resolve()
    (root / "labeled/NA/again").symlink_to(root / "labeled/café")
    (root / "unlabeled/loop").symlink_to(root / "unlabeled")
    data = Data.from_folder(root)
    assert (data.labels.tolist(), len(data)) == ([0, 0, 1], 4)


def test_describe_lists_torchvision_class_names():
    root = write_dataset()
    data = Data.from_datasets(Subset(ImageFolder(f"{root}/labeled"), [1, 0]))
    assert data.classes == [0, 1]
    assert "0 is 'NA', 1 is 'café'" in data.describe()


RGB_PIXELS = np.full((8, 8, 3), [60000, 30000, 1000], np.uint16)
RGBA_PIXELS = np.dstack([RGB_PIXELS, np.full((8, 8), 13107, np.uint16)])  # alpha is 0.2
COMPOSITED_COLOR = [64428, 58428, 52628]


@pytest.mark.parametrize(
    ("suffix", "encoded", "expected"),
    [
        (
            "tif",
            imagecodecs.tiff_encode(RGB_PIXELS.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
            RGB_PIXELS[0, 0],
        ),
        ("tif", imagecodecs.tiff_encode(RGBA_PIXELS, photometric="rgb", extrasample="unassalpha"), COMPOSITED_COLOR),
        (
            "tif",
            imagecodecs.tiff_encode(
                RGBA_PIXELS // np.uint16([5, 5, 5, 1]), photometric="rgb", extrasample="assocalpha"
            ),
            COMPOSITED_COLOR,
        ),
        ("png", imagecodecs.png_encode(RGBA_PIXELS), COMPOSITED_COLOR),
        ("png", imagecodecs.png_encode(RGBA_PIXELS[..., 2:].copy()), COMPOSITED_COLOR[2:] * 3),
    ],
    ids=["planar", "alpha", "premultiplied", "png", "gray png"],
)
def test_16_bit_files_keep_their_colors(suffix, encoded, expected):
    root = write_dataset(("a.png", Image.new("I;16", (8, 8), 65535), {}))
    Path(root, f"unlabeled/b.{suffix}").write_bytes(encoded)
    np.testing.assert_allclose(Data.from_folder(root).samples[3], np.broadcast_to(expected, (8, 8, 3)), atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_of_16_bit_color_matches_pillow(orientation):
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save("eight.png", exif=exif)
    png = imagecodecs.png_encode(pixels * np.uint16(257))
    chunk = b"eXIf" + exif.tobytes()[6:]
    framed_chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    Path("sixteen.png").write_bytes(png[:33] + framed_chunk + png[33:])
    size = (6, 4) if orientation > 4 else (4, 6)
    uint8_pixels, uint16_pixels = (decoding.decode_image(Path(name), size, 3) for name in ("eight.png", "sixteen.png"))
    assert (uint16_pixels // 257).tolist() == uint8_pixels.tolist()


def build_gray_image(value, dtype):
    return Image.fromarray(np.full((8, 8), value, dtype))


@pytest.mark.parametrize(
    ("training_pixel", "new_pixel", "expected"),
    [
        ((255, "uint16"), (51, "uint16"), 0.2),
        ((255, "uint8"), (52428, "uint16"), 0.8),
        ((255, "uint8"), (51, "float32"), 0.2),
        ((4095, "uint16"), (51, "uint8"), 0.2),
        ((1, "float32"), (51, "uint8"), 0.2),
        ((255, "uint8"), (0.8, "float32"), None),
        ((255, "uint8"), (1000, "uint16"), None),
        ((65535, "uint16"), (4000, "uint16"), None),
        ((1, "float32"), (52428, "uint16"), None),
    ],
)
def test_known_bit_depths_are_converted_and_other_scales_rejected(training_pixel, new_pixel, expected):
    data = Data.from_datasets([(build_gray_image(*training_pixel), "a"), (build_gray_image(*training_pixel), "b")])
    image = build_gray_image(*new_pixel)
    image.save("new.tif")
    for source in ("new.tif", [image], np.asarray(image)[None]):
        if expected is None:
            with pytest.raises(InputError, match="same scale"):
                preprocess_inputs(data, source)
        else:
            assert preprocess_inputs(data, source).mean() == pytest.approx(expected)


def test_each_training_dtype_has_a_separate_value_range():
    root = write_dataset(
        ("a.tif", build_gray_image(0.5, "float32"), {}),
        ("b.png", build_gray_image(3276, "uint16"), {}),
        image=build_gray_image(51, "uint8"),
    )
    for data in (Data.from_folder(root), Data.from_folder(root)):
        assert preprocess_inputs(data).mean((1, 2, 3)).tolist() == pytest.approx([0.2, 0.2, 0.5, 0.8])
        assert preprocess_inputs(data, f"{root}/unlabeled").tolist() == preprocess_inputs(data)[2:].tolist()


@pytest.mark.parametrize(
    ("break_layout", "message"),
    [
        (lambda root: (root / "unlabeled").rename(root / "rest"), "no directory named unlabeled"),
        (lambda root: (root / "unlabeled/a.png").rename(root / "labeled/a.png"), "has no class"),
        (lambda root: (root / "labeled/empty").mkdir(), "has no images"),
    ],
)
def test_invalid_directory_layout_is_rejected(break_layout, message):
    break_layout(Path(write_dataset(("a.png", Image.new("RGB", (8, 8)), {}))))
    with pytest.raises(InputError, match=message):
        Data.from_folder("photos")


def test_adding_files_keeps_the_high_resolution_size(tmp_path):
    sizes = []
    for row, height in enumerate([140, 146, 147, 150]):
        directory = tmp_path / "mixed/labeled" / "ab"[row % 2]
        directory.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (192, height), (row, 0, 0)).save(directory / f"{row}.png")
        if row:
            sizes.append(Data.from_folder(tmp_path / "mixed").with_resolution(224).preprocessor.shape)
    assert sizes == [(3, 144, 192)] * 3
