"""Conversion of models to ONNX. A graph takes only numbers, so tokenization and term counting stay outside it."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slamtune.checks import InputError
from slamtune.data import Preprocessor
from slamtune.data.terms import TermCounter
from slamtune.data.tokens import TokenEmbedder
from slamtune.encoders import Encoder
from slamtune.encoders.sentences import SentenceEncoder
from slamtune.encoders.text import ColumnsEncoder, TextEncoder
from slamtune.encoders.tfidf import TfidfEncoder
from slamtune.export.aggregation import replace_layers
from slamtune.export.sentence_graph import build_sentence_graph
from slamtune.storage.files import SIGNATURE

EXAMPLE_BATCH_SIZE = 3  # torch would treat a size of 1 as a constant


class ProbabilityGraph(nn.Module):
    """The module of model.onnx: maps the graph's inputs to class probabilities."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(inputs[0] if len(inputs) == 1 else inputs).softmax(1)


class TextFeatureGraph(nn.Module):
    """The part of a text encoder that follows its embedding or its term counts.

    Its inputs are the table's other columns, and then one tensor per text encoder; this encoder's is at `input_index`.
    """

    def __init__(self, encoder: Encoder, input_index: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.input_index = input_index

    def forward(self, inputs: Sequence[Tensor] | Tensor) -> Tensor:
        columns = (inputs if isinstance(inputs, Tensor) else inputs[0])[:, :-1]
        if not isinstance(self.encoder, TextEncoder):
            return columns
        embeddings = inputs[self.input_index]
        if isinstance(self.encoder, TfidfEncoder):
            embeddings = F.normalize(embeddings.log1p() * self.encoder.weights) @ self.encoder.basis
        return self.encoder.combine_features(embeddings, columns)


def write_graphs(model: nn.Module, preprocessor: Preprocessor, directory: Path, *, exact: bool) -> list[dict[str, Any]]:
    """Write the ONNX files to `directory`, and return the description of each text encoder's input.

    Raises:
        InputError: If torch cannot export a module, or if a text encoder is not of a built-in class. A subclass is
            refused too, because the export reimplements the step from texts to numbers and would ignore an override.
    """
    descriptions = []
    inputs = {"x": torch.zeros(EXAMPLE_BATCH_SIZE, *preprocessor.shape)}
    replacements: dict[nn.Module, nn.Module] = {}
    encoders = [module for module in model.modules() if isinstance(module, Encoder) and preprocessor.kind == "texts"]
    for index, encoder in enumerate(encoders):
        replacements[encoder] = TextFeatureGraph(encoder, len(inputs))
        name = f"encoder_{index}"
        if type(encoder) is TfidfEncoder:
            inputs[name] = torch.ones(EXAMPLE_BATCH_SIZE, len(encoder.weights))
            description = encoder.describe_terms(exact=exact)
            descriptions.append({"input": name, "module": TermCounter.__module__, **description})
        elif type(encoder) is SentenceEncoder:
            graph, tokens, description = build_sentence_graph(encoder)
            inputs[name] = torch.ones(EXAMPLE_BATCH_SIZE, encoder.dimension)
            descriptions.append({"input": name, "module": TokenEmbedder.__module__, **description})
            _write_graph(graph, tokens, "text_vector", directory / f"{name}.onnx")
        elif type(encoder) is not ColumnsEncoder:
            raise InputError(f"Cannot export the encoder {type(encoder).__name__}: only built-in text encoders export.")
    graph = ProbabilityGraph(replace_layers(model, replacements) if replacements else model)
    _write_graph(graph, inputs, "probabilities", directory / "model.onnx")
    return descriptions


def _write_graph(module: nn.Module, inputs: dict[str, Tensor], output_name: str, path: Path) -> None:
    """Export `module` to `path`, silently. Weights above the size limit of an ONNX file go to a .data file."""
    dynamic_axes = [0] if isinstance(module, ProbabilityGraph) else [0, 1]  # the batch, and a sentence graph's tokens
    shapes = tuple(dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC) for _ in inputs)
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=[output_name],
                dynamic_shapes=(shapes,) if isinstance(module, ProbabilityGraph) else shapes,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        names = " or ".join(sorted(_find_external_classes(module))) or "the model"
        raise InputError(f"Cannot export {names} to ONNX: {cause}") from error
    finally:
        logger.setLevel(level)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # tracebacks, which hold local paths
    program.model.doc_string = SIGNATURE
    program.save(path)


def _find_external_classes(module: nn.Module) -> set[str]:
    """Return the class names of the outermost modules in `module` that neither slamtune nor torch defines."""
    if type(module).__module__.partition(".")[0] not in ("slamtune", "torch"):
        return {type(module).__name__}
    return {name for child in module.children() for name in _find_external_classes(child)}
