"""Supermemory: a namespace per store, a document per chat session."""

from importlib.metadata import version
from itertools import count
from typing import Any, Literal

import supermemory
from pydantic import Field

from ....core.digest import digest
from ....core.errors import CallFailed
from ....core.records import ChatSession, Memory, Query
from ....core.spec import Count
from ..contract import About, Options, SearchOnly
from ..kit.results import applicable, changed, departures
from ..kit.service import TIMEOUT, Access, Service, expect, from_wire, missing_ok, present, to_wire
from ..kit.splitting import line, session_title, turn_batches

# The SDK states no limit. This is our own.
DOCUMENT_CHARACTERS = 200_000
SEARCH_SETTINGS = {"search_mode", "threshold", "rerank", "rewrite_query"}
HOSTED = supermemory.SupermemoryEnvironment.DEFAULT.value


class SupermemoryOptions(Options):
    """The defaults are those of its benchmark. What is None is left to the service."""

    dreaming: Literal["dynamic", "instant"] | None = None
    search_mode: SearchOnly[Literal["hybrid", "memories", "chunks"] | None] = None
    threshold: SearchOnly[float | None] = Field(0.3, ge=0, le=1)
    rerank: SearchOnly[Literal["none", "order", "aggregate"] | None] = None
    rewrite_query: SearchOnly[bool | None] = None
    max_limit: SearchOnly[Count] = 100
    vendor_limit: SearchOnly[Count | None] = 10


class Supermemory(Service[SupermemoryOptions, supermemory.Supermemory]):
    access = Access("supermemory", "SUPERMEMORY_BASE_URL", "SUPERMEMORY_API_KEY", hosted=HOSTED)
    Options = SupermemoryOptions

    def connect(self) -> supermemory.Supermemory:
        url, key, http = self.access.url, self.access.key, self.new_http()
        return supermemory.Supermemory(
            base_url=url, api_key=key, http_client=http, timeout=TIMEOUT, max_retries=0
        )

    def add(self, session: ChatSession) -> None:
        # The heading also keeps a turn that is only a link from being taken as a page to fetch.
        heading = session_title(session.date)
        date = to_wire(session.date)
        for number, turns in enumerate(turn_batches(session.turns, DOCUMENT_CHARACTERS)):
            added = self.retried(
                self.client.add,
                self.store.name,
                content="\n".join([heading, *map(line, turns)]),
                id=digest(self.store.name, session.id, number),
                metadata=present(session=session.id, session_date=date),
                **present(date=date, dreaming=self.options.dreaming),
            )
            self.backlog.add(expect(str, added.id, "the id of Supermemory's new document"))

    def settled(self) -> bool:
        return self.backlog.cleared(self._processed)

    def _processed(self, document_id: str) -> bool:
        state = self.client.documents.get(self.store.name, document_id).system
        if state.status == "failed":
            raise CallFailed(f"Supermemory could not process document {document_id}")
        # A document is `done` before the memories have been drawn from it.
        return (state.status, state.dreaming_status) == ("done", "done")

    def search(self, query: Query) -> list[Memory]:
        knobs = self.options.model_dump(include=SEARCH_SETTINGS)
        wanted = query.limit or self.options.vendor_limit
        limit = wanted and min(wanted, self.options.max_limit)
        fields = present(limit=limit, include={"documents": True}, **knobs)
        reply = self.client.search(self.store.name, query=query.text, **fields)
        memories = []
        for result in expect(list[Any], reply.results, "Supermemory's results"):
            document = result.included and result.included.document
            metadata = (result.metadata or {}) | ((document and document.metadata) or {})
            memories.append(_memory(result.memory or result.chunk, metadata))
        return memories

    def memories(self) -> list[Memory]:
        held: list[Memory] = []
        for number in count(1):
            page = self.client.list(self.store.name, "memories", page=number, limit=100)
            current = (m for m in page.memories if m.is_latest and not m.is_forgotten)
            held += [_memory(memory.memory, memory.metadata or {}) for memory in current]
            if number >= page.pagination.total_pages:
                break
        return held

    def drop(self) -> None:
        with missing_ok():
            self.client.namespaces.delete(self.store.name)

    def about(self) -> About:
        options = self.options
        search, dreaming = options.search_mode or "hybrid", options.dreaming or "dynamic"
        differences = departures(
            "a transcript in place of JSON",
            "no source passages attached to a memory, which API v5 does not offer",
            changed(options, "dreaming", "vendor_limit", *SEARCH_SETTINGS),
        )
        mode = f"{search} search, {dreaming} dreaming"
        return About(f"supermemory {version('supermemory')}", mode, applicable(differences))


def _memory(text: str | None, metadata: dict[str, Any]) -> Memory:
    # The dates under `system` are those of the upload.
    return Memory(
        expect(str, text, "the text of a result from Supermemory"),
        (str(metadata["session"]),) if "session" in metadata else (),
        from_wire(metadata.get("session_date")),
    )
