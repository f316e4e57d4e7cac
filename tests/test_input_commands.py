"""Each input format through tune, to-label, predict and evaluate."""

import io
from pathlib import Path

import pandas as pd
import pytest

from slamtune.cli.commands import app
from tests.inputs import encode_image, generate_tickets, write_images

ROW_COUNT = 24
TRUE_LABELS = ["billing", "shipping"] * (ROW_COUNT // 2)
TUNE_OPTIONS = ["--out", "study", "--trials", "1", "--workers", "1"]
IMAGE_OPTIONS = ["--algorithm", "supervised", "--model", "cnn", "--steps", "20"]
TEXT_OPTIONS = ["--algorithm", "linear", "--model", "tfidf"]


def write_json_lines(name, label_count):
    table = generate_tickets(ROW_COUNT, label_count)
    table["meta"] = [{"reviewer": row % 3} if row < label_count else {} for row in range(ROW_COUNT)]
    table.to_json(f"{name}.jsonl.gz", orient="records", lines=True)
    return [f"{name}.jsonl.gz", "--label", "topic"]


def write_parquet(name, label_count):
    table = generate_tickets(ROW_COUNT, label_count)[["topic"]]
    table["image"] = [{"bytes": encode_image(row), "path": None} for row in range(ROW_COUNT)]
    table.to_parquet(f"{name}.parquet")
    return [f"{name}.parquet", "--label", "topic"]


def write_directory(name, label_count):
    directories = [f"train/{label}" if row < label_count else "unlabeled" for row, label in enumerate(TRUE_LABELS)]
    return [write_images(name, [f"{directory}/{row:02}.png" for row, directory in enumerate(directories)])]


@pytest.fixture
def run_command(capsys):
    def run_app(*arguments):
        capsys.readouterr()
        assert not app(list(arguments), standalone_mode=False)
        return capsys.readouterr()

    return run_app


@pytest.mark.parametrize("write_input", [write_json_lines, write_parquet, write_directory])
def test_a_round_of_labeling(write_input, run_command):
    training = write_input("training", 10)
    test_set = write_input("checked", ROW_COUNT)
    has_images = write_input is not write_json_lines
    options = [*TUNE_OPTIONS, *(IMAGE_OPTIONS if has_images else TEXT_OPTIONS)]
    run_command("tune", *training, *options)
    predictions = pd.read_csv(io.StringIO(run_command("predict", "study", test_set[0]).out))["prediction"].tolist()
    assert predictions == (sorted(TRUE_LABELS) if write_input is write_directory else TRUE_LABELS)
    assert "100" in run_command("evaluate", "study", *test_set).out

    run_command("to-label", *training, "--study", "study", "-n", "3")
    assert Path("todo.sheet.png").exists() == has_images
    pd.read_csv("todo.csv").assign(label="billing").to_csv("todo.csv", index=False)
    output = run_command("tune", *training, *options, "--labels", "todo.csv")
    assert "Labels by ID: 3 added" in output.out + output.err


def test_to_label_accepts_arbitrary_subdirectories(run_command):
    write_images("photos", [f"{name}/{row}.png" for name in ("home", "trip") for row in range(4)])
    run_command("to-label", "photos", "-n", "2")
    run_command("to-label", "photos", "-n", "2", "--layout", "flat")
    assert pd.read_csv("todo.csv")["id"].nunique() == 4
