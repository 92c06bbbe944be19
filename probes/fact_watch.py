"""Finding the facts that a store acknowledged, to see which of them it has lost."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from ..core.context import one_line
from ..core.errors import CallFailed
from ..core.records import Memory
from ..core.words import terms
from ..trial.attempt.store_session import StoreSession
from .fact_records import Fact, blinded

LONGEST_PAUSE = 8
# The share of a fact's terms that a memory must hold: as its closest fact, and as a further one.
CLOSEST = 0.5
FURTHER = 0.8
_WORD = re.compile(r"\w+")


class Attribution:
    """Which facts a memory came from, for stores that return no ids.

    Facts that differ in one word all overlap a memory of any of them. So a memory is credited to
    the fact that it resembles most, and to another only if it holds words that the first lacks.
    """

    def __init__(self, facts: Iterable[Fact]) -> None:
        # Facts that read the same can't be told apart, so they count as one text.
        self._ids: dict[str, list[str]] = defaultdict(list)
        for fact in facts:
            self._ids[_plain(fact.text)].append(fact.id)
        self._terms = {text: frozenset(terms(text)) for text in self._ids}
        self._with_term: dict[str, list[str]] = defaultdict(list)
        for text, own in self._terms.items():
            for term in own or [""]:
                self._with_term[term].append(text)
        self.quoted = lru_cache(maxsize=2**14)(self._quoted)
        self.sources = lru_cache(maxsize=2**14)(self._sources)

    def _quoted(self, memory: str) -> frozenset[str]:
        """The facts that it repeats word for word. Part of a longer quotation is none."""
        text, found = _plain(memory), []
        if text in self._ids:
            return frozenset(self._ids[text])
        whole = [*self._overlapping(frozenset(terms(text)), 1), *self._with_term.get("", ())]
        for fact in sorted(whole, key=len, reverse=True):
            # "Port 80" is not quoted by "Port 8080".
            text, count = re.subn(rf"(?<![a-z0-9]){re.escape(fact)}(?![a-z0-9])", "\0", text)
            found += self._ids[fact] if count else []
        return frozenset(found)

    def _sources(self, memory: str) -> frozenset[str]:
        if quoted := self.quoted(memory):
            return quoted
        text = _plain(memory)
        held, words = frozenset(terms(text)), frozenset(_WORD.findall(text))

        def likeness(fact: str) -> tuple[float, float]:
            # Stop words break a tie, such as "room A" against "room B".
            return _jaccard(self._terms[fact], held), _jaccard(set(_WORD.findall(fact)), words)

        found: list[str] = []
        unexplained = set(held)
        alike = {fact: likeness(fact) for fact in self._overlapping(held, CLOSEST)}
        ties = Counter((like, self._terms[fact] & held) for fact, like in alike.items())
        for place, fact in enumerate(sorted(alike, key=alike.__getitem__, reverse=True)):
            shared = self._terms[fact] & held
            enough = not place or len(shared) >= FURTHER * len(self._terms[fact])
            # What two facts explain equally well proves neither.
            alone = ties[alike[fact], shared] == 1 and not self._outdone(fact, held)
            if enough and alone and shared & unexplained:
                found += self._ids[fact]
            if enough:
                unexplained -= shared
        return frozenset(found)

    def _outdone(self, fact: str, held: frozenset[str]) -> bool:
        """Whether the memory lacks part of this fact, and a twin explains the rest and more."""
        shared = self._terms[fact] & held
        rivals = min((self._with_term[term] for term in shared), key=len)
        return shared != self._terms[fact] and any(shared < self._terms[r] & held for r in rivals)

    def _overlapping(self, held: frozenset[str], share: float) -> list[str]:
        counts = Counter(fact for term in sorted(held) for fact in self._with_term.get(term, ()))
        return [fact for fact, count in counts.items() if count >= share * len(self._terms[fact])]


def _plain(text: str) -> str:
    return one_line(text).casefold()


def _jaccard(a: Iterable[str], b: frozenset[str]) -> float:
    return len(b.intersection(a)) / len(b.union(a))


class FactWatch:
    """Looks for each fact by its own text. Any fact among the hits counts, to save searches."""

    def __init__(self, store: StoreSession, facts: tuple[Fact, ...]) -> None:
        self._store, self._blinded = store, blinded(facts)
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
        mostly_quotes = 2 * sum(self._quotes.values()) >= len(self._quotes)
        return not (mostly_quotes if verbatim is None else verbatim)

    def wait_for(self, facts: Sequence[Fact], seconds: float) -> None:
        """Wait until all are seen, or none has appeared for `seconds`."""
        if self._store.adapter.system.files_only:
            # A local file has no delay, and `window` could not find a fact by searching for it.
            with suppress(CallFailed):
                self._note(self._store.memories() or [], 0)
                return
        started = progressed = time.monotonic()
        waited = 0.0
        while True:
            before = len(self.seen)
            for fact in (each for each in facts if each.id not in self.seen):
                try:
                    self._note(self._store.look_for(fact.text), waited)
                    self.unchecked.discard(fact.id)
                except CallFailed:
                    self.unchecked.add(fact.id)
            missing = {fact.id for fact in facts} - self.seen.keys()
            now = time.monotonic()
            progressed = now if len(self.seen) != before else progressed
            # A service that has failed every retry is not waited for as well.
            if missing <= self.unchecked or now - progressed >= seconds:
                return
            idle = now - progressed
            self._store.pause(min(0.1 + idle / 2, LONGEST_PAUSE, seconds - idle))
            waited = time.monotonic() - started

    def finds(self, fact: Fact) -> bool:
        """Whether the search for this very fact returns it."""
        hits = map(self._blinded.reveal, self._store.look_for(fact.text))
        return any(fact.id in (m.source_ids or self._attribution.sources(m.text)) for m in hits)

    def _note(self, memories: Sequence[Memory], waited: float) -> None:
        for memory in map(self._blinded.reveal, memories):
            self._quotes[memory.text] = bool(self._attribution.quoted(memory.text))
            for id in memory.source_ids:
                self._cited.setdefault(id, waited)
            for id in () if self._cited else self._attribution.sources(memory.text):
                self._overlapped.setdefault(id, waited)
