"""The official LoCoMo F1 (Maharana et al., 2024)."""

import re

from ...core.language.words import stem
from ...core.records import Question
from .tokens import count_shared, tokens

_COMMA = re.compile("[,，、،]")


def f1(question: Question, prediction: str) -> float:
    """The harmonic mean of precision and recall over multisets of stemmed tokens.

    Where the reference is a list, both sides are split on commas, each part of the reference
    takes its best F1 against any part of the prediction, and those are averaged.
    """
    reference = question.reference
    if not question.is_list:
        return _f1(_stems(prediction), _stems(reference))
    given = [_stems(part) for part in _COMMA.split(prediction)]
    wanted = [_stems(part) for part in _COMMA.split(reference)]
    return sum(max(_f1(part, item) for part in given) for item in wanted) / len(wanted)


def _stems(text: str) -> list[str]:
    return list(map(stem, tokens(text)))


def _f1(given: list[str], wanted: list[str]) -> float:
    shared = count_shared(given, wanted)
    return 2 * shared / (len(given) + len(wanted)) if shared else 0.0
