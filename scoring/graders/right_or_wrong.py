"""The grader that asks the judge once whether to accept an answer, with the protocol's prompt."""

from collections.abc import Mapping

from ...core.records import Prompt, Question
from .grader import WHOLE, Answer, Grader, Score


class RightOrWrong(Grader):
    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        prompt = self.judging.judge_prompt(question, answer.text)
        return {WHOLE: prompt} if prompt else {}

    def read(self, question: Question, part: str, reply: str) -> float | None:
        accepted = self.judging.read_verdict(question, reply)
        return None if accepted is None else float(accepted)

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        return Score(parts[WHOLE])
