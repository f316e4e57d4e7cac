"""The command-line interface, from its arguments to its output and exit code."""

import io
import sys
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image

import slamtune
from slamtune.cli import app, main
from slamtune.cli.options import DATA_OPTIONS
from slamtune.config.arguments import TuneArguments, get_descriptions
from tests.helpers import generate_blobs, generate_stripes, run_python

TUNE_OPTIONS = ["--out", "run", "--trials", 2, "--steps", 40, "--algorithm", "fixmatch"]
COMMANDS = typer.main.get_command(app).commands
PYTHON_ONLY_ARGUMENTS = {"data", "monitor", "sampler", "pruner", "executor"}
PARSED_ARGUMENTS = {"algorithm", "model", "space", "augment"}  # their help describes a command-line syntax
RELEASED_WORKER_FLAGS = (
    "--storage --name --model --artifacts --workers --device --label --labels --id --unlabeled --kind --ignore "
    "--categorical --text --images --image-size --case-sensitive --decimal --date-order --encoding --sheet"
)
RELEASED_TUNE_FLAGS = (
    f"{RELEASED_WORKER_FLAGS} --out --algorithm --trials --n-trials --steps --frozen --fine-tune --recipe --space "
    "--augment --score --balanced --seed --timeout"
)


@pytest.fixture
def command(monkeypatch, capsys):
    """A function that runs the CLI in this process, checks its exit code, and returns the captured output."""

    def run_cli(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["slamtune", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert exit_info.value.code == code, output.err
        return output

    return run_cli


def test_a_worker_starts_without_scikit_learn():
    assert run_python("-c", "import sys, slamtune.tuning; print('sklearn' in sys.modules)") == "False\n"


def test_help_imports_neither_torch_nor_optuna():
    code = """
import atexit, sys
atexit.register(lambda: print({"torch", "optuna"} & set(sys.modules)))
import slamtune.__main__
"""
    out = run_python("-c", code, "--help")
    assert "predict" in out
    assert out.endswith("set()\n")


def test_help_lists_each_command_without_truncation(command):
    assert "..." not in command("--help").out.partition("Commands:")[2]


def test_tune_options_and_their_help_come_from_tune_arguments():
    help_texts = {param.name: param.help for param in COMMANDS["tune"].params}
    names = {field.name for field in fields(TuneArguments)} - PYTHON_ONLY_ARGUMENTS
    assert help_texts.keys() - {"input", *DATA_OPTIONS} == names
    for name in names - PARSED_ARGUMENTS:
        assert help_texts[name] == get_descriptions()[name]


def test_tune_passes_on_only_the_options_that_are_set(command, monkeypatch):
    calls = []

    def record_call(data, **options):
        calls.append(options)
        return SimpleNamespace(directory="run")

    monkeypatch.setitem(vars(slamtune), "tune", record_call)
    x, y, _ = generate_blobs()
    np.savez("data.npz", x=x, y=y)
    command("tune", "data.npz", "--trials", 3, "--seed", 0, "--fine-tune", "--balanced", "--no-progress")
    expected = {"n_trials": 3, "seed": 0, "frozen": False, "balanced": True, "progress": False}
    assert calls == [expected | {"space": {}, "augment": {}}]


@pytest.mark.parametrize("name", ["tune", "worker"])
def test_every_released_option_still_exists(name):
    released = {"tune": RELEASED_TUNE_FLAGS, "worker": RELEASED_WORKER_FLAGS}[name]
    flags = {flag for param in COMMANDS[name].params for flag in [*param.opts, *param.secondary_opts]}
    assert set(released.split()) <= flags


def test_tune_predict_and_show_on_a_table(command):
    x, y, y_true = generate_blobs()
    class_names = np.array(["=SUM(A1)", "[bold]NA", "-x, y"])
    pd.DataFrame(x).add_prefix("f").assign(kind=np.where(y < 0, "", class_names[y])).to_csv("plants.csv", index=False)
    out, err = command("tune", "plants.csv", "--label", "kind", *TUNE_OPTIONS, "--space", "threshold=0.7,0.8")
    assert out == ""
    assert "[bold]NA (4)" in err
    assert "Numeric columns: f0, f1" in err
    assert set(slamtune.load("run").trials["threshold"]) <= {0.7, 0.8}

    table = pd.read_csv(io.StringIO(command("predict", "run", "plants.csv").out))
    assert list(table) == ["id", "prediction", "confidence"]
    assert np.mean(table["prediction"] == np.array(["'=SUM(A1)", "[bold]NA", "'-x, y"])[y_true]) > 0.95
    assert table["confidence"].between(1 / 3, 1).all()
    assert "Chose trial" in command("show", "run", "--plot", "study.png").out
    assert Image.open("study.png").width > 1000
    command("show", "run", "--plot", "study.png")
    Image.new("L", (4, 4)).save("mine.png")
    assert "did not write it" in command("show", "run", "--plot", "mine.png", code=2).err
    assert "image format" in command("show", "run", "--plot", "x.xyz", code=2).err
    assert "65535" in command("dashboard", "run", "--port", 99999, code=2).err


def test_tune_and_predict_on_an_image_directory(command):
    for index, (image, label, y_true) in enumerate(zip(*generate_stripes(), strict=True)):
        directory = Path("photos", "unlabeled" if label < 0 else f"labeled/kind{label}")
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(directory / f"{index}-kind{y_true}.png")
    command("tune", "photos", *TUNE_OPTIONS, "--augment", "flip")
    table = pd.read_csv(io.StringIO(command("predict", "run", "photos/unlabeled", "--ensemble", 2).out))
    assert len(table) == 52
    assert np.mean(table["file"].str[-9:-4] == table["prediction"]) > 0.9


def test_signals_with_a_custom_unlabeled_marker(command):
    x, y, _ = generate_stripes()
    np.savez("data.npz", x=x, y=y.astype(np.uint8))
    err = command("tune", "data.npz", *TUNE_OPTIONS, "--kind", "signals", "--unlabeled", 255).err
    assert "8 labeled and 52 unlabeled samples, 2 classes, signals of 8 x 8" in err


def test_a_custom_model_is_given_as_package_and_function(command):
    x, y, _ = generate_blobs()
    np.savez("data.npz", x=x, y=y)
    Path("custom_network.py").write_text("import torch\ndef build(n):\n    return torch.nn.Linear(5, n)\n")
    command("tune", "data.npz", *TUNE_OPTIONS, "--model", "custom_network:build")
    assert "Give its function" in command("predict", "run", "data.npz", code=2).err
    assert command("predict", "run", "data.npz", "--model", "custom_network:build").out.count("\n") == 151
    assert "Chose trial" in command("show", "run").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tune", "missing"], "does not exist"),
        (["tune", "table.csv"], "--label"),
        (["tune", "table.csv", "--space", "threshold"], "NAME=VALUE"),
        (["tune", "table.csv", "--model", "nowhere:build"], "Cannot import"),
        (["tune", "pickled.npz"], "Cannot read the array"),
        (["show", "."], "holds no study"),
        (["show", ".", "--artifacts=s3://bucket"], "holds no study"),
    ],
)
def test_invalid_input_exits_with_a_message_and_no_traceback(command, arguments, message):
    Path("table.csv").write_text("a,b\n")
    np.savez("pickled.npz", x=np.array([{}]), y=[0])
    assert message in command(*arguments, code=2).err


def test_the_demo_prints_baseline_selected_and_oracle_accuracy(command):
    out = command("demo", "--trials", 2, "--steps", 30).out
    _, selected, oracle = (float(line.split("%")[0]) for line in out.splitlines()[-3:])
    assert 50 < selected <= oracle
    assert "supervised only" in out
