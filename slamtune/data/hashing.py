"""Salted, truncated hashes, with which an export recognizes a string that it does not store."""

import hashlib
from collections.abc import Iterable

DIGEST_BYTES = 5  # an unknown string matches one of 20,000 hashes with a probability of 2e-8


def hash_text(text: str, salt: str) -> str:
    return hashlib.blake2s((salt + text).encode(errors="surrogatepass"), digest_size=DIGEST_BYTES).hexdigest()


def derive_salt(texts: Iterable[str]) -> str:
    """Return a reproducible salt that differs between vocabularies, so that no precomputed table applies."""
    return hash_text("\n".join(texts), "salt")
