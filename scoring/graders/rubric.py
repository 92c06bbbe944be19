"""The grader that asks the judge about each item of a rubric, and takes their mean."""

from collections.abc import Mapping
from statistics import fmean

from ...core.records import Prompt, Question
from .grader import Answer, Grader, Score
from .stated import stated


class Rubric(Grader):
    """An item is worth 0, 0.5 or 1. A question without a rubric has its reference as one item."""

    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        return {
            part: self.judging.fill("judge", question, item, answer.text)
            for part, item in items_of(question).items()
        }

    def read(self, question: Question, part: str, reply: str) -> float | None:
        values = set(map(float, stated(reply, "score", r"\d+(?:\.\d+)?|\.\d+")))
        return values.pop() if len(values) == 1 and max(values) <= 1 else None

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        items = {part: parts[part] for part in items_of(question)}
        mean = fmean(items.values())
        return Score(mean, items, {"rubric_mean": mean})


def items_of(question: Question) -> dict[str, str]:
    """By the name of their part."""
    items = question.rubric or (question.reference,)
    return {f"item {number}": item for number, item in enumerate(items, 1)}
