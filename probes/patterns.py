"""A user's regular expressions, which ignore case and can't hang a trial."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile

import regex

from .records import Answer, Fact

SECONDS = 1.0
# Compiling spells counted repeats out, and has no timeout.
LONGEST = 100_000
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\{(\d{1,12})|.", re.DOTALL)
# Editors and models write these for the plain ones, unseen. A match keeps its position.
_PLAIN = str.maketrans("\xa0\u202f\u2009\u2011‘’“”", "   -''\"\"")


class BadPattern(Exception):
    """The pattern is malformed or too slow. It becomes an error row."""


def matches(pattern: str, text: str) -> Iterator[tuple[int, int]]:
    """Where each match starts and ends."""
    try:
        for match in compiled(pattern).finditer(text.translate(_PLAIN), timeout=SECONDS):
            yield match.span()
    except (TimeoutError, MemoryError):
        raise BadPattern(f"the pattern {pattern!r:.80} took over {SECONDS:g} s") from None


def finds(pattern: str, text: str) -> bool:
    return next(matches(pattern, text), None) is not None


def facts_giving(answer: Answer, facts: Sequence[Fact]) -> tuple[str, ...]:
    """Their ids. A bad pattern gives none."""
    if not answer.pattern:
        return answer.ids
    deadline, found = time.monotonic() + SECONDS, []
    with suppress(BadPattern):
        for fact in takewhile(lambda _: time.monotonic() < deadline, facts):
            found += [fact.id] if finds(answer.pattern, fact.text) else []
    return tuple(found)


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> regex.Pattern[str]:
    if _spelt_out(pattern) > LONGEST:
        raise BadPattern(f"the pattern {pattern!r:.80} repeats too much")
    try:
        return regex.compile(pattern.translate(_PLAIN), regex.IGNORECASE)
    except (regex.error, RecursionError, ValueError, OverflowError, LookupError) as error:
        raise BadPattern(f"the pattern {pattern!r:.80} is malformed: {error}") from None


def _spelt_out(pattern: str) -> int:
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token[1]:
            groups[-1] += last * max(int(token[1]) - 1, 0)
        else:
            last = 1
            groups[-1] += 1
    return sum(groups)
