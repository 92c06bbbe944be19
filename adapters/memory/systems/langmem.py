"""LangMem's memory manager, on LangGraph's in-memory store, which is saved after each write."""

from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import openai
from langchain_core.embeddings import Embeddings
from langchain_openai import ChatOpenAI
from langgraph.store.base import Item
from langgraph.store.memory import InMemoryStore
from langmem import create_memory_store_manager
from langsmith import tracing_context

from ....core.errors import CallFailed, OperatorError
from ....core.host import logged_warnings
from ....core.records import ChatSession, Memory, Query, Turn
from ...models.client import Body
from ...models.providers import endpoint
from ...models.replies import dig, parse_json
from ..contract import About, Store
from ..kit.library import TURN_CHARACTERS, WRITE_CHARACTERS, SavedLibrary, pack, unpack
from ..kit.service import present
from ..kit.splitting import batches, date_prefix, line, split_turns

NAMESPACE = ("memories",)
# LangMem's extractor, trustcall, only logs an update that it could not apply.
EXTRACTION_LOG = "extraction"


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


class LangMem(SavedLibrary):
    loggers = (EXTRACTION_LOG,)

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
        self._vectors = _Vectors(self.async_client(self.embedder), self.embedder.name)
        chat = self.async_client(self.model)
        self._chat = ChatOpenAI(
            model=self.model.name,
            api_key=self._no_key,
            root_async_client=chat,
            async_client=chat.chat.completions,
            use_responses_api=False,
        )
        self.load()

    @staticmethod
    async def _no_key() -> str:
        """A key that is async keeps LangChain from making a client of its own."""
        return ""

    def clear(self) -> None:
        self._items = InMemoryStore(index={"embed": self._vectors})
        self._origins: dict[str, Memory] = {}

    def restore(self, write: Body) -> None:
        self._vectors.saved = write["vectors"]
        for key, value in write["values"].items():
            self._items.put(NAMESPACE, key, value)

    def note_origin(self, write: Body) -> None:
        """A memory cites every chat session that changed it, and has the date of the last."""
        date = write["date"] and datetime.fromisoformat(write["date"])
        for key in write["values"]:
            before = self._origins.get(key, Memory(""))
            sources = tuple(dict.fromkeys((*before.source_ids, write["session"])))
            self._origins[key] = Memory("", sources, date or before.date)

    async def add(self, session: ChatSession) -> None:
        turns = split_turns(session.turns, TURN_CHARACTERS)
        parts = batches(turns, size=WRITE_CHARACTERS, measure=lambda turn: len(line(turn)))
        for number, part in enumerate(parts):
            await self.write_part(session, number, partial(self._extract, part, session.date))

    async def _extract(self, turns: list[Turn], date: datetime | None) -> Body:
        """The memories that LangMem wrote, by key, and their vectors."""
        said = date_prefix(date)
        messages: Any = [{"role": turn.role, "content": said + line(turn)} for turn in turns]
        manager = create_memory_store_manager(self._chat, namespace=NAMESPACE, store=self._items)
        self._vectors.saved = {}
        with (
            # LangSmith reads its variables once in a process, perhaps before the trial set them.
            tracing_context(enabled=False),
            logged_warnings(EXTRACTION_LOG) as lost,
            self.nothing_swallowed(writing=True),
        ):
            # Not `invoke`, which ignores a memory that could not be stored.
            written = await manager.ainvoke({"messages": messages})
        if lost:
            raise CallFailed(f"LangMem lost a write: {lost[0][:200]}", retry=True)
        values = {each["key"]: each["value"] for each in written}
        return {"values": values, "vectors": self._vectors.saved}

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
        return self.describe("langmem", "memory manager")
