"""A self-hosted MemOS server: a user and a memory cube per store."""

import re
from contextlib import suppress
from typing import Any, Literal, TypeVar
from uuid import uuid4

from pydantic import BaseModel, Field

from ....core.errors import CallFailed, OperatorError
from ....core.records import ChatSession, Memory, Query
from ....core.spec import Count
from ..contract import EXTRACTION_TIMEOUT, About, Options, SearchOnly
from ..kit.results import applicable, changed, departures, swallowed_search
from ..kit.service import Access, Client, Service, StatusError, expect, from_wire, present
from ..kit.splitting import batches, line

T = TypeVar("T")
SERVER_RELATIVITY = 0.45
BENCHMARK_TURNS = 2
# How the turns begin that the server keeps as they are when the call to its model has failed.
UNEXTRACTED = re.compile(r"(user|assistant): \[")


class MemOSOptions(Options):
    """What is None is left to the server, but a budget or `top_k` turns the threshold off."""

    mode: SearchOnly[Literal["fast", "fine", "mixture"] | None] = None
    relativity: SearchOnly[float | None] = Field(None, ge=0)
    # Whether a search thins out results that are alike. On PostgreSQL the server fails at that.
    dedup: bool = True
    name_owner: bool = True
    vendor_limit: SearchOnly[Count | None] = 20
    # None: all that one `add` is given.
    turns_per_write: Count | None = BENCHMARK_TURNS


class _Item(BaseModel):
    memory: str
    memory_id: str | None = None
    metadata: dict[str, Any] = {}


class _Cube(BaseModel):
    memories: list[_Item]


class _Found(BaseModel):
    text_mem: list[_Cube]
    pref_mem: list[_Cube] = []


class MemOS(Service[MemOSOptions, Client]):
    access = Access("memos", "MEMOS_URL", "MEMOS_TOKEN")
    Options = MemOSOptions
    add_timeout = EXTRACTION_TIMEOUT
    # It extracts from the user's side, and keeps little of what the other speaker says.
    stores = "per-speaker"
    _embeds = True

    def add(self, session: ChatSession) -> None:
        self.owner.note(session)
        date = session.date and session.date.isoformat()
        messages = [
            present(role=turn.role, content=line(turn), chat_time=date, message_id=turn.id)
            for turn in session.turns
        ]
        for batch in batches(messages, self.options.turns_per_write):
            self.retried(self._write, session_id=session.id, messages=batch)

    def _write(self, **body: Any) -> None:
        # Without Redis the server reports no queued work, so the write must be synchronous.
        body |= {"writable_cube_ids": [self.store.name], "async_mode": "sync"}
        # A repeated write would pay for its extraction, only to be lost again.
        if not self._embeds:
            self._require_embedder()
        if not (made := self._post("/product/add", list[_Item], **body)):
            self._require_embedder()
        if any(UNEXTRACTED.match(item.memory) for item in made):
            self.client.post("/product/delete_memory", {"memory_ids": [m.memory_id for m in made]})
            raise CallFailed("MemOS could not call its model.", retry=True, sign="provider")

    def _require_embedder(self) -> None:
        """Raise if the server cannot embed. A write or a search then only looks empty."""
        # A cube that holds nothing, and a text that no cache has.
        asked = {"user_id": "memtrial", "memory_type": "text_mem", "search_type": "embedding"}
        self._embeds = False
        try:
            self.client.post("/product/get_all", asked | {"search_query": str(uuid4())})
        except StatusError as error:
            raise CallFailed(f"MemOS cannot embed: {error}", retry=True, sign="provider") from None
        self._embeds = True

    def settled(self) -> bool:
        reply = self.client.get("/product/scheduler/status", user_id=self.store.name)
        tasks = expect(list[dict[str, Any]], reply, "MemOS", "data")
        statuses = [task.get("status") for task in tasks]
        if "failed" in statuses:
            raise CallFailed("a background task of MemOS failed. See the server's log.")
        self.store.backlog = sum(status in ("waiting", "in_progress") for status in statuses)
        if self.store.backlog:
            return False
        # A store for one speaker may so far have heard only the other.
        if not (held := self.memories()) and self.owner.users:
            raise CallFailed("MemOS extracted no memories. Check the server's model.")
        if self._misses(held):
            raise OperatorError("MemOS misses its own memories. On PostgreSQL, set dedup: false.")
        return True

    def search(self, query: Query) -> list[Memory]:
        options = self.options
        fills_limit = query.limit and options.relativity is None
        found = self._search(
            query.text,
            top_k=query.limit or options.vendor_limit,
            reference_time=query.date and query.date.isoformat(),
            mode=options.mode,
            relativity=0 if fills_limit else options.relativity,
        )
        is_unfiltered = fills_limit or options.relativity == 0
        if not found and (held := self.memories()) and (is_unfiltered or self._misses(held)):
            raise swallowed_search("MemOS")
        return list(map(self.owner.label, found)) if options.name_owner else found

    def _search(self, text: str, **settings: Any) -> list[Memory]:
        asked = {"query": text, "readable_cube_ids": [self.store.name]} | settings
        asked |= {} if self.options.dedup else {"dedup": "no"}
        if not (found := _memories(self._post("/product/search", _Found, **asked))):
            self._require_embedder()
        return found

    def _misses(self, held: list[Memory]) -> bool:
        """Whether the server misses a memory that it holds: a failed search only looks empty."""
        return bool(held) and not self._search(held[0].text[:400], mode="fast", relativity=0)

    def memories(self) -> list[Memory]:
        return _memories(self._post("/product/get_memory", _Found, mem_cube_id=self.store.name))

    def drop(self) -> None:
        # The server answers "failure" even when it has removed the rows.
        self._post("/product/delete_memory", dict[str, Any], writable_cube_ids=[self.store.name])
        if self.memories():
            raise CallFailed("MemOS could not delete the memories. See the server's log.")

    def about(self) -> About:
        """There is no version: the one in the server's /health is a constant."""
        options = self.options
        threshold = "0 under a budget" if options.relativity is None else f"{options.relativity:g}"
        differences = departures(
            "synchronous writes",
            changed(options, "turns_per_write", "vendor_limit", "mode", "dedup"),
            options.relativity != SERVER_RELATIVITY and f"relativity {threshold}",
        )
        mode = f"synchronous writes, {options.mode or 'fast'} search, relativity {threshold}"
        return About(mode=mode, warnings=applicable(differences))

    def _post(self, path: str, shape: type[T], **body: Any) -> T:
        reply = self.client.post(path, present(user_id=self.store.name, **body))
        return expect(shape, reply, "MemOS", "data")


def _memories(found: _Found) -> list[Memory]:
    """The memories in a reply, each once, though the server may list one twice."""
    items = (item for cube in found.text_mem + found.pref_mem for item in cube.memories)
    return list(dict.fromkeys(map(_memory, items)))


def _memory(item: _Item) -> Memory:
    sources = [source for source in item.metadata.get("sources") or () if isinstance(source, dict)]
    ids = dict.fromkeys(str(source["message_id"]) for source in sources if source.get("message_id"))
    # A memory names every turn that its model was shown, which would pass for retrieving them all.
    session = item.metadata.get("session_id")
    cited = tuple(ids) if len(ids) <= BENCHMARK_TURNS else (str(session),) if session else ()
    times = {source.get("chat_time") for source in sources}
    date = None
    # The server fills a missing time with today's, in prose. That is no date of the conversation.
    with suppress(CallFailed):
        date = from_wire(times.pop()) if len(times) == 1 else None
    return Memory(item.memory, cited, date)
