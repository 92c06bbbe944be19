"""A drafted question: where it is sought, reading it, and the checks that need no model."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ..core.context import one_line
from ..core.digest import digest
from ..core.reasoning import without_reasoning
from ..core.records import Conversation
from ..core.text import storable
from ..core.words import terms, words
from ..scoring.metrics import same_answer
from .passages import Line, Passage, Passages, find_quote

Category = Literal["single_hop", "multi_hop", "temporal", "knowledge_update", "adversarial"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
# These kinds need more than one place in the history.
ACROSS_PASSAGES = ("multi_hop", "knowledge_update")
# Why a draft is rejected, in the order of the checks.
REASONS = {
    "no_reply": "the writer refused the prompt, or did not finish its reply",
    "unreadable": "the writer's reply was not a question in the form asked for",
    "no_question": "the writer found nothing of this kind to ask",
    "invented_quote": "its evidence is not quoted from the log",
    "wrong_kind": "its evidence is not that of its kind of question",
    "leaked_answer": "the question holds its answer",
    "copied_wording": "the question is in its evidence's own words",
    "duplicate": "it repeats another question",
    "unsupported": "the evidence alone did not lead to the answer",
    "guessable": "the answer was reached without the history",
    "stale": "a later turn changes the answer",
    "ambiguous": "an earlier turn gives another answer",
    "answerable": "the history answers a question that was to have no answer",
    "unchecked": "a check gave no clear result",
}
LONGEST_TEXT = 500
MOST_QUOTES = 8
# A question is copied if it shares this many words in a row with its evidence, or this share of
# its content words. A question of very few content words can't avoid them.
COPIED_RUN = 6
COPIED_SHARE = 0.8
FEWEST_TERMS = 4
# The share of their content words that two questions have in common if they are one.
DUPLICATE_SHARE = 0.8


@dataclass(frozen=True)
class Slot:
    """A question that is wanted, from the stretch `number` of a history cut into `of`."""

    number: int
    of: int
    category: Category

    def focus(self, passages: Passages, attempt: int) -> Passage:
        # Steps of the golden ratio land far from all the earlier ones, however many there are.
        within = (0.5 + 0.618 * attempt) % 1
        return passages.short[int((self.number + within) / self.of * len(passages.short))]


def slots_of(conversation: Conversation, user: str, questions: int) -> list[Slot]:
    """The kinds take turns along the history, and each user's start with another one.

    `user` is the id in the log. The conversation's may be a stand-in, which differs by output.
    """
    sessions = conversation.sessions
    impossible = {
        "multi_hop": len(sessions) < 2,
        "temporal": not any(session.date for session in sessions),
        "knowledge_update": sum(len(session.turns) for session in sessions) < 2,
    }
    kinds, first = [each for each in CATEGORIES if not impossible.get(each)], int(digest(user), 16)
    return [Slot(n, questions, kinds[(first + n) % len(kinds)]) for n in range(questions)]


@dataclass(eq=False)
class Draft:
    """`reason` is a key of `REASONS` once it is rejected, and `detail` what the check found."""

    category: Category
    question: str = ""
    answer: str = ""
    quotes: list[str] = field(default_factory=list)
    evidence: list[Line] = field(default_factory=list)
    # The id of the turn with the old state of a fact that changed, if that is known.
    superseded: tuple[str, ...] = ()
    reason: str | None = None
    detail: str = ""
    # The line that gives another answer.
    change: Line | None = None

    @property
    def answerable(self) -> bool:
        return self.category != "adversarial"

    def reject(self, reason: str, detail: str = "") -> None:
        """The first reason stands."""
        if self.reason is None:
            self.reason, self.detail = reason, detail[:LONGEST_TEXT]


def read_draft(category: Category, reply: str, shown: Sequence[Line], names: set[str]) -> Draft:
    """The draft in a writer's reply about the lines `shown`. `names` are the speakers' terms."""
    draft, written = Draft(category), json_in(reply)
    if "question" in written and not written["question"]:
        draft.reject("no_question")
    quotes = written.get("quotes")
    draft.quotes = [*map(_text, quotes if isinstance(quotes, list) else [quotes] * bool(quotes))]
    draft.question, answer = _text(written.get("question")), _text(written.get("answer"))
    draft.answer = answer if draft.answerable else ""
    lengths = [len(draft.question), len(answer) if draft.answerable else 1]
    if not all(0 < each <= LONGEST_TEXT for each in lengths) or draft.quotes[MOST_QUOTES:]:
        draft.reject("unreadable", reply)
    for quote in () if draft.reason else draft.quotes or [""]:
        if found := find_quote(quote, shown):
            draft.evidence = sorted({*draft.evidence, found[0]})
        else:
            draft.reject("invented_quote", quote or "no quote was given")
    if not draft.reason:
        _check_kind(draft)
    if draft.answerable:
        _check_wording(draft, names)
    return draft


def reject_duplicate(draft: Draft, others: Sequence[Draft]) -> None:
    """The same words, or the same answer from the same turn."""
    own = set(terms(draft.question))
    for other in others:
        theirs = set(terms(other.question))
        alike = own and len(own & theirs) >= DUPLICATE_SHARE * len(own | theirs)
        same_turn = not set(draft.evidence).isdisjoint(other.evidence)
        same_fact = draft.answer and same_turn and same_answer(draft.answer, other.answer)
        if alike or same_fact or words(draft.question) == words(other.question):
            draft.reject("duplicate", other.question)


def _text(value: object) -> str:
    if isinstance(value, list):
        value = ", ".join(_text(each) for each in value if not isinstance(each, list))
    plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return one_line(storable(str(value))) if plain else ""


def _check_kind(draft: Draft) -> None:
    if draft.category == "multi_hop" and len({line.session for line in draft.evidence}) < 2:
        draft.reject("wrong_kind", "its evidence is of one session")
    if draft.category == "knowledge_update":
        # The old fact shows that there was a change, but a system that finds it has found nothing.
        current = [line for line in draft.evidence if line.turn_id == draft.evidence[-1].turn_id]
        if current == draft.evidence:
            draft.reject("wrong_kind", "its quotes are not both the old fact and the new")
        # Of several earlier turns, one may already give the new state, or only the background.
        earlier = {line.turn_id for line in draft.evidence if line not in current}
        draft.evidence, draft.superseded = current, tuple(earlier) if len(earlier) == 1 else ()


def _check_wording(draft: Draft, names: set[str]) -> None:
    asked, answer = set(terms(draft.question)), set(terms(draft.answer))
    if words(draft.answer).split()[:1] in (["yes"], ["no"]) and len(answer - asked) <= 1:
        draft.reject("guessable", "it is answered by yes or no")
    if words(draft.answer) in words(draft.question) or (answer and answer <= asked):
        draft.reject("leaked_answer")
    spoken = " ".join(line.text for line in draft.evidence)
    own, source = words(draft.question).split(), words(spoken)
    # In a script without spaces each character counts as a word, and a word has about two.
    length = COPIED_RUN * (2 if len(own) > 2 * len(draft.question.split()) else 1)
    runs = (" ".join(own[at : at + length]) for at in range(len(own) - length + 1))
    if run := next((run for run in runs if f" {run} " in source), None):
        draft.reject("copied_wording", run)
    asked -= names
    shared = asked.intersection(terms(spoken))
    if len(asked) >= FEWEST_TERMS and len(shared) >= COPIED_SHARE * len(asked):
        draft.reject("copied_wording", f"{len(shared)} of its {len(asked)} content words")


def json_in(reply: str) -> dict[str, Any]:
    """The first object in a reply, or an empty one. A code fence or a sentence may be around it."""
    text = without_reasoning(reply)
    with suppress(ValueError, RecursionError):
        found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0]
        return found
    return {}
