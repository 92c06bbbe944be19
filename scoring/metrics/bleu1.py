"""BLEU-1 (Papineni et al., 2002)."""

import math

from ...core.records import Question
from .tokens import count_shared, tokens


def bleu1(question: Question, prediction: str) -> float:
    """Clipped unigram precision times the brevity penalty, without stemming or smoothing."""
    given, wanted = tokens(prediction), tokens(question.reference)
    shared = count_shared(given, wanted)
    if not shared:
        return 0.0
    return shared / len(given) * math.exp(min(0.0, 1 - len(wanted) / len(given)))
