"""Zep Cloud: a graph per store, searched for facts and entities as in Zep's own benchmark."""

from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from importlib.metadata import version
from itertools import chain, islice
from typing import Any, Literal
from uuid import UUID

from pydantic import Field
from zep_cloud import AddMessage, Edge, Task
from zep_cloud.client import Zep as ZepClient
from zep_cloud.environment import ZepEnvironment

from ....core.errors import CallFailed
from ....core.records import ChatSession, Memory, Query, Turn
from ..contract import About, Options, SearchOnly
from ..kit.results import applicable, block_memories, changed, departures, mix_in, take_turns
from ..kit.service import Access, Service, expect, from_wire, missing_ok, present, to_wire
from ..kit.splitting import batches, line, split_text, split_turns

# The limits of API v3. The SDK states none for v4.
EPISODE_CHARACTERS = 10_000
MESSAGE_CHARACTERS = 4096
MESSAGES_PER_CALL = 30
QUERY_CHARACTERS = 400
CONTEXT_CHARACTERS = 50_000
# Zep sizes a context in characters. This many fill a budget also with plain English prose.
CHARACTERS_PER_TOKEN = 5
PAGE_SIZE = 50
# Zep's benchmark reads 15 facts and 5 entities.
BENCHMARK_FACTS = 15
FACTS_PER_ENTITY = 3
RERANKER = "cross_encoder"
ONLY_IN_PART = "Zep processed some episodes only in part."


class ZepOptions(Options):
    graph: Literal["standalone", "user"] = "standalone"
    search: SearchOnly[Literal["graph", "context"]] = "graph"
    documents: bool = True
    grace_seconds: float = Field(5, ge=0)


class Zep(Service[ZepOptions, ZepClient]):
    access = Access("zep", "ZEP_BASE_URL", "ZEP_API_KEY", hosted=ZepEnvironment.DEFAULT.value)
    Options = ZepOptions
    _has_partial_tasks = False

    def connect(self) -> ZepClient:
        url, key, http = self.access.url, self.access.key, self.new_http(raises=True)
        return ZepClient(base_url=url, api_key=key, httpx_client=http, max_retries=0)

    @property
    def graph(self) -> str:
        return str(self.store.handle["graph"])

    def open(self) -> dict[str, Any]:
        once = self._key("open")
        if self.options.graph == "user":
            user = self.client.user.create(user_id=self.store.name, idempotency_key=once)
            handle = {"user": user.uuid_, "graph": user.graph_uuid}
        else:
            graph = self.client.graph.create(name=self.store.name, idempotency_key=once)
            handle = {"graph": graph.uuid_}
        return expect(dict[str, str], handle, "Zep's new graph")

    def add(self, session: ChatSession) -> None:
        self.grace.restart()
        if "user" in self.store.handle:
            self._add_thread(session)
        else:
            self._add_episodes(session)

    def _add_episodes(self, session: ChatSession) -> None:
        # Zep resolves pronouns within a document. "D3.2" is a part of the chat session "D3".
        document = session.id.partition(".")[0] if self.options.documents else None
        for number, turn in enumerate(split_turns(session.turns, EPISODE_CHARACTERS)):
            added = self.retried(
                self.client.graph.episode.add,
                self.graph,
                type="message",
                data=line(turn),
                idempotency_key=self._key(session.id, number),
                **present(reference_time=to_wire(session.date), document_id=document),
            )
            self._track(added.task, [(added.episode.uuid_ if added.episode else None, turn)])

    def _add_thread(self, session: ChatSession) -> None:
        user, once = self.store.handle["user"], self._key(session.id)
        thread = self.retried(self.client.thread.create, user_uuid=user, idempotency_key=once)
        date = present(reference_time=to_wire(session.date))
        turns = split_turns(session.turns, MESSAGE_CHARACTERS)
        for number, batch in enumerate(batches(turns, MESSAGES_PER_CALL)):
            added = self.retried(
                self.client.thread.add_messages,
                expect(str, thread.uuid_, "Zep's new thread"),
                messages=[
                    AddMessage(role=turn.role, name=turn.speaker, content=turn.text, **date)
                    for turn in batch
                ],
                idempotency_key=self._key(session.id, number),
            )
            ids = [message.uuid_ for message in added.messages or ()]
            self._track(added.task, list(zip(ids, batch, strict=False)))

    def settled(self) -> bool:
        return self.backlog.cleared(self._processed, self._doubtful) and self.grace.over()

    def _doubtful(self) -> set[str]:
        """The project's tasks that have not succeeded, in the order in which a status changes."""
        found: set[str] = set()
        for status in ("pending", "processing", "failed", "partial"):
            page = self.poll(self.client.task.list, status=status)
            while page:
                found.update(task.uuid_ for task in page.items or ())
                page = self.poll(page.next_page) if page.has_next else None
        return found

    def _processed(self, task_id: str) -> bool:
        task: Task = self.poll(self.client.task.get, task_id)
        if task.status not in ("pending", "processing", "succeeded", "partial"):
            reason = task.error.message if task.error else f"its status is {task.status}"
            raise CallFailed(f"Zep did not process an episode: {reason}")
        self._has_partial_tasks |= task.status == "partial"
        return task.status in ("succeeded", "partial")

    def search(self, query: Query) -> list[Memory]:
        parts = split_text(query.text, QUERY_CHARACTERS)
        count = -(-query.limit // len(parts)) if query.limit else BENCHMARK_FACTS
        ranked: list[list[Memory]] = []
        for part in parts:
            if self.options.search == "graph":
                ranked.append(self._facts_and_entities(part, count, paged=bool(query.top_k)))
            elif query.top_k:
                ranked.append(self._facts(part, count))
            else:
                ranked.append(self._context(part, query.budget and query.budget / len(parts)))
        if len(parts) == 1:
            return ranked[0]
        # Contexts have shared the budget out already, and rankings have not.
        merged = take_turns(ranked) if self.options.search == "graph" else chain(*ranked)
        return list(dict.fromkeys(merged))

    def _facts_and_entities(self, text: str, count: int, paged: bool) -> list[Memory]:
        """Facts with entities mixed in. Both are asked for at once, to be timed as one request."""
        with ThreadPoolExecutor(1) as beside:
            nodes = beside.submit(self._entities, text, min(count // FACTS_PER_ENTITY, PAGE_SIZE))
            facts = self._facts(text, count if paged else min(count, PAGE_SIZE), reranker=RERANKER)
        return mix_in(nodes.result(), facts, FACTS_PER_ENTITY)[: count if paged else None]

    def _entities(self, text: str, count: int) -> list[Memory]:
        """The entities that match. They cite no turns, since a person is in most of them."""
        if not count:
            return []
        search = self.client.graph.search_nodes
        nodes = search(self.graph, query=text, page_size=count, reranker=RERANKER).items or ()
        return [Memory(f"{node.name}: {node.summary}") for node in nodes if node.summary]

    def _context(self, text: str, budget: float | None) -> list[Memory]:
        size = budget and min(max(1, int(budget * CHARACTERS_PER_TOKEN)), CONTEXT_CHARACTERS)
        reply = self.client.graph.get_context(
            self.graph, query=text, include_results=True, **present(max_characters=size)
        )
        if reply.context is None and reply.results is None and reply.truncated is None:
            raise CallFailed("Zep's reply holds no context")
        edges = (reply.results.edges if reply.results else None) or ()
        sources = {edge.fact or "": self.ledger.source_ids(edge.episode_uuids) for edge in edges}
        return block_memories(reply.context or "", sources)

    def _facts(self, text: str, count: int, **ranking: Any) -> list[Memory]:
        size = min(count, PAGE_SIZE)
        edges = self.client.graph.search_edges(self.graph, query=text, page_size=size, **ranking)
        if edges.response is not None and "items" not in edges.response.model_fields_set:
            raise CallFailed("Zep's reply holds no list of facts")
        return [self._fact(edge) for edge in islice(edges, count)]

    def memories(self) -> list[Memory]:
        return [self._fact(edge) for edge in self.client.graph.edge.list(self.graph, page_size=100)]

    def drop(self) -> None:
        with missing_ok():
            if "user" in self.store.handle:
                self.client.user.delete(self.store.handle["user"])
            elif "graph" in self.store.handle:
                self.client.graph.delete(self.graph)

    def about(self) -> About:
        options = self.options
        grouped = options.documents and options.graph != "user" and "a document per chat session"
        ontology = "the default ontology, not its custom ontology"
        differences = departures(ontology, grouped, changed(options, "graph", "search"))
        search = f"facts and entities by {RERANKER}" if options.search == "graph" else "get_context"
        mode = ", ".join(applicable(f"{options.graph} graph", grouped, search))
        warnings = applicable(differences, self._has_partial_tasks and ONLY_IN_PART)
        return About(f"zep-cloud {version('zep-cloud')}", mode, warnings)

    def _key(self, *parts: object) -> str:
        """An idempotency key: the same for every try, so that Zep stores and bills one write."""
        seed = sha256(repr((self.store.name, *parts)).encode()).digest()
        return str(UUID(bytes=seed[:16], version=4))

    def _track(self, task: Task | None, written: list[tuple[str | None, Turn]]) -> None:
        self.backlog.add(expect(str, task and task.uuid_, "the task of a write to Zep"))
        self.ledger.record({id: Memory("", (turn.id,)) for id, turn in written if id})

    def _fact(self, edge: Edge) -> Memory:
        text = expect(str, edge.fact, "a fact from Zep")
        if ended := from_wire(edge.invalid_at):
            text += f" (true until {ended.date()})"
        return Memory(text, self.ledger.source_ids(edge.episode_uuids), from_wire(edge.valid_at))
