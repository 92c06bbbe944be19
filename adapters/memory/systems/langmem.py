"""LangMem's memory manager, on LangGraph's in-memory store, which is saved after each write."""

import logging
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime
from importlib.metadata import version
from typing import Any

import openai

from ....core.errors import CallFailed, OperatorError, needs_extra
from ....core.language.context import spell_date
from ....core.records import ChatSession, Memory, Query, Turn
from ...models.bodies import Body
from ...models.providers import endpoint
from ...models.replies import dig, parse_json
from ..contract import About, Store
from ..kit.http import present
from ..kit.library import TURN_CHARACTERS, LibraryWithClients, keep_log_quiet
from ..kit.splitting import batches, line, split_turns
from ..kit.writes import Writes, pack, unpack

try:
    from langchain_core.embeddings import Embeddings
    from langchain_openai import ChatOpenAI
    from langgraph.store.base import Item
    from langgraph.store.memory import InMemoryStore
    from langmem import create_memory_store_manager
except ImportError:
    raise needs_extra("langmem", "langmem") from None

# A longer chat session is written in parts.
WRITE_CHARACTERS = 24_000
NAMESPACE = ("memories",)
_complaints: ContextVar[list[str]] = ContextVar("complaints")


class _Listener(logging.Handler):
    """LangMem's extractor, trustcall, only logs an update that it could not apply."""

    def emit(self, record: logging.LogRecord) -> None:
        _complaints.get([]).append(record.getMessage())


keep_log_quiet("extraction", _Listener())


class _Vectors(Embeddings):
    """LangMem's calls are async and go to the model. Loading a store uses the `saved` vectors."""

    def __init__(self, client: openai.AsyncOpenAI, model: str) -> None:
        self._client, self._model = client, model
        self.saved: dict[str, str] = {}

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        reply = await self._client.embeddings.create(model=self._model, input=texts)
        vectors = [each.embedding for each in reply.data]
        self.saved |= dict(zip(texts, map(pack, vectors), strict=True))
        return vectors

    async def aembed_query(self, text: str) -> list[float]:
        reply = await self._client.embeddings.create(model=self._model, input=[text])
        return reply.data[0].embedding

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [unpack(self.saved[text]) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        raise NotImplementedError


class LangMem(LibraryWithClients):
    @classmethod
    def check_setup(cls, options: Any) -> None:
        super().check_setup(options)
        if endpoint(options.model).speaks != "openai":
            raise OperatorError(
                f"langmem needs tool calls, which cannot be passed on to {options.model.model}. "
                "Name a model that speaks OpenAI's protocol, such as one of openrouter."
            )

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._writes = Writes(store.path)
        self._vectors = _Vectors(self.client(self.embedder), self.embedder.name)
        chat = self.client(self.model)
        self._chat = ChatOpenAI(
            model=self.model.name,
            api_key=self._no_key,
            root_async_client=chat,
            async_client=chat.chat.completions,
            use_responses_api=False,
        )
        self._load()

    @staticmethod
    async def _no_key() -> str:
        """A key that is async keeps LangChain from making a client of its own."""
        return ""

    def _load(self) -> None:
        self._items = InMemoryStore(index={"embed": self._vectors})
        self._origins: dict[str, Memory] = {}
        self._done: set[str] = set()
        for write in self._writes:
            self._vectors.saved = write["vectors"]
            for key, value in write["values"].items():
                self._items.put(NAMESPACE, key, value)
            self._note(write)

    def _note(self, write: dict[str, Any]) -> None:
        """A memory cites every chat session that changed it, and has the date of the last."""
        self._done.add(write["id"])
        date = write["date"] and datetime.fromisoformat(write["date"])
        for key in write["values"]:
            before = self._origins.get(key, Memory(""))
            sources = tuple(dict.fromkeys((*before.source_ids, write["session"])))
            self._origins[key] = Memory("", sources, date or before.date)

    async def add(self, session: ChatSession) -> None:
        turns = split_turns(session.turns, TURN_CHARACTERS)
        parts = batches(turns, size=WRITE_CHARACTERS, measure=lambda turn: len(line(turn)))
        for number, part in enumerate(parts):
            if (id := f"{session.id}/{number}") in self._done:
                continue
            try:
                values = await self._extract(part, session.date)
            except Exception:
                # Half a write may have landed.
                self._load()
                raise
            origin = {"session": session.id, "date": session.date and session.date.isoformat()}
            write = {"id": id, **origin, "values": values, "vectors": self._vectors.saved}
            self._writes.append(write)
            self._note(write)

    async def _extract(self, turns: list[Turn], date: datetime | None) -> dict[str, Any]:
        """The memories that LangMem wrote, by key. It has no field for a date or a speaker."""
        said = f"[{spell_date(date)}] " if date else ""
        messages: Any = [{"role": turn.role, "content": said + line(turn)} for turn in turns]
        manager = create_memory_store_manager(self._chat, namespace=NAMESPACE, store=self._items)
        self._vectors.saved = {}
        _complaints.set([])
        with self.nothing_swallowed(writing=True):
            # Not `invoke`, which ignores a memory that could not be stored.
            written = await manager.ainvoke({"messages": messages})
        if lost := _complaints.get():
            raise CallFailed(f"LangMem lost a write: {lost[0][:200]}", retry=True)
        return {each["key"]: each["value"] for each in written}

    def check_reply(self, request: Body, message: Body) -> None:
        calls = [dig(call, "function") for call in message.get("tool_calls") or ()]
        if not (calls or message.get("content")):
            raise self.unreadable("")
        offered = [dig(tool, "function", "name") for tool in request.get("tools", ())]
        for call in calls:
            arguments = parse_json(str(dig(call, "arguments")).encode())
            if dig(call, "name") not in offered or not isinstance(arguments, dict):
                raise self.unreadable(call)

    async def search(self, query: Query) -> list[Memory]:
        with self.nothing_swallowed():
            limit = present(limit=query.limit)
            found = await self._items.asearch(NAMESPACE, query=query.text, **limit)
        return [self._memory(item) for item in found]

    def memories(self) -> list[Memory]:
        return list(map(self._memory, self._items.search(NAMESPACE, limit=len(self._origins))))

    def _memory(self, item: Item) -> Memory:
        return replace(self._origins[item.key], text=item.value["content"]["content"])

    def about(self) -> About:
        return self.described(version("langmem"), "memory manager")

    def drop(self) -> None:
        self._writes.clear()
        self._load()
