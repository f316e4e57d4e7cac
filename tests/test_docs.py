"""Run every example in the README, the docs and the notebooks. The first two run with fewer trials and steps."""

import re
import shlex
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient
from PIL import Image
from sklearn.datasets import load_digits, load_iris
from torch.utils.data import TensorDataset

import slamtune
from slamtune.cli.commands import app
from slamtune.config.presets import TrainingPreset
from slamtune.report.dashboard import server
from tests.helpers import ROOT, hide_labels
from tests.tiny_models import generate_sentences, save_text_model

SHORT_STUDY_OPTIONS = {"n_trials": 3, "steps": 2}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(markdown):
    """Return the language and the code of each fenced block. Only python and sh blocks are allowed."""
    blocks = re.findall(r"```(python|sh)\n(.*?)```", markdown, re.DOTALL)
    assert 2 * len(blocks) == markdown.count("```")
    return blocks


def write_example_images(x, true_labels):
    """Write the directories photos/ and checked/, and the table photos/files.csv."""
    paths = []
    for row in range(70):
        paths.append(Path("unlabeled" if row >= 20 else f"labeled/{true_labels[row]}", f"{row}.png"))
        Path("photos", paths[-1]).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(15 * x[row])).save(Path("photos", paths[-1]))
    shutil.copytree("photos/labeled", "checked")
    pd.DataFrame({"path": paths, "kind": [*true_labels[:20], *[""] * 50]}).to_csv("photos/files.csv", index=False)


def write_example_tables():
    iris = load_iris(as_frame=True)
    species = np.where(hide_labels(iris.target) < 0, "", iris.target_names[iris.target])
    iris.data.assign(species=species).to_csv("plants.csv", index=False)
    texts, topics, _ = generate_sentences()
    pd.DataFrame({"text": texts, "topic": topics}).to_csv("tickets.csv", index=False)


def run_shell_line(line, database_url, monkeypatch):
    words = shlex.split(re.sub(r"postgresql://\S+", database_url, line).partition(" > ")[0], comments=True)
    if words[0] == "export":
        monkeypatch.setenv(*words[1].split("="))
    elif words[0] == "slamtune":
        if "dashboard" in words:
            words += ["--port", "0"]
        assert not app(words[1:], standalone_mode=False)
    else:
        assert words[0] in ("make", "pip"), line  # installation commands, which CI runs itself


@pytest.fixture
def run_examples(monkeypatch, postgres, offline_timm, tmp_path):
    """A function that runs code blocks in order, with the variables, files and database that the examples assume."""
    tune = slamtune.tune
    monkeypatch.setattr(slamtune, "tune", lambda *args, **options: tune(*args, **options | SHORT_STUDY_OPTIONS), False)
    monkeypatch.setattr(TrainingPreset, "get_steps", lambda *args: 2)
    monkeypatch.setattr("slamtune.encoders.defaults.ENGLISH_MODEL", save_text_model(tmp_path / "bert"))
    monkeypatch.setattr("slamtune.encoders.defaults.is_english", lambda texts: True)
    monkeypatch.setattr(server._Server, "serve_forever", lambda self: None)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    digits = load_digits()
    x = digits.images[:80]
    true_labels = digits.target[:80]
    y = hide_labels(true_labels)
    write_example_images(x, true_labels)
    write_example_tables()
    dataset = TensorDataset(torch.tensor(x), torch.tensor(true_labels))
    namespace = {"x": x, "y": y, "x_test": x, "y_test": true_labels, "labeled": dataset, "unlabeled": dataset}
    namespace |= {"slamtune": slamtune, "data": slamtune.Data.from_arrays(x, y), "url": postgres.create_database()}

    def run_blocks(blocks, page_name):
        for language, code in blocks:
            if language == "python":
                exec(compile(code, page_name, "exec"), namespace)
            else:
                for line in code.splitlines():
                    run_shell_line(line, namespace["url"], monkeypatch)

    return run_blocks


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_examples_run(page, run_examples):
    run_examples(extract_code_blocks(page.read_text()), page.name)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_plots(path):
    shortened = re.sub(r'(steps=|steps\\": )1\d\d\b', r"\g<1>2", path.read_text())
    notebook = NotebookClient(nbformat.reads(shortened, 4), timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_link_targets_exist():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
