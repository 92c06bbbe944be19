"""Graphiti, the open engine behind Zep: an episode for each turn, in one of three databases."""

import asyncio
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

import kuzu
import neo4j.exceptions
import openai
import redis.exceptions
from falkordb.asyncio import FalkorDB as FalkorClient
from pydantic import BaseModel

from ....core.errors import CallFailed, OperatorError
from ....core.host import HostChanges
from ....core.records import ChatSession, Memory, Query, Turn
from ....core.settings import variable
from ....core.spec import ModelSpec
from ...models.client import Body
from ...models.replies import parse_json
from ..contract import About, Store
from ..kit.library import TURN_CHARACTERS, Library, LibraryOptions
from ..kit.results import Ledger, departures, mix_in
from ..kit.service import Access, from_wire
from ..kit.splitting import line, split_turns

# On import, Graphiti would load a .env from any folder above its own.
with HostChanges({"PYTHON_DOTENV_DISABLED": "1"}):
    import graphiti_core
    from graphiti_core.cross_encoder.openai_reranker_client import OpenAIRerankerClient
    from graphiti_core.driver.driver import GraphDriver, GraphProvider
    from graphiti_core.driver.falkordb_driver import FalkorDriver
    from graphiti_core.driver.kuzu_driver import KuzuDriver
    from graphiti_core.driver.neo4j_driver import Neo4jDriver
    from graphiti_core.edges import EntityEdge
    from graphiti_core.embedder.openai import OpenAIEmbedder, OpenAIEmbedderConfig
    from graphiti_core.errors import GroupsEdgesNotFoundError
    from graphiti_core.graph_queries import get_fulltext_indices
    from graphiti_core.llm_client.config import LLMConfig
    from graphiti_core.llm_client.openai_generic_client import OpenAIGenericClient
    from graphiti_core.search.search_config import SearchConfig
    from graphiti_core.search.search_config_recipes import (
        EDGE_HYBRID_SEARCH_RRF,
        NODE_HYBRID_SEARCH_RRF,
    )
    from graphiti_core.search.search_utils import DEFAULT_MIN_SCORE
    from graphiti_core.utils.maintenance.graph_data_operations import clear_data

# Kuzu would reserve 8 TB of addresses and most of the memory for each store that is open.
KUZU_BYTES = 2**36
KUZU_BUFFER_BYTES = 2**31
# Zep's benchmark reads 15 facts and 5 entities.
BENCHMARK_FACTS = 15
FACTS_PER_ENTITY = 3
NEO4J_SCHEMES = tuple(name + tls for name in ("bolt", "neo4j") for tls in ("", "+s", "+ssc"))
KUZU = "ran on Kuzu, which Graphiti has deprecated. options.database can name neo4j or falkordb."


class Database(ABC):
    """One store's place in a database. `group` is what Graphiti calls a store."""

    driver: GraphDriver
    group: str | None
    # Of a database that is a server.
    access: ClassVar[Access]

    def __init__(self, store: Store) -> None:
        # Full-text searches split a name at its hyphens.
        self.group = re.sub("[^A-Za-z0-9]", "", store.name)

    async def create(self) -> None:
        await self.driver.build_indices_and_constraints()

    async def prepare_to_write(self) -> None:
        return

    @abstractmethod
    async def drop(self) -> None: ...

    async def close(self) -> None:
        await self.driver.close()


class Kuzu(Database):
    """A file in the store's folder. It admits one writer or many readers, and has no groups."""

    driver: KuzuDriver

    def __init__(self, store: Store) -> None:
        self.group, self._file = None, store.path / "graph" / "kuzu"
        # The driver takes no settings, so its own empty database is replaced.
        with HostChanges() as host:
            host.ignore_warning("The Kuzu backend is deprecated")
            self.driver = KuzuDriver()
        self._writable = False
        self._connect(str(self._file) if self._file.exists() else ":memory:")

    def _connect(self, path: str) -> None:
        self._disconnect()
        self.driver.db = kuzu.Database(
            path,
            read_only=not self._writable and path != ":memory:",
            buffer_pool_size=KUZU_BUFFER_BYTES,
            max_db_size=KUZU_BYTES,
            max_num_threads=1,
        )
        self.driver.client = kuzu.AsyncConnection(self.driver.db, max_concurrent_queries=1)

    def _disconnect(self) -> None:
        # A failed search leaves its other queries running, and closing under one is a segfault.
        self.driver.client.executor.shutdown(cancel_futures=True)
        self.driver.client.close()
        self.driver.db.close()

    async def create(self) -> None:
        """Create the file, and the full-text indexes that Graphiti needs and its driver omits."""
        await self.drop()
        self._file.parent.mkdir(parents=True)
        await self.prepare_to_write()
        self.driver.setup_schema()
        for statement in get_fulltext_indices(GraphProvider.KUZU):
            await self.driver.execute_query(statement)

    async def prepare_to_write(self) -> None:
        if not self._writable:
            self._writable = True
            self._connect(str(self._file))

    async def drop(self) -> None:
        self._writable = False
        self._connect(":memory:")
        shutil.rmtree(self._file.parent, ignore_errors=True)

    async def close(self) -> None:
        self._disconnect()


class Neo4j(Database):
    """A group within one database."""

    driver: Neo4jDriver
    access = Access("graphiti", "NEO4J_URI", schemes=NEO4J_SCHEMES, example="bolt://localhost:7687")

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        user, database = (variable(name) or "neo4j" for name in ("NEO4J_USER", "NEO4J_DATABASE"))
        self.driver = Neo4jDriver(self.access.url, user, variable("NEO4J_PASSWORD"), database)

    async def create(self) -> None:
        # A query would try for half a minute before it said that nothing is there.
        await self.driver.client.verify_connectivity()
        await super().create()

    async def drop(self) -> None:
        await self.driver.client.verify_connectivity()
        # Without a list of groups, Graphiti would empty the whole database.
        await clear_data(self.driver, [str(self.group)])


class FalkorDB(Database):
    """A graph of its own. Clearing the group in any other graph succeeds and deletes nothing."""

    driver: FalkorDriver
    access = Access(
        "graphiti", "FALKORDB_URL", schemes=("redis", "rediss"), example="redis://localhost:6379"
    )

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        url = urlsplit(self.access.url)
        client = FalkorClient(
            host=url.hostname,
            port=url.port or 6379,
            ssl=url.scheme == "rediss",
            username=variable("FALKORDB_USER") or url.username,
            password=variable("FALKORDB_PASSWORD") or url.password,
        )
        self.driver = FalkorDriver(falkor_db=client, database=str(self.group))

    async def drop(self) -> None:
        if self.group in await self.driver.client.list_graphs():
            await self.driver.client.select_graph(self.group).delete()


DATABASES: dict[str, type[Database]] = {"kuzu": Kuzu, "neo4j": Neo4j, "falkordb": FalkorDB}


@contextmanager
def server_errors() -> Iterator[None]:
    """Raise a wrong password, or a database that is down, as no fault of Graphiti's."""
    try:
        yield
    except neo4j.exceptions.AuthError:
        raise OperatorError("Neo4j refused NEO4J_USER and NEO4J_PASSWORD.") from None
    except redis.exceptions.AuthenticationError:
        raise OperatorError("FalkorDB refused FALKORDB_USER and FALKORDB_PASSWORD.") from None
    except (neo4j.exceptions.ServiceUnavailable, redis.exceptions.ConnectionError) as error:
        reason = f"Graphiti's database cannot be reached: {error}"
        raise CallFailed(reason, retry=True, sign="unreachable") from None


class GraphitiOptions(LibraryOptions):
    model: ModelSpec = ModelSpec(model="openai:gpt-6-luna", reasoning_effort="none")
    database: Literal["kuzu", "neo4j", "falkordb"] = "kuzu"


class _StrictChatClient(OpenAIGenericClient):
    """Graphiti's client for any provider, with the strict schemas of its client for OpenAI."""

    def _build_response_format(self, response_model: type[BaseModel] | None) -> dict[str, Any]:
        if response_model is None:
            return super()._build_response_format(None)
        schema = openai.pydantic_function_tool(response_model)["function"]["parameters"]
        named = {"name": response_model.__name__, "strict": True, "schema": schema}
        return {"type": "json_schema", "json_schema": named}


class Graphiti(Library):
    Options = GraphitiOptions
    loggers = ("graphiti_core", "neo4j")

    @classmethod
    def check_setup(cls, options: GraphitiOptions) -> None:
        super().check_setup(options)
        if options.database != "kuzu":
            _ = DATABASES[options.database].access.url

    def __init__(self, store: Store) -> None:
        # First, because an instance that could not be made is never closed.
        with server_errors():
            self._database = DATABASES[store.options.database](store)
        super().__init__(store)
        self.host.set_variables({"GRAPHITI_TELEMETRY_ENABLED": "false"})
        chat, vectors = self.async_client(self.model), self.async_client(self.embedder)
        embedding = OpenAIEmbedderConfig(embedding_model=self.embedder.name)
        self._graph = graphiti_core.Graphiti(
            graph_driver=self._database.driver,
            llm_client=_StrictChatClient(LLMConfig(model=self.model.name), client=chat),
            embedder=OpenAIEmbedder(embedding, vectors),
            # Never called, but Graphiti would otherwise make one with a client of its own.
            cross_encoder=OpenAIRerankerClient(client=chat),
        )
        # By an episode's id: its name as the text, its turn, and the turn's date.
        self._ledger = Ledger(store.path)
        self._done = {episode.text for episode in self._ledger.entries.values()}

    async def open(self) -> None:
        with server_errors():
            await self._database.create()

    async def add(self, session: ChatSession) -> None:
        await self._database.prepare_to_write()
        for number, turn in enumerate(split_turns(session.turns, TURN_CHARACTERS)):
            if (name := f"{session.id}/{number}") not in self._done:
                with server_errors(), self.nothing_swallowed(writing=True):
                    await self._add_episode(name, turn, session.date)

    async def _add_episode(self, name: str, turn: Turn, date: datetime | None) -> None:
        # Graphiti finds the previous turns by their time, so no two may share one.
        later = timedelta(microseconds=len(self._done) + 1)
        said = date.replace(tzinfo=UTC) + later if date else datetime.now(UTC)
        added = await self._graph.add_episode(
            name, line(turn), "A conversation", said, group_id=self._database.group
        )
        self._ledger.record({added.episode.uuid: Memory(name, (turn.id,), date)})
        self._done.add(name)
        facts = {edge.uuid: edge.fact for edge in added.edges}
        held = await EntityEdge.get_by_uuids(self._database.driver, list(facts))
        if lost := facts.keys() - {edge.uuid for edge in held}:
            fact = facts[min(lost)]
            raise CallFailed(f"Graphiti lost a fact that it had extracted: {fact!r:.100}")

    def with_settings(self, request: Body) -> Body:
        if self.model.model.startswith("openai:gpt-6"):
            # As Graphiti's client for OpenAI does, or every prompt is cached at a surcharge.
            request["prompt_cache_options"] = {"mode": "explicit"}
        return super().with_settings(request)

    def check_reply(self, request: Body, message: Body) -> None:
        text = _StrictChatClient._strip_code_fences(message.get("content") or "")
        if not isinstance(parse_json(text.encode(errors="replace")), dict):
            raise self.unreadable(text)

    async def search(self, query: Query) -> list[Memory]:
        count = query.limit or BENCHMARK_FACTS
        # Graphiti cuts off weak matches, which would leave a budget unfilled.
        weakest = -1 if query.limit else DEFAULT_MIN_SCORE
        recipes = (
            _with_limits(EDGE_HYBRID_SEARCH_RRF, count, weakest),
            _with_limits(NODE_HYBRID_SEARCH_RRF, max(count // FACTS_PER_ENTITY, 1), weakest),
        )
        groups = [self._database.group] if self._database.group else None
        with server_errors(), self.nothing_swallowed():
            vector = await self._graph.embedder.create([query.text.replace("\n", " ")])
            search = partial(self._graph.search_, query.text, group_ids=groups, query_vector=vector)
            facts, nodes = await asyncio.gather(*map(search, recipes))
        # Entities cite no turns: a person is in most, which would pass for retrieving them.
        entities = (Memory(f"{node.name}: {node.summary}") for node in nodes.nodes if node.summary)
        return mix_in(entities, map(self._fact, facts.edges), FACTS_PER_ENTITY)[: query.top_k]

    async def memories(self) -> list[Memory]:
        database = self._database
        try:
            with server_errors():
                edges = await EntityEdge.get_by_group_ids(database.driver, [database.group or ""])
        except GroupsEdgesNotFoundError:
            return []
        return list(map(self._fact, edges))

    def _fact(self, edge: EntityEdge) -> Memory:
        """A fact, dated from when it holds or else from when it was said.

        One from undated turns gets no date, since those went in with today's.
        """
        episodes = filter(None, map(self._ledger.entries.get, edge.episodes))
        said = min((episode.date for episode in episodes if episode.date), default=None)
        text, sources = edge.fact, self._ledger.source_ids(edge.episodes)
        if said and (ended := from_wire(edge.invalid_at)):
            text += f" (true until {ended.date()})"
        date = said and (from_wire(edge.valid_at) or said).replace(microsecond=0)
        return Memory(text, sources, date)

    def about(self) -> About:
        database = self.store.options.database
        differences = departures(
            "the default ontology, not Zep's custom ontology",
            "ranked by rank fusion, not by a cross-encoder",
        )
        warnings = (differences, database == "kuzu" and KUZU)
        return self.describe("graphiti-core", f"facts and entities in {database}", *warnings)

    async def drop(self) -> None:
        with server_errors():
            await self._database.drop()

    async def close(self) -> None:
        super().close()
        await self._database.close()


def _with_limits(recipe: SearchConfig, limit: int, weakest: float) -> SearchConfig:
    """A copy of a recipe with these limits. The recipes themselves are shared by every store."""
    config = recipe.model_copy(update={"limit": limit}, deep=True)
    for scope in (config.edge_config, config.node_config):
        if scope:
            scope.sim_min_score = weakest
    return config
