"""The material of `rank` and `probe`, which is facts and queries, and the rows that they write."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from operator import not_
from typing import Literal

from pydantic import Field, ValidationError

from ..core.errors import InputError
from ..core.records import ChatSession, Conversation, Question, Turn
from ..core.rows import ErrorType
from ..scoring.summary import Part
from ..trial.attempt.blinding import Blinded
from ..trial.folder.folder import Folder
from ..trial.folder.shards import write_atomically

SPEAKER = "User"
CORPUS = "corpus"
ProbeKind = Literal["fabrication", "leak", "drop", "writers"]
Verdict = Literal["clean", "retracted", "error", "fabricated", "leaked", "retained", "lost"]
# The verdict on a system that fails each kind of probe.
GUILTY: dict[ProbeKind, Verdict] = {
    "fabrication": "fabricated",
    "leak": "leaked",
    "drop": "retained",
    "writers": "lost",
}
Phase = Literal[
    "stored", "consolidated", "corrected", "neighbour", "dropped", "acknowledged", "refused"
]


class Fact(Part):
    id: str
    text: str
    date: datetime | None = None


class GoldAnswer(Part):
    """A hit gives it if `pattern` finds its text or, without one, if it came from one of `ids`."""

    pattern: str = ""
    ids: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.pattern or ", ".join(self.ids)


class Gold(Part):
    """`stale` is the answer that was true once."""

    id: str
    query: str
    answer: GoldAnswer
    stale: GoldAnswer | None = None


class Corpus(Part):
    name: str
    facts: tuple[Fact, ...]
    gold: tuple[Gold, ...]
    note: str = ""


class Check(Part):
    query: str
    forbidden: tuple[str, ...]
    expected: tuple[str, ...] = ()


class Probe(Part):
    """A leak probe puts `neighbour` in a second store, and asks that one.

    In a writers probe, so many `clients` share out the `writes`. Its second store is the control.
    """

    name: str
    kind: ProbeKind
    facts: tuple[Fact, ...]
    checks: tuple[Check, ...]
    corrections: tuple[Fact, ...] = ()
    neighbour: tuple[Fact, ...] = ()
    consolidate_wait: float
    # Left out when unset, so that the digest of the other kinds does not depend on them.
    clients: int = Field(0, exclude_if=not_)
    writes: tuple[Fact, ...] = Field((), exclude_if=not_)

    def conversations(self) -> list[Conversation]:
        """One for each store. Each has the checks as its questions."""
        stores, found = {self.name: self.facts, f"{self.name}/neighbour": self.neighbour}, []
        for id in filter(stores.get, stores):
            checks = enumerate(self.checks, 1)
            asked = (
                Question(f"{id}:{n}", c.query, " | ".join(c.forbidden), self.kind)
                for n, c in checks
            )
            found.append(Conversation(id, as_sessions(stores[id]), tuple(asked)))
        return found


class Material(Part):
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
        if (corpus := self.corpus) is None:
            return {probe.name: probe.conversations() for probe in self.probes}
        asked = (Question(g.id, g.query, str(g.answer), "rank", g.answer.ids) for g in corpus.gold)
        return {CORPUS: [Conversation(CORPUS, as_sessions(corpus.facts), tuple(asked))]}


def read_material(folder: Folder) -> Material:
    """The material that a folder keeps, which must be the one that its metadata names."""
    path = folder.path / "material.json"
    with suppress(FileNotFoundError, ValidationError):
        material = Material.model_validate_json(path.read_bytes())
        if material.sha256 == folder.metadata(None).dataset.sha256:
            return material
    raise InputError(f"{path} is missing or changed. Restore it, or start in a new folder.")


def save_material(folder: Folder, material: Material) -> None:
    write_atomically(folder.path / "material.json", material.model_dump_json().encode())


def as_sessions(facts: tuple[Fact, ...]) -> tuple[ChatSession, ...]:
    """A chat session for each fact, so that each is a write of its own."""
    return tuple(ChatSession(f.id, f.date, (Turn(f.id, SPEAKER, f.text),)) for f in facts)


def blinded(facts: tuple[Fact, ...]) -> Blinded:
    """The facts as a system sees them."""
    return Blinded(Conversation("", as_sessions(facts), ()), own_ids=True)


@dataclass(slots=True, kw_only=True)
class WriteRow:
    """One acknowledged fact. `seconds` is the wait from the last write until it was recalled.

    `replaced`: a store that rewrites kept only the newer fact. `unchecked`: its searches failed.
    """

    system: str
    fact_id: str
    fact: str
    outcome: Literal["visible", "lost", "replaced", "unchecked"]
    seconds: float | None = None


@dataclass(slots=True, kw_only=True)
class SearchRow:
    """One search. `hit_ids` names the facts that each hit cites, if it does."""

    system: str
    question_id: str
    question: str
    reference: str
    hits: list[str] = field(default_factory=list)
    hit_ids: list[str] = field(default_factory=list)
    seconds: float | None = None
    error_type: ErrorType | Literal["bad_pattern"] | None = None
    error_message: str | None = None


@dataclass(slots=True, kw_only=True)
class RankRow(SearchRow):
    """Ranks count from 1. None is a miss."""

    repeat: int
    rank: int | None = None
    stale_rank: int | None = None


@dataclass(slots=True, kw_only=True)
class ProbeRow(SearchRow):
    """One check in one phase. `statements` are the sentences that a forbidden pattern found, in
    the hits whose ranks are `flagged`. `verdict` is the check's, over all its phases.

    A writers probe has a row for each write instead, with the `client` that sent it.
    """

    probe: str
    phase: Phase
    statements: list[str] = field(default_factory=list)
    flagged: list[int] = field(default_factory=list)
    expected_missing: list[str] = field(default_factory=list)
    verdict: Verdict = "error"
    client: int | None = None
