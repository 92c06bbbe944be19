"""Graphiti's temporal graph: an episode for each turn, and a search for facts and entities."""

import asyncio
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from typing import Any, Literal

import graphiti_core
import openai
from graphiti_core.cross_encoder.openai_reranker_client import OpenAIRerankerClient
from graphiti_core.edges import EntityEdge
from graphiti_core.embedder.openai import OpenAIEmbedder, OpenAIEmbedderConfig
from graphiti_core.errors import GroupsEdgesNotFoundError
from graphiti_core.llm_client.config import LLMConfig
from graphiti_core.llm_client.openai_generic_client import OpenAIGenericClient
from graphiti_core.search.search_config import SearchConfig
from graphiti_core.search.search_config_recipes import (
    EDGE_HYBRID_SEARCH_RRF,
    NODE_HYBRID_SEARCH_RRF,
)
from graphiti_core.search.search_utils import DEFAULT_MIN_SCORE
from pydantic import BaseModel

from .....core.errors import CallFailed
from .....core.records import ChatSession, Memory, Query, Turn
from .....core.spec import ModelSpec
from ....models.bodies import Body
from ....models.replies import parse_json
from ...contract import About, Store
from ...kit.departures import departures
from ...kit.ledger import Ledger
from ...kit.library import TURN_CHARACTERS, LibraryOptions, LibraryWithClients, keep_log_quiet
from ...kit.ranking import mix_in
from ...kit.splitting import line, split_turns
from ...kit.timestamps import from_wire
from .databases import DATABASES, server_errors

# Zep's benchmark reads 15 facts and 5 entities.
BENCHMARK_FACTS = 15
FACTS_PER_ENTITY = 3
KUZU = "ran on Kuzu, which Graphiti has deprecated. options.database can name neo4j or falkordb."

for _name in ("graphiti_core", "neo4j"):
    keep_log_quiet(_name)


class GraphitiOptions(LibraryOptions):
    model: ModelSpec = ModelSpec(model="openai:gpt-6-luna", reasoning_effort="none")
    database: Literal["kuzu", "neo4j", "falkordb"] = "kuzu"


class _Chat(OpenAIGenericClient):
    """Graphiti's client for any provider, with the strict schemas of its client for OpenAI."""

    def _build_response_format(self, response_model: type[BaseModel] | None) -> dict[str, Any]:
        if response_model is None:
            return super()._build_response_format(None)
        schema = openai.pydantic_function_tool(response_model)["function"]["parameters"]
        named = {"name": response_model.__name__, "strict": True, "schema": schema}
        return {"type": "json_schema", "json_schema": named}


class Graphiti(LibraryWithClients):
    Options = GraphitiOptions

    @classmethod
    def check_setup(cls, options: GraphitiOptions) -> None:
        super().check_setup(options)
        DATABASES[options.database].check_setup()

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        with server_errors():
            self._database = DATABASES[store.options.database](store)
        chat, vectors = self.client(self.model), self.client(self.embedder)
        if self.model.model.startswith("openai:gpt-6"):
            # As Graphiti's client for OpenAI does, or every prompt is cached at a surcharge.
            self.extra_settings = {"prompt_cache_options": {"mode": "explicit"}}
        self._graph = graphiti_core.Graphiti(
            graph_driver=self._database.driver,
            llm_client=_Chat(LLMConfig(model=self.model.name), client=chat),
            embedder=OpenAIEmbedder(
                OpenAIEmbedderConfig(embedding_model=self.embedder.name), vectors
            ),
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
        added = await self._graph.add_episode(
            name,
            line(turn),
            "A conversation",
            date.replace(tzinfo=UTC) + later if date else datetime.now(UTC),
            group_id=self._database.group,
        )
        self._ledger.record({added.episode.uuid: Memory(name, (turn.id,), date)})
        self._done.add(name)
        facts = {edge.uuid: edge.fact for edge in added.edges}
        held = await EntityEdge.get_by_uuids(self._database.driver, list(facts))
        if lost := facts.keys() - {edge.uuid for edge in held}:
            raise CallFailed(
                f"Graphiti lost a fact that it had extracted: {facts[min(lost)]!r:.100}"
            )

    def check_reply(self, request: Body, message: Body) -> None:
        text = _Chat._strip_code_fences(message.get("content") or "")
        if not isinstance(parse_json(text.encode(errors="replace")), dict):
            raise self.unreadable(text)

    async def search(self, query: Query) -> list[Memory]:
        count = query.limit or BENCHMARK_FACTS
        # Graphiti cuts off weak matches, which would leave a budget unfilled.
        weakest = -1 if query.limit else DEFAULT_MIN_SCORE
        recipes = (
            _sized(EDGE_HYBRID_SEARCH_RRF, count, weakest),
            _sized(NODE_HYBRID_SEARCH_RRF, max(count // FACTS_PER_ENTITY, 1), weakest),
        )
        groups = [self._database.group] if self._database.group else None
        with server_errors(), self.nothing_swallowed():
            vector = await self._graph.embedder.create([query.text.replace("\n", " ")])
            facts, nodes = await asyncio.gather(
                *(
                    self._graph.search_(query.text, recipe, group_ids=groups, query_vector=vector)
                    for recipe in recipes
                )
            )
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
        """Dated from when it holds, or else when it was said. Undated turns went in as today's."""
        episodes = filter(None, map(self._ledger.entries.get, edge.episodes))
        said = min((episode.date for episode in episodes if episode.date), default=None)
        text, sources = edge.fact, self._ledger.source_ids(edge.episodes)
        if said and (ended := from_wire(edge.invalid_at)):
            text += f" (true until {ended.date()})"
        return Memory(
            text, sources, said and (from_wire(edge.valid_at) or said).replace(microsecond=0)
        )

    def about(self) -> About:
        database = self.store.options.database
        differences = departures(
            "the default ontology, not Zep's custom ontology",
            "ranked by rank fusion, not by a cross-encoder",
        )
        warnings = (*differences, *[KUZU] * (database == "kuzu"))
        return self.described(
            version("graphiti-core"), f"facts and entities in {database}", *warnings
        )

    async def drop(self) -> None:
        with server_errors():
            await self._database.drop()

    async def close(self) -> None:
        await super().close()
        await self._database.close()


def _sized(recipe: SearchConfig, limit: int, weakest: float) -> SearchConfig:
    """A copy, since Graphiti's recipes are shared by every store."""
    config = recipe.model_copy(update={"limit": limit}, deep=True)
    for scope in (config.edge_config, config.node_config):
        if scope:
            scope.sim_min_score = weakest
    return config
