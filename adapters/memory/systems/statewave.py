"""Statewave: episodes are compiled into memories, which a hybrid search ranks."""

from collections.abc import Iterator
from importlib.metadata import version
from itertools import count
from typing import Any, Literal

import statewave
from pydantic import BaseModel, Field

from ....core.errors import CallFailed, OperatorError
from ....core.records import ChatSession, Memory, Query, Turn
from ....core.settings import variable
from ..contract import About, Options, SearchOnly, Store
from ..kit.results import applicable, block_memories, changed, departures
from ..kit.service import Access, Grace, Service, expect, from_wire, missing_ok, present, to_wire
from ..kit.splitting import batches, date_prefix, split_text, turn_batches

# The LLM compiler reads no further into an episode.
EPISODE_CHARACTERS = 4000
EPISODES_PER_CALL = 100
TASK_CHARACTERS = 4000
CONTEXT_TOKENS = 128_000
PAGE_SIZE = 200
MOST_RESULTS = 500
MOST_RESULTS_BESIDE_CONTEXT = 100
BENCHMARK_RESULTS = 200
# How long its benchmark waits for vectors, and how many memories are searched for to see them.
VECTOR_SECONDS = 900
SAMPLED = 10
QUERY_CHARACTERS = 1000
# The text of the ledger's entry for an episode that the server dates today.
UNDATED = "undated"
NO_EMBEDDER = (
    "Statewave could not embed a query. Start it with STATEWAVE_EMBEDDING_PROVIDER=litellm, "
    "or see its log for the provider's error."
)
NO_COMPILER = (
    "Statewave compiled with regular expressions. Start it with STATEWAVE_COMPILER_TYPE=llm."
)
NO_MEANING = (
    "Statewave does not find its own memories by meaning, as with hash embeddings. "
    "Start it with STATEWAVE_EMBEDDING_PROVIDER=litellm."
)
UNCITED = "No memory cites some episodes. Its compiler drops a garbled batch without an error."
UNEMBEDDED = "Some memories were still without vectors when the searches began."


class StatewaveOptions(Options):
    search: Literal["memories", "context"] = "memories"
    entity_weight: SearchOnly[float] = Field(0.3, ge=0, le=10)
    version_of: Literal["server", "sdk"] = "server"
    grace_seconds: float = Field(0, ge=0)
    # Measure a server that has no model or no embedder, too.
    without_models: bool = False


class _Found(BaseModel):
    memories: list[statewave.Memory]
    search_mode: str | None = None


class Statewave(Service[StatewaveOptions, statewave.StatewaveClient]):
    access = Access("statewave", "STATEWAVE_URL", "STATEWAVE_API_KEY")
    Options = StatewaveOptions

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.uncompiled = bool(self.ledger.entries)
        self.job: str | None = None
        self.vectors_due = Grace(VECTOR_SECONDS)
        self.sample: list[str] = []
        self.unembedded: list[str] = []

    def connect(self) -> statewave.StatewaveClient:
        tenant, once = variable("STATEWAVE_TENANT_ID"), statewave.RetryConfig(max_retries=0)
        url, key = self.access.url, self.access.key
        client = statewave.StatewaveClient(url, api_key=key, tenant_id=tenant, retry=once)
        # The SDK takes no transport, and its errors lose Retry-After.
        with client._http as its_own:
            client._http = self.new_http(raises=True, base_url=url, headers=its_own.headers)
        return client

    def open(self) -> None:
        page = self.client.get_timeline(self.store.name, limit=1, offset=0)
        if page.memories_has_more is None:
            raise OperatorError(
                f"{self._server_version()} is too old to be measured: it lists only 100 memories "
                "and may leave them without vectors. Upgrade the server."
            )
        searches = self.options.search == "memories"
        if searches and self._ranked("memory", 1).search_mode == "text_fallback":
            raise OperatorError(NO_EMBEDDER)

    def add(self, session: ChatSession) -> None:
        self.uncompiled, self.job = True, None
        self.grace.restart()
        self.vectors_due.restart()
        stamp = date_prefix(session.date)
        groups = turn_batches(session.turns, EPISODE_CHARACTERS, overhead=len(stamp) + 1)
        for batch in batches(enumerate(groups), EPISODES_PER_CALL):
            episodes = [self._episode(session, number, turns, stamp) for number, turns in batch]
            created = self.retried(self.client.create_episodes_batch, episodes)
            # To cite an episode's turns would pass for retrieving them all.
            source = Memory("" if session.date else UNDATED, (session.id,))
            self.ledger.record({str(episode.id): source for episode in created.episodes})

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
            self.job = self.job or self.client.compile_memories_async(self.store.name).job_id
            job = self.client.get_compile_status(self.job)
            if job.status == "failed":
                reason = f"Statewave could not compile the episodes: {job.error}"
                if "provider" not in reason:
                    raise CallFailed(reason)
                # It has left the episodes uncompiled, for another job.
                self.job = None
                raise CallFailed(reason, retry=True, sign="provider")
            if job.status != "completed":
                self.store.backlog = 1
                return False
            if not (held := list(self._held())):
                raise CallFailed("Statewave compiled no memories. Check the server's model.")
            self.sample = self.unembedded = _sample(held)
            self.uncompiled = False
        return self._embedded() and self.grace.over()

    def _embedded(self) -> bool:
        """Whether the sampled memories have vectors, or the wait for them is over.

        Vectors follow the compile job without a signal, and only a search shows them.
        """
        is_late = self.vectors_due.over()
        self.unembedded = [text for text in self.unembedded if not self._finds(text, text, 5)]
        self.store.backlog = 0 if is_late else len(self.unembedded)
        if is_late and self.sample and self.unembedded == self.sample:
            raise CallFailed("Statewave left its memories without vectors. See the server's log.")
        return is_late or not self.unembedded

    def search(self, query: Query) -> list[Memory]:
        if self.options.search == "context":
            return self._context(query)
        limit = min(query.limit or BENCHMARK_RESULTS, MOST_RESULTS)
        weight = self.options.entity_weight
        found = self._ranked(query.text, limit, hybrid=True, entity_weight=weight)
        if found.search_mode == "text_fallback":
            raise CallFailed(NO_EMBEDDER, retry=True, sign="provider")
        return [self._memory(memory) for memory in found.memories]

    def _context(self, query: Query) -> list[Memory]:
        if query.top_k:
            found = self._ranked(query.text, min(query.top_k, MOST_RESULTS_BESIDE_CONTEXT))
            return [self._memory(memory) for memory in found.memories]
        tasks = split_text(query.text, TASK_CHARACTERS)
        tokens = query.budget and min(max(1, query.budget // len(tasks)), CONTEXT_TOKENS)
        memories: list[Memory] = []
        for task in tasks:
            bundle = self.client.get_context(self.store.name, task, max_tokens=tokens)
            sources = {m.content: self._memory(m).source_ids for m in bundle.facts}
            # The block opens by repeating the question, which is no memory.
            block = bundle.assembled_context.removeprefix(f"## Task\n{task}\n")
            memories += block_memories(block, sources)
        return memories if len(tasks) == 1 else list(dict.fromkeys(memories))

    def memories(self) -> list[Memory]:
        return [self._memory(memory) for memory in self._held() if memory.status == "active"]

    def drop(self) -> None:
        with missing_ok():
            self.client.delete_subject(self.store.name)

    def about(self) -> About:
        held = list(self._held())
        active = [memory for memory in held if memory.status == "active"]
        compiled = (m.metadata for m in active if m.metadata.get("compiler") == "llm")
        models = sorted({str(metadata.get("model")) for metadata in compiled})
        cited = {str(id) for memory in held for id in memory.source_episode_ids}
        by_context, weight = self.options.search == "context", self.options.entity_weight
        differences = departures(changed(self.options, "search", "entity_weight"))
        # The server does not name its embedder, but one more word throws a hash off entirely.
        texts = [memory.content for memory in active[:3]]
        reworded = (self._finds(f"Note: {text[:QUERY_CHARACTERS]}", text, 1) for text in texts)
        lacks = applicable(
            active and not models and NO_COMPILER,
            len(active) >= 3 and sum(reworded) < 2 and NO_MEANING,
        )
        if lacks and not self.options.without_models:
            raise OperatorError(" ".join(lacks), " To measure it as it is, set without_models.")
        uncited = self.ledger.entries.keys() - cited and UNCITED
        warnings = applicable(uncited, self.unembedded and UNEMBEDDED, *lacks, differences)
        compiler = f"LLM compiler ({', '.join(models)})" if models else "heuristic compiler"
        search = "get_context" if by_context else f"hybrid search, entity weight {weight:g}"
        sdk = f"statewave {version('statewave')}"
        named = sdk if self.options.version_of == "sdk" else self._server_version()
        return About(named, f"{compiler}, {search}" if active else search, warnings)

    def _server_version(self) -> str:
        schema = self.client._http.get("/openapi.json").json()
        return "Statewave server " + expect(str, schema, "Statewave's version", "info", "version")

    def _finds(self, query: str, content: str, among: int) -> bool:
        """Whether `query` finds `content` among the first results.

        It searches by vectors alone, since keywords would find a memory that has none.
        """
        found = self._ranked(query, among, hybrid=False).memories
        return any(memory.content == content for memory in found)

    def _ranked(self, text: str, limit: int, **ranking: float) -> _Found:
        """Search without the SDK, which takes none of `ranking` and drops `search_mode`."""
        params = present(subject_id=self.store.name, q=text, semantic=True, limit=limit, **ranking)
        reply = self.client._http.get("/v1/memories/search", params=params)
        return expect(_Found, reply.json(), "Statewave's search")

    def _held(self) -> Iterator[statewave.Memory]:
        for offset in count(0, PAGE_SIZE):
            page = self.client.get_timeline(self.store.name, limit=PAGE_SIZE, offset=offset)
            yield from page.memories
            if not page.memories_has_more:
                return

    def _memory(self, memory: statewave.Memory) -> Memory:
        episodes = [str(id) for id in memory.source_episode_ids]
        written = [self.ledger.entries[id] for id in episodes if id in self.ledger.entries]
        undated = written and all(entry.text == UNDATED for entry in written)
        date = None if undated else from_wire(memory.valid_from)
        return Memory(memory.content, self.ledger.source_ids(episodes), date)


def _sample(held: list[statewave.Memory]) -> list[str]:
    """Memories that a search for their own text must find, from the first to the last."""
    texts = [
        memory.content
        for memory in held
        if memory.status == "active" and not memory.valid_to
        if len(memory.content) <= QUERY_CHARACTERS
    ]
    return list(dict.fromkeys(texts[:: len(texts) // SAMPLED + 1] + texts[-1:]))
