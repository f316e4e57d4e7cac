"""Labels that are probably not classes: placeholders, values that a spreadsheet has converted, and typos."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from slamtune.data.labels import MAX_CLASSES
from slamtune.data.readers.cells import MISSING_TOKENS
from slamtune.data.tables.numbers import parse_float

PLACEHOLDERS = MISSING_TOKENS - {"none", "nil"} | {"??", "???", "tbd", "-1", "skip", "(skip)"}
RARE_PLACEHOLDERS = {"none", "nil", "unknown", "unsure", "unclear", "unlabeled", "unlabelled", "todo", "idk"}
SPREADSHEET_ERROR = re.compile(r"#[^a-z\s]+[!?]|#N/?[AVD]|#{2,}|Err:\d+")
SPREADSHEET_DATE = re.compile(r"\d\d?[-.] ?[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d|\d\d?[./]\d\d?[./]\d{4}|\d{4}-\d\d-\d\d.*")
CODE = re.compile(r"[A-Z+-]{1,4}")  # NA beside EU is a region, and AA beside AAA a rating
WORD = re.compile(r"[^\W\d_]{2,}\d[^\W\d_]{2,}|[^\W\d_]+|.")  # or any other single character
MAX_TYPO_COUNT = 2  # a label that is used more often is intended


class Problem(NamedTuple):
    name: str
    reason: str  # completes a sentence whose subject is the label


def find_placeholder(counts: Mapping[str, int], accepted: Collection[str] = ()) -> Problem | None:
    """Return a label, among those not `accepted`, that denotes a missing label or a spreadsheet's error."""
    names = {*counts, *accepted}
    are_codes = len(names) > 1 and all(map(CODE.fullmatch, names))
    has_ranges = any(re.fullmatch(r"\d+[-/.]\d+", name) for name in names)
    for name in sorted(counts.keys() - set(accepted)):
        if SPREADSHEET_ERROR.fullmatch(name):
            return Problem(name, "is a spreadsheet's error, which it shows for a label that starts with =, + or -")
        if has_ranges and SPREADSHEET_DATE.fullmatch(name):
            return Problem(name, "looks like a class that a spreadsheet has turned into a date")
        is_rare_placeholder = name.casefold() in RARE_PLACEHOLDERS and _is_rarest(name, counts, accepted)
        if (name.casefold() in PLACEHOLDERS and not are_codes) or is_rare_placeholder:
            return Problem(name, "does not look like a class")
    return None


def find_misspelling(counts: Mapping[str, int], accepted: Collection[str] = ()) -> Problem | None:
    """Return a label, among those not `accepted`, that is probably another class with a typo or in another form."""
    totals = {**counts, **dict.fromkeys(accepted, math.inf)}
    if len(totals) > MAX_CLASSES:  # refused later, with its own message
        return None
    names = sorted(totals, key=lambda name: (-totals[name], name))
    names_by_stem: dict[str | float, str] = {}
    for index, name in enumerate(names):
        other = names_by_stem.setdefault(_get_stem(name), name)
        if name in accepted:
            continue
        if other != name:
            return Problem(name, f"looks like another spelling of the class {other!r}")
        for other in names[:index]:
            is_rare = totals[name] <= MAX_TYPO_COUNT and totals[name] < totals[other]
            # A spreadsheet's autocompletion can repeat a typo any number of times.
            is_repeatable = other in accepted and len(name) != len(other) and len(name) >= 5
            if (is_rare or is_repeatable) and _is_typo(name, other):
                return Problem(name, f"looks like a typo for the class {other!r}")
    return None


def parse_number(text: str) -> float:
    """Return the value of `text` under either decimal mark, or NaN."""
    value = parse_float(text, ".")
    return parse_float(text, ",") if math.isnan(value) else value


def _is_rarest(name: str, counts: Mapping[str, int], accepted: Collection[str]) -> bool:
    other_counts = [count for other, count in counts.items() if other != name]
    return counts[name] <= MAX_TYPO_COUNT and (bool(accepted) or counts[name] < min(other_counts, default=0))


def _get_stem(name: str) -> str | float:
    """Return what two spellings of one class share: its value if it is a number, and else its letters."""
    value = parse_number(name)
    if abs(value) < 2**53:
        return value
    stem = re.sub(r"(?<=[^\W\d])[ _-](?=[^\W\d])", "", name.casefold()).strip(".,;:?'\"`") or name
    return stem.removesuffix("s") if len(stem) > 3 and not stem.endswith("ss") else stem


def _is_typo(name: str, other: str) -> bool:
    """Return whether one word differs, and only by accents, by one letter, or, if it is long, by two inner ones."""
    if abs(len(name) - len(other)) > 1 or (CODE.fullmatch(name) and CODE.fullmatch(other)):
        return False
    words = _split_words(name)
    other_words = _split_words(other)
    differing = [pair for pair in zip(words, other_words, strict=False) if pair[0] != pair[1]]
    if len(words) != len(other_words) or len(differing) != 1:
        return False
    word, other_word = differing[0]
    if any(map(str.isdigit, word)) and any(map(str.isdigit, other_word)):
        return False
    if len(word) >= 3 and _remove_accents(word) == _remove_accents(other_word):
        return True
    has_same_ends = word[:2] == other_word[:2] and word[-1] == other_word[-1]
    if len(other_word) >= 9 and has_same_ends and SequenceMatcher(None, word, other_word).ratio() >= 0.8:
        return True
    start = next((index for index, letter in enumerate(word) if letter != other_word[index : index + 1]), len(word))
    tail = word[start:]
    other_tail = other_word[start:]
    if len(word) != len(other_word):
        return len(other_word) >= 3 and (tail[1:] == other_tail or tail == other_tail[1:])
    is_swap = tail[1::-1] + tail[2:] == other_tail
    return (is_swap and len(word) >= 3) or (tail[1:] == other_tail[1:] and len(word) >= 4)


@lru_cache(maxsize=2 * MAX_CLASSES)
def _split_words(name: str) -> list[str]:
    return WORD.findall(name.casefold())


def _remove_accents(word: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))
