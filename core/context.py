"""Turning a system's memories into the reader's context, within the budget."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from .records import ChatSession, Memory

CHARACTERS_PER_TOKEN = 4
# Spelled out because strftime follows the machine's locale.
MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)


@dataclass(frozen=True, slots=True)
class Context:
    """`text` has a line per memory. `whole` are the memories that were not cut."""

    text: str
    whole: tuple[Memory, ...]
    delivered: int


def count_tokens(text: str) -> int:
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def one_line(text: str) -> str:
    return " ".join(text.split())


def spell_date(date: datetime) -> str:
    day = f"{date.day} {MONTHS[date.month - 1]} {date.year}"
    return f"{day} {date.hour:02}:{date.minute:02}" if date.hour or date.minute else day


@lru_cache(maxsize=8192)
def render(memory: Memory) -> str:
    """The line that the reader sees: `[8 May 2023 13:56] Speaker: text`."""
    date = f"[{spell_date(memory.date)}] " if memory.date else ""
    named = not memory.speaker or memory.text.startswith(f"{memory.speaker}:")
    return one_line(date + (memory.text if named else f"{memory.speaker}: {memory.text}"))


def fit(memories: Iterable[Memory], budget: int | None) -> Context:
    """Keep memories in rank order until the budget is spent; cut the first that overflows."""
    room = None if budget is None else budget * CHARACTERS_PER_TOKEN
    lines: list[str] = []
    whole: list[Memory] = []
    for memory in memories:
        line = render(memory)
        if room is not None:
            if len(line) > room:
                lines += [line[:room]] if room > 0 else []
                break
            room -= len(line) + 1
        lines.append(line)
        whole.append(memory)
    return Context("\n".join(lines), tuple(whole), len(lines))


def as_memories(sessions: Iterable[ChatSession]) -> list[Memory]:
    """Every turn as a memory, word for word."""
    return [
        Memory(turn.text, (turn.id,), session.date, turn.speaker)
        for session in sessions
        for turn in session.turns
    ]
