"""Searching an open store, over all its parts."""

import time

from ....adapters.memory.kit.ranking import take_turns
from ....core.errors import CallFailed, TimedOut
from ....core.records import Memory, Query
from ....core.retry import GivenUp
from ....core.rows import ErrorType
from .open_store import OpenStore

OWN_TEXT_HITS = 20
# Some services refuse a longer query.
QUERY_CHARACTERS = 400


def search(store: OpenStore, query: Query) -> tuple[list[Memory], float]:
    """The memories as the system's knobs order and cut them, and the seconds that it took."""
    return checked_search(store, query)[:2]


def checked_search(store: OpenStore, query: Query) -> tuple[list[Memory], float, bool]:
    """As `search`, and whether the system returned more memories than it was asked for."""
    spec = store.adapter.spec
    results = [store.driver(part).search(query) for part in store.record.parts]
    memories, seconds = results[0][0], sum(seconds for _, seconds in results)
    if len(results) > 1:
        # Scores of different stores can't be compared, so their ranks take turns.
        memories = list(dict.fromkeys(take_turns(found for found, _ in results)))
    if spec.rerank:
        from ....adapters.models.encoders.rerank import rerank

        started = time.perf_counter()
        memories = rerank(spec.rerank, query.text, memories)
        seconds += time.perf_counter() - started
    too_many = any(query.top_k and len(found) > query.top_k for found, _ in results)
    return memories[: spec.top_k], seconds, too_many


def search_by_own_text(store: OpenStore, text: str) -> list[Memory]:
    """Look for something that was written, to see whether it was kept."""
    query = Query(text[:QUERY_CHARACTERS], top_k=OWN_TEXT_HITS)
    return [m for part in store.record.parts for m in store.driver(part).search(query)[0]]


def error_type_of(error: CallFailed) -> ErrorType:
    if isinstance(error, GivenUp):
        return "system_error"
    return "timeout" if isinstance(error, TimedOut) else "retrieval_failed"
