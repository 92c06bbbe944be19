"""Statewave: episodes are compiled into memories, and a search assembles a bounded context."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from itertools import count, islice
from typing import Any, TypeVar

from pydantic import Field

from ....core.context import spell_date
from ....core.errors import CallFailed, needs_extra
from ....core.records import ChatSession, Memory, Query, Turn
from ....core.settings import variable
from .. import contract
from ..contract import About, Store
from ..kit.blocks import block_memories
from ..kit.http import TIMEOUT, missing_ok, present, raise_refusal
from ..kit.ledger import Ledger
from ..kit.service import Access, Service
from ..kit.settling import Grace
from ..kit.splitting import batches, split_text, turn_batches
from ..kit.timestamps import from_wire, to_wire

try:
    import statewave
except ImportError:
    raise needs_extra("statewave", "statewave") from None

T = TypeVar("T")
# The LLM compiler reads no further into an episode.
EPISODE_CHARACTERS = 4000
EPISODES_PER_CALL = 100
TASK_CHARACTERS = 4000
CONTEXT_TOKENS = 128_000
SEARCH_LIMIT = 100
PAGE_SIZE = 200


class StatewaveOptions(contract.Options):
    grace_seconds: float = Field(5, ge=0)


class Statewave(Service):
    client: statewave.StatewaveClient
    access = Access("statewave", "STATEWAVE_URL", "STATEWAVE_API_KEY")
    Options = StatewaveOptions
    verbatim = False

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.client = statewave.StatewaveClient(
            self.access.url,
            api_key=self.access.key,
            tenant_id=variable("STATEWAVE_TENANT_ID"),
            retry=statewave.RetryConfig(max_retries=0),
        )
        # The SDK takes no transport, and its errors lose Retry-After.
        self.client._http.event_hooks["response"].append(raise_refusal)
        self.client._http.timeout = TIMEOUT
        self.ledger = Ledger(store.path)
        self.grace = Grace(store.options.grace_seconds)
        self.uncompiled = bool(self.ledger.entries)
        self.job: str | None = None

    def add(self, session: ChatSession) -> None:
        self.uncompiled, self.job = True, None
        self.grace.restart()
        stamp = f"[{spell_date(session.date)}] " if session.date else ""
        groups = turn_batches(session.turns, EPISODE_CHARACTERS, overhead=len(stamp) + 1)
        for batch in batches(enumerate(groups), EPISODES_PER_CALL):
            episodes = [self._episode(session, number, turns, stamp) for number, turns in batch]
            created = self.store.retried(
                partial(_call, self.client.create_episodes_batch, episodes)
            )
            self.ledger.record(
                {
                    str(episode.id): Memory("", tuple(turn.id for turn in turns))
                    for episode, (_, turns) in zip(created.episodes, batch, strict=False)
                }
            )

    def _episode(
        self, session: ChatSession, number: int, turns: list[Turn], stamp: str
    ) -> dict[str, Any]:
        # Server versions read the date from different places, and fall back to today.
        date = to_wire(session.date)
        messages = [
            present(role=turn.speaker or turn.role, content=stamp + turn.text, timestamp=date)
            for turn in turns
        ]
        return present(
            subject_id=self.store.name,
            source="chat",
            type="conversation",
            payload=present(messages=messages, event_time=date),
            occurred_at=date,
            idempotency_key=f"{self.store.name}/{session.id}/{number}",
        )

    def settled(self) -> bool:
        if self.uncompiled:
            self.job = self.job or _call(self.client.compile_memories_async, self.store.name).job_id
            job = _call(self.client.get_compile_status, self.job)
            if job.status == "failed":
                raise CallFailed(f"Statewave could not compile the episodes: {job.error}")
            if job.status != "completed":
                return False
            if not job.memories_created and not next(self._held(), None):
                raise CallFailed("Statewave compiled no memories. Check the server's model.")
            self.uncompiled = False
        return self.grace.over()

    def search(self, query: Query) -> list[Memory]:
        if query.top_k:
            found = self._nearest(query.text, min(query.top_k, SEARCH_LIMIT))
            return [self._memory(memory) for memory in found]
        tasks = split_text(query.text, TASK_CHARACTERS)
        tokens = query.budget and min(max(1, query.budget // len(tasks)), CONTEXT_TOKENS)
        memories: list[Memory] = []
        for task in tasks:
            bundle = _call(self.client.get_context, self.store.name, task, max_tokens=tokens)
            sources = {m.content: self._memory(m).source_ids for m in bundle.facts}
            # The block opens by repeating the question, which is no memory.
            block = bundle.assembled_context.removeprefix(f"## Task\n{task}\n")
            memories += block_memories(block, sources)
        return memories if len(tasks) == 1 else list(dict.fromkeys(memories))

    def memories(self) -> list[Memory]:
        return [self._memory(memory) for memory in self._held() if memory.status == "active"]

    def drop(self) -> None:
        with missing_ok():
            _call(self.client.delete_subject, self.store.name)

    def about(self) -> About:
        sample = [m for m in islice(self._held(), PAGE_SIZE) if m.status == "active"]
        models = {
            str(m.metadata.get("model")) for m in sample if m.metadata.get("compiler") == "llm"
        }
        warnings = []
        if sample and not models:
            warnings.append(
                "Statewave compiled with regular expressions. "
                "Start it with STATEWAVE_COMPILER_TYPE=llm."
            )
        if len(sample) >= 3 and sum(map(self._finds_by_meaning, sample[:3])) < 2:
            warnings.append(
                "Statewave does not find its own memories by meaning, as with hash embeddings. "
                "Start it with STATEWAVE_EMBEDDING_PROVIDER=litellm."
            )
        mode = f"LLM compiler ({', '.join(sorted(models))})" if models else "heuristic compiler"
        return About(f"statewave {version('statewave')}", mode if sample else None, tuple(warnings))

    def _finds_by_meaning(self, memory: statewave.Memory) -> bool:
        """The server does not name its embedder, but one more word throws a hash off entirely."""
        nearest = self._nearest(f"Note: {memory.content[:1000]}", 1)
        return [found.content for found in nearest] == [memory.content]

    def _nearest(self, text: str, limit: int) -> list[statewave.Memory]:
        search = self.client.search_memories
        return _call(search, self.store.name, query=text, semantic=True, limit=limit).memories

    def _held(self) -> Iterator[statewave.Memory]:
        for offset in count(0, PAGE_SIZE):
            page = _call(self.client.get_timeline, self.store.name, limit=PAGE_SIZE, offset=offset)
            yield from page.memories
            if not page.memories_has_more:
                return

    def _memory(self, memory: statewave.Memory) -> Memory:
        sources = self.ledger.source_ids(map(str, memory.source_episode_ids))
        return Memory(memory.content, sources, from_wire(memory.valid_from))


def _call(method: Callable[..., T], *arguments: Any, **named: Any) -> T:
    try:
        return method(*arguments, **named)
    except (statewave.StatewaveConnectionError, statewave.StatewaveTimeoutError) as error:
        raise CallFailed(f"Statewave cannot be reached: {error}", retry=True) from None
