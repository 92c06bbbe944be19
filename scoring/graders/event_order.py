"""BEAM's grader for the order of events: Kendall's tau, with the rubric's mean beside it."""

from collections.abc import Mapping
from dataclasses import replace

from ...core.records import Prompt, Question
from ..metrics.tau import tau_norm
from .grader import Answer, Score
from .rubric import Rubric, items_of
from .verdict import YES_NO, read_verdict


class EventOrder(Rubric):
    """Each line of the answer stands for the first unused rubric item that it matches.

    The judge is asked about every pair at once, so that no call has to wait for another's reply.
    """

    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        pairs = {
            f"{name}, {part}": self.judging.fill("same_event", question, item, line)
            for line, name in _named_lines(answer).items()
            for part, item in items_of(question).items()
        }
        return {**super().requests(question, answer), **pairs}

    def read(self, question: Question, part: str, reply: str) -> float | None:
        if part in items_of(question):
            return super().read(question, part, reply)
        same = read_verdict(reply, YES_NO)
        return None if same is None else float(same)

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        unused, names, given = items_of(question), _named_lines(answer), []
        for line in answer.text.split("\n"):
            same = (part for part in unused if line in names and parts[f"{names[line]}, {part}"])
            given.append(unused.pop(part) if (part := next(same, None)) else line)
        value = tau_norm(list(items_of(question).values()), given)
        return replace(super().score(question, answer, parts), value=value)

    def likely_answer(self, question: Question) -> Answer:
        return Answer("\n".join(items_of(question)))


def _named_lines(answer: Answer) -> dict[str, str]:
    """The distinct lines that say something, each with a name."""
    lines = dict.fromkeys(filter(str.strip, answer.text.split("\n")))
    return {line: f"line {number}" for number, line in enumerate(lines, 1)}
