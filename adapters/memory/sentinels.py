"""The facts of a round trip. Their answers are made up afresh, so none can be guessed."""

import secrets
from dataclasses import dataclass
from datetime import datetime

from ...core.records import ChatSession, Memory, Turn
from ...core.spec import IngestUnit, Roles
from .kit.splitting import batches

SPEAKER, LISTENER = "Nadia", "Piet"
EARLIER, LATER = datetime(2021, 3, 9, 10, 30), datetime(2021, 6, 17, 18, 5)
ASKED = datetime(2021, 7, 1, 9, 0)


@dataclass(frozen=True)
class Sentinel:
    turn: Turn
    date: datetime
    question: str
    answer: str

    def among(self, memories: list[Memory]) -> list[Memory]:
        return [memory for memory in memories if self.answer.lower() in memory.text.lower()]


def three_facts() -> list[Sentinel]:
    return [
        _fact("D1:1", EARLIER, "I adopted a tortoise named {}.", "What is Nadia's tortoise named?"),
        _fact("D1:3", EARLIER, "I work at a bakery called {}.", "At which bakery does Nadia work?"),
        _fact(
            "D2:1", LATER, "My sister moved to the town of {}.", "Where has Nadia's sister moved?"
        ),
    ]


def decoy() -> Sentinel:
    return _fact("D1:1", EARLIER, "I own a sailboat named {}.", "What is Nadia's sailboat named?")


def sessions(facts: list[Sentinel], roles: Roles, unit: IngestUnit) -> list[ChatSession]:
    """The user states each fact and gets a reply, cut up as the harness would."""
    made = []
    for day, date in enumerate(dict.fromkeys(fact.date for fact in facts), 1):
        turns: list[Turn] = []
        for fact in (fact for fact in facts if fact.date == date):
            reply = (f"D{day}:{len(turns) + 2}", LISTENER, "That is good to hear.")
            turns += [fact.turn, Turn(*reply, "user" if roles == "all-user" else "assistant")]
        for part, run in enumerate(batches(turns, {"turn": 1, "pair": 2}.get(unit)), 1):
            made.append(ChatSession(f"S{day}-{part}", date, tuple(run)))
    return made


def _fact(turn_id: str, date: datetime, statement: str, question: str) -> Sentinel:
    # Pronounceable, so that a model which rewrites the fact keeps it as a name.
    name = "".join(map(secrets.choice, ["bdfgklmnprstvz", "aeiou"] * 4)).capitalize()
    return Sentinel(Turn(turn_id, SPEAKER, statement.format(name)), date, question, name)
