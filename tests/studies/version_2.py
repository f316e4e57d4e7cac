"""The inputs and commands of the studies in version-2/. All paths are relative to the working directory.

`python -m tests.studies.version_2 OUTPUT_DIRECTORY` stores the studies with whichever slamtune is imported. Those in
version-2/ come from commit 6712b62, and must not be stored again by later code.
"""

import shutil
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sentence_transformers import SentenceTransformer

import slamtune
from slamtune.cli.commands import app
from tests.helpers import generate_blobs, generate_stripes
from tests.tiny_models import generate_sentences, save_text_model, save_timm_model

STUDY_DIRECTORY = Path("study")
LABELING_FILE = Path("todo.csv")
SPECIES = np.array(["oak", "elm", "fir"])
TINY_VIT = {"img_size": 32, "embed_dim": 12, "depth": 1, "num_heads": 2}
SHORT_FIXMATCH = "--algorithm fixmatch --steps 20"


@dataclass(frozen=True)
class StoredStudy:
    """How one stored study was run.

    Attributes:
        write_inputs: Writes the input files for a label count, and returns the argument of `predict_proba`.
        tune_arguments: The arguments of `slamtune tune`.
        label_count: The number of labels in the last stored round.
        trial_count: The number of trials in each round.
        round_count: The number of stored rounds.
    """

    write_inputs: Callable[[int], object]
    tune_arguments: str
    label_count: int
    trial_count: int
    round_count: int = 1

    def run_trials(self, trial_count):
        run_command(f"tune {self.tune_arguments} --trials {trial_count} --out {STUDY_DIRECTORY} --device cpu")


def run_command(arguments):
    app(arguments.split(), standalone_mode=False)


def mask_labels(labels, label_count, placeholder):
    return np.where(np.arange(len(labels)) < label_count, labels, placeholder)


def write_arrays(label_count):
    x, _, labels = generate_blobs(60)
    np.savez("arrays.npz", x=x, y=mask_labels(labels, label_count, -1))
    return x + np.random.default_rng(1).normal(size=x.shape).astype(np.float32)  # noise avoids saturated probabilities


def write_table(label_count):
    """Write a table without an ID column. Fill in the first `label_count` rows of the labeling file, if any."""
    x, _, labels = generate_blobs(60)
    generator = np.random.default_rng(0)
    table = pd.DataFrame((x[:, :3] + generator.normal(size=(60, 3))).round(2), columns=["height", "girth", "canopy"])
    table.loc[::7, "girth"] = np.nan
    table["soil"] = np.array(["clay", "Sand", "loam"])[(labels + (generator.random(60) < 0.2)) % 3]
    days = 100 * labels + generator.integers(0, 200, 60)
    table["planted"] = pd.to_datetime(days, unit="D", origin="2021-01-01").strftime("%d/%m/%Y")
    table.to_csv("table.csv", index=False)
    if LABELING_FILE.exists():
        lines = LABELING_FILE.read_bytes().splitlines(keepends=True)
        for line_index in range(1, label_count + 1):
            row_number, _, cells = lines[line_index].split(b",", 2)
            lines[line_index] = b",".join([row_number, SPECIES[labels[int(row_number)]].encode(), cells])
        LABELING_FILE.write_bytes(b"".join(lines))
    return "table.csv"


def write_texts(label_count):
    """Every fourth text has 35 tokens. The model has a window of 16 tokens, and a default prompt of 4."""
    texts, _, topics = generate_sentences(48)
    extra_texts = np.reshape(generate_sentences(4 * 48, seed=1)[0], (4, 48))
    for index in range(0, len(texts), 4):
        texts[index] = " ".join([texts[index], *extra_texts[:, index]])
    pd.DataFrame({"text": texts, "topic": mask_labels(topics, label_count, "")}).to_csv("texts.csv", index=False)
    save_text_model(Path("bert"))
    prompts = {"query": "some of my new "}
    model = SentenceTransformer("./bert", device="cpu", prompts=prompts, default_prompt_name="query")
    model.save("sentence-model", create_model_card=False)
    return texts


def write_photos(label_count):
    """Write RGB images of three sizes, all wider than high. Images move to labeled/ as `label_count` grows."""
    shutil.rmtree("photos", ignore_errors=True)
    paths = []
    for index in range(30):
        height, width = [(40, 100), (48, 160), (64, 144)][index % 3]
        channels = [generate_stripes(2, height, width, seed=3 * index + channel)[0][index % 2] for channel in range(3)]
        subdirectory = f"labeled/kind{index % 2}" if index < label_count else "unlabeled"
        path = Path("photos", subdirectory, f"{index:02}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.stack(channels, axis=-1)).save(path)
        paths.append(path)
    save_timm_model(Path("vit"), arguments=TINY_VIT)
    return paths


def write_image_arrays(label_count):
    x, _, labels = generate_stripes(40)
    np.savez("images.npz", x=x, y=mask_labels(labels, label_count, -1))
    save_timm_model(Path("vit"), arguments=TINY_VIT)
    return (x * np.linspace(0.2, 1, len(x))[:, None, None]).astype(np.uint8)  # low contrast avoids saturation


STUDIES = {
    "arrays": StoredStudy(write_arrays, "arrays.npz", 12, 6),
    "table": StoredStudy(write_table, f"table.csv --labels {LABELING_FILE}", 18, 3, round_count=2),
    "texts": StoredStudy(write_texts, "texts.csv --label topic --model tfidf --model hf:./sentence-model", 12, 2),
    "frozen": StoredStudy(write_photos, "photos --model local-dir:vit --frozen", 8, 2),
    "fine-tuned": StoredStudy(
        write_image_arrays, f"images.npz --model local-dir:vit --fine-tune {SHORT_FIXMATCH}", 8, 1
    ),
    "scratch": StoredStudy(write_image_arrays, f"images.npz --model cnn {SHORT_FIXMATCH}", 8, 1),
}


def compact_study(*, keep_model_file):
    """Reduce the size on disk. No row of the database changes, and loading does not read the model file."""
    with closing(sqlite3.connect(STUDY_DIRECTORY / "study.db")) as connection:
        connection.executescript("PRAGMA page_size = 512; VACUUM;")
    if not keep_model_file:
        (STUDY_DIRECTORY / "model.safetensors").unlink()


def store_study(name, output_directory):
    study = STUDIES[name]
    samples = study.write_inputs(study.label_count)
    if name == "table":
        run_command("to-label table.csv -n 12")
        write_table(12)
        study.run_trials(study.trial_count)
        np.save(STUDY_DIRECTORY / "expected-round-1.npy", slamtune.load(STUDY_DIRECTORY).predict_proba(samples))
        run_command(f"to-label table.csv -n 12 --study {STUDY_DIRECTORY}")
        write_table(study.label_count)
        shutil.copy(LABELING_FILE, STUDY_DIRECTORY)
    study.run_trials(study.trial_count)
    probabilities = slamtune.load(STUDY_DIRECTORY).predict_proba(samples)
    np.save(STUDY_DIRECTORY / f"expected-round-{study.round_count}.npy", probabilities)
    compact_study(keep_model_file=name in ("arrays", "fine-tuned"))
    shutil.move(STUDY_DIRECTORY, output_directory / name)


if __name__ == "__main__":
    for study_name in STUDIES:
        store_study(study_name, Path(sys.argv[1]))
