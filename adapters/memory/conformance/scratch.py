"""A store that a check fills, searches and drops in the way that a trial would."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....core.errors import CallFailed, OperatorError
from ....core.language.reasoning import without_reasoning
from ....core.records import ChatSession, EvidenceQuery, Memory, Query
from ....core.spec import IngestUnit, Patience, Roles, StoreLayout
from ....core.spec.traits import Traits
from ..contract import About, Meter, Options, System
from ..driver import Driver
from ..kit.ranking import take_turns
from .sentinels import ASKED, FIRST, SECOND, SPEAKERS, Sentinel, Talk

_USERS = {"first-is-user": (FIRST,), "second-is-user": (SECOND,), "all-user": SPEAKERS}


@dataclass(frozen=True)
class Subject:
    """A system, and how a trial would use it."""

    system: type[System]
    options: Options
    traits: Traits
    roles: Roles
    unit: IngestUnit
    stores: StoreLayout

    @property
    def answers(self) -> bool:
        """Whether it is asked for answers, and not searched."""
        return self.traits.delivers == "answers"

    @property
    def users(self) -> list[tuple[str, ...]]:
        """For each part of a store, the speakers who get the role `user` in it."""
        if self.stores == "per-speaker" and not self.answers:
            return [(FIRST,), (SECOND,)]
        return [_USERS[self.roles]]

    def adds(self, talk: Talk) -> list[list[ChatSession]]:
        """What each part of a store is sent."""
        return [talk.adds(users, self.unit) for users in self.users]


class Scratch:
    """The store of one conversation. It has a part for each speaker if the subject asks for it."""

    def __init__(
        self, subject: Subject, name: str, folder: Path, meter: Meter, patience: Patience
    ) -> None:
        self.subject, self.patience = subject, patience
        self._folder, self._meter = folder, meter
        count = len(subject.users)
        self._parts = [name] if count == 1 else [f"{name}-{n}" for n in range(1, count + 1)]
        # Of the parts that may exist.
        self.handles: dict[str, dict[str, Any]] = {}
        self._drivers: dict[str, Driver] = {}

    def fill(self, talk: Talk) -> None:
        for part, sessions in zip(self._parts, self.subject.adds(talk), strict=True):
            # Noted first, so that a store whose `open` fails half way is dropped too.
            self.handles[part] = {}
            self.handles[part] = self._driver(part).open()
            for session in sessions:
                self._driver(part).add(session)

    def settle(self) -> float:
        return sum(self._driver(part).settle() for part in self._parts)

    def about(self) -> list[About]:
        return [self._driver(part).about() for part in self._parts]

    def search(self, query: Query) -> list[Memory]:
        found = (self._driver(part).search(query)[0] for part in self._parts)
        return list(dict.fromkeys(take_turns(found)))

    def answer(self, question: str) -> str:
        return without_reasoning(self._driver(self._parts[0]).answer(Query(question, ASKED))[0])

    def results_for(self, fact: Sentinel, budget: int | None = 2048) -> list[Memory]:
        """A system's own answer counts as its one result."""
        if self.subject.answers:
            return [Memory(self.answer(fact.question))]
        if self.subject.traits.delivers == "evidence":
            return self.search(EvidenceQuery(fact.question, evidence=frozenset({fact.turn.id})))
        return self.search(Query(fact.question, ASKED, budget))

    def recalls(self, fact: Sentinel, budget: int | None = 2048) -> list[Memory]:
        """Those of the results for a fact's question that hold its answer."""
        return fact.among(self.results_for(fact, budget))

    def memories(self) -> list[Memory] | None:
        listed = [self._driver(part).memories() for part in self._parts]
        return None if None in listed else [each for held in listed for each in held or ()]

    def drop(self) -> None:
        for part in self.handles:
            self._driver(part).drop()

    def drop_what_it_can(self) -> list[str]:
        """Returns the parts whose drop failed."""
        left = []
        for part in self.handles:
            try:
                self._driver(part).drop()
            except (CallFailed, OperatorError):
                left.append(part)
        return left

    def remove_files(self) -> None:
        """As the harness does after a drop, which is all that a local store needs."""
        self.close()
        for part in self._parts:
            shutil.rmtree(self._folder / part, ignore_errors=True)
            (self._folder / part).mkdir(exist_ok=True)

    @contextmanager
    def in_use(self) -> Iterator["Scratch"]:
        """Whatever follows this block gets new instances, unless the system is `in_memory`."""
        try:
            yield self
        finally:
            if not self.subject.system.in_memory:
                self.close()

    def close(self) -> None:
        while self._drivers:
            self._drivers.popitem()[1].close()

    def _driver(self, part: str) -> Driver:
        """A new one's instance knows only the store's name, folder and handle."""
        if part not in self._drivers:
            self._drivers[part] = Driver(
                self.subject.system,
                name=part,
                path=self._folder / part,
                options=self.subject.options,
                meter=self._meter,
                handle=self.handles[part],
                patience=self.patience,
            )
        return self._drivers[part]
