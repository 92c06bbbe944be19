"""Mem0's self-hosted REST server. Its routes are not the platform's, so no SDK drives it."""

from datetime import date
from functools import partial
from typing import Any

from .....core.errors import CallFailed, OperatorError
from .....core.records import ChatSession, Memory, Query
from .....core.spec import ModelSpec
from ....models.look_up import shutdown_of
from ....models.replies import dig, parse_json
from ...contract import EXTRACTION_TIMEOUT, About, Store
from ...kit.http import Client, StatusError, present
from ...kit.service import Access, Service
from .benchmark import DATE_IN_TEXT, SearchOptions
from .messages import backdated, read_results, writes

MOST_LISTED = 1000
# The server answers a failed extraction like one that found nothing.
# So many without one memory are no chance.
EMPTY_WRITES = 10
NOTHING_STORED = "the server extracted nothing from a conversation. See its log for model errors."
UNSEEN = (
    "may have run without its entity boosts: the server ships without spaCy, and does not say "
    "whether it was added.",
    "the server keeps the last ten raw messages of each store after it is dropped.",
)


class Mem0Server(Service):
    access = Access("mem0-server", "MEM0_SERVER_URL", "MEM0_SERVER_API_KEY")
    Options = SearchOptions
    verbatim = False
    add_timeout = EXTRACTION_TIMEOUT
    unit = "pair"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.client = Client(self.access.url, self.access.header("X-API-Key"))
        self._scope = {"user_id": store.name}
        self._writes = self._stored = 0

    def add(self, session: ChatSession) -> None:
        for write in writes(session):
            body = backdated(write, session.date) | self._scope
            self._stored += len(self.store.retried(partial(self._post, "/memories", body)))
            self._writes += 1

    def settled(self) -> bool:
        if self._writes >= EMPTY_WRITES and not (self._stored or self.memories() != []):
            raise CallFailed(NOTHING_STORED)
        return True

    def search(self, query: Query) -> list[Memory]:
        body = present(query=query.text, filters=self._scope, top_k=self.store.options.limit(query))
        return self._post("/search", body)

    def memories(self) -> list[Memory] | None:
        listed = read_results(self.client.get("/memories", top_k=MOST_LISTED, **self._scope))
        # The route has no paging, and part of a listing would pass for memories lost.
        return listed if len(listed) < MOST_LISTED else None

    def about(self) -> About:
        config = self.client.get("/configure")
        models = (
            f"{dig(config, part, 'provider')}:{dig(config, part, 'config', 'model')}"
            for part in ("llm", "embedder")
        )
        empty = self._writes > 0 and not (self._stored or self.memories())
        warnings = (NOTHING_STORED,) * empty + UNSEEN + self.store.options.departures(DATE_IN_TEXT)
        return About(mode=", ".join(models), warnings=warnings)

    def drop(self) -> None:
        self.client.delete("/memories", **self._scope)

    def _post(self, path: str, body: dict[str, Any]) -> list[Memory]:
        try:
            return read_results(self.client.post(path, body))
        except StatusError as error:
            # Every fault of its model provider arrives as a 502.
            code = dig(parse_json(error.response.content), "code")
            if code == "provider_auth_failed":
                raise OperatorError(
                    "mem0-server: its model provider refused the key. Correct it on the server."
                ) from None
            if error.status_code == 502:
                self._refuse_retired_model()
            if code == "provider_bad_request":
                raise CallFailed(str(error)) from None
            raise

    def _refuse_retired_model(self) -> None:
        """The server's default is one. A gateway may serve the name, so only a failure asks."""
        llm = dig(self.client.get("/configure"), "llm")
        name = dig(llm, "config", "model")
        if dig(llm, "provider") != "openai" or not name or dig(llm, "config", "openai_base_url"):
            return
        if (day := shutdown_of(ModelSpec(model=f"openai:{name}"))) and day <= date.today():
            raise OperatorError(
                f"mem0-server: its model {name} was shut down on {day}. "
                "Give the server a current one."
            )
