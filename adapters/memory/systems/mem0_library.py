"""The mem0 library, with local Qdrant in the store's folder.

Mem0's platform and server take their writes, and give their results, in the same form.
"""

import json
import logging
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout
from pydantic import AliasPath, BaseModel, Field

from ....core.context import spell_date
from ....core.errors import CallFailed, OperatorError
from ....core.host import HostChanges, Undo, logged_warnings
from ....core.records import ChatSession, Memory, Query
from ....core.spec import Count
from ...models.client import Body, reasons_like_openai
from ..contract import About, Options, SearchOnly, Store
from ..kit.library import ANY_KEY, TURN_CHARACTERS, Library, LibraryOptions
from ..kit.results import applicable, changed, departures
from ..kit.service import expect, present
from ..kit.splitting import line, turn_batches

DATE_IN_TEXT = "the date in the text and the instructions, not as a timestamp"
NO_KEYWORDS = "ran without its keyword search: pip install fastembed"
NO_ENTITIES = (
    "ran without its entity boosts: "
    "pip install 'mem0ai[nlp]' && python -m spacy download en_core_web_sm"
)


class _Result(BaseModel):
    memory: str
    turns: tuple[str, ...] = Field((), validation_alias=AliasPath("metadata", "turns"))
    said_at: datetime | None = Field(None, validation_alias=AliasPath("metadata", "said_at"))


def writes(session: ChatSession) -> list[Body]:
    """The arguments of each `add` of a chat session. Mem0 copies `metadata` to each memory.

    The speaker is in the text, as mem0 ignores a message's name. A write is embedded as one text.
    """
    dated = {"said_at": session.date.isoformat()} if session.date else {}
    return [
        {
            "messages": [{"role": turn.role, "content": line(turn)} for turn in batch],
            "metadata": {"turns": list(dict.fromkeys(turn.id for turn in batch)), **dated},
        }
        for batch in turn_batches(session.turns, TURN_CHARACTERS)
    ]


def backdated(write: Body, date: datetime | None) -> Body:
    """A write for the library and its server, which take no timestamp.

    Their extraction prompt resolves "yesterday" against today, unless it is told otherwise.
    """
    if date is None:
        return write
    (first, *rest), day = write["messages"], spell_date(date)
    return {
        "messages": [first | {"content": f"[{day}] {first['content']}"}, *rest],
        "metadata": write["metadata"] | {"created_at": f"{date.isoformat()}+00:00"},
        "prompt": (
            f"The new messages were written on {day}. That is their Observation Date: ignore the "
            "one given above, and the Current Date, when you work out what date is meant."
        ),
    }


def read_results(reply: object) -> list[Memory]:
    """A reply's memories, with the dates that we wrote. `created_at` may be the trial's day."""
    results = expect(list[_Result], reply, "mem0", "results")
    return [Memory(result.memory, result.turns, result.said_at) for result in results]


def quiet_mem0(host: HostChanges, folder: Path) -> Any:
    """The package, with its log silenced and its telemetry off until `host` is undone."""
    host.silence_loggers("mem0")
    host.hold("mem0's import", partial(_import_mem0, folder))
    host.hold("mem0's telemetry", _switch_telemetry_off)
    return sys.modules["mem0"]


def _import_mem0(folder: Path) -> Undo:
    """Import it, unless the user's program has, and return what makes Python forget that.

    mem0 fixes its settings on import, so a program that uses it later must import it anew.
    """
    if "mem0" in sys.modules:
        return lambda: None
    # It writes a file, by default to the home folder, and changes urllib3's log and the warnings.
    logger = logging.getLogger("urllib3")
    with HostChanges({"MEM0_DIR": str(folder / "mem0"), "MEM0_TELEMETRY": "False"}) as host:
        host.hold("urllib3's level", lambda: partial(logger.setLevel, logger.level))
        with warnings.catch_warnings():
            import_module("mem0")
    return lambda: [sys.modules.pop(name) for name in [*sys.modules] if re.match(r"mem0\b", name)]


def _switch_telemetry_off() -> Undo:
    """mem0 reads its variable only on import, which the user's program may have done before us."""
    from mem0.memory import main, telemetry

    with ExitStack() as undoing:
        for holder, name, off in (
            (telemetry, "MEM0_TELEMETRY", False),
            (main, "MEM0_TELEMETRY", False),
            (telemetry.client_telemetry, "posthog", None),
        ):
            undoing.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, off)
        return undoing.pop_all().close


class SearchOptions(Options):
    """The defaults are those of Mem0's own benchmark."""

    # None leaves it to mem0.
    vendor_limit: SearchOnly[Count | None] = 200

    def limit(self, query: Query) -> int | None:
        return query.limit or self.vendor_limit

    def departures(self, *more: object) -> str | None:
        pairs = "unless unit is set, two turns to a write, where its LoCoMo run sends one"
        return departures(pairs, changed(self, "vendor_limit", "rerank"), *more)


class Mem0Options(SearchOptions, LibraryOptions):
    dimensions: Count | None = None
    force_settings: bool = True


class Mem0(Library):
    Options = Mem0Options
    unit = "pair"

    @classmethod
    def check_setup(cls, options: Mem0Options) -> None:
        super().check_setup(options)
        if find_spec("spacy") and not find_spec("en_core_web_sm"):
            raise OperatorError(
                "mem0 would download a spaCy model. Run: python -m spacy download en_core_web_sm"
            )

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._resources = ExitStack()
        self._memory: Any = None
        self._on_a_copy = False
        self._extracted: list[str] | None = None
        self._scope = {"user_id": store.name}
        # Loaded here, where it is not timed as a search.
        try:
            self._load()
        except Exception:
            self.close()
            raise

    def add(self, session: ChatSession) -> None:
        memory = self._load()
        if self._on_a_copy:
            self._unload()
            raise CallFailed("mem0's store is open elsewhere", retry=True)
        for write in writes(session):
            with self.nothing_swallowed(writing=True):
                added = memory.add(**backdated(write, session.date), **self._scope)
            if self._extracted is None:
                raise OperatorError(
                    "This version of mem0ai calls its model in another way, so its writes cannot "
                    "be checked for losses. Install mem0ai 2.2.1."
                )
            self._require_stored(set(self._extracted), added["results"])

    def _require_stored(self, extracted: set[str], added: list[Body]) -> None:
        """Read back what was extracted. `added` leaves out what the store held already."""
        read_back = filter(None, (self._memory.get(result["id"]) for result in added))
        missing = extracted - {each["memory"] for each in read_back}
        if lost := missing and missing - {memory.text for memory in self.memories()}:
            raise CallFailed(f"mem0 lost a memory that it had extracted: {min(lost)[:100]!r}")

    def search(self, query: Query) -> list[Memory]:
        memory, limit = self._load(), present(top_k=self.store.options.limit(query))
        with self.nothing_swallowed():
            return read_results(memory.search(query.text, filters=self._scope, **limit))

    def memories(self) -> list[Memory]:
        return read_results(self._load().get_all(filters=self._scope, top_k=10**6))

    def about(self) -> About:
        keywords, entities = _signals(self._load())
        mode = " + ".join(applicable("vectors", keywords and "keywords", entities and "entities"))
        lacks = (not keywords and NO_KEYWORDS, not entities and NO_ENTITIES)
        differences = self.store.options.departures(DATE_IN_TEXT)
        return self.describe("mem0ai", mode, *lacks, differences)

    def drop(self) -> None:
        self._unload()
        shutil.rmtree(self.store.path / "data", ignore_errors=True)

    def close(self) -> None:
        self._unload()
        super().close()

    def _unload(self) -> None:
        self._memory = None
        self._resources.close()

    def _load(self) -> Any:
        if self._memory is None:
            with ExitStack() as resources:
                self._memory = self._connect(resources)
                self._resources = resources.pop_all()
        return self._memory

    def _connect(self, resources: ExitStack) -> Any:
        model, dimensions = self.model, self.store.options.dimensions
        mem0 = quiet_mem0(self.host, self.store.path)
        self.host.ignore_warning("Payload indexes have no effect in the local Qdrant")
        folder = self._claim_folder(resources)
        chat = present(
            model=model.name,
            api_key=ANY_KEY,
            temperature=model.temperature,
            max_tokens=model.max_tokens,
            reasoning_effort=model.reasoning_effort,
            # mem0 knows few such models, and sends the others settings that they refuse.
            is_reasoning_model=reasons_like_openai(model),
        )
        embedding = present(model=self.embedder.name, api_key=ANY_KEY, embedding_dims=dimensions)
        qdrant = present(path=str(folder / "qdrant"), on_disk=True, embedding_model_dims=dimensions)
        parts = {
            "llm": {"provider": "openai", "config": chat},
            "embedder": {"provider": "openai", "config": embedding},
            "vector_store": {"provider": "qdrant", "config": qdrant},
        }
        memory = mem0.Memory.from_config(parts | {"history_db_path": str(folder / "history.db")})
        resources.callback(memory.vector_store.client.close)
        resources.callback(memory.close)
        for part, called in ((memory.llm, model), (memory.embedding_model, self.embedder)):
            part.client.close()
            part.client = self.client(called)
        # Both are made on first use, which would be timed as a search.
        memory.entity_store, _signals(memory)
        return memory

    def _claim_folder(self, resources: ExitStack) -> Path:
        """The folder to open. Local Qdrant admits one client, so a second searcher gets a copy."""
        folder = self.store.path / "data"
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.store.path / "data.lock", thread_local=False)
        try:
            resources.enter_context(lock.acquire(blocking=False))
        except Timeout:
            self._on_a_copy = True
            scratch = TemporaryDirectory(dir=self.store.path, ignore_cleanup_errors=True)
            copy = Path(resources.enter_context(scratch))
            shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
            return copy
        self._on_a_copy = False
        return folder

    def with_settings(self, request: Body) -> Body:
        """mem0 drops some of the spec's settings by the model's name."""
        return super().with_settings(request) if self.store.options.force_settings else request

    def check_reply(self, request: Body, message: Body) -> None:
        """Note the memories in the reply, to look for them in the store afterwards."""
        from mem0.memory.utils import extract_json, remove_code_blocks

        text = remove_code_blocks(message.get("content") or "")
        for candidate in (text, extract_json(text)):
            with suppress(ValueError, KeyError, TypeError):
                texts = [memory["text"] for memory in json.loads(candidate, strict=False)["memory"]]
                if all(isinstance(each, str) for each in texts):
                    self._extracted = list(filter(None, texts))
                    return
        raise self.unreadable(text)

    @contextmanager
    def nothing_swallowed(self, writing: bool = False) -> Iterator[None]:
        """mem0 logs a failed embedding or insert and carries on without that memory."""
        self._extracted = None
        # Entity links can't be read back. In a write or a search, mem0 warns only of a loss.
        with logged_warnings("mem0.memory.main") as losses, super().nothing_swallowed(writing):
            yield
        if losses:
            raise CallFailed(f"mem0 lost data: {losses[0]}")


def _signals(memory: Any) -> tuple[bool, bool]:
    """Whether keyword search and entity boosts work. Each needs an optional package."""
    from mem0.utils.spacy_models import get_nlp_full, get_nlp_lemma

    keywords = memory.vector_store.keyword_search(query="memory", top_k=1) is not None
    return keywords, get_nlp_full() is not None and get_nlp_lemma() is not None
