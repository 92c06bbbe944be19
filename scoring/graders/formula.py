"""The grader that needs no judge: one of the metrics, such as F1."""

from collections.abc import Mapping

from ...core.records import Question
from .grader import Answer, Grader, Score


class Formula(Grader):
    needs_judge = False

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        return Score(answer.metrics[self.name])
