"""The reader that needs no model: it quotes the sentence that best matches the question."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import chain
from string import ascii_lowercase

from ..core.context import MONTHS, spell_date
from ..core.words import terms
from .metrics import DECLINE

MOST_WORDS = 25
MOST_CHARACTERS = 200
# Longer lines get a small cache of their own, which bounds the caches in bytes too.
LONG_LINE = 4000

_LINE = re.compile(
    rf"(?:\[(\d\d?) ({'|'.join(MONTHS)}) (\d{{1,4}})(?: \d\d:\d\d)?\] ?)?(?:[^:.!?]{{1,40}}: )?(.*)"
)
_SENTENCE_END = re.compile(r"(?<=[.!?।؟])\s+|(?<=[。！？])")
_ASKS_WHEN = re.compile(
    r"\W*(?:when|(?:(?:on|in) )?(?:what|which) (?:date|day|month|year))\b", re.IGNORECASE
)
_RELATIVE = re.compile(r"\b(?:yesterday|tomorrow|last (?:night|week|month|year))\b", re.IGNORECASE)


def extract(question: str, context: str) -> str:
    """A sentence of the best line, or its date if the question asks when.

    A line scores the question's terms that it holds, each weighted by its rarity in the context.
    Ties go to the earlier line, which the system ranked higher. It declines only an empty context.
    """
    lines, held = _lines(context)
    if not lines:
        return DECLINE
    wanted = frozenset(terms(question))
    matches = list(map(wanted.intersection, held))
    frequency = Counter(chain.from_iterable(matches))
    weights = {term: math.log(1 + len(lines) / count) for term, count in frequency.items()}
    # fsum, because the order of a set differs between processes and a plain sum would show it.
    best = max(dict.fromkeys(matches), key=lambda match: math.fsum(map(weights.__getitem__, match)))
    line = lines[matches.index(best)]

    parts = _LINE.match(line)
    assert parts, "every part of the pattern is optional"
    day, month, year, text = parts.groups()
    sentence = max(
        filter(str.strip, _SENTENCE_END.split(text)),
        key=lambda sentence: (
            not sentence.endswith("?"),
            len(wanted.intersection(terms(sentence))),
        ),
        default=line,
    )
    if day and _ASKS_WHEN.match(question):
        try:
            return _date_meant(sentence, datetime(int(year), MONTHS.index(month) + 1, int(day)))
        except (ValueError, OverflowError):
            return f"{day} {month} {year}"
    return " ".join(sentence.split()[:MOST_WORDS])[:MOST_CHARACTERS]


def choose(choices: Sequence[str], context: str) -> str:
    """The letter of the choice with the largest share of its own terms in the context.

    A choice's own terms are those that not all the choices have. Ties go to the first.
    """
    held: frozenset[str] = frozenset().union(*_lines(context)[1])
    offered = [frozenset(terms(choice)) for choice in choices]
    own = [each - frozenset.intersection(*offered) for each in offered]
    shares = [len(each & held) / (len(each) or 1) for each in own[: len(ascii_lowercase)]]
    return f"({ascii_lowercase[shares.index(max(shares))]})"


def _date_meant(sentence: str, spoken: datetime) -> str:
    relative = _RELATIVE.search(sentence)
    match relative and relative[0].lower():
        case "yesterday" | "last night":
            return spell_date(spoken - timedelta(days=1))
        case "tomorrow":
            return spell_date(spoken + timedelta(days=1))
        case "last week":
            return f"The week before {spell_date(spoken)}"
        case "last month":
            return spell_date(spoken.replace(day=1) - timedelta(days=1)).partition(" ")[2]
        case "last year":
            return str(spoken.year - 1)
    return spell_date(spoken)


@lru_cache(maxsize=1)
def _lines(context: str) -> tuple[list[str], list[frozenset[str]]]:
    """Each line, and its terms. Questions in a row often share a context."""
    lines = [line for line in context.split("\n") if line and not line.isspace()]
    return lines, [_terms(line) if len(line) < LONG_LINE else _long_terms(line) for line in lines]


def _distinct_terms(line: str) -> frozenset[str]:
    return frozenset(terms(line))


_terms = lru_cache(maxsize=8192)(_distinct_terms)
_long_terms = lru_cache(maxsize=64)(_distinct_terms)
