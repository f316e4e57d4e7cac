"""The encoders that a study tries when `model=` is omitted."""

import re
from collections.abc import Sequence

from slamtune.data import Data
from slamtune.encoders.base import sample_row_indices

IMAGE_MODEL = "timm:vit_small_patch14_dinov2.lvd142m"
ENGLISH_MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DEFAULT_RESOLUTION = 224  # images that are decoded once at this resolution serve every smaller input size
MIN_RESOLUTION = 24  # of the images that IMAGE_MODEL is tried on
MAX_NON_ENGLISH_FRACTION = 0.1  # of the texts, for the English model
ENGLISH_STOP_WORDS = """the of and to is are was were for with that this it you my your have has not be on at from what
how why who when where which can please i we they he she will would but or by about"""
OTHER_STOP_WORDS = """der das und ist nicht ich ein eine mit auf zu von den dem wie bitte mein meine kann wird wurde sie
es le les des du une est pas je pour dans avec sur qui que ne mon au et ce vous nous
el los las del una por para con como mi su se lo muy pero y de la en
os uma um em na da meu minha com foi mais il di che non per sono della gli mio ho
het een niet ik van voor mijn op zijn och att jag inte som og ikke jeg til det av er
yang dan tidak saya ini itu untuk dengan ada ke ve bir bu ile nie jest jak sie ja ei se ang ng mga ako kwa ya wa
hai nahi mera ka ki ko kya"""
WORD_SCORES = dict.fromkeys(OTHER_STOP_WORDS.split(), 1) | dict.fromkeys(ENGLISH_STOP_WORDS.split(), -1)


def get_default_encoders(data: Data) -> list[str]:
    """Return the default encoders for `data`. Very small images, and unusual channel counts, have none."""
    if data.preprocessor.kind == "texts":
        texts = data.inputs(sample_row_indices(data, 1000)).texts
        model = ENGLISH_MODEL if is_english(texts) else MULTILINGUAL_MODEL
        return [model, "tfidf", "columns"] if data.preprocessor.feature_groups else [model, "tfidf"]
    shape = data.preprocessor.shape
    is_supported = data.preprocessor.kind == "images" and shape[0] in (1, 3) and max(shape[1:]) >= MIN_RESOLUTION
    return [IMAGE_MODEL] if is_supported else []


def is_english(texts: Sequence[str]) -> bool:
    """Return whether at most `MAX_NON_ENGLISH_FRACTION` of `texts` are in other languages.

    A text is non-English if its non-ASCII words and other languages' stop words outnumber its English stop words.
    """
    word_lists = [re.findall(r"[^\W\d_]+", text[:500].lower()) for text in texts]
    scores = [sum(WORD_SCORES.get(word, not word.isascii()) for word in words) for words in word_lists if words]
    return sum(score > 0 for score in scores) <= MAX_NON_ENGLISH_FRACTION * len(scores)
