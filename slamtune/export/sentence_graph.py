"""A sentence encoder as a module from token IDs to embeddings, and the description of its tokenization."""

import json
from itertools import takewhile
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from slamtune.checks import InputError
from slamtune.data.tokens import TokenEmbedder
from slamtune.encoders.sentence_models import list_text_modules
from slamtune.encoders.sentences import SentenceEncoder

PLACEHOLDER = "slamtune0placeholder"  # locates the text in a rendered chat template
CHECK_TEXTS = [
    "the new saw",
    "",
    "  My OLD Drill,\tand\n\na pear!\n",
    'Crème brûlée à 3,50 € <b>&amp;</b> "订单" Где 🙂 [SEP] </s>',
    "some apple is old, a nail is new. " * 70,  # longer than any window
]
TOLERANCE = 1e-4  # per component of an embedding


class SentenceGraph(nn.Module):
    """Maps right-padded (chunks, tokens) inputs to (chunks, dimension) embeddings of unit length."""

    def __init__(self, encoder: SentenceEncoder) -> None:
        super().__init__()
        self.layers = nn.ModuleList(list_text_modules(encoder.network))
        self.dimension = encoder.dimension
        features = encoder.tokenize_chunks(["a"])
        self.is_static = "offsets" in features
        self.constants = {name: value for name, value in features.items() if not isinstance(value, Tensor)}

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        features = self.constants | {"input_ids": input_ids, "attention_mask": attention_mask}
        if token_type_ids is not None:
            features["token_type_ids"] = token_type_ids
        input_layer: Any = self.layers[0]
        if self.is_static:  # the mean that EmbeddingBag computes from unpadded inputs
            mask = attention_mask[..., None].float()
            total = (F.embedding(input_ids, input_layer.embedding.weight).float() * mask).sum(1)
            features["sentence_embedding"] = total / mask.sum(1).clamp(min=1)
        else:
            features = input_layer(features)
        for layer in list(self.layers)[1:]:
            features = layer(features)
        return F.normalize(features["sentence_embedding"][:, : self.dimension])


def build_sentence_graph(encoder: SentenceEncoder) -> tuple[nn.Module, dict[str, Tensor], dict[str, Any]]:
    """Return the module to export, its example inputs by name, and the description for `TokenEmbedder`.

    The module shares its weights with `encoder`, which must be on the CPU. Both axes of each input are dynamic.

    Raises:
        InputError: If `TokenEmbedder` would not reproduce the encoder's tokens or embeddings of `CHECK_TEXTS`.
    """
    description = _describe_tokenization(encoder) | {"window": encoder.window, "dimension": encoder.dimension}
    graph = SentenceGraph(encoder).eval()

    @torch.no_grad()
    def run_graph(inputs: dict[str, np.ndarray]) -> np.ndarray:
        return graph(*map(torch.from_numpy, inputs.values())).numpy()

    embedder = TokenEmbedder(description, run_graph)
    if description["suffix"]:
        description["suffix_ids"] = _find_suffix_ids(embedder)
    _check_parity(encoder, embedder)
    example_inputs = embedder.pad_sequences(embedder.tokenize_chunks(CHECK_TEXTS[:3]))
    return graph, {name: torch.from_numpy(array) for name, array in example_inputs.items()}, description


def _describe_tokenization(encoder: SentenceEncoder) -> dict[str, Any]:
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding, Transformer

    module = list_text_modules(encoder.network)[0]
    description = {"prefix": encoder.prompt, "suffix": "", "suffix_ids": [], "strip": False}
    padding_values = {"input_ids": 0, "attention_mask": 0}
    if isinstance(module, StaticEmbedding):
        backend = module.tokenizer
        description["add_special_tokens"] = False
    elif isinstance(module, Transformer) and getattr(module.tokenizer, "is_fast", False):
        backend = module.tokenizer.backend_tokenizer
        features = encoder.tokenize_chunks(["a"])  # transformers sets the backend's truncation in each call
        padding_values["input_ids"] = module.tokenizer.pad_token_id
        if "token_type_ids" in features:
            padding_values["token_type_ids"] = module.tokenizer.pad_token_type_id
        description["add_special_tokens"] = module.processing_kwargs.get("text", {}).get("add_special_tokens", True)
        if "message" in module.modality_config:
            description |= _describe_chat_template(module, encoder.prompt)
    else:
        raise _build_error(f"its {type(module).__name__} module has no fast tokenizer")
    return description | {
        "tokenizer": json.dumps(json.loads(backend.to_str()) | {"padding": None}),
        "split_special_tokens": backend.encode_special_tokens,
        "padding_values": padding_values,
    }


def _describe_chat_template(module: Any, prompt: str) -> dict[str, Any]:
    """Reduce the template to a prefix and a suffix, so that the export needs no template engine."""

    def render_template(text: str) -> str:
        conversations = [module.input_formatter.to_message({"text": text})]
        if prompt:
            conversations = module.input_formatter.prepend_prompt_to_messages(conversations, prompt)
        options = module.processing_kwargs.get("chat_template", {})
        return module.processor.apply_chat_template(conversations[0], tokenize=False, **options)

    rendered = render_template(PLACEHOLDER)
    if rendered.count(PLACEHOLDER) != 1:
        raise _build_error("its chat template does not insert the text exactly once and unchanged")
    prefix, suffix = rendered.split(PLACEHOLDER)
    strip = render_template(f" {PLACEHOLDER} ") == rendered
    return {"prefix": prefix, "suffix": suffix, "strip": strip, "add_special_tokens": False}


def _find_suffix_ids(embedder: TokenEmbedder) -> list[int]:
    """Return the trailing tokens that two texts share, from the texts that sentence-transformers uses for that."""
    first, second = (sequence["input_ids"][::-1] for sequence in embedder.tokenize_chunks(["0", "1 2 3 4"]))
    shared_pairs = takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    suffix_ids = [token_id for token_id, _ in shared_pairs][::-1]
    return suffix_ids if len(suffix_ids) < min(len(first), len(second)) else []


def _check_parity(encoder: SentenceEncoder, embedder: TokenEmbedder) -> None:
    """Raise InputError unless `embedder` reproduces the encoder's tokens and embeddings of CHECK_TEXTS."""
    for text, sequence in zip(CHECK_TEXTS, embedder.tokenize_chunks(CHECK_TEXTS), strict=True):
        features = encoder.tokenize_chunks([text])
        is_token = features.get("attention_mask", torch.ones_like(features["input_ids"])).bool()
        for name in sequence.keys() & features.keys():
            if features[name][is_token].tolist() != sequence[name]:
                cause = "tokenizer" if embedder.description["add_special_tokens"] else "tokenizer or chat template"
                raise _build_error(f"the export does not reproduce the {name} of its {cause} for {text[:40]!r}")
    difference = np.abs(embedder.embed_texts(CHECK_TEXTS) - encoder.compute_embeddings(CHECK_TEXTS).numpy()).max()
    if not difference <= TOLERANCE:
        names = ", ".join(type(module).__name__ for module in list_text_modules(encoder.network))
        raise _build_error(f"the embeddings of its modules ({names}) change by {difference:.2g} with the padding")


def _build_error(cause: str) -> InputError:
    return InputError(f"Cannot export the text encoder: {cause}. Tune with another model=, or predict with slamtune.")
