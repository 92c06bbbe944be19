"""The graph databases that Graphiti can keep a store in."""

import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar
from urllib.parse import urlsplit

import kuzu
import neo4j.exceptions
import redis.exceptions
from falkordb.asyncio import FalkorDB as FalkorClient
from graphiti_core.driver.driver import GraphDriver, GraphProvider
from graphiti_core.driver.falkordb_driver import FalkorDriver
from graphiti_core.driver.kuzu_driver import KuzuDriver
from graphiti_core.driver.neo4j_driver import Neo4jDriver
from graphiti_core.graph_queries import get_fulltext_indices
from graphiti_core.utils.maintenance.graph_data_operations import clear_data

from .....core.errors import CallFailed, OperatorError
from .....core.settings import variable
from ...contract import Store

# Kuzu would reserve 8 TB of addresses and most of the memory for each store that is open.
KUZU_BYTES = 2**36
KUZU_BUFFER_BYTES = 2**31


class Database(ABC):
    """One store's place in a database. `group` is what Graphiti calls a store."""

    driver: GraphDriver
    group: str | None

    def __init__(self, store: Store) -> None:
        # Full-text searches split a name at its hyphens.
        self.group = re.sub("[^A-Za-z0-9]", "", store.name)

    @classmethod
    def check_setup(cls) -> None:
        return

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
        """The driver creates none of the full-text indexes that Graphiti needs."""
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


class _Server(Database):
    url_variable: ClassVar[str]
    schemes: ClassVar[tuple[str, ...]]
    example: ClassVar[str]

    @classmethod
    def check_setup(cls) -> None:
        cls.url()

    @classmethod
    def url(cls) -> str:
        with suppress(ValueError):
            url = urlsplit(text := variable(cls.url_variable) or "")
            if url.scheme in cls.schemes and url.hostname and url.port != 0:
                return text
        raise OperatorError(
            f"graphiti needs {cls.url_variable}, an address such as {cls.example}. "
            "Set it in the environment or .env."
        )


class Neo4j(_Server):
    """A group within one database."""

    driver: Neo4jDriver
    url_variable, example = "NEO4J_URI", "bolt://localhost:7687"
    schemes = tuple(name + tls for name in ("bolt", "neo4j") for tls in ("", "+s", "+ssc"))

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        user, database = (variable(name) or "neo4j" for name in ("NEO4J_USER", "NEO4J_DATABASE"))
        self.driver = Neo4jDriver(self.url(), user, variable("NEO4J_PASSWORD"), database)

    async def create(self) -> None:
        # A query would try for half a minute before it said that nothing is there.
        await self.driver.client.verify_connectivity()
        await super().create()

    async def drop(self) -> None:
        await self.driver.client.verify_connectivity()
        # Without a list of groups, Graphiti would empty the whole database.
        await clear_data(self.driver, [str(self.group)])


class FalkorDB(_Server):
    """A graph of its own. Clearing the group in any other graph succeeds and deletes nothing."""

    driver: FalkorDriver
    url_variable, example = "FALKORDB_URL", "redis://localhost:6379"
    schemes = ("redis", "rediss")

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        url = urlsplit(self.url())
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
    """A wrong password or a database that is down is not Graphiti's fault."""
    try:
        yield
    except neo4j.exceptions.AuthError:
        raise OperatorError("Neo4j refused NEO4J_USER and NEO4J_PASSWORD.") from None
    except redis.exceptions.AuthenticationError:
        raise OperatorError("FalkorDB refused FALKORDB_USER and FALKORDB_PASSWORD.") from None
    except (neo4j.exceptions.ServiceUnavailable, redis.exceptions.ConnectionError) as error:
        failure = CallFailed(f"Graphiti's database cannot be reached: {error}", retry=True)
        failure.sign = "unreachable"
        raise failure from None
