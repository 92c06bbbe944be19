"""What a system may see of a conversation: turns under neutral ids, and nothing of the answers."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise

from ...core.records import ChatSession, Conversation, EvidenceQuery, Memory, Query, Question, Turn
from ...core.spec.system_spec import IngestUnit, Roles, SystemSpec
from ...data.datasets.benchmark import ASSISTANT, USER
from .adapter import Adapter

_TURNS_PER_ADD = {"turn": 1, "pair": 2}
_PLAIN_ID = re.compile(r"(?!D\d+$)[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def speakers_of(conversation: Conversation) -> list[str]:
    """As they first speak, but whoever is called the user comes first, and the assistant last."""
    ranks = {turn.speaker: _rank(turn) for each in conversation.sessions for turn in each.turns}
    return sorted(ranks, key=ranks.__getitem__)


def _rank(turn: Turn) -> int:
    name = turn.speaker.lower()
    if name in USER:
        return 0
    return 2 if turn.role == "assistant" or name in (*ASSISTANT, "system") else 1


class Blinded:
    """A dataset's own ids can give evidence away, so a turn is known as `D<session>:<turn>`.

    With `own_ids` a turn keeps its id, if any service would take it.
    """

    def __init__(self, conversation: Conversation, own_ids: bool = False) -> None:
        self._sessions = conversation.sessions
        self._real: dict[str, str] = {}
        self._neutral: dict[str, str] = {}
        for s, session in enumerate(conversation.sessions, 1):
            self._real[f"D{s}"] = session.id
            for t, turn in enumerate(session.turns, 1):
                known_as = turn.id if own_ids and _PLAIN_ID.fullmatch(turn.id) else f"D{s}:{t}"
                self._real[known_as], self._neutral[turn.id] = turn.id, known_as
        self._revealed: dict[Memory, Memory] = {}
        self.speakers = speakers_of(conversation)

    def users(self, roles: Roles) -> set[str]:
        """The speakers who get the role `user`."""
        if roles == "all-user":
            return set(self.speakers)
        named = [name for name in self.speakers if name.lower() in USER]
        first = named or [name for name in self.speakers if name.lower() not in ASSISTANT][:1]
        others = [name for name in self.speakers if name not in first]
        return set(first if roles == "first-is-user" else others[:1])

    def stretches(
        self, adapter: Adapter, store: str, cut_offs: Collection[str] = ()
    ) -> Iterator[tuple[str | None, dict[str, list[ChatSession]]]]:
        """What each part of a store is sent up to each cut-off, and then, with None, the rest."""
        entry, system = adapter.spec, adapter.system
        users = {store: self.users(entry.roles or system.roles)}
        if entry.stores == "per-speaker":
            users = {f"{store}-{n}": {name} for n, name in enumerate(self.speakers, 1)}
        unit, start = entry.unit or system.unit, 0
        adds = {part: list(self.sessions(own, unit, cut_offs)) for part, own in users.items()}
        lasts = [self._real[add.turns[-1].id] for add in next(iter(adds.values()))]
        for end, last in enumerate(lasts, 1):
            if last in cut_offs:
                yield last, {part: own[start:end] for part, own in adds.items()}
                start = end
        if not start or lasts[start:]:
            yield None, {part: own[start:] for part, own in adds.items()}

    def sessions(
        self, users: set[str], ingest_unit: IngestUnit, cut_offs: Collection[str] = ()
    ) -> Iterator[ChatSession]:
        """What to pass to each `add`. None goes on past a turn that is one of the `cut_offs`."""
        for s, session in enumerate(self._sessions, 1):
            turns = tuple(
                Turn(
                    self._neutral[turn.id],
                    turn.speaker,
                    turn.text,
                    "user" if turn.speaker in users else "assistant",
                )
                for turn in session.turns
            )
            size = _TURNS_PER_ADD.get(ingest_unit, len(turns) or 1)
            cuts = (n for n, turn in enumerate(session.turns, 1) if turn.id in cut_offs)
            bounds = sorted({*range(0, len(turns), size), *cuts, len(turns)})
            for part, (start, end) in enumerate(pairwise(bounds), 1):
                id = f"D{s}" if ingest_unit == "session" and part == 1 else f"D{s}.{part}"
                yield ChatSession(id, session.date, turns[start:end])

    def query(
        self, system: SystemSpec, question: Question, budget: int | None, top_k: int | None
    ) -> Query:
        if system.traits.delivers == "evidence":
            evidence = frozenset(self._neutral[turn] for turn in question.evidence)
            return EvidenceQuery(question.text, question.date, evidence=evidence)
        return Query(question.text, question.date, budget, top_k)

    def reveal(self, memory: Memory) -> Memory:
        """The memory with the dataset's own ids. Ids that we never gave out are dropped."""
        if (revealed := self._revealed.get(memory)) is None:
            real = (self._real.get(str(id).partition(".")[0]) for id in memory.source_ids)
            revealed = self._revealed[memory] = replace(
                memory, source_ids=tuple(filter(None, real))
            )
        return revealed
