"""Splitting of long texts, and sentence embeddings from an exported graph. This module does not import torch."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

MAX_TOKENS = 2048  # per text; the remainder is dropped
MAX_CHARACTERS = 16 * MAX_TOKENS  # per text, passed to the tokenizer
MAX_BATCH_TOKENS = 4096  # including padding; a longer sequence is a batch of its own

GetOffsets = Callable[[str], list[tuple[int, int]]]  # the character range of each token, without special tokens


def split_texts(texts: list[str], window: int | None, get_offsets: GetOffsets) -> tuple[list[str], np.ndarray]:
    """Split each text evenly into chunks of up to `window` tokens. With `window=None`, each text is one chunk.

    Returns:
        The chunks of all texts, and for each chunk the index of its text.
    """
    chunks_by_text = [_split_text(text, window, get_offsets) for text in texts]
    text_indices = np.arange(len(texts)).repeat([len(chunks) for chunks in chunks_by_text])
    return [chunk for chunks in chunks_by_text for chunk in chunks], text_indices


def _split_text(text: str, window: int | None, get_offsets: GetOffsets) -> list[str]:
    if not window or len(text.encode()) <= window:
        return [text]
    text = text[:MAX_CHARACTERS]
    starts = [0, *(start for start, _ in get_offsets(text)[1:]), len(text)]
    token_count = min(len(starts) - 1, MAX_TOKENS)
    boundaries = np.linspace(0, token_count, math.ceil(token_count / window) + 1).round().astype(int)
    return [text[starts[first] : starts[last]] for first, last in pairwise(boundaries)]


class TokenEmbedder:
    """Computes what `SentenceEncoder.embed` does, from the graph and description of `build_sentence_graph`.

    Args:
        description: JSON with these keys:
            tokenizer: A serialized `tokenizers.Tokenizer`, with the model's truncation and without padding.
            split_special_tokens: Whether a special token that occurs in a text is tokenized as ordinary text.
            window: The maximum number of tokens in a chunk, or None if texts are not split.
            prefix, suffix: The prompt or chat template before and after each chunk.
            strip: Whether the chat template strips whitespace from the chunk.
            add_special_tokens: Whether the tokenizer's post-processor adds its special tokens.
            suffix_ids: The chat template's last tokens, which replace those of a truncated sequence.
            padding_values: The padding value of each input of the graph, by input name.
            dimension: The size of an embedding.
        run_graph: Maps int64 (chunks, tokens) arrays, by input name, to (chunks, dimension) embeddings.
    """

    def __init__(self, description: dict[str, Any], run_graph: Callable[[dict[str, np.ndarray]], np.ndarray]) -> None:
        from tokenizers import Tokenizer

        self.description = description
        self.run_graph = run_graph
        self.tokenizer = Tokenizer.from_str(description["tokenizer"])
        self.tokenizer.encode_special_tokens = description["split_special_tokens"]
        self.truncation = self.tokenizer.truncation or {}
        self.tokenizer.no_truncation()  # splitting needs the offsets of all tokens

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        """Return float32 (texts, dimension): for each text, the sum of its chunks' unit-length embeddings."""
        chunks, text_indices = split_texts(texts, self.description["window"], self._get_offsets)
        sequences = self.tokenize_chunks(chunks)
        embeddings = np.zeros((len(texts), self.description["dimension"]), np.float32)
        for batch in _batch_by_length([len(sequence["input_ids"]) for sequence in sequences]):
            inputs = self.pad_sequences([sequences[index] for index in batch])
            np.add.at(embeddings, text_indices[batch], self.run_graph(inputs))
        return embeddings

    def tokenize_chunks(self, chunks: list[str]) -> list[dict[str, list[int]]]:
        """Return each chunk's unpadded model inputs, including the prompt or chat template."""
        description = self.description
        contents = [chunk.strip() for chunk in chunks] if description["strip"] else chunks
        formatted = [description["prefix"] + content + description["suffix"] for content in contents]
        return list(map(self._build_sequence, self.tokenizer.encode_batch(formatted, add_special_tokens=False)))

    def pad_sequences(self, sequences: list[dict[str, list[int]]]) -> dict[str, np.ndarray]:
        """Return the graph's inputs. Padding is on the right, where it does not shift the tokens' positions."""
        length = max(1, *(len(sequence["input_ids"]) for sequence in sequences))
        return {
            name: np.array([row[name] + [value] * (length - len(row[name])) for row in sequences], np.int64)
            for name, value in self.description["padding_values"].items()
        }

    def _build_sequence(self, encoding: Any) -> dict[str, list[int]]:
        add_special_tokens = self.description["add_special_tokens"]
        max_length = self.truncation.get("max_length")
        if max_length:
            special_count = self.tokenizer.num_special_tokens_to_add(False) if add_special_tokens else 0
            encoding.truncate(max_length - special_count, direction=self.truncation["direction"])
        if add_special_tokens:
            encoding = self.tokenizer.post_process(encoding)
        input_ids = encoding.ids
        if len(input_ids) == max_length:
            input_ids[max_length - len(self.description["suffix_ids"]) :] = self.description["suffix_ids"]
        return {"input_ids": input_ids, "attention_mask": encoding.attention_mask, "token_type_ids": encoding.type_ids}

    def _get_offsets(self, text: str) -> list[tuple[int, int]]:
        return self.tokenizer.encode(text, add_special_tokens=False).offsets


def _batch_by_length(lengths: list[int]) -> Iterator[np.ndarray]:
    """Yield the indices of sequences of similar length, longest first."""
    remaining = np.argsort(lengths, kind="stable")[::-1]
    while len(remaining):
        batch_size = max(1, MAX_BATCH_TOKENS // max(1, lengths[remaining[0]]))
        yield remaining[:batch_size]
        remaining = remaining[batch_size:]
