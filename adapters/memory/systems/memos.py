"""A self-hosted MemOS server: a user and a memory cube per store."""

from contextlib import suppress
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field

from ....core.errors import CallFailed
from ....core.records import ChatSession, Memory, Query
from .. import contract
from ..contract import EXTRACTION_TIMEOUT, About, Store
from ..kit.http import Client, expect, present
from ..kit.service import Access, Service
from ..kit.splitting import line
from ..kit.timestamps import from_wire

T = TypeVar("T")


class MemOSOptions(contract.Options):
    """What is None is left to the server."""

    mode: Literal["fast", "fine", "mixture"] | None = None
    relativity: float | None = Field(None, ge=0)


class _Item(BaseModel):
    memory: str
    metadata: dict[str, Any] = {}


class _Cube(BaseModel):
    memories: list[_Item]


class _Found(BaseModel):
    text_mem: list[_Cube]
    pref_mem: list[_Cube] = []


class MemOS(Service):
    access = Access("memos", "MEMOS_URL", "MEMOS_TOKEN")
    Options = MemOSOptions
    verbatim = False
    add_timeout = EXTRACTION_TIMEOUT

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.client = Client(self.access.url, self.access.header())
        self.extracted: int | None = None

    def add(self, session: ChatSession) -> None:
        date = session.date and session.date.isoformat()
        messages = [
            present(role=turn.role, content=line(turn), chat_time=date, message_id=turn.id)
            for turn in session.turns
        ]
        # Without Redis the server reports no queued work, so only a synchronous write is known
        # to be finished.
        made = self._post(
            "/product/add",
            list[Any],
            writable_cube_ids=[self.store.name],
            session_id=session.id,
            messages=messages,
            async_mode="sync",
        )
        self.extracted = (self.extracted or 0) + len(made)

    def settled(self) -> bool:
        reply = self.client.get("/product/scheduler/status", user_id=self.store.name)
        statuses = {task.get("status") for task in _data(list[dict[str, Any]], reply)}
        if "failed" in statuses:
            raise CallFailed("a background task of MemOS failed. See the server's log.")
        if self.extracted == 0:
            raise CallFailed("MemOS extracted no memories. Check the server's model.")
        return not statuses & {"waiting", "in_progress"}

    def search(self, query: Query) -> list[Memory]:
        found = self._post(
            "/product/search",
            _Found,
            query=query.text,
            readable_cube_ids=[self.store.name],
            top_k=query.limit,
            reference_time=query.date and query.date.isoformat(),
            **self.store.options.model_dump(),
        )
        return _memories(found)

    def memories(self) -> list[Memory]:
        return _memories(self._post("/product/get_memory", _Found, mem_cube_id=self.store.name))

    def drop(self) -> None:
        cubes = [self.store.name]
        outcome = self._post("/product/delete_memory", dict[str, Any], writable_cube_ids=cubes)
        if outcome.get("status") != "success":
            raise CallFailed("MemOS could not delete the memories. See the server's log.")

    def about(self) -> About:
        health = self.client.request("GET", "/health", missing_ok=True) or {}
        mode = f"synchronous writes, {self.store.options.mode or 'fast'} search"
        return About(health.get("version") and f"MemOS server {health['version']}", mode)

    def _post(self, path: str, shape: type[T], **body: Any) -> T:
        return _data(shape, self.client.post(path, present(user_id=self.store.name, **body)))


def _data(shape: type[T], reply: object) -> T:
    return expect(shape, expect(dict[str, Any], reply, "MemOS").get("data"), "MemOS's data")


def _memories(found: _Found) -> list[Memory]:
    return [_memory(item) for cube in found.text_mem + found.pref_mem for item in cube.memories]


def _memory(item: _Item) -> Memory:
    sources = [source for source in item.metadata.get("sources") or () if isinstance(source, dict)]
    ids = dict.fromkeys(str(source["message_id"]) for source in sources if source.get("message_id"))
    times = {source.get("chat_time") for source in sources}
    date = None
    # The server fills a missing time with today's, in prose. That is no date of the conversation.
    with suppress(CallFailed):
        date = from_wire(times.pop()) if len(times) == 1 else None
    return Memory(item.memory, tuple(ids), date)
