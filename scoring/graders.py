"""Graders: what turns an answer into a score, by a formula or by calls to a judge.

A new one is a subclass of `Grader`, and a line in `GRADERS`.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import fmean
from string import ascii_lowercase
from typing import ClassVar, NamedTuple, Protocol

from ..core.errors import InputError
from ..core.records import Prompt, Question
from .judge_replies import YES_NO, field_values, read_verdict
from .metrics import METRICS, fama, pairs_in_order, tau_norm
from .typed_answers import chosen_letter, is_right, passes_letter_rule, what_is_read

# The part of a grader that makes only one call.
WHOLE = ""
# What graders may give beside a score, as `Score.figures`. Each is a plain SQL name.
FIGURES = ("rubric_mean", "hallucinated", "omitted", "fama")
UNREADABLE = "the reply holds no clear verdict"
# What a judge said, by part. A part without a reply has an empty one.
Replies = Mapping[str, str]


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


class Reason(NamedTuple):
    """A line of the account of a score: what was weighed, what came of it, and the judge's words.

    `value`, from 0 to 1, says how good the outcome is, if it is either.
    """

    subject: str
    outcome: str = ""
    value: float | None = None
    why: str = ""


class Judging(Protocol):
    """The judge's prompt and labels under the trial's protocol."""

    # Whether a choice is read by PersonaMem's own rule.
    has_letter_rule: bool

    def judge_prompt(self, question: Question, prediction: str) -> Prompt | None: ...

    def fill(self, name: str, question: Question, reference: str, prediction: str) -> Prompt: ...

    def read_verdict(self, question: Question, reply: str) -> bool | None: ...


class Grader:
    """Gives the judge's requests for an answer, by part, and turns the replies into a score.

    The harness makes the calls, journals them, and asks again for a part that has no value.
    """

    # Follows a score, and says what it is. It may hold the grader's {name}.
    rule: ClassVar[str] = "by {name}"
    needs_judge: ClassVar[bool] = True
    # Whether a panel votes on each part, and not on the score.
    votes_by_part: ClassVar[bool] = False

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

    def explain(self, question: Question, answer: Answer, replies: Replies) -> Iterable[Reason]:
        """How a score is shown. Without any reason, the judge's reply is shown as it is."""
        return ()

    def likely_answer(self, question: Question) -> Answer:
        """For a plan: a tiny answer that takes about as many calls as a real one."""
        return Answer("")


class Formula(Grader):
    """Takes one of the metrics, such as F1, as the score."""

    rule = "by {name}, which compares the answer's words with the reference's"
    needs_judge = False

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        return Score(answer.metrics[self.name])

    def explain(self, question: Question, answer: Answer, replies: Replies) -> Iterable[Reason]:
        if question.unanswerable:
            yield Reason('Only "no information available" or "not mentioned" counts as declining.')


class Typed(Grader):
    """Compares an answer with the reference as a name, a number, a date or a set."""

    rule = "by whether it gives the reference's values and no others"
    needs_judge = False

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        return Score(float(is_right(question, answer.text)))

    def explain(self, question: Question, answer: Answer, replies: Replies) -> Iterable[Reason]:
        return map(Reason, what_is_read(question, answer.text))


class RightOrWrong(Grader):
    """Asks the judge once whether to accept the answer, with the protocol's prompt."""

    rule = "from the judge"

    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        prompt = self.judging.judge_prompt(question, answer.text)
        return {WHOLE: prompt} if prompt else {}

    def read(self, question: Question, part: str, reply: str) -> float | None:
        accepted = self.judging.read_verdict(question, reply)
        return None if accepted is None else float(accepted)

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        return Score(parts[WHOLE])


class Rubric(Grader):
    """Asks the judge about each item of a rubric, and takes their mean.

    An item is worth 0, 0.5 or 1. A question without a rubric has its reference as one item.
    """

    rule = "the mean of the rubric's items, as the judge scored them"

    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        return {
            part: self.judging.fill("judge", question, item, answer.text)
            for part, item in _rubric_items(question).items()
        }

    def read(self, question: Question, part: str, reply: str) -> float | None:
        values = set(map(float, field_values(reply, "score", r"\d+(?:\.\d+)?|\.\d+")))
        return values.pop() if len(values) == 1 and max(values) <= 1 else None

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        items = {part: parts[part] for part in _rubric_items(question)}
        mean = fmean(items.values())
        return Score(mean, items, {"rubric_mean": mean})

    def explain(self, question: Question, answer: Answer, replies: Replies) -> Iterable[Reason]:
        for part, item in _rubric_items(question).items():
            value = self.read(question, part, replies[part])
            yield Reason(item, "?" if value is None else f"{value:g}", value, _why(replies[part]))


def _why(reply: str) -> str:
    """The reason in a judge's JSON, or else its whole reply."""
    with suppress(ValueError, StopIteration, RecursionError):
        fields = json.loads(reply[reply.index("{") : reply.rindex("}") + 1], strict=False)
        return str(next(fields[key] for key in fields if re.match("reason|explan", key.lower())))
    return reply


def _rubric_items(question: Question) -> dict[str, str]:
    """The items of a question's rubric, by the name of their part."""
    items = question.rubric or (question.reference,)
    return {f"item {number}": item for number, item in enumerate(items, 1)}


_LIST_ITEM = re.compile(r"^[\s*#]*(?:\d+[.):]|[-*•])[\s*].*", re.MULTILINE)
_BETWEEN_CLAUSES = re.compile(
    r"[,;:.!?](?:\s|$)|[，；。、→]|[-=]>|\s\(?\d+\)\s|\b(?:and|then|before|followed by)\b"
)
# "Before B, A" names the later event first, and so does "B after A".
_BEFORE = re.compile(r"(?:^|(?<=[.!?] ))Before (?!th(?:at|is),)([^,.;]+), ([^,.;]+)")


def _clauses(line: str) -> list[str]:
    """The clauses of a line that say something, in the order in which they say it happened."""
    mentioned = _BETWEEN_CLAUSES.split(_BEFORE.sub(r"\2, \1", line))
    happened = (clause for each in mentioned for clause in reversed(each.split(" after ")))
    return [clause for clause in happened if any(map(str.isalpha, clause))]


class EventOrder(Rubric):
    """Grades the order of events, whatever the layout, with the rubric's mean beside it.

    Each piece of the answer stands for the first unused rubric item that it matches. The judge is
    asked about every pair at once, so that no call has to wait for another's reply.
    """

    rule = "the share of the pairs of events that the answer has in the right order"

    def lines(self, question: Question, answer: Answer) -> dict[str, list[str]]:
        """The lines to match, each with its clauses. A list with a line for each event has none."""
        if len(listed := _LIST_ITEM.findall(answer.text)) >= len(_rubric_items(question)):
            return {line: [] for line in listed}
        said = {line: _clauses(line) for line in answer.text.split("\n")}
        return {line: clauses if clauses[1:] else [] for line, clauses in said.items()}

    def value(self, question: Question, answer: Answer, take: Callable[[str], str | None]) -> float:
        """`take` gives the item that a piece stands for, and uses it up."""
        given: list[str | None] = []
        for line, clauses in self.lines(question, answer).items():
            given += list(filter(None, map(take, dict.fromkeys(clauses)))) or [take(line)]
        return pairs_in_order(list(_rubric_items(question)), list(filter(None, given)))

    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        pairs = {
            f"{name}, {part}": self.judging.fill("same_event", question, item, piece)
            for piece, name in self._names(question, answer).items()
            for part, item in _rubric_items(question).items()
        }
        return {**super().requests(question, answer), **pairs}

    def read(self, question: Question, part: str, reply: str) -> float | None:
        if part in _rubric_items(question):
            return super().read(question, part, reply)
        same = read_verdict(reply, YES_NO)
        return None if same is None else float(same)

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        value, _ = self._matched(question, answer, parts.__getitem__)
        return replace(super().score(question, answer, parts), value=value)

    def explain(self, question: Question, answer: Answer, replies: Replies) -> Iterable[Reason]:
        _, pieces = self._matched(question, answer, lambda p: self.read(question, p, replies[p]))
        places = {part: place for place, part in enumerate(pieces, 1)}
        yield Reason("The events in their right order, each with its place in the answer:")
        for part, item in _rubric_items(question).items():
            if part in pieces:
                yield Reason(item, f"place {places[part]}", why=f'Matched to "{pieces[part]}"')
            else:
                yield Reason(item, "missing", 0)
        yield Reason("Beside the score, the same events as the items of a rubric:")
        yield from super().explain(question, answer, replies)

    def _matched(
        self, question: Question, answer: Answer, is_same: Callable[[str], object]
    ) -> tuple[float, dict[str, str]]:
        """The value, and the piece that stands for each item that was found, in the order given."""
        names, pieces = self._names(question, answer), dict[str, str]()

        def take(piece: str) -> str | None:
            for part in _rubric_items(question):
                if part not in pieces and piece in names and is_same(f"{names[piece]}, {part}"):
                    pieces[part] = piece
                    return part
            return None

        return self.value(question, answer, take), pieces

    def likely_answer(self, question: Question) -> Answer:
        return Answer("\n".join(_rubric_items(question)))

    def _names(self, question: Question, answer: Answer) -> dict[str, str]:
        """The distinct pieces that say something, each with a name."""
        lines = self.lines(question, answer)
        pieces = dict.fromkeys(filter(str.strip, chain(lines, *lines.values())))
        return {piece: f"line {number}" for number, piece in enumerate(pieces, 1)}


class TauNorm(EventOrder):
    """BEAM's own grader for the order of events: Kendall's tau over all lines, blank ones too."""

    rule = "by Kendall's tau between the events and all the answer's lines, blank ones too"

    def lines(self, question: Question, answer: Answer) -> dict[str, list[str]]:
        return {line: [] for line in answer.text.split("\n")}

    def value(self, question: Question, answer: Answer, take: Callable[[str], str | None]) -> float:
        items = _rubric_items(question)
        given = [items.get(take(line) or "", line) for line in answer.text.split("\n")]
        return tau_norm(list(items.values()), given)


class Choice(Grader):
    """Multiple choice: right if the choice that the answer makes is the right one."""

    rule = "for the choice that was made"
    needs_judge = False

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        return Score(float(_right_letter(question) in self._chosen(question, answer)))

    def explain(self, question: Question, answer: Answer, replies: Replies) -> Iterable[Reason]:
        right, chosen = _right_letter(question), self._chosen(question, answer)
        if not chosen:
            yield Reason("The answer makes no single choice.")
        for letter, choice in zip(ascii_lowercase, question.choices, strict=False):
            marks = ", ".join(["chosen"] * (letter in chosen) + ["right"] * (letter == right))
            yield Reason(f"({letter}) {choice}", marks, float(letter == right) if marks else None)

    def _chosen(self, question: Question, answer: Answer) -> list[str]:
        if not self.judging.has_letter_rule:
            return list(chosen_letter(question.choices, answer.text) or "")
        letters = ascii_lowercase[: len(question.choices)]
        return [each for each in letters if passes_letter_rule(question.choices, answer.text, each)]


def _right_letter(question: Question) -> str:
    for letter, choice in zip(ascii_lowercase, question.choices, strict=False):
        if question.reference in (choice, f"({letter}) {choice}"):
            return letter
    raise InputError(
        f'The question "{question.id}" has no choice that is its answer, so "choice" cannot score '
        "it. Choose another protocol or metric."
    )


# The judge's words, and the values that carry them from the reply to the score.
_THREE_WAY_VALUES = {"correct": 1.0, "omission": 0.0, "hallucination": -1.0}


class ThreeWay(Grader):
    """HaluMem's grader: an answer is correct, hallucinated or omitted. Only the first scores."""

    rule = "from the judge"

    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        reference = " OR ".join(question.references)
        return {WHOLE: self.judging.fill("judge", question, reference, answer.text)}

    def read(self, question: Question, part: str, reply: str) -> float | None:
        words = field_values(reply, "evaluation_result", "|".join(_THREE_WAY_VALUES))
        return _THREE_WAY_VALUES[words.pop()] if len(words) == 1 else None

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        said = {word: float(parts[WHOLE] == value) for word, value in _THREE_WAY_VALUES.items()}
        shares = {"hallucinated": said["hallucination"], "omitted": said["omission"]}
        return Score(said["correct"], figures=shares)

    def explain(self, question: Question, answer: Answer, replies: Replies) -> Iterable[Reason]:
        value = self.read(question, WHOLE, replies[WHOLE])
        word = next((word for word, each in _THREE_WAY_VALUES.items() if each == value), "?")
        yield Reason("", word, float(word == "correct"), _why(replies[WHOLE]))


class Fama(Grader):
    """Memora's grader: the judge answers yes or no to each check, and a part is 1 if it passes."""

    rule = "by FAMA: the share of presence checks passed, less a penalty for forgetting checks"
    votes_by_part = True

    def requests(self, question: Question, answer: Answer) -> Mapping[str, Prompt]:
        presence, forgetting = self._checks(question)
        return {
            part: self.judging.fill("judge", question, check, answer.text)
            for part, check in presence + forgetting
        }

    def read(self, question: Question, part: str, reply: str) -> float | None:
        said = field_values(reply, "answer", "yes|no")
        passes = "yes" if part.startswith("presence") else "no"
        return float(passes in said) if len(said) == 1 else None

    def score(self, question: Question, answer: Answer, parts: Mapping[str, float]) -> Score:
        value = fama(*([parts[part] for part, _ in kind] for kind in self._checks(question)))
        return Score(value, parts, {"fama": value})

    def explain(self, question: Question, answer: Answer, replies: Replies) -> Iterable[Reason]:
        for part, check in dict(chain(*self._checks(question))).items():
            value = self.read(question, part, replies[part])
            outcome = "?" if value is None else "passed" if value else "failed"
            kind = "Presence, to be yes" if "presence" in part else "Forgetting, to be no"
            yield Reason(f"{kind}: {check}", outcome, value, _why(replies[part]))

    def _checks(self, question: Question) -> list[list[tuple[str, str]]]:
        """Each kind's checks with their parts. One that is listed twice has one part."""
        if not question.rubric:
            raise InputError(
                f'The question "{question.id}" has no checks, so "fama" cannot score it. '
                "Choose another protocol or metric."
            )
        kinds = {"presence": question.rubric, "forgetting": question.forgetting_checks}
        return [
            [(f"{kind} {checks.index(check) + 1}", check) for check in checks]
            for kind, checks in kinds.items()
        ]


GRADERS: dict[str, type[Grader]] = {
    **dict.fromkeys(METRICS, Formula),
    "judge": RightOrWrong,
    "refusal_judge": RightOrWrong,
    "rubric": Rubric,
    "event_order": EventOrder,
    "tau_norm": TauNorm,
    "choice": Choice,
    "typed": Typed,
    "three_way": ThreeWay,
    "fama": Fama,
}
