"""SentenceEncoder, with SentenceTransformer.encode as the reference."""

from pathlib import Path

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

from slamtune import InputError
from slamtune.encoders import caching
from slamtune.encoders.registry import restore_encoder
from tests.sentence_models import (
    MODELS,
    PROMPT,
    SHORT_TEXTS,
    build_bert,
    build_encoder,
    save_model,
    save_named_model,
)
from tests.tiny_models import save_bert, save_decoder

TEXTS = [text for text in SHORT_TEXTS if text]  # alone in a batch, an empty text can have no token


def encode_with_library(path, texts, **options):
    """One text per batch, so that there is no padding."""
    return SentenceTransformer(path).encode(texts, batch_size=1, normalize_embeddings=True, **options)


@pytest.mark.parametrize("name", MODELS)
def test_embeddings_equal_library_embeddings(name):
    path = save_named_model(name)
    encoder = build_encoder(path)
    texts = [text for text in TEXTS if len(text) < 12 or name not in ("router", "chat_template")]  # one chunk each
    expected = encode_with_library(path, texts)
    for instance in (encoder, restore_encoder(encoder.get_state())):
        np.testing.assert_allclose(instance.embed(texts), expected, atol=1e-5)


@pytest.mark.parametrize("name", ["excluded_prompt", "chat_template", "router", "lowercase"])
def test_no_token_is_truncated_at_any_length(name):
    encoder = restore_encoder(build_encoder(save_named_model(name)).get_state())
    prefixes = ["the " * count for count in range(70)]
    first, second = (encoder.embed([prefix + word for prefix in prefixes]) for word in ("apple", "drill"))
    assert (first - second).abs().amax(1).min() > 1e-3


def test_each_chunk_gets_prompt():
    path = save_model(build_bert(), Pooling(32), **PROMPT)
    chunks = ["cat " * 14, "saw " * 14]
    expected = encode_with_library(path, chunks).sum(0)
    np.testing.assert_allclose(build_encoder(path).embed(["".join(chunks)])[0], expected, atol=1e-5)


def test_encoder_stored_without_tokenization_keeps_its_window_and_prompt():
    path = save_model(build_bert(), Pooling(32), directory="e5-small", **PROMPT)
    encoder = build_encoder(path)
    del encoder.config["tokenization"]
    texts = ["cat " * 14 + "saw " * 14]  # one chunk, which the library truncates
    restored = restore_encoder(encoder.get_state())
    np.testing.assert_allclose(restored.embed(texts), encode_with_library(path, texts), atol=1e-5)


@pytest.mark.parametrize(
    ("directory", "options", "prompt"),
    [
        ("e5-small-v2", {}, "query: "),
        ("models--intfloat--multilingual-e5-base/snapshots/abc", {}, "query: "),
        ("e5-large", {"prompts": {"query": "new : "}}, "new : "),
        ("e5-large", PROMPT, None),
        ("multilingual-e5-large-instruct", {}, None),
        ("e5-small-comparison/phrase5-small", {}, None),
    ],
)
def test_e5_gets_query_prefix(directory, options, prompt):
    path = save_model(build_bert(), Pooling(32), directory=directory, **options)
    encoder = restore_encoder(build_encoder(path).get_state())
    np.testing.assert_allclose(encoder.embed(TEXTS), encode_with_library(path, TEXTS, prompt=prompt), atol=1e-5)


def test_prompt_is_part_of_cache_key():
    plain_encoder = build_encoder("./" + save_bert("bert"))
    Path("bert").rename("e5-small")
    e5_encoder = build_encoder("./e5-small")
    expected = e5_encoder.embed(TEXTS)
    with caching():
        assert not torch.allclose(plain_encoder.embed(TEXTS), expected, atol=1e-3)
        torch.testing.assert_close(e5_encoder.embed(TEXTS), expected)


def test_prompt_that_fills_window_is_refused():
    path = save_model(build_bert(), Pooling(32), prompts={"task": "old " * 30}, default_prompt_name="task")
    with pytest.raises(InputError, match="no room for text in its 32 tokens"):
        build_encoder(path)


def test_tokenizer_without_padding_token_is_refused():
    with pytest.raises(InputError, match="padding token"):
        build_encoder("./" + save_decoder("decoder", pad_token=None))


@pytest.mark.parametrize(("pattern", "message"), [("tokenizer*", "no vocabulary"), ("1_Pooling/*", "Cannot load")])
def test_directory_with_missing_files_is_refused(pattern, message):
    path = save_model(build_bert(), Pooling(32))
    for file in Path(path).glob(pattern):
        file.unlink()
    with pytest.raises(InputError, match=message):
        build_encoder(path)


def test_max_length_in_processing_kwargs_limits_window():
    module = Transformer(save_bert("bert"), processing_kwargs={"text": {"max_length": 12}})
    path = save_model(module, Pooling(32))
    expected = encode_with_library(path, ["cat " * 8, "saw " * 8]).sum(0)
    np.testing.assert_allclose(build_encoder(path).embed(["cat " * 8 + "saw " * 8])[0], expected, atol=1e-5)
