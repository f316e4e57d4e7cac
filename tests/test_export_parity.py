"""For generated tables, texts and images in every supported form, an export and `predict` agree or both refuse."""

import importlib
import sys
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from slamtune import Data, InputError
from tests.helpers import run_short_study
from tests.tiny_models import generate_sentences, save_text_model

CELLS = {
    "price": st.sampled_from(["1.234", "1.234,5", "7", "-0,5", "12 €", "(3)", "45%", "", "NA", "1e3"]),
    "day": st.sampled_from(["31.01.2024", "01.02.2024", "2024-03-05", "5 Mar 2024", "13/02/24 8:00 AM", ""]),
    "time": st.sampled_from(["8:00 PM", "20:00", "08:15:30", "12:00 am", "", "-"]),
    "soil": st.sampled_from(["clay", "CLAY", " sand\u200b", "Lo\u0308ss", "löss", "007", "7.0", "peat", "", "n/a"]),
}
INVALID_CELLS = st.sampled_from(["many", "32.13.2024", "inf", '5"'])
WORDS = ["apple", "SAW", "the", "cat", "fig\u200b", "pe\u200bar", "Ünï", "榆"]
SYMBOLS = ["🙂", "?", "NA", "[SEP]", "a,b", '"', "\n"]
TEXTS = st.lists(st.sampled_from(WORDS + SYMBOLS), max_size=40).map(" ".join)
IMAGE_FORMS = [
    *[("L", ".png"), ("P", ".gif"), ("RGB", ".jpg"), ("RGBA", ".png"), ("LA", ".png"), ("CMYK", ".JPEG")],
    *[("1", ".bmp"), ("RGB", ".webp"), ("RGB", ".avif"), ("RGB", ".tif"), ("I;16", ".png"), ("I;16", ".tiff")],
    *[("RGB;16", ".png"), ("F", ".tif"), ("truncated", ".jpg")],
]


def write_text(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def create_writer(method_name, suffix, **options):
    def write_table(table, path):
        getattr(table, method_name)(path.with_suffix(suffix), index=False, **options)
        return path.with_suffix(suffix)

    return write_table


def write_trailing_commas(table, path):
    lines = table.replace("\n", " ", regex=True).to_csv(index=False).splitlines()
    return write_text(path, "\r\n".join([lines[0], *(f"{line}," for line in lines[1:])]), "utf-8-sig")


TABLE_FORMS = {
    "DataFrame": lambda table, path: table,
    "records": lambda table, path: table.to_dict("records"),
    "columns": lambda table, path: table.to_dict("list"),
    "polars": lambda table, path: pl.from_pandas(table),
    "category": lambda table, path: table.astype("category"),
    "csv": create_writer("to_csv", ".csv"),
    "semicolons": create_writer("to_csv", ".csv", sep=";"),
    "tsv": create_writer("to_csv", ".tsv", sep="\t"),
    "gzip": create_writer("to_csv", ".csv.gz"),
    "utf-16": create_writer("to_csv", ".csv", encoding="utf-16"),
    "excel": create_writer("to_excel", ".xlsx"),
    "parquet": create_writer("to_parquet", ".parquet"),
    "jsonl": create_writer("to_json", ".jsonl", orient="records", lines=True),
    "json": create_writer("to_json", ".json", orient="records"),
    "title": lambda table, path: write_text(path, f"Export of plants\n\n{table.to_csv(index=False)}"),
    "upper-case header": lambda table, path: table.rename(columns=str.upper),
    "trailing commas": write_trailing_commas,
    "missing column": lambda table, path: table.iloc[:, 1:].assign(other=1),
}


class ExportPair:
    """A result and its export, which is imported into this process."""

    def __init__(self, data, directory, algorithm="linear", **options):
        self.predictor = run_short_study(data, algorithm, directory=directory / "study", **{"n_trials": 1} | options)
        self.predictor.export(directory / directory.name)
        sys.path.append(str(directory))
        self.exported = importlib.import_module(directory.name)
        sys.path.remove(str(directory))

    def compare_predictions(self, samples):
        """Assert that both agree or both refuse, and return whether they predicted."""
        try:
            expected = self.predictor.predict_proba(samples)
        except InputError:
            with pytest.raises(self.exported.InputError):
                self.exported.predict_proba(samples)
            return False
        np.testing.assert_allclose(self.exported.predict_proba(samples), expected, atol=1e-4)
        return True


@pytest.fixture(scope="module")
def build_pair(tmp_path_factory):
    def create_pair(create_data, name, **options):
        directory = tmp_path_factory.mktemp(name)
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("SLAMTUNE_CACHE", str(directory / "cache"))
            return ExportPair(create_data(directory), directory, **options)

    return create_pair


@pytest.fixture(scope="module")
def table_pair(build_pair):
    def create_data(directory):
        rng = np.random.default_rng(0)
        columns = {
            "price": [f"{value:,}".replace(",", ".") for value in rng.integers(1, 3000, 60)],
            "day": [f"{day}.{day % 12 + 1}.{2023 + day % 2}" for day in rng.integers(1, 28, 60)],
            "time": [f"{hour % 12 + 1}:00 {'AP'[hour // 12]}M" for hour in rng.integers(0, 24, 60)],
            "soil": rng.choice(["clay", "sand", "Löss", "007", ""], 60),
            "label": [*"abc" * 8, *[""] * 36],
        }
        pd.DataFrame(columns).to_csv(directory / "train.csv", index=False)
        return Data.from_table(directory / "train.csv", "label", decimal=",")

    return build_pair(create_data, "table_export")


@pytest.fixture(scope="module", params=["tfidf", "sentences"])
def text_pair(request, build_pair, tmp_path_factory):
    model = "tfidf" if request.param == "tfidf" else save_text_model(tmp_path_factory.mktemp("bert"))
    texts, y, _ = generate_sentences()
    return build_pair(lambda directory: Data.from_texts(texts, y), f"{request.param}_export", model=model)


@pytest.fixture(scope="module", params=["RGB", "I;16"])
def image_pair(request, build_pair):
    def create_data(directory):
        rng = np.random.default_rng(0)
        paths = [write_image(directory / f"{row}.png", request.param, rng) for row in range(12)]
        return Data.from_table(pd.DataFrame({"image": list(map(str, paths)), "y": [0, 1] * 6}), "y", image_size=12)

    return build_pair(create_data, f"image{len(request.param)}_export", algorithm="supervised", steps=4)


def write_image(path, mode, rng):
    """Write a color gradient with noise, so that orientation and scale matter."""
    height, width = rng.integers(8, 90, 2)
    pixels = (np.linspace(0, 1, width)[:, None] * rng.random(3) + 0.3 * rng.random((height, width, 3))) / 1.3
    path.parent.mkdir(parents=True, exist_ok=True)
    if mode == "RGB;16":
        path.write_bytes(imagecodecs.png_encode(np.uint16(65535 * pixels)))
    elif mode in ("I;16", "F"):
        Image.fromarray((65535 * pixels[..., 0]).astype(np.uint16 if mode == "I;16" else np.float32)).save(path)
    else:
        image = Image.fromarray(np.uint8(255 * pixels)).convert("RGB" if mode == "truncated" else mode)
        if mode.endswith("A"):
            image.putalpha(128)
        exif = Image.Exif()
        exif[0x0112] = int(rng.integers(1, 9))
        image.save(path, exif=exif)
        if mode == "truncated":
            path.write_bytes(path.read_bytes()[:-40])
    return path


@pytest.mark.parametrize("form", TABLE_FORMS)
@settings(max_examples=10)
@given(st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=8), st.none() | INVALID_CELLS, st.randoms())
def test_table_predictions_match(table_pair, form, rows, invalid_cell, random):
    table = pd.DataFrame(rows)[random.sample(list(CELLS), len(CELLS))]
    if invalid_cell is not None and random.random() < 0.5:
        table.iloc[-1, 0] = invalid_cell
    is_predicted = table_pair.compare_predictions(TABLE_FORMS[form](table, Path("table.csv")))
    if form in ("utf-16", "missing column"):
        assert not is_predicted


@pytest.mark.parametrize("form", sorted(TABLE_FORMS.keys() - {"utf-16", "missing column"}))
def test_every_table_form_is_predicted(table_pair, form):
    columns = {"price": ["1.234", "7,5"], "day": ["01.02.2024", ""], "time": ["8:00 PM", "9:00"], "soil": ["7", "x"]}
    assert table_pair.compare_predictions(TABLE_FORMS[form](pd.DataFrame(columns), Path("table.csv")))


@given(st.lists(TEXTS, min_size=1, max_size=6), st.sampled_from(list(TABLE_FORMS)), st.sampled_from([list, pd.Series]))
def test_text_predictions_match(text_pair, texts, form, container):
    assert text_pair.compare_predictions(container(texts))
    table = pd.DataFrame({"text": texts, "id": range(len(texts))})
    text_pair.compare_predictions(TABLE_FORMS[form](table, Path("texts.csv")))


@settings(max_examples=20)
@given(st.lists(st.sampled_from(IMAGE_FORMS), min_size=1, max_size=3), st.integers(0, 2**16))
def test_image_predictions_match(image_pair, forms, seed):
    rng = np.random.default_rng(seed)
    directory = Path(tempfile.mkdtemp(dir="."))
    paths = [write_image(directory / f"{row}/a{suffix}", mode, rng) for row, (mode, suffix) in enumerate(forms)]
    write_image(directory / ".thumbnails/a.png", "L", rng)
    (directory / "notes.txt").write_text("not an image")
    pd.DataFrame({"image": [path.relative_to(directory) for path in paths]}).to_csv(directory / "a.csv", index=False)
    encoded = pd.DataFrame({"image": [{"bytes": path.read_bytes(), "path": path.name} for path in paths]})
    encoded.to_parquet(directory / "a.parquet")
    sources = [directory, paths, str(paths[0]), directory / "a.csv", directory / "a.parquet", encoded]
    modes = {mode for mode, _ in forms}
    if "truncated" not in modes:
        images = [Image.open(path) for path in paths]
        sources += [[image.copy() for image in images], np.asarray(images[0])[None]]
        for image in images:
            image.close()
    is_predicted = [image_pair.compare_predictions(source) for source in sources]
    if not modes & {"F", "I;16", "RGB;16", "truncated"}:  # a dim image of 16 bits has no known scale
        assert all(is_predicted[:6])
    if "truncated" in modes:
        assert not is_predicted[0]
