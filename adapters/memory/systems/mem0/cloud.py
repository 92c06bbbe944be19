"""The Mem0 platform, through mem0ai's `MemoryClient`."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC
from functools import partial
from itertools import count
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel, Field

from .....core.errors import CallFailed
from .....core.records import ChatSession, Memory, Query
from ...contract import About, SearchOnly, Store
from ...kit.http import connect, expect, missing_ok, present, raise_refusal
from ...kit.ledger import Ledger
from ...kit.service import Access, Service
from ...kit.settling import Backlog, Grace, poll
from ...kit.timestamps import to_wire
from .benchmark import SearchOptions
from .messages import import_mem0, read_results, writes

MOST_RESULTS = 1000
PAGE = 200

HOSTED = "https://api.mem0.ai"


class CloudOptions(SearchOptions):
    rerank: SearchOnly[bool | None] = None
    # Ranking by date is ready a few seconds after the last event, and nothing says when.
    grace_seconds: float = Field(10, ge=0)


class _Queued(BaseModel):
    event_id: str


class _Event(BaseModel):
    status: str
    error: str | None = None


class Mem0Cloud(Service):
    access = Access(
        "mem0-cloud", "MEM0_BASE_URL", "MEM0_API_KEY", needs_key=True, default_url=HOSTED
    )
    Options = CloudOptions
    verbatim = False
    unit = "pair"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._http = connect(event_hooks={"response": [raise_refusal]})
        self.client = _send(
            import_mem0(store.path).MemoryClient,
            api_key=self.access.key,
            host=self.access.url,
            client=self._http,
        )
        self._scope = {"user_id": store.name}
        self._ledger = Ledger(store.path)
        self._events = Backlog(store)
        self._grace = Grace(store.options.grace_seconds)

    def add(self, session: ChatSession) -> None:
        timestamp = session.date and int(session.date.replace(tzinfo=UTC).timestamp())
        for write in writes(session):
            fields = self._scope | present(metadata=write.metadata, timestamp=timestamp)
            reply = self.store.retried(partial(_send, self.client.add, write.messages, **fields))
            self._events.add(event := expect(_Queued, reply, "mem0-cloud").event_id)
            self._ledger.record({event: Memory("", tuple(write.metadata["turns"]), session.date)})
        self._grace.restart()

    def settled(self) -> bool:
        return self._events.cleared(self._succeeded, self._without_memories) and self._grace.over()

    def search(self, query: Query) -> list[Memory]:
        dates = (session.date for session in self._ledger.entries.values() if session.date)
        limit = self.store.options.limit(query)
        fields = present(
            top_k=limit and min(limit, MOST_RESULTS),
            # Relative dates are otherwise reckoned from today.
            reference_date=to_wire(query.date or max(dates, default=None)),
            rerank=self.store.options.rerank,
        )
        return read_results(_send(self.client.search, query.text, filters=self._scope, **fields))

    def memories(self) -> list[Memory]:
        found: list[Memory] = []
        listing = partial(_send, self.client.get_all, filters=self._scope, page_size=PAGE)
        for page in count(1):
            reply = poll(self.store, self.access.url, partial(listing, page=page))
            found += (listed := read_results(reply))
            if not (listed and reply.get("next")):
                break
        return found

    def about(self) -> About:
        mode = "platform v3" + ", reranked" * bool(self.store.options.rerank)
        differences = self.store.options.departures(
            "searches made as of the question's date",
            bool(self.store.options.rerank) and "reranked results",
        )
        return About(f"mem0ai {import_mem0(self.store.path).__version__}", mode, differences)

    def drop(self) -> None:
        with missing_ok():
            _send(self.client.delete_all, **self._scope)

    def close(self) -> None:
        self._http.close()

    def _without_memories(self) -> set[str]:
        """The writes that no memory is known to come from. The parts of a long turn look alike."""
        written = {event: entry.source_ids for event, entry in self._ledger.entries.items()}
        alike = Counter(written.values())
        stored = {each.source_ids for each in self.memories() if alike[each.source_ids] == 1}
        return {event for event in self._events.jobs if written.get(event) not in stored}

    def _succeeded(self, event_id: str) -> bool:
        path = f"/v1/event/{quote(event_id, safe='')}/"
        reply = poll(self.store, self.access.url, lambda: self._http.get(path).json())
        event = expect(_Event, reply, "mem0-cloud")
        if event.status not in ("PENDING", "RUNNING", "SUCCEEDED"):
            raise CallFailed(f"mem0-cloud: a write ended as {event.status}: {event.error}")
        return event.status == "SUCCEEDED"


def _send(method: Callable[..., Any], *arguments: Any, **fields: Any) -> Any:
    """The SDK's own errors lose the status and the headers, so what caused them is raised."""
    try:
        return method(*arguments, **fields)
    except Exception as error:
        if not isinstance(error, httpx.HTTPError) and isinstance(
            error.__context__, httpx.HTTPError
        ):
            raise error.__context__ from None
        raise
