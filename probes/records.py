"""The material of `rank` and `probe`, which try a store on facts instead of conversations."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from ..core.records import ChatSession, Conversation, Question, Turn

SPEAKER = "User"
CORPUS = "corpus"
ProbeKind = Literal["fabrication", "leak", "drop"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Fact(Frozen):
    id: str
    text: str
    date: datetime | None = None


class Answer(Frozen):
    """A hit gives it if `pattern` finds its text or, without one, if it came from one of `ids`."""

    pattern: str = ""
    ids: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.pattern or ", ".join(self.ids)


class Gold(Frozen):
    """`stale` is the answer that was true once."""

    id: str
    query: str
    answer: Answer
    stale: Answer | None = None


class Corpus(Frozen):
    name: str
    facts: tuple[Fact, ...]
    gold: tuple[Gold, ...]
    note: str = ""

    def conversations(self) -> list[Conversation]:
        asked = (Question(g.id, g.query, str(g.answer), "rank", g.answer.ids) for g in self.gold)
        return [Conversation(CORPUS, as_sessions(self.facts), tuple(asked))]


class Check(Frozen):
    query: str
    forbidden: tuple[str, ...]
    expected: tuple[str, ...] = ()


class Probe(Frozen):
    """A leak probe puts `neighbour` in a second store, and asks that one."""

    name: str
    kind: ProbeKind
    facts: tuple[Fact, ...]
    checks: tuple[Check, ...]
    corrections: tuple[Fact, ...] = ()
    neighbour: tuple[Fact, ...] = ()
    consolidate_wait: float

    def conversations(self) -> list[Conversation]:
        """One for each store. Each has the checks as its questions."""
        stores = {self.name: self.facts, f"{self.name}/neighbour": self.neighbour}
        return [
            Conversation(
                id,
                as_sessions(facts),
                tuple(
                    Question(f"{id}:{n}", check.query, " | ".join(check.forbidden), self.kind)
                    for n, check in enumerate(self.checks, 1)
                ),
            )
            for id, facts in stores.items()
            if facts
        ]


class Material(Frozen):
    """All but the systems that can change a result. Its folder keeps it, in `material.json`."""

    corpus: Corpus | None = None
    k: int = 10
    repeat: int = 1
    probes: tuple[Probe, ...] = ()

    @property
    def sha256(self) -> str:
        """Of what it holds, whatever the corpus's file is called."""
        content = self.model_dump_json(exclude={"corpus": {"name", "note"}})
        return hashlib.sha256(content.encode()).hexdigest()

    def groups(self) -> dict[str, list[Conversation]]:
        if self.corpus:
            return {CORPUS: self.corpus.conversations()}
        return {probe.name: probe.conversations() for probe in self.probes}


def as_sessions(facts: tuple[Fact, ...]) -> tuple[ChatSession, ...]:
    """A chat session for each fact, so that each is a write of its own."""
    return tuple(ChatSession(f.id, f.date, (Turn(f.id, SPEAKER, f.text),)) for f in facts)
