"""An export recognizes TF-IDF terms and category values by their hashes."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn.feature_extraction.text import CountVectorizer

from slamtune import Data
from slamtune.checks import InputError
from slamtune.data import Preprocessor
from slamtune.data.terms import TOKEN, TermCounter, extract_terms
from slamtune.encoders import create_encoder
from slamtune.export.aggregation import aggregate_preprocessor
from slamtune.training import Hardware

TEXTS = [f"Ticket {index % 50}: word{index % 7} and word{index % 11}, error 500123!" for index in range(100)]
PRIVATE_TEXTS = ["card 4000123412341234", "card 5500 0000 1111 2222", "call 555-867-5309", "from Zebulon Quigley"]


@pytest.fixture(scope="module")
def encoder():
    texts = TEXTS + 2 * PRIVATE_TEXTS
    data = Data.from_texts(texts, np.arange(len(texts)) % 2)
    encoder = create_encoder("tfidf", data, Hardware.from_arguments("cpu"))
    encoder.encode(data)
    return encoder


def embed_counts(encoder, texts, exact):
    description = json.loads(json.dumps(encoder.describe_terms(exact=exact)))
    counts = torch.from_numpy(TermCounter(description).count_terms(texts))
    return F.normalize(counts.log1p() * encoder.weights) @ encoder.basis


@pytest.mark.parametrize("text", ["", "One", "Où est-ce? 5$ İ 😀 a a a", "東京に行く", "नमस्ते दुनिया"])
def test_terms_are_scikit_learns_unigrams_and_bigrams(text):
    analyze = CountVectorizer(token_pattern=TOKEN.pattern, ngram_range=(1, 2)).build_analyzer()
    assert extract_terms(text) == analyze(text)


@pytest.mark.parametrize("exact", [False, True])
def test_counts_give_the_encoders_embedding(encoder, exact):
    texts = [*TEXTS, "", "unseen words", "word1 word1 WORD1", PRIVATE_TEXTS[3], *(PRIVATE_TEXTS if exact else [])]
    torch.testing.assert_close(embed_counts(encoder, texts, exact), encoder.embed(texts))
    assert embed_counts(encoder, [], exact).shape == encoder.embed([]).shape


def test_default_description_has_no_term_and_no_hash_of_a_rare_number(encoder):
    description = encoder.describe_terms(exact=False)
    assert not set(description["terms"]) & set(encoder.config["terms"])
    removed = {term for term, digest in zip(encoder.config["terms"], description["terms"], strict=True) if not digest}
    bigrams = {"card 4000123412341234", "5500 0000", "0000 1111", "1111 2222", "555 867", "867 5309"}
    assert removed == {"4000123412341234", *bigrams}


def load_categories(values, **options):
    table = pd.DataFrame({"value": values * 4, "label": ["a", "b"] * 2 * len(values)})
    return Data.from_table(table, "label", categorical=["value"], **options)


def export_preprocessor(preprocessor):
    return Preprocessor.from_json(json.loads(json.dumps(aggregate_preprocessor(preprocessor).to_json())))


@pytest.mark.parametrize("case_sensitive", [False, True])
def test_hashed_categories_match_the_same_spellings(case_sensitive):
    categories = ["1", "007", "0", "Red", "ann@example.org", "", "2.50"]
    preprocessor = load_categories(categories, case_sensitive=case_sensitive).preprocessor
    table = pd.DataFrame({"value": ["1.0", "7", "-0.0", "RED", "Red.", "ann@example.org", "NA", "2,5", "True", "new"]})
    expected, expected_unknown = preprocessor.encode(table)
    actual, unknown = export_preprocessor(preprocessor).encode(table)
    np.testing.assert_array_equal(actual, expected)
    assert unknown == expected_unknown == {"value": 2 if case_sensitive else 1}
    assert "example" not in json.dumps(aggregate_preprocessor(preprocessor).to_json())


def test_error_on_unknown_hashed_categories_names_the_cell():
    preprocessor = export_preprocessor(load_categories(["red", "green"]).preprocessor)
    with pytest.raises(InputError, match=r"'rot' in column 'value', row 0, .* had 2 categories"):
        preprocessor.encode(pd.DataFrame({"value": ["rot"] * 20}))


def test_categories_beside_a_text_are_hashed_and_arrays_are_unchanged(features):
    table = pd.DataFrame({"text": TEXTS, "owner": ["Zebulon"] + ["nobody"] * 99, "label": ["a", "b"] * 50})
    preprocessor = Data.from_table(table, "label").preprocessor
    assert "zebulon" in json.dumps(preprocessor.to_json())
    assert "zebulon" not in json.dumps(aggregate_preprocessor(preprocessor).to_json())
    np.testing.assert_array_equal(export_preprocessor(preprocessor).encode(table)[0], preprocessor.encode(table)[0])
    assert aggregate_preprocessor(features.preprocessor) == features.preprocessor
