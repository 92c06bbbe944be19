"""The metrics that need no model. A new one is a file, and a line in `METRICS`."""

from collections.abc import Callable
from dataclasses import replace

from ...core.records import Question
from .bleu1 import bleu1
from .exact import exact
from .f1 import f1
from .refusal import declines

METRICS: dict[str, Callable[[Question, str], float]] = {
    "f1": f1,
    "exact": exact,
    "bleu1": bleu1,
}


def measure(question: Question, prediction: str) -> dict[str, float]:
    """Every metric, against the accepted answer that suits it best.

    An unanswerable question has no reference, so all of them follow the phrase rule.
    """
    if question.unanswerable:
        return dict.fromkeys(METRICS, float(declines(prediction)))
    accepted = [question, *(replace(question, reference=text) for text in question.alternatives)]
    return {
        name: max(metric(each, prediction) for each in accepted) for name, metric in METRICS.items()
    }
