"""The exported graph and tokenization of a sentence encoder reproduce its embeddings."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from sentence_transformers.sentence_transformer.modules import Pooling

from slamtune import InputError
from slamtune.data import tokens
from slamtune.data.tokens import TokenEmbedder
from slamtune.encoders.registry import restore_encoder
from slamtune.export.sentence_graph import build_sentence_graph
from tests.sentence_models import MODELS, SHORT_TEXTS, build_bert, build_encoder, save_model, save_named_model
from tests.tiny_models import WORDS

RNG = np.random.default_rng(0)
TEXTS = [*SHORT_TEXTS, *(" ".join(RNG.choice(WORDS, count)) for count in (19, 28, 29, 90, 2100)), "订单🙂" * 20]
ONNX_MODELS = ["dense_and_truncate_dim", "excluded_prompt", "static", "last_token"]  # ONNX export takes seconds


def export_to_onnx(graph, example_inputs):
    """Return a function that runs the graph in onnxruntime."""
    dynamic_axes = dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC)
    options = {"input_names": list(example_inputs), "dynamic_shapes": [dynamic_axes] * len(example_inputs)}
    program = torch.onnx.export(graph, tuple(example_inputs.values()), dynamo=True, verbose=False, **options)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    return lambda inputs: session.run(None, inputs)[0]


def wrap_module(graph):
    return lambda inputs: graph(*map(torch.from_numpy, inputs.values())).numpy()


@pytest.mark.parametrize("name", MODELS)
def test_exported_embeddings_equal_encoder_embeddings(name):
    encoder = build_encoder(save_named_model(name))
    graph, example_inputs, description = build_sentence_graph(restore_encoder(encoder.get_state()))
    run_graph = export_to_onnx(graph, example_inputs) if name in ONNX_MODELS else wrap_module(graph)
    embedder = TokenEmbedder(json.loads(json.dumps(description)), run_graph)
    for texts in (TEXTS, [""], ["cat"], []):
        np.testing.assert_allclose(embedder.embed_texts(texts), encoder.embed(texts), atol=2e-4)


def test_texts_are_batched_by_length():
    graph, _, description = build_sentence_graph(build_encoder(save_named_model("plain_transformer")))
    shapes = []

    def run_graph(inputs):
        shapes.append(inputs["input_ids"].shape)
        return wrap_module(graph)(inputs)

    TokenEmbedder(description, run_graph).embed_texts(["cat", "dog " * 14] * 256)
    assert shapes == [(256, 16), (256, 3)]


@pytest.mark.parametrize("expression", ["message['content'] | upper", "message['content'] | replace(',', ' cat')"])
def test_chat_template_that_transforms_text_is_refused(expression):
    template = "{% for message in messages %}the {{ " + expression + " }}{% endfor %}"
    encoder = build_encoder(save_model(build_bert(chat_template=template), Pooling(32)))
    with pytest.raises(InputError, match="chat template"):
        build_sentence_graph(encoder)


def test_embeddings_that_depend_on_padding_are_refused():
    """An encoder stored without `tokenization` pads on the left, which shifts BERT's positions."""
    encoder = build_encoder(save_named_model("left_padding"))
    del encoder.config["tokenization"]
    with pytest.raises(InputError, match="with the padding"):
        build_sentence_graph(restore_encoder(encoder.get_state()))


def test_tokens_module_imports_neither_torch_nor_tokenizers():
    code = (
        f"import runpy, sys; runpy.run_path({tokens.__file__!r}); print({{'torch', 'tokenizers'}} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
