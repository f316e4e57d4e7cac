"""Text features from a frozen sentence-transformers model."""

import json
from collections.abc import Mapping
from itertools import batched
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from slamtune.checks import InputError
from slamtune.data import Data
from slamtune.data.tokens import MAX_CHARACTERS, MAX_TOKENS, split_texts
from slamtune.encoders import sentence_models
from slamtune.encoders.cache import CACHE_ENABLED, FeatureCache, compute_digest
from slamtune.encoders.projection import select_width
from slamtune.encoders.text import TextEncoder
from slamtune.models.hub import check_model_directory, get_hub_snapshot, read_model_files
from slamtune.models.pretrained import bytes_to_tensor, tensor_to_bytes
from slamtune.training.hardware import Hardware
from slamtune.training.threads import map_in_threads

SENTENCE_PREFIX = "hf:"


class SentenceEncoder(TextEncoder):
    """A sentence-transformers model. A text longer than its window is split evenly, and the embeddings are summed.

    `config["tokenization"]` holds the prompt, the window and the options of the library's `preprocess`. An encoder
    that was stored without it uses the model's default prompt, and reserves no tokens for it.
    """

    def __init__(self, config: dict[str, Any], network: Any) -> None:
        super().__init__(config)
        self.network = network.requires_grad_(False).eval()
        self.dimension = len(network.encode("a", show_progress_bar=False))  # after truncate_dim
        tokenization = config.get("tokenization") or _get_legacy_tokenization(network)
        self.prompt: str = tokenization["prompt"]
        self.window: int | None = tokenization["window"]
        self.preprocess_options: dict[str, Any] = tokenization["options"]
        text_module = sentence_models.list_text_modules(network)[0] if "tokenization" in config else network
        self.tokenizer = text_module.tokenizer

    @classmethod
    def check_data(cls, name: str, data: Data) -> None:
        _find_local_directory(name)

    @classmethod
    def create(cls, name: str, data: Data, hardware: Hardware) -> Self:
        repository = name.removeprefix(SENTENCE_PREFIX)
        directory = _find_local_directory(name) or get_hub_snapshot(repository, sentence_models.list_required_files)
        files = read_model_files(directory)
        network = sentence_models.load_network(files)
        tokenization = _select_tokenization(network, name, directory)
        parts = [part for path, contents in files.items() for part in (path.encode(), contents)]
        config = {
            "identity": compute_digest([*parts, json.dumps(tokenization).encode()]).hex(),
            "tokenization": tokenization,
            "groups": data.preprocessor.feature_groups,
            "width": select_width(data),
            "bfloat16": hardware.bfloat16,
        }
        return cls(config, network)

    def embed(self, inputs: list[str]) -> Tensor:
        if not inputs:
            return torch.empty(0, self.dimension, device=self.device)
        if not CACHE_ENABLED.get():
            return self.compute_embeddings(inputs)
        cache = FeatureCache(compute_digest([f"{self.config['identity']} {MAX_TOKENS} {self._uses_bfloat16}".encode()]))
        keys = [compute_digest([text.encode()]) for text in inputs]
        return cache.get_or_compute(keys, lambda indices: self.compute_embeddings([inputs[index] for index in indices]))

    def compute_embeddings(self, texts: list[str]) -> Tensor:
        """Return the result of `embed` without using the feature cache."""
        text_chunks, text_indices = split_texts(texts, self.window, self._get_offsets)
        order = np.argsort([len(chunk) for chunk in text_chunks], kind="stable")
        batch_size = 32 if self.device.type == "cpu" else 256
        sorted_chunks = [text_chunks[index] for index in order]
        batches = (self.tokenize_chunks(list(batch)) for batch in batched(sorted_chunks, batch_size, strict=False))
        embed_batch = self._bind_precision(lambda batch: self.network(batch)["sentence_embedding"][:, : self.dimension])
        vectors = F.normalize(map_in_threads(embed_batch, batches, self.device).cpu())
        return torch.zeros(len(texts), self.dimension).index_add_(0, torch.from_numpy(text_indices[order]), vectors)

    def tokenize_chunks(self, text_chunks: list[str]) -> dict[str, Any]:
        """Return the network's input for one batch.

        A batch of empty texts without special tokens gets one masked position, which attention needs.
        """
        features = self.network.preprocess(text_chunks, prompt=self.prompt or None, **self.preprocess_options)
        tensors = {name: value for name, value in features.items() if isinstance(value, Tensor)}
        if tensors["input_ids"].shape[1:] == (0,):
            tensors = {name: torch.zeros(len(text_chunks), 1, dtype=torch.long) for name in tensors}
        return {**features, **{name: tensor.to(self.device) for name, tensor in tensors.items()}}

    def get_warnings(self, data: Data) -> list[str]:
        long_texts = [text for text in data.samples["text"] if len(text) > MAX_TOKENS and self.window]
        count = sum(len(text) > MAX_CHARACTERS or len(self._get_offsets(text)) > MAX_TOKENS for text in long_texts)
        message = f"Texts are truncated to {MAX_TOKENS:,} tokens, which affects {count:,} of them."
        return [message] if count else []

    def get_tensors(self) -> dict[str, Tensor]:
        files = sentence_models.serialize_network(self.network)
        tensors = {f"files/{path}": bytes_to_tensor(contents) for path, contents in files.items()}
        return tensors | {name: tensor.cpu() for name, tensor in self.projection.state_dict().items()}

    @classmethod
    def restore(cls, config: dict[str, Any], tensors: Mapping[str, Tensor]) -> Self:
        file_keys = [key for key in tensors if key.startswith("files/")]
        files = {key.removeprefix("files/"): tensor_to_bytes(tensors[key]) for key in file_keys}
        encoder = cls(config, sentence_models.load_network(files))
        encoder.projection.load_state_dict({name: tensors[name] for name in encoder.projection.state_dict()})
        return encoder

    def _get_offsets(self, text: str) -> list[tuple[int, int]]:
        options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}
        return self.tokenizer(text, **options)["offset_mapping"]


def _find_local_directory(name: str) -> Path | None:
    """Return the validated directory that an "hf:" `name` points to, or None for a model on the Hub."""
    path = name.removeprefix(SENTENCE_PREFIX)
    if not (Path(path).expanduser().is_dir() or Path(path).is_absolute() or path.startswith((".", "~"))):
        return None
    return check_model_directory(path, ["modules.json", "config.json"])


def _select_tokenization(network: Any, name: str, directory: Path) -> dict[str, Any]:
    """Return `config["tokenization"]`.

    Batches are padded on the right: left padding shifts absolute positions, so an embedding would depend on its batch.
    """
    directory = directory.resolve()
    model_name = directory.parents[1].name if directory.parent.name == "snapshots" else directory.name
    try:
        prompt = sentence_models.select_prompt(network, model_name)
        window = sentence_models.measure_window(network, prompt)
    except ValueError as error:  # such as a tokenizer without a padding token, or a Router without a default route
        raise InputError(f"Cannot encode texts with {name}: {error}") from None
    options = {}
    if getattr(sentence_models.list_text_modules(network)[0], "transformer_task", None) == "feature-extraction":
        options["processing_kwargs"] = {"text": {"padding_side": "right"}}
    return {"prompt": prompt, "window": window, "options": options}


def _get_legacy_tokenization(network: Any) -> dict[str, Any]:
    window = None
    if getattr(network.tokenizer, "is_fast", False):
        window = min(sentence_models.MAX_WINDOW, (network.max_seq_length or 512) - sentence_models.MIN_RESERVED_TOKENS)
    return {"prompt": sentence_models.get_default_prompt(network), "window": window, "options": {}}
