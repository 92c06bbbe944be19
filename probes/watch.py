"""Lost writes: whether what a store acknowledged can be recalled."""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from ..adapters.memory.systems.baselines import TurnStore
from ..core.context import one_line
from ..core.errors import CallFailed
from ..core.records import ChatSession, Memory, Query, Turn
from ..core.words import terms
from ..scoring.metrics.evidence import FEWEST_SHARED, OVERLAP
from ..trial.attempt.adapter import Adapter
from ..trial.attempt.blinding import Blinded
from ..trial.attempt.stores import OpenStore, StoreRecord, Stores
from .attribution import Attribution
from .records import Fact

HITS = 20
# Some services refuse a longer query.
QUERY_CHARACTERS = 400
SAMPLED_STORES = 10
SAMPLED_TURNS = 5
LONGEST_PAUSE = 8


class Watch:
    """Looks for each fact by its own text. Any fact among the hits counts, to save searches."""

    def __init__(self, store: OpenStore, blinded: Blinded, facts: Sequence[Fact]) -> None:
        self._store, self._blinded = store, blinded
        self._attribution = Attribution(facts)
        self._cited: dict[str, float] = {}
        self._overlapped: dict[str, float] = {}
        self._quotes: dict[str, bool] = {}
        # The facts whose last search failed.
        self.unchecked: set[str] = set()

    @property
    def seen(self) -> dict[str, float]:
        """Seconds of waiting, by fact. Overlap counts only while the store has cited nothing."""
        return self._cited or self._overlapped

    @property
    def rewrites(self) -> bool:
        verbatim = self._store.adapter.system.verbatim
        return (
            2 * sum(self._quotes.values()) < len(self._quotes) if verbatim is None else not verbatim
        )

    def wait_for(self, facts: Sequence[Fact], seconds: float) -> None:
        """Until all are seen, or none has appeared for `seconds`."""
        if issubclass(self._store.adapter.system, TurnStore):
            # A local file has no delay, and `window` could not find a fact by searching for it.
            with suppress(CallFailed):
                for part in self._store.record.parts:
                    self._note(self._store.driver(part).memories() or [], 0)
                return
        started = progressed = time.monotonic()
        waited = 0.0
        while True:
            before = len(self.seen)
            for fact in facts:
                if fact.id not in self.seen:
                    self._look(fact, waited)
            missing = {fact.id for fact in facts} - self.seen.keys()
            now = time.monotonic()
            progressed = now if len(self.seen) != before else progressed
            # A service that has failed every retry is not waited for as well.
            if missing <= self.unchecked or now - progressed >= seconds:
                return
            idle = now - progressed
            self._store.pause(min(0.1 + idle / 2, LONGEST_PAUSE, seconds - idle))
            waited = time.monotonic() - started

    def _look(self, fact: Fact, waited: float) -> None:
        try:
            self._note(_search(self._store, fact.text), waited)
            self.unchecked.discard(fact.id)
        except CallFailed:
            self._store.check()
            self.unchecked.add(fact.id)

    def _note(self, memories: Sequence[Memory], waited: float) -> None:
        for memory in map(self._blinded.reveal, memories):
            self._quotes[memory.text] = bool(self._attribution.quoted(memory.text))
            for id in memory.source_ids:
                self._cited.setdefault(id, waited)
            for id in () if self._cited else self._attribution.sources(memory.text):
                self._overlapped.setdefault(id, waited)


def sample_writes(stores: Stores, adapter: Adapter, record: StoreRecord) -> None:
    """The conversation benchmark's form: one look for a few turns, in the first few stores.

    It is outside the ingest's time and cost, waits for nothing, and a failed search ends it.
    """
    attempt, row = stores.attempt, record.row
    firsts = (rows[0].conversation_id for rows in islice(attempt.groups.values(), SAMPLED_STORES))
    if issubclass(adapter.system, TurnStore) or row.conversation_id not in firsts:
        return
    conversation = attempt.conversation(row.conversation_id)
    blinded, last = Blinded(conversation), len(conversation.sessions) - 1
    places = sorted({round(n * last / (SAMPLED_TURNS - 1)) for n in range(SAMPLED_TURNS)})
    with (
        OpenStore(stores, adapter, record, "visibility", attempt.guard.check, once=True) as store,
        suppress(CallFailed),
    ):
        for session in (conversation.sessions[place] for place in places):
            turn = max(session.turns, key=lambda turn: len(set(terms(turn.text))))
            if len(set(terms(turn.text))) >= FEWEST_SHARED:
                found = list(map(blinded.reveal, _search(store, turn.text)))
                row.writes_sampled += 1
                if not _recalls(found, turn, session, adapter.system.verbatim):
                    row.writes_missed.append(f"{conversation.id} {turn.id}")
    stores.save(record)


def _recalls(found: list[Memory], turn: Turn, session: ChatSession, verbatim: bool | None) -> bool:
    """A store that extracts may rightly skip a turn, so any trace of its chat session will do."""
    if any(one_line(turn.text) in one_line(memory.text) for memory in found):
        return True
    spoken = {one_line(other.text) for other in session.turns}
    quotes = verbatim or any(one_line(memory.text) in spoken for memory in found)
    turns = (turn,) if quotes else session.turns
    if cited := {id for memory in found for id in memory.source_ids}:
        return not cited.isdisjoint([session.id, *(each.id for each in turns)])
    held = [set(terms(memory.text)) for memory in found]
    return any(
        len(own & other) >= max(FEWEST_SHARED, OVERLAP * min(len(own), len(other)))
        for own in (set(terms(each.text)) for each in turns)
        for other in held
    )


def _search(store: OpenStore, text: str) -> list[Memory]:
    query = Query(text[:QUERY_CHARACTERS], top_k=HITS)
    return [m for part in store.record.parts for m in store.driver(part).search(query)[0]]
