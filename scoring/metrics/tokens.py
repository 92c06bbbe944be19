"""LoCoMo's normalisation of an answer, extended to scripts that it cannot split."""

import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import regex

from ...core.language.words import UNSPACED

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = regex.compile(r"\b(?:a|an|the|and)\b")
_NOT_LATIN = regex.compile(r"(?V1)[[\p{L}--\p{Latin}]\u3001-\u303f\uff01-\uff65]")
_PIECE = regex.compile(rf"(?V1)[[{UNSPACED}]--\p{{P}}]\p{{M}}*|[^{UNSPACED}\p{{P}}]+")


@lru_cache(maxsize=4096)
def tokens(text: str) -> tuple[str, ...]:
    """Lower-cased words, without ASCII punctuation and without a, an, the and "and".

    A word in another script than Latin also loses its other punctuation, and unspaced scripts
    give a token per character. Latin text is treated exactly as the official scorer treats it.
    """
    words = _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()
    if text.isascii():
        return tuple(words)
    return tuple(
        piece
        for word in words
        for piece in (_PIECE.findall(word) if _NOT_LATIN.search(word) else [word])
    )


def count_shared(first: Sequence[str], second: Sequence[str]) -> int:
    """The size of the intersection of two multisets."""
    if set(first).isdisjoint(second):
        return 0
    return (Counter(first) & Counter(second)).total()
