"""From no labels to predictions, on the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from slamtune import Data
from tests.helpers import generate_blobs, generate_stripes
from tests.test_cli import command  # noqa: F401

# ruff: noqa: F811
CLASS_NAMES = np.array(["=fig", "pear", "plüm"])
TUNE_OPTIONS = ["--out", "run", "--trials", 2, "--algorithm", "linear,kernel"]


@pytest.fixture
def labels_by_id():
    """The true label of each ID. The table is written to plants.csv without labels, and to checked.csv with them."""
    x, _, y_true = generate_blobs()
    frame = pd.DataFrame(x).add_prefix("f").assign(id=[f"{row:04}" for row in range(len(x))])
    frame.to_csv("plants.csv", index=False)
    frame.assign(kind=CLASS_NAMES[y_true]).to_csv("checked.csv", index=False)
    return dict(zip("'" + frame["id"], CLASS_NAMES[y_true], strict=True))


def parse_csv(text, **options):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False, **options)


def test_labeling_workflow_on_a_table(command, labels_by_id):
    command("to-label", "plants.csv", "-n", 12)
    entries = parse_csv(Path("todo.csv").read_text("utf-8-sig"))
    assert list(entries) == ["id", "label", "f0", "f1", "f2", "f3", "f4"]
    assert "no labels" in command("tune", "plants.csv", "--labels", "todo.csv", code=2).err

    entries["label"] = entries["id"].map(labels_by_id)
    entries.loc[11, "label"] = ""
    entries.loc[0, "label"] = min(set(CLASS_NAMES) - {entries.loc[0, "label"]})
    filled = "Mine\n" + entries.assign(note="x").iloc[:, ::-1].to_csv(index=False, sep=";").rstrip()
    Path("todo.csv").write_text(filled, "utf-8")
    command("tune", "plants.csv", "--labels", "todo.csv", *TUNE_OPTIONS)
    suspects = parse_csv(command("suspects", "run", "plants.csv", "--labels", "todo.csv").out)
    assert suspects.loc[0, "id"] == entries.loc[0, "id"][1:]

    assert "after 1 that" in command("to-label", "plants.csv", "-n", 6, "--study", "run").err
    text = Path("todo.csv").read_text("utf-8")
    assert text.startswith(filled)
    entries = parse_csv(text, sep=";", skiprows=1)
    assert entries["id"].nunique() == 18
    entries.assign(label=entries["id"].map(labels_by_id)).to_csv("todo.csv", index=False)
    command("tune", "plants.csv", "--labels", "todo.csv", *TUNE_OPTIONS)
    assert [line.split()[:2] for line in command("show", "run").out.splitlines()[-2:]] == [["1", "11"], ["2", "18"]]

    command("show", "run", "--report", "page.html", "--data", "plants.csv", "--labels", "todo.csv")
    assert "Round 2: 18 labels" in Path("page.html").read_text("utf-8")
    assert "did not write" in command("show", "run", "--report", "todo.csv", code=2).err
    assert "Accuracy on 150 samples: 100.0%" in command("evaluate", "run", "checked.csv", "--label", "kind").out
    table = parse_csv(command("predict", "run", "plants.csv", "--probabilities").out)
    assert table["id"][7] == "0007"
    probabilities = table[[f"probability_{name}" for name in CLASS_NAMES]].astype(float)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-3)


def test_to_label_does_not_overwrite_unrelated_files(command, labels_by_id):
    Path("notes.csv").write_text("a,b\n1,2\n")
    Path("todo.sheet.png").write_text("mine")
    Path("others.csv").write_text("id,label\nz,\n")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for out, message in [("notes", "id and label"), ("plants", "itself"), ("todo", "not write"), ("others", "'z'")]:
        assert message in command("to-label", "plants.csv", "--out", f"{out}.csv", code=2).err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_labeling_workflow_on_an_image_directory(command):
    x, _, y_true = generate_stripes()
    for row, (image, label) in enumerate(zip(x, y_true, strict=True)):
        for path in (Path(f"photos/{row}.png"), Path(f"checked/{label}/{row}.png")):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    for _ in range(2):
        command("to-label", "photos", "-n", 3, "--out", "photos/todo.csv")
    entries = parse_csv(Path("photos/todo.csv").read_text("utf-8-sig"))
    rows = entries["id"].str.removesuffix(".png").astype(int)
    last_tile = Image.open("photos/todo.sheet.png").convert("L").crop((12, 236, 204, 428)).resize((8, 8), Image.BOX)
    assert np.abs(x - np.asarray(last_tile, float)).mean((1, 2)).argmin() == rows[5]

    entries.assign(label=y_true[rows]).to_csv("photos/todo.csv", index=False)
    options = ["--out", "run", "--trials", 1, "--steps", 40, "--algorithm", "fixmatch"]
    assert "6 labeled and 54 unlabeled" in command("tune", "photos", "--labels", "photos/todo.csv", *options).err
    assert "Accuracy on 60 samples: 100.0%" in command("evaluate", "run", "checked").out
    assert "for each class" in command("evaluate", "run", "photos", code=2).err


def test_texts_are_copied_to_the_labeling_file_and_predicted_per_line(command):
    texts = [f"{words} {row}" for row in range(20) for words in ("cold rain", "lost card")]
    pd.DataFrame({"body": texts, "topic": ["sky", "bank"] * 3 + [""] * 34}).to_csv("mail.csv", index=False)
    input_options = ["mail.csv", "--label", "topic", "--text", "body"]
    command("tune", *input_options, *TUNE_OPTIONS, "--model", "tfidf")
    command("to-label", *input_options, "-n", 2, "--study", "run")
    entries = parse_csv(Path("todo.csv").read_text("utf-8-sig"))
    assert entries["body"].tolist() == [texts[row] for row in Data.from_table("mail.csv", "topic").rows(entries["id"])]
    assert parse_csv(command("suspects", "run", *input_options).out).empty
    Path("new.txt").write_text("my card, it is lost\ncold rain\n")
    table = parse_csv(command("predict", "run", "new.txt").out)
    assert table[["id", "prediction"]].to_numpy().tolist() == [["0", "bank"], ["1", "sky"]]
    command("export", "run", "served")
    assert Path("served/model.onnx").exists()


def test_suspects_of_a_table_without_ids_have_row_numbers(command):
    x, _, y_true = generate_blobs()
    labels = [*CLASS_NAMES[y_true[:30]], *[""] * 120]
    labels[7] = CLASS_NAMES[0]
    pd.DataFrame(x).add_prefix("f").assign(kind=labels).to_csv("plants.csv", index=False)
    command("tune", "plants.csv", "--label", "kind", *TUNE_OPTIONS)
    first = parse_csv(command("suspects", "run", "plants.csv", "--label", "kind").out).iloc[0]
    assert (first["row"], first["id"]) == ("7", Data.from_table("plants.csv", "kind").ids[7])
