"""The conversations of a conformance check, and judging what a system recalls of their facts.

The answers are made up afresh, so that none can be guessed. What is judged is what would reach the
reader: who said a fact, when, and how much of a budget is used.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

import yaml

from ...core.context import fit, render
from ...core.records import ChatSession, Conversation, Memory, Turn

_SCRIPTS = Path(__file__).parents[2] / "data" / "check_talks.yaml"
SPEAKERS = FIRST, SECOND = "Nadia", "Piet"
ASKED = datetime(2021, 7, 1, 9, 0)
# Every turn of the long conversation bears on it, so even a keyword search can fill a budget.
BROAD_QUESTION = "What have Nadia and Piet done in the garden?"
BROAD_WORD = "garden"
# For a system that answers by itself. The short conversation has this on its first day.
DATE_QUESTION = "In which month and year did Nadia say that she had adopted a tortoise?"

# About half of the long conversation.
BUDGET = 512
# The share of it that counts as filled.
FILLED = 0.75
# Dates are naive, and a store's clock may be in any time zone.
SLACK = timedelta(days=1)
BOTH_SPEAKERS = 'If it serves one user, give it stores = "per-speaker", or roles = "all-user".'

CheckStatus = Literal["PASS", "PARTIAL", "FAIL"]


@dataclass(frozen=True)
class PlantedFact:
    """A turn that holds a made-up name, and the question that asks for it."""

    turn: Turn
    date: datetime
    question: str
    answer: str

    def among(self, memories: Collection[Memory]) -> list[Memory]:
        return [memory for memory in memories if self.answer.lower() in memory.text.lower()]


@dataclass(frozen=True)
class Talk:
    """A conversation between two people, and the facts in it that can be asked for."""

    conversation: Conversation
    facts: list[PlantedFact]


def make_talk(which: Literal["short", "long"]) -> Talk:
    """The short one has three facts from each speaker and nothing else, so that a fact not found is
    a fact lost. The long one has four facts among so many turns that a budget has to choose."""
    script = yaml.safe_load(_SCRIPTS.read_bytes())[which]
    sessions, facts = [], []
    for day, (date, lines) in enumerate(script.items(), 1):
        turns = []
        for at, (text, *questions) in enumerate(lines):
            name = _made_up_name()
            turns.append(Turn(f"D{day}:{at + 1}", SPEAKERS[at % 2], text.format(name)))
            facts += [PlantedFact(turns[-1], date, question, name) for question in questions]
        sessions.append(ChatSession(f"D{day}", date, tuple(turns)))
    return Talk(Conversation("check", tuple(sessions), ()), facts)


def _made_up_name() -> str:
    # Pronounceable, so that a model which rewrites the fact keeps it as a name.
    return "".join(map(secrets.choice, ["bdfgklmnprstvz", "aeiou"] * 4)).capitalize()


@dataclass(frozen=True)
class StepResult:
    """What one step found. A warning names something that will cost score in a trial."""

    status: CheckStatus
    detail: str
    warnings: tuple[str, ...] = ()


# For each fact that was asked for, the memories that hold its answer.
Recalled = Mapping[PlantedFact, Sequence[Memory]]


def judge_speakers(recalled: Recalled, sees_memories: bool) -> StepResult:
    """Losing a speaker, or taking one for the other, is a fault. Naming neither is a handicap."""
    warnings = []
    for speaker, other in (SPEAKERS, SPEAKERS[::-1]):
        said = [memories for fact, memories in recalled.items() if fact.turn.speaker == speaker]
        texts = [" ".join(map(render, memories)).lower() for memories in said if memories]
        if not texts:
            place = "first" if speaker == FIRST else "second"
            return StepResult(
                "FAIL", f"nothing that the {place} speaker said is found. {BOTH_SPEAKERS}"
            )
        if len(texts) < len(said):
            warnings.append(f"only {len(texts)} of {speaker}'s {len(said)} facts are found")
        if sees_memories and not any(speaker.lower() in text for text in texts):
            if all(other.lower() in text for text in texts):
                mixed = f"what {speaker} said comes back as {other}'s"
                return StepResult("PARTIAL", f'{mixed}. Give it stores = "per-speaker".')
            warnings.append("its memories do not name their speaker, so the reader has to guess")
    return StepResult("PASS", f"both {FIRST} and {SECOND} are recalled", tuple(warnings))


def judge_dates(recalled: Recalled) -> StepResult:
    found = {fact: memories for fact, memories in recalled.items() if memories}
    dated = [(fact, m.date) for fact, memories in found.items() for m in memories if m.date]
    if late := [date for _, date in dated if date.year > ASKED.year]:
        return StepResult("PARTIAL", f"a fact from {ASKED.year} came back dated {late[0].date()}")
    warnings = []
    for fact in found:
        given = [date for each, date in dated if each == fact]
        if given and all(abs(date - fact.date) > SLACK for date in given):
            warnings = [f"a fact from {fact.date.date()} came back dated {given[0].date()}"]
    year = str(ASKED.year)
    undated = sum(not any(year in render(m) for m in memories) for memories in found.values())
    if undated:
        without = f"{undated} of {len(found)} facts came back without their date"
        warnings.append(f"{without}, so questions about time will suffer")
    if warnings:
        return StepResult("PASS", "no fact is dated today", tuple(warnings))
    return StepResult("PASS", "the conversation's dates reach the reader")


def judge_date_in(answer: str) -> StepResult:
    """`answer` is a system's own, to the DATE_QUESTION."""
    if str(ASKED.year) in answer:
        return StepResult("PASS", "it can say when a fact was told")
    given = f"asked when a fact from {ASKED.year} was told, it answered {answer[:100]!r}"
    if str(datetime.now().year) in answer:
        return StepResult("PARTIAL", given)
    return StepResult(
        "PASS", "no fact is dated today", (f"{given}, so questions about time will suffer",)
    )


def judge_budget(results: Recalled, broad: list[Memory], held: list[Memory] | None) -> StepResult:
    """`results` are whole, by fact. `broad` answers a question on which every turn bears."""
    chosen = sum(fact.answer.lower() in fit(r, BUDGET).text.lower() for fact, r in results.items())
    tokens = fit(broad, BUDGET).tokens
    reach = f"{chosen} of {len(results)} facts reach the reader within {BUDGET} tokens"
    warnings = []
    if chosen < len(results):
        warnings.append(f"only {reach}. Return the best matches first.")
    # A system that keeps little has no more to give.
    if tokens < FILLED * (BUDGET if held is None else fit(held, BUDGET).tokens):
        warnings.append(
            f"a broad question filled {tokens} of {BUDGET} tokens. Pass Query.limit or "
            "Query.budget on to the system, if it takes either."
        )
    return StepResult("PASS", f"{reach}, and a broad question fills {tokens}", tuple(warnings))
