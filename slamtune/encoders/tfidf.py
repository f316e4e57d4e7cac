"""TF-IDF of unigrams and bigrams, reduced by truncated SVD. It needs no download, and works for any language."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from slamtune.data import Data
from slamtune.data.hashing import derive_salt, hash_text
from slamtune.data.terms import extract_terms
from slamtune.encoders.text import TextEncoder

MAX_TERMS = 20_000
SVD_DIMENSION = 128
MIN_IDENTIFIER_DIGITS = 6
MIN_IDENTIFIER_TEXTS = 20


class TfidfEncoder(TextEncoder):
    """Latent semantic analysis. scikit-learn is slow to import, so each function imports what it needs.

    Attributes:
        weights: The inverse document frequency (IDF) of each term in `config["terms"]`.
        basis: The SVD components, of shape (terms, SVD_DIMENSION).
    """

    weights: Tensor
    basis: Tensor

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__({"terms": []} | config)
        self.register_buffer("weights", torch.zeros(len(self.config["terms"])))
        self.register_buffer("basis", torch.zeros(len(self.weights), SVD_DIMENSION))

    def fit(self, data: Data, rows: np.ndarray) -> None:
        from sklearn.utils.extmath import randomized_svd

        vectorizer = _build_vectorizer()
        counts = vectorizer.fit_transform([*data.inputs(rows).texts, "a"])  # an empty vocabulary is an error
        frequencies = np.bincount(counts.indices)  # the document frequency of each term
        selected = np.argsort(-frequencies, kind="stable")[: np.clip((frequencies > 1).sum(), SVD_DIMENSION, MAX_TERMS)]
        self.config["terms"] = vectorizer.get_feature_names_out()[selected].tolist()
        self.weights = torch.from_numpy(np.log((1 + len(rows)) / frequencies[selected]) + 1).to(self.weights)
        axes = randomized_svd(self._compute_tfidf(counts[:, selected]), SVD_DIMENSION, n_iter=3, random_state=0)[2]
        self.basis = torch.from_numpy(np.pad(axes, [(0, SVD_DIMENSION - len(axes)), (0, 0)]).T.copy()).to(self.basis)
        self.projection.fit(self._embed_counts(counts[:-1, selected]))

    def embed(self, inputs: list[str]) -> Tensor:
        return self._embed_counts(self._vectorizer.transform(inputs)) if inputs else self.basis[:0]

    def describe_terms(self, *, exact: bool) -> dict[str, Any]:
        """Return the JSON description that `TermCounter` takes.

        Unless `exact`, terms are hashed, and rare ones with many digits are replaced with None. The IDF gives a
        lower bound on each document frequency: `fit` keeps a term of a single text only to reach `SVD_DIMENSION`.
        """
        terms = self.config["terms"]
        if exact:
            return {"terms": list(terms), "salt": None}
        text_counts = (self.weights.max() - self.weights).exp() * (2 if len(terms) > SVD_DIMENSION else 1)
        salt = derive_salt(terms)
        hashes = [
            None if _is_identifier(term, round(text_count)) else hash_text(term, salt)
            for term, text_count in zip(terms, text_counts.tolist(), strict=True)
        ]
        return {"terms": hashes, "salt": salt}

    @cached_property
    def _vectorizer(self) -> Any:
        return _build_vectorizer(self.config["terms"])

    def _compute_tfidf(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        from sklearn.preprocessing import normalize

        return normalize(counts.log1p().multiply(self.weights.numpy(force=True)).tocsr())

    def _embed_counts(self, counts: sparse.csr_matrix) -> Tensor:
        return torch.from_numpy(self._compute_tfidf(counts) @ self.basis.numpy(force=True))


def _is_identifier(term: str, text_count: int) -> bool:
    """Return whether `term` may be part of a card, account or phone number, whose hash enumeration could invert.

    A number that occurs in `MIN_IDENTIFIER_TEXTS` texts or more, such as an error code, is not an identifier.
    """
    return text_count < MIN_IDENTIFIER_TEXTS and sum(map(str.isdigit, term)) >= MIN_IDENTIFIER_DIGITS


def _build_vectorizer(terms: list[str] | None = None) -> Any:
    from sklearn.feature_extraction.text import CountVectorizer

    return CountVectorizer(analyzer=extract_terms, token_pattern=None, vocabulary=terms, dtype=np.float32)
