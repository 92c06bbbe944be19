"""What a grader is given, what it must do, and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import ClassVar, Protocol

from ...core.records import Prompt, Question

# The part of a grader that makes only one call.
WHOLE = ""
# What graders may give beside a score, as `Score.figures`. Each is a plain SQL name.
FIGURES = ("rubric_mean", "hallucinated", "omitted")
UNREADABLE = "the reply holds no clear verdict"


@dataclass(frozen=True)
class Answer:
    """What is graded. `metrics` are the values of the formulas, by name."""

    text: str
    metrics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Score:
    """A value from 0 to 1, the values that it was made of, and `figures` to show beside it."""

    value: float
    parts: Mapping[str, float] = field(default_factory=dict)
    figures: Mapping[str, float] = field(default_factory=dict)


class Judging(Protocol):
    """The judge's prompt and labels under the trial's protocol."""

    def judge_prompt(self, question: Question, prediction: str) -> Prompt | None: ...

    def fill(self, name: str, question: Question, reference: str, prediction: str) -> Prompt: ...

    def read_verdict(self, question: Question, reply: str) -> bool | None: ...


class Grader:
    """Gives the judge's requests for an answer, by part, and turns the replies into a score.

    The harness makes the calls, journals them, and asks again for a part that has no value.
    """

    needs_judge: ClassVar[bool] = True

    def __init__(self, name: str, judging: Judging) -> None:
        self.name, self.judging = name, judging

    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        return {}

    def read(self, question: Question, part: str, reply: str) -> float | None:
        """The value of one part. None if the reply gives no clear one."""
        return None

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        """Called once every part has a value. By default, their mean."""
        return Score(fmean(parts.values()), parts)

    def likely_answer(self, question: Question) -> Answer:
        """For a plan: a tiny answer that takes about as many calls as a real one."""
        return Answer("")
