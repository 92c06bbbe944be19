"""Exact match."""

from ...core.records import Question
from .tokens import tokens


def exact(question: Question, prediction: str) -> float:
    """1 if prediction and reference are the same tokens in the same order, without stemming."""
    reference = question.reference
    if wanted := tokens(reference):
        return float(tokens(prediction) == wanted)
    # Normalising leaves nothing of a reference such as "A", and an empty answer is not that.
    given = prediction.strip().lower()
    return float(bool(given) and given == reference.strip().lower())
