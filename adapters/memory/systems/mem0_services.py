"""Mem0 as a service: the platform, and the self-hosted server."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC
from importlib.metadata import version
from itertools import count
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import Field

from ....core.errors import CallFailed
from ....core.host import HostChanges
from ....core.records import ChatSession, Memory, Query
from ...models.replies import dig, parse_json
from ..contract import EXTRACTION_TIMEOUT, About, SearchOnly
from ..kit.results import applicable
from ..kit.service import Access, Client, Service, StatusError, expect, missing_ok, present, to_wire
from .mem0_library import DATE_IN_TEXT, SearchOptions, backdated, quiet_mem0, read_results, writes

# Of a search, and of the server's listing.
MOST_RESULTS = 1000
PAGE = 200
# The server answers a failed extraction like one that found nothing, so this many writes without a
# single memory count as a failure.
EMPTY_WRITES = 10
NOTHING_STORED = "the server extracted nothing from a conversation. See its log for model errors."
NO_MODEL = "It also says so if MEM0_DEFAULT_LLM_MODEL does not exist. The default is shut down."
SERVER_CAVEATS = (
    "may have run without its entity boosts: the server ships without spaCy, and does not say "
    "whether it was added.",
    "the server keeps the last ten raw messages of each store after it is dropped.",
)


class CloudOptions(SearchOptions):
    rerank: SearchOnly[bool | None] = None
    # Ranking by date is ready a few seconds after the last event, and nothing says when.
    grace_seconds: float = Field(10, ge=0)


class _Mem0Service(Service[Any, Any]):
    unit = "pair"

    @property
    def _scope(self) -> dict[str, str]:
        return {"user_id": self.store.name}


class Mem0Cloud(_Mem0Service):
    """The platform, through mem0ai's `MemoryClient`."""

    access = Access("mem0-cloud", "MEM0_BASE_URL", "MEM0_API_KEY", hosted="https://api.mem0.ai")
    Options = CloudOptions
    options: CloudOptions

    def connect(self) -> Any:
        mem0 = quiet_mem0(self.resources.enter_context(HostChanges()), self.store.path)
        url, key, self._http = self.access.url, self.access.key, self.new_http(raises=True)
        return _send(mem0.MemoryClient, api_key=key, host=url, client=self._http)

    def add(self, session: ChatSession) -> None:
        timestamp = session.date and int(session.date.replace(tzinfo=UTC).timestamp())
        for write in writes(session):
            fields = write | self._scope | present(timestamp=timestamp)
            reply = self.retried(_send, self.client.add, **fields)
            self.backlog.add(event := expect(str, reply, "mem0-cloud", "event_id"))
            turns = tuple(write["metadata"]["turns"])
            self.ledger.record({event: Memory("", turns, session.date)})
        self.grace.restart()

    def settled(self) -> bool:
        return self.backlog.cleared(self._succeeded, self._without_memories) and self.grace.over()

    def search(self, query: Query) -> list[Memory]:
        limit = self.options.limit(query)
        fields = present(
            top_k=limit and min(limit, MOST_RESULTS),
            # Relative dates are otherwise reckoned from today.
            reference_date=to_wire(query.date or self.ledger.last_date),
            rerank=self.options.rerank,
        )
        return read_results(_send(self.client.search, query.text, filters=self._scope, **fields))

    def memories(self) -> list[Memory]:
        found: list[Memory] = []
        listing = {"filters": self._scope, "page_size": PAGE}
        for page in count(1):
            reply = self.poll(_send, self.client.get_all, page=page, **listing)
            found += (listed := read_results(reply))
            if not (listed and reply.get("next")):
                break
        return found

    def about(self) -> About:
        differences = self.options.departures("searches made as of the question's date")
        mode = "platform v3, reranked" if self.options.rerank else "platform v3"
        return About(f"mem0ai {version('mem0ai')}", mode, applicable(differences))

    def drop(self) -> None:
        with missing_ok():
            _send(self.client.delete_all, **self._scope)

    def _without_memories(self) -> set[str]:
        """The writes that no memory is known to come from. The parts of a long turn look alike."""
        written = {event: entry.source_ids for event, entry in self.ledger.entries.items()}
        alike = Counter(written.values())
        stored = {each.source_ids for each in self.memories() if alike[each.source_ids] == 1}
        return {event for event in self.backlog.jobs if written.get(event) not in stored}

    def _succeeded(self, event_id: str) -> bool:
        path = f"/v1/event/{quote(event_id, safe='')}/"
        reply = self.poll(lambda: self._http.get(path).json())
        status = expect(str, reply, "mem0-cloud", "status")
        if status not in ("PENDING", "RUNNING", "SUCCEEDED"):
            raise CallFailed(f"mem0-cloud: a write ended as {status}: {reply.get('error')}")
        return status == "SUCCEEDED"


def _send(method: Callable[..., Any], *arguments: Any, **fields: Any) -> Any:
    """Call the SDK, and raise the cause of its errors, which lose the status and the headers."""
    try:
        return method(*arguments, **fields)
    except Exception as error:
        cause = error.__context__
        if isinstance(cause, httpx.HTTPError) and not isinstance(error, httpx.HTTPError):
            raise cause from None
        raise


class Mem0Server(_Mem0Service):
    """The self-hosted server. Its routes are not the platform's, so no SDK drives it."""

    access = Access("mem0-server", "MEM0_SERVER_URL", "MEM0_SERVER_API_KEY")
    Options = SearchOptions
    options: SearchOptions
    client: Client
    key_header = "X-API-Key"
    add_timeout = EXTRACTION_TIMEOUT
    provider_refused = "provider_auth_failed"
    provider_down = "provider_(rate_limited|timeout|unavailable)"
    _writes = 0

    def add(self, session: ChatSession) -> None:
        for write in writes(session):
            self.retried(self._post, "/memories", backdated(write, session.date) | self._scope)
            self._writes += 1

    def settled(self) -> bool:
        if self._writes >= EMPTY_WRITES and self.memories() == []:
            raise CallFailed(NOTHING_STORED)
        return True

    def search(self, query: Query) -> list[Memory]:
        body = present(query=query.text, filters=self._scope, top_k=self.options.limit(query))
        return self._post("/search", body)

    def memories(self) -> list[Memory] | None:
        listed = read_results(self.client.get("/memories", top_k=MOST_RESULTS, **self._scope))
        # The route has no paging, and part of a listing would pass for memories lost.
        return listed if len(listed) < MOST_RESULTS else None

    def about(self) -> About:
        config = self.client.get("/configure")
        models = (
            f"{dig(config, part, 'provider')}:{dig(config, part, 'config', 'model')}"
            for part in ("llm", "embedder")
        )
        empty = self._writes > 0 and self.memories() == []
        differences = self.options.departures(DATE_IN_TEXT)
        warnings = applicable(empty and NOTHING_STORED, *SERVER_CAVEATS, differences)
        return About(mode=", ".join(models), warnings=warnings)

    def drop(self) -> None:
        self.client.delete("/memories", **self._scope)

    def _post(self, path: str, body: dict[str, Any]) -> list[Memory]:
        try:
            return read_results(self.client.post(path, body))
        except StatusError as error:
            if (code := dig(parse_json(error.response.content), "code")) == "provider_bad_request":
                raise CallFailed(str(error)) from None
            if code == "unknown":
                error.args = (f"{error} {NO_MODEL}",)
            raise
