"""Baselines that keep every turn word for word in a local file and call no model."""

import json
from datetime import datetime
from functools import cached_property

from ....core.records import ChatSession, EvidenceQuery, Memory, Query
from ..contract import About, System

# What a baseline returns under the `vendor` budget.
SHIPPED_LIMIT = 20
# Raised only when a baseline ranks differently, because no folder takes two versions of a system.
VERSION = "0.1.0"


class LocalFiles(System):
    instant = True
    files_only = True

    def about(self) -> About:
        return About(version=VERSION, metered=True)

    def drop(self) -> None:
        for path in (*self.store.path.glob("*.jsonl"), *self.store.path.glob("*.md")):
            path.unlink()
        vars(self).pop("turns", None)


class TurnStore(LocalFiles):
    verbatim = True

    def add(self, session: ChatSession) -> None:
        date = session.date and session.date.isoformat()
        turns = [(turn.id, turn.speaker, turn.text) for turn in session.turns]
        with (self.store.path / "turns.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps([date, turns]) + "\n")

    @cached_property
    def turns(self) -> list[Memory]:
        """Oldest first."""
        path = self.store.path / "turns.jsonl"
        sessions = map(json.loads, path.read_bytes().splitlines() if path.exists() else [])
        by_id = {
            id: Memory(text, (id,), date and datetime.fromisoformat(date), speaker)
            for date, turns in sessions
            for id, speaker, text in turns
        }
        return list(by_id.values())

    def memories(self) -> list[Memory]:
        return self.turns


class Nothing(TurnStore):
    def add(self, session: ChatSession) -> None:
        pass

    def search(self, query: Query) -> list[Memory]:
        return []


class Window(TurnStore):
    def search(self, query: Query) -> list[Memory]:
        return self.turns[::-1][: query.limit or SHIPPED_LIMIT]


class Full(TurnStore):
    def search(self, query: Query) -> list[Memory]:
        return self.turns


class Oracle(TurnStore):
    def search(self, query: Query) -> list[Memory]:
        evidence = query.evidence if isinstance(query, EvidenceQuery) else frozenset()
        return [turn for turn in self.turns if turn.source_ids[0] in evidence]
