"""The MemU library, on its in-memory store, which is saved after each write."""

import json
import re
import shutil
import sys
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any
from xml.etree import ElementTree

from ....core.context import fit, spell_date
from ....core.errors import OperatorError
from ....core.records import ChatSession, Memory, Query, Turn
from ....core.spec import ModelSpec
from ...models.client import Body
from ...models.encoders import TEXTS_PER_REQUEST
from ..contract import About, Store
from ..kit.library import ANY_KEY, WRITE_CHARACTERS, LibraryOptions, SavedLibrary, pack, unpack
from ..kit.splitting import line, turn_batches

try:
    from memu.app import MemoryService
    from memu.database.models import CategoryItem, MemoryCategory, MemoryItem, Resource
except ImportError:
    if sys.version_info[:2] >= (3, 13):
        raise
    raise OperatorError(
        f"memu needs Python 3.13 or later, and this is Python {sys.version.split()[0]}. "
        'Install memtrial under a newer one. In memtrial\'s folder: pip install ".[memu]"'
    ) from None

# MemU's own number of items, of categories and of segments.
SHIPPED_RESULTS = 5
NO_CHECKS = "searched without its model's checks of whether, and how far, to search"
_RECORDS = {"resources": Resource, "items": MemoryItem, "categories": MemoryCategory}
_MEMORIES = re.compile(r"<(item|profile|events)\s*/>|<(item|profile|events)>.*</\2>", re.DOTALL)


class MemUOptions(LibraryOptions):
    model: ModelSpec = ModelSpec(model="openai:gpt-5.4-mini", temperature=0.2)
    checks: bool = False


class MemU(SavedLibrary):
    Options = MemUOptions
    loggers = ("memu",)
    # Its prompts keep only what the user says.
    stores = "per-speaker"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._files = store.path / "resources"
        chat, vectors = self.async_client(self.model), self.async_client(self.embedder)
        self._clients = {"default": chat, "embedding": vectors}
        self._extracted: list[int] = []
        self.load()

    def clear(self) -> None:
        checks = self.store.options.checks
        profile = {
            "api_key": ANY_KEY,
            "chat_model": self.model.name,
            "embed_model": self.embedder.name,
            "embed_batch_size": TEXTS_PER_REQUEST,
        }
        self._service = MemoryService(
            llm_profiles={"default": profile},
            blob_config={"resources_dir": str(self._files)},
            retrieve_config={"route_intention": checks, "sufficiency_check": checks},
        )
        # It has no setting for a client of one's own.
        for name, client in self._clients.items():
            self._service._get_llm_base_client(name).client = client
        # By the id of a segment: where it is from, and whom it is about.
        self._origins: dict[str, Memory] = {}
        self._discarded = 0

    def restore(self, write: Body) -> None:
        database = self._service.database
        for table, kind in _RECORDS.items():
            for saved in write[table]:
                vector = saved["embedding"] and unpack(saved["embedding"])
                getattr(database, table)[saved["id"]] = kind(**saved | {"embedding": vector})
        database.relations += [CategoryItem(**saved) for saved in write["relations"]]

    def note_origin(self, write: Body) -> None:
        self._discarded += write["discarded"]
        date = write["date"] and datetime.fromisoformat(write["date"])
        origin = Memory("", (write["session"],), date, write["user"])
        self._origins |= {segment["id"]: origin for segment in write["resources"]}

    async def add(self, session: ChatSession) -> None:
        users = {turn.speaker for turn in session.turns if turn.role == "user"}
        user = users.pop() if len(users) == 1 else None
        for number, part in enumerate(turn_batches(session.turns, WRITE_CHARACTERS)):
            memorize = partial(self._memorize, part, session.date, user)
            await self.write_part(session, number, memorize)

    async def _memorize(self, turns: list[Turn], date: datetime | None, user: str | None) -> Body:
        """The records that MemU made or changed, and whom they are about."""
        dated = {"created_at": spell_date(date)} if date else {}
        messages = [{"role": turn.role, "content": line(turn), **dated} for turn in turns]
        file = self._files / f"{len(self.written)}.json"
        file.write_text(json.dumps(messages), encoding="utf-8")
        self._extracted = []
        with self.nothing_swallowed(writing=True):
            made = await self._service.memorize(resource_url=str(file), modality="conversation")
        made.setdefault("resources", [made.get("resource")])
        database = self._service.database
        write: Body = {"user": user}
        for table in _RECORDS:
            write[table] = [_saved(getattr(database, table)[each["id"]]) for each in made[table]]
        relations = [CategoryItem(**each).model_dump(mode="json") for each in made["relations"]]
        discarded = max(sum(self._extracted) - len(made["items"]), 0)
        return write | {"relations": relations, "discarded": discarded}

    def check_reply(self, request: Body, message: Body) -> None:
        text = message.get("content") or ""
        if not text.strip():
            raise self.unreadable(text)
        if request["messages"][-1]["content"].rstrip().endswith("</resource>"):
            found = _MEMORIES.search(text)
            try:
                memories = ElementTree.fromstring(found[0].replace("&", "&amp;") if found else "")
            except ElementTree.ParseError:
                raise self.unreadable(text) from None
            contents = memories.iterfind("memory/content")
            self._extracted.append(sum(bool((each.text or "").strip()) for each in contents))

    async def search(self, query: Query) -> list[Memory]:
        config = self._service.retrieve_config
        config.item = config.item.model_copy(update={"top_k": query.limit or SHIPPED_RESULTS})
        asked = [{"role": "user", "content": {"text": query.text}}]
        with self.nothing_swallowed():
            found = await self._service.retrieve(asked)
        items = [self._item(each["summary"], each["resource_id"]) for each in found["items"]]
        segments = [self._item(each["caption"], each["id"]) for each in found["resources"]]
        # A summary cites nothing, since it would pass for all that it touches on.
        summaries = [replace(segment, source_ids=()) for segment in segments]
        summaries += map(self._category, found["categories"])
        # Items alone could fill a budget, so the summaries come in after half of it.
        half = query.budget // 2 if query.budget and not query.top_k else None
        first = len(fit(items, half).whole)
        return [*items[:first], *summaries, *items[first:]][: query.top_k]

    def memories(self) -> list[Memory]:
        items = self._service.database.items.values()
        return [self._item(item.summary, item.resource_id) for item in items]

    def _item(self, text: str, segment: str) -> Memory:
        origin = self._origins[segment]
        return Memory(_naming_user(origin.speaker, text), origin.source_ids, origin.date)

    def _category(self, category: dict[str, Any]) -> Memory:
        users = {origin.speaker for origin in self._origins.values()} - {None}
        return Memory(_naming_user(users.pop() if len(users) == 1 else None, category["summary"]))

    def about(self) -> About:
        checks = self.store.options.checks
        discarded = f"discarded {self._discarded} memories to which its model gave no category"
        warnings = (not checks and NO_CHECKS, self._discarded and discarded)
        return self.describe("memu-py", "items, segments and categories", *warnings)

    def drop(self) -> None:
        shutil.rmtree(self._files, ignore_errors=True)
        super().drop()


def _saved(record: Any) -> dict[str, Any]:
    vector = record.embedding and pack(record.embedding)
    return {**record.model_dump(mode="json", exclude={"embedding"}), "embedding": vector}


def _naming_user(user: str | None, text: str) -> str:
    """Put the user's name before a text, since MemU writes only of "the user"."""
    return f"(user: {user}) {text}" if user and user.lower() != "user" else text
