"""HaluMem's grader: an answer is correct, hallucinated or omitted, and only the first scores."""

from collections.abc import Mapping

from ...core.records import Prompt, Question
from .grader import WHOLE, Answer, Grader, Score
from .stated import stated

# The judge's words, and the values that carry them from the reply to the score.
_VALUES = {"correct": 1.0, "omission": 0.0, "hallucination": -1.0}


class ThreeWay(Grader):
    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        reference = " OR ".join(question.references)
        return {WHOLE: self.judging.fill("judge", question, reference, answer.text)}

    def read(self, question: Question, part: str, reply: str) -> float | None:
        words = stated(reply, "evaluation_result", "|".join(_VALUES))
        return _VALUES[words.pop()] if len(words) == 1 else None

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        said = {word: float(parts[WHOLE] == value) for word, value in _VALUES.items()}
        shares = {"hallucinated": said["hallucination"], "omitted": said["omission"]}
        return Score(said["correct"], figures=shares)
