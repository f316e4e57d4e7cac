"""An exported model: slamtune's preprocessing, followed by ONNX graphs."""

import argparse
import importlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnxruntime

from slamtune.checks import InputError
from slamtune.data.preprocessor import Preprocessor, get_batch_size, iterate_chunks

TEXT_BATCH_SIZE = 256  # bounds the dense matrix of term counts


class ExportedModel:
    """The model in an export's `directory`."""

    def __init__(self, directory: Path) -> None:
        description = json.loads((directory / "model.json").read_bytes())
        _import_module(description["preprocessing_module"])  # registers its subclass of Preprocessor
        self.classes = description["classes"]
        self.preprocessor = Preprocessor.from_json(description["preprocessing"])
        self._session = onnxruntime.InferenceSession(directory / "model.onnx")
        self._encoders = {spec["input"]: _load_text_encoder(directory, spec) for spec in description["encoders"]}

    def predict_proba(self, samples: Any) -> np.ndarray:
        """Return (N, classes) probabilities, in the order of `classes`."""
        batch_size = TEXT_BATCH_SIZE if self.preprocessor.kind == "texts" else get_batch_size(self.preprocessor.shape)
        parts = [np.empty((0, len(self.classes)), np.float32)]
        for stored in self.preprocessor.transform(samples):
            for batch in iterate_chunks(stored, batch_size):
                inputs = {node.name: self._prepare_input(node.name, batch) for node in self._session.get_inputs()}
                parts.append(self._session.run(None, inputs)[0])
        return np.concatenate(parts)

    def predict(self, samples: Any) -> list[Any]:
        """Return the most probable label of each sample."""
        return [self.classes[index] for index in self.predict_proba(samples).argmax(1)]

    def _prepare_input(self, name: str, batch: np.ndarray) -> np.ndarray:
        if name in self._encoders:
            return self._encoders[name](batch["text"].tolist())
        if self.preprocessor.kind == "texts":
            return np.pad(batch["columns"], [(0, 0), (0, 1)])
        return self.preprocessor.scale_batch(self.preprocessor.transpose_batch(batch).astype(np.float32, order="C"))


def run_command(model: ExportedModel) -> None:
    """Print a JSON line for each sample of the input that the command line names."""
    parser = argparse.ArgumentParser(description="Print each sample's ID, prediction and probabilities as JSON Lines.")
    parser.add_argument("input", type=Path, help="A file or directory that `slamtune predict` takes.")
    parser.add_argument("--id", help="ID column of a table.")
    parser.add_argument("--decimal", help="Decimal separator of a table, if its numbers are ambiguous.")
    parser.add_argument("--date-order", help="Order of a table's dates, if ambiguous: dmy, mdy or ymd.")
    parser.add_argument("--encoding", help="Text encoding of a table, if not UTF-8.")
    parser.add_argument("--sheet", help="Sheet of an Excel file.")
    arguments = parser.parse_args()
    try:
        input_file = model.preprocessor.load_file(arguments.input, vars(arguments))
        probabilities = model.predict_proba(input_file.samples)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    for sample_id, row in zip(input_file.ids, probabilities, strict=True):
        line = {input_file.id_name: sample_id, "prediction": model.classes[row.argmax()], "probabilities": row.tolist()}
        print(json.dumps(line, default=str))


def _load_text_encoder(directory: Path, description: dict[str, Any]) -> Callable[[list[str]], np.ndarray]:
    module = _import_module(description["module"])
    if "terms" in description:
        return module.TermCounter(description).count_terms
    session = onnxruntime.InferenceSession(directory / f"{description['input']}.onnx")
    names = [node.name for node in session.get_inputs()]
    embedder = module.TokenEmbedder(
        description, lambda inputs: session.run(None, {name: inputs[name] for name in names})[0]
    )
    return embedder.embed_texts


def _import_module(name: str) -> ModuleType:
    """Import one of the modules that only some exports have, by its name in slamtune."""
    return importlib.import_module(f"...{name.removeprefix('slamtune.')}", __package__)
