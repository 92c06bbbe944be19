"""Histories made from a seed, in which facts change over time, with exact ground truth.

A person's ledger of dated events is drawn first. The chat is rendered from it, and every answer and
marked turn is computed from it. Filler from the same grammar then brings the history to its length.
It is always the same stream, so a longer history holds all of a shorter one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from ..core.context import count_tokens, render, spell_date
from ..core.errors import InputError
from ..core.records import AnswerType, Memory
from ..core.text import bundled
from ..data.datasets.own_format import SYNTHESIZED_NOTE
from ..scoring.metrics import DECLINE
from .saving import write_json

T = TypeVar("T")
Fields = dict[str, Any]
GRAMMAR: Fields = bundled("generating/synthesis.yaml")
# The ledger alone takes up to the first. The second is what one record of a dataset can hold.
FEWEST_TOKENS, MOST_TOKENS = 5_000, 10_000_000
START, DAYS = datetime(2025, 1, 1), 360
EXCHANGES_IN_A_SESSION = 7
# What befalls each of a person's facts. The one that is left over is never mentioned.
STORIES = (*["changed"] * 5, *["corrected", "withdrawn"] * 2, "changed back", "stated")
# The share of filler in which the user tells of a plan of their own. The rest is about others.
OWN_PLANS = 0.25
# What the user tells of others. A kind that is here twice comes twice as often.
NEWS = ("stated", "changed", "changed", "corrected", "withdrawn", "joined", "left", "spent")
_USER = {"I": "I", "my": "my", "me": "me"}
_PRONOUNS = {
    "she": {"I": "she", "my": "her", "me": "her"},
    "he": {"I": "he", "my": "his", "me": "him"},
}


def synthesize(path: Path, seed: int, people: int, lengths: Sequence[int]) -> int:
    """Write a conversation for each person at each length. Returns their number."""
    if path.suffix.lower() not in (".json", ".jsonl"):
        raise InputError(f"{path}: the dataset is written as .jsonl or .json. Name such a file.")
    if not all(FEWEST_TOKENS <= length <= MOST_TOKENS for length in lengths):
        raise InputError(f"--tokens takes a length from {FEWEST_TOKENS:,} to {MOST_TOKENS:,}.")
    persons = (_Person(seed, f"person-{number}") for number in range(1, people + 1))
    write_json(path, (each.conversation(n) for each in persons for n in sorted(set(lengths))))
    return people * len(set(lengths))


@dataclass(frozen=True)
class _Event:
    """A line of the ledger: the turn in which the user gives a value."""

    turn: str
    date: datetime
    value: str


class _Person:
    """One person's ledger, questions and chat. The chat grows with each `conversation`."""

    def __init__(self, seed: int, name: str) -> None:
        self._seed, self._name = seed, name
        # Python promises the same numbers on every version only for `random()`.
        self._random = Random(f"{seed} {name}").random
        self._sessions: dict[datetime, list[tuple[float, list[Fields]]]] = defaultdict(list)
        self._tokens = 0
        self._questions: list[Fields] = []
        # The ledger takes its values out of these, so filler never has one of the user's.
        names = map("".join, product(GRAMMAR["beginnings"], GRAMMAR["endings"]))
        self._names, self._numbers = self._shuffled(names), self._shuffled(range(3000, 4000))
        never_said, *facts = self._shuffled(GRAMMAR["facts"])
        self._ask("never_said", self._pick(never_said["asked"]), DECLINE, "abstention")
        for fact, story in zip(facts, STORIES, strict=True):
            self._tell_fact(fact, story)
        for group in GRAMMAR["groups"]:
            self._tell_group(group)
        for expense in GRAMMAR["expenses"]:
            self._tell_expense(expense)
        self._places = self._places_for_filler()

    def conversation(self, length: int) -> Fields:
        """The record of the history at `length` tokens, which is no less than at the last call."""
        while self._tokens < length:
            self._say(next(self._places), self._filler())
        name, sessions = f"{self._name}-{length}", []
        for date, exchanges in sorted(self._sessions.items()):
            turns = [turn for _, pair in sorted(exchanges, key=lambda e: e[0]) for turn in pair]
            sessions.append({"id": _session_id(date), "date": date.isoformat(), "turns": turns})
        return {
            "id": name,
            "note": SYNTHESIZED_NOTE,
            "synthesis_seed": self._seed,
            "person": self._name,
            "history_length": length,
            "sessions": sessions,
            "questions": [{"id": f"{name}:{n}"} | each for n, each in enumerate(self._questions)],
        }

    # The ledger, and the questions that follow from it

    def _tell_fact(self, fact: Fields, story: str) -> None:
        values = self._numbers if fact.get("numeric") else self._names
        kind: AnswerType = "number" if fact.get("numeric") else "name"
        changes = {"changed": self._pick((2, 3, 4)), "changed back": 2, "stated": 0}.get(story, 1)
        told = [str(values.pop()) for _ in range(changes + 1)]
        told[-1] = told[0] if story == "changed back" else told[-1]
        wordings = [fact["stated"], *[GRAMMAR["any_fact"].get(story, fact["changed"])] * changes]
        events = self._events(fact, wordings, told)
        asked, first, last = self._pick(fact["asked"]), events[0], events[-1]
        if story == "withdrawn":
            self._ask("withdrawn", asked, DECLINE, "abstention", [last], forgotten=[first])
            return
        outdated = [event for event in events if event.value != last.value]
        self._ask("current_value", asked, last.value, kind, [last], outdated)
        if not story.startswith("changed"):
            return
        at = self._pick(range(changes))
        day = events[at].date + (events[at + 1].date - events[at].date) / 2
        about = self._pick(("past", "past", "count", "date"))
        text = GRAMMAR["any_fact"][about].format(
            wh="Who" if fact.get("person") else "What", noun=fact["noun"], date=_spelt(day)
        )
        if about == "past":
            self._ask("past_value", text, events[at].value, kind, [events[at]])
        elif about == "count":
            self._ask("change_count", text, str(changes), "number", events)
        else:
            self._ask("change_date", text, _spelt(last.date), "date", [last])

    def _tell_group(self, group: Fields) -> None:
        """Three join, one of them leaves, and a fourth joins."""
        names, gone = [self._names.pop() for _ in range(4)], self._pick(range(3))
        joined, left = (GRAMMAR["any_group"][name] for name in ("joined", "left"))
        told = [*names[:3], names[gone], names[3]]
        events = self._events(group, [joined, joined, joined, left, joined], told)
        members = [event for event in events if event.value != names[gone]]
        answer = ", ".join(event.value for event in members)
        self._ask("current_set", self._pick(group["asked"]), answer, "set", members)

    def _tell_expense(self, expense: Fields) -> None:
        amounts = self._shuffled(range(11, 100))[: self._pick((4, 5, 6))]
        wordings = [GRAMMAR["any_expense"]["spent"]] * len(amounts)
        events = self._events(expense, wordings, list(map(str, amounts)))
        self._ask("sum", self._pick(expense["asked"]), str(sum(amounts)), "number", events)

    def _events(self, about: Fields, wordings: list[list[str]], values: list[str]) -> list[_Event]:
        """Have the user give the values in order, at least five days apart."""
        days = sorted(self._shuffled(range(self._pick(range(5)), DAYS, 5))[: len(values)])
        events = []
        for day, templates, value in zip(days, wordings, values, strict=True):
            date = self._new_session(day)
            turn = self._say(date, _filled(self._pick(templates), about["noun"], value))
            events.append(_Event(turn, date, value))
        return events

    def _ask(
        self,
        category: str,
        text: str,
        answer: str,
        graded_as: AnswerType,
        evidence: Sequence[_Event] = (),
        superseded: Sequence[_Event] = (),
        forgotten: Sequence[_Event] = (),
    ) -> None:
        question = {
            "category": category,
            "question": text,
            "answer": answer,
            "graded_as": graded_as,
            "date": (START + timedelta(DAYS + 5)).isoformat(),
            "evidence": [event.turn for event in evidence],
            "superseded": [event.turn for event in superseded],
            "forgotten": [event.turn for event in forgotten],
            "outdated_values": [event.value for event in (*superseded, *forgotten)],
        }
        self._questions.append({name: value for name, value in question.items() if value})

    # The chat

    def _filler(self) -> str:
        """Someone else's fact, or a plan or a question that changes nothing."""
        about = self._pick([*GRAMMAR["facts"], *GRAMMAR["groups"], *GRAMMAR["expenses"]])
        values: Sequence[object] = self._numbers if about.get("numeric") else self._names
        if about in GRAMMAR["expenses"]:
            said, values = GRAMMAR["any_expense"], range(11, 100)
        elif about in GRAMMAR["groups"]:
            said = GRAMMAR["any_group"]
        else:
            said = about | GRAMMAR["any_fact"]
        value = str(self._pick(values))
        if self._random() < OWN_PLANS:
            return _filled(self._pick(said["planned"]), about["noun"], value)
        templates = said[self._pick([kind for kind in NEWS if kind in said])]
        return _filled(self._pick(templates), about["noun"], value, self._pick(GRAMMAR["others"]))

    def _places_for_filler(self) -> Iterator[datetime]:
        """The ledger's chat sessions are filled up first, so that their size does not mark them."""
        yield from list(self._sessions) * (EXCHANGES_IN_A_SESSION - 1)
        while True:
            yield from [self._new_session(self._pick(range(DAYS)))] * EXCHANGES_IN_A_SESSION

    def _new_session(self, day: int) -> datetime:
        """A minute of that day, from 6:00 on, at which no other chat session begins."""
        while True:
            date = START + timedelta(day, minutes=self._pick(range(6 * 60, 24 * 60)))
            if date not in self._sessions:
                return date

    def _say(self, date: datetime, sentence: str) -> str:
        """Put the user's turn and a reply somewhere in a chat session. Returns the first's id."""
        parts = self._pick(GRAMMAR["openings"]), sentence, self._pick(GRAMMAR["closings"])
        texts = {"user": " ".join(filter(None, parts)), "assistant": self._pick(GRAMMAR["replies"])}
        place = self._random()
        name = f"{_session_id(date)}-{int(place * 36**6):010}"
        pair = [{"id": name + role[0], "role": role, "text": text} for role, text in texts.items()]
        self._sessions[date].append((place, pair))
        lines = (render(Memory(text, (), date, role)) + "\n" for role, text in texts.items())
        self._tokens += count_tokens("".join(lines))
        return f"{name}u"

    def _pick(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def _shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())


def _filled(template: str, noun: str, value: str, other: Sequence[str] | None = None) -> str:
    """A template's sentence about the user, or about another, who is named the first time."""
    words = _USER
    if other:
        words = _PRONOUNS[other[1]]
        name = f"my {other[0]}"
        template = re.sub(r"{(I|my|me)}", lambda m: name + "'s" * (m[1] == "my"), template, count=1)
    text: str = template.format(noun=noun, v=value, **words)
    return text[0].upper() + text[1:]


def _session_id(date: datetime) -> str:
    return f"{date:%m%d%H%M}"


def _spelt(day: datetime) -> str:
    return spell_date(day.replace(hour=0, minute=0))
