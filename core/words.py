"""The content words of a text, in any script, for search and word overlap."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

import regex

# The body of a character class: scripts that put no space between words. Korean has spaces,
# but glues particles to its words, so it is split in the same way.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
STOP_WORDS = frozenset(
    """
    a about after again all also am an and any are as at be because been before being both but by
    can could d did do does doing during each for from had has have having he her here hers herself
    him himself his how i if in into is it its itself just ll m me more most my myself no nor not
    of off on once only or other our ours ourselves out over own re s same she should so some such
    t than that the their theirs them themselves then there these they this those through to too
    until up us ve very was we were what when where which while who whom whose why will with would
    you your yours yourself
    """.split()  # noqa: SIM905
)

_ASCII_WORD = re.compile(r"[a-z0-9]+(?:(?<=n)'t)?")
# Marks count as letters: without them a Hindi or Thai word falls apart at every vowel.
_WORD = regex.compile(
    rf"(?V1)([[{UNSPACED}]--\p{{P}}]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+(?:(?<=n)'t)?)"
)
_WORD_OR_CHARACTER = regex.compile(rf"(?V1)[{UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+")


def words(text: str) -> str:
    """The words of a text with a space on each side, whatever their case and punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return f" {' '.join(_WORD_OR_CHARACTER.findall(folded))} "


def terms(text: str) -> list[str]:
    """Case-folded stems without English stop words. Unspaced scripts give character bigrams."""
    if text.isascii():
        return list(filter(None, map(_term, _ASCII_WORD.findall(text.lower()))))
    found: list[str] = []
    folded = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    for run, word in _WORD.findall(folded):
        if run:
            found += [run[start : start + 2] for start in range(max(1, len(run) - 1))]
        elif term := _term(word):
            found.append(term)
    return found


@lru_cache(maxsize=2**17)
def _term(word: str) -> str:
    return "" if word in STOP_WORDS or word.endswith("n't") else stem(word)


@lru_cache(maxsize=2**17)
def stem(word: str) -> str:
    """NLTK's Porter stem in its default mode, which the official LoCoMo F1 depends on."""
    # The algorithm is quadratic in a word's length, and nothing this long is a word.
    return _porter()(word) if len(word) <= 200 else word.lower()


@cache
def _porter() -> Callable[[str], str]:
    """The stemmer. It keeps no state, so threads may share it."""
    # NLTK takes a second to import, so it waits for the first word.
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer().stem  # type: ignore[no-any-return]
