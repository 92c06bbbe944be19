"""A MIRIX server: a user per store, under the meta agent that the API key's client already has.

Plain HTTP, because the published client lacks the synchronous write.
"""

from collections.abc import Iterable
from itertools import chain, groupby
from typing import Any, Literal

import httpx
from pydantic import BaseModel

from ....core.errors import CallFailed, OperatorError
from ....core.records import ChatSession, Memory, Query
from ..contract import EXTRACTION_TIMEOUT, About, Options, SearchOnly
from ..kit.results import applicable, changed, departures, swallowed_search, take_turns
from ..kit.service import Access, Client, Service, expect, from_wire, present
from ..kit.splitting import date_prefix, line

# Of each kind of memory.
BENCHMARK_RESULTS = 15
# Seconds for a search. The server retries its embedder for 100, which would pass for slowness.
MAX_WAIT = 45


class MirixOptions(Options):
    search: SearchOnly[Literal["embedding", "conversation"]] = "embedding"
    chaining: bool = False
    details: SearchOnly[bool] = True


class _Agent(BaseModel):
    id: str
    llm_config: dict[str, Any] = {}


class _Kind(BaseModel):
    items: list[dict[str, Any]] = []
    relevant: list[dict[str, Any]] = []
    recent: list[dict[str, Any]] = []
    scopes: dict[str, "_Kind"] = {}


class Mirix(Service[MirixOptions, Client]):
    access = Access("mirix", "MIRIX_URL", "MIRIX_API_KEY", needs_key=True)
    Options = MirixOptions
    key_header = "X-API-Key"
    add_timeout = EXTRACTION_TIMEOUT
    provider_refused = f"{Service.provider_refused}|LLM(Authentication|PermissionDenied|NotFound)"
    provider_down = f"{Service.provider_down}|LLM(Connection|RateLimit|Server)Error"

    def open(self) -> dict[str, Any]:
        agents = expect(list[_Agent], self.client.get("/agents"), "MIRIX's agents")
        if not agents:
            # Its configuration holds model keys, which have no place in a spec.
            raise OperatorError(
                "MIRIX_API_KEY has no meta agent. Create one with initialize_meta_agent first."
            )
        self.client.post("/users/create_or_get", {"user_id": self.store.name})
        return {"agent": agents[0].id, "model": agents[0].llm_config.get("model")}

    def add(self, session: ChatSession) -> None:
        """Write between two searches. While its embedder is down, only a search says so."""
        self._search("before", 1)
        stamp = date_prefix(session.date)
        self._post(
            "/memory/add_sync",
            meta_agent_id=self.store.handle["agent"],
            messages=[{"role": turn.role, "content": stamp + line(turn)} for turn in session.turns],
            occurred_at=session.date and session.date.isoformat(),
            chaining=self.options.chaining,
        )
        self._search("after", 1)
        self.ledger.record({session.id: Memory("", date=session.date)})

    def settled(self) -> bool:
        """Raise if the store is empty: a write answers success though a memory's agent failed."""
        if self.ledger.entries and not self._search("", 1):
            raise CallFailed("MIRIX stored no memories. Check the server's model and embedder.")
        return True

    def search(self, query: Query) -> list[Memory]:
        if self.options.search == "conversation":
            return self._retrieve(query)
        items = self._search(query.text, query.limit or BENCHMARK_RESULTS, include_core_memory=True)
        by_kind = groupby(items, lambda item: item.get("memory_type"))
        kinds = {kind: self._memories(group) for kind, group in by_kind}
        core = kinds.pop("core", [])
        # An empty query lists the latest memories.
        if not kinds and self._search("", 1):
            raise swallowed_search("MIRIX")
        # There is no score across kinds, so they take turns. Core memory is not searched.
        return list(dict.fromkeys(take_turns(kinds.values()) + core))

    def _search(self, text: str, limit: int, **more: bool) -> list[dict[str, Any]]:
        asked = {"query": text, "search_method": "embedding", "limit": limit}
        asked |= {"user_id": self.store.name, **more}
        try:
            reply = self.client.request("GET", "/memory/search", params=asked, timeout=MAX_WAIT)
        except httpx.ReadTimeout:
            raise CallFailed("MIRIX waits for its embedder.", retry=True, sign="provider") from None
        return expect(list[dict[str, Any]], _succeeded(reply), "MIRIX's search", "results")

    def _retrieve(self, query: Query) -> list[Memory]:
        # With plain text as content the server ignores the question.
        messages = [{"role": "user", "content": [{"type": "text", "text": query.text}]}]
        reply = self._post("/memory/retrieve/conversation", messages=messages, limit=query.limit)
        if reply.get("topics") is None:
            # The server hides a failed model call by returning its latest memories.
            raise CallFailed("MIRIX drew no topics from the question.", retry=True, sign="provider")
        kinds = expect(dict[str, _Kind], reply, "MIRIX", "memories").values()
        ranked = take_turns(self._memories(kind.relevant or kind.items) for kind in kinds)
        core = (item for kind in kinds for scope in kind.scopes.values() for item in scope.items)
        recent = (item for kind in kinds for item in kind.recent)
        return list(dict.fromkeys(ranked + self._memories(chain(core, recent))))

    def drop(self) -> None:
        # Deleting the user alone only hides its memories.
        self.client.delete(f"/users/{self.store.name}/memories")
        self.client.delete(f"/users/{self.store.name}")

    def about(self) -> About:
        differences = departures(
            "one search for a question, not an agent that searches as often as it likes",
            "a message per turn, not one per chat session",
            changed(self.options, "search", "chaining", "details"),
        )
        mode = f"{self.options.search} search, model {self.store.handle.get('model')}"
        return About(mode=mode, warnings=applicable(differences))

    def _post(self, path: str, **body: Any) -> Any:
        return _succeeded(self.client.post(path, present(user_id=self.store.name, **body)))

    def _memories(self, items: Iterable[dict[str, Any]]) -> list[Memory]:
        return [memory for memory in map(self._memory, items) if memory.text]

    def _memory(self, item: dict[str, Any]) -> Memory:
        fields = ["name", "title", "summary", "caption", "value", "secret_value"]
        fields += ["details", "steps", "content"] if self.options.details else []
        text = " | ".join(dict.fromkeys(str(item[field]) for field in fields if item.get(field)))
        date = from_wire(item.get("occurred_at") or item.get("timestamp"))
        # Its model dates an undated chat session by the day of the ingest.
        written = {entry.date for entry in self.ledger.entries.values()}
        return Memory(text, date=None if None in written and date not in written else date)


def _succeeded(reply: Any) -> Any:
    if not expect(bool, reply, "MIRIX", "success"):
        raise CallFailed(f"MIRIX refused the request: {reply.get('error')}")
    return reply
