"""Judging what would reach the reader: who said a fact, when, and how much of a budget is used."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from ....core.language.context import fit, render
from ....core.records import Memory
from .findings import Verdict
from .sentinels import ASKED, FIRST, SECOND, SPEAKERS, Sentinel

# About half of the long conversation.
BUDGET = 512
# The share of it that counts as filled.
FILLED = 0.75
# Dates are naive, and a store's clock may be in any time zone.
SLACK = timedelta(days=1)
BOTH_SPEAKERS = 'If it serves one user, give it stores = "per-speaker", or roles = "all-user".'

# For each fact that was asked for, the memories that hold its answer.
Recalled = Mapping[Sentinel, Sequence[Memory]]


def speakers(recalled: Recalled, sees_memories: bool) -> Verdict:
    """Losing a speaker, or taking one for the other, is a fault. Naming neither is a handicap."""
    warnings = []
    for speaker, other in (SPEAKERS, SPEAKERS[::-1]):
        said = [memories for fact, memories in recalled.items() if fact.turn.speaker == speaker]
        texts = [" ".join(map(render, memories)).lower() for memories in said if memories]
        if not texts:
            place = "first" if speaker == FIRST else "second"
            return Verdict(
                "FAIL", f"nothing that the {place} speaker said is found. {BOTH_SPEAKERS}"
            )
        if len(texts) < len(said):
            warnings.append(f"only {len(texts)} of {speaker}'s {len(said)} facts are found")
        if sees_memories and not any(speaker.lower() in text for text in texts):
            if all(other.lower() in text for text in texts):
                mixed = f"what {speaker} said comes back as {other}'s"
                return Verdict("PARTIAL", f'{mixed}. Give it stores = "per-speaker".')
            warnings.append("its memories do not name their speaker, so the reader has to guess")
    return Verdict("PASS", f"both {FIRST} and {SECOND} are recalled", tuple(warnings))


def dates(recalled: Recalled) -> Verdict:
    found = {fact: memories for fact, memories in recalled.items() if memories}
    dated = [(fact, m.date) for fact, memories in found.items() for m in memories if m.date]
    if late := [date for _, date in dated if date.year > ASKED.year]:
        return Verdict("PARTIAL", f"a fact from {ASKED.year} came back dated {late[0].date()}")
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
        return Verdict("PASS", "no fact is dated today", tuple(warnings))
    return Verdict("PASS", "the conversation's dates reach the reader")


def date_in(answer: str) -> Verdict:
    """`answer` is a system's own, to the DATE_QUESTION."""
    if str(ASKED.year) in answer:
        return Verdict("PASS", "it can say when a fact was told")
    given = f"asked when a fact from {ASKED.year} was told, it answered {answer[:100]!r}"
    if str(datetime.now().year) in answer:
        return Verdict("PARTIAL", given)
    return Verdict(
        "PASS", "no fact is dated today", (f"{given}, so questions about time will suffer",)
    )


def budget(results: Recalled, broad: list[Memory], held: list[Memory] | None) -> Verdict:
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
    return Verdict("PASS", f"{reach}, and a broad question fills {tokens}", tuple(warnings))
