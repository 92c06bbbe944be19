"""Letta's archival memory: a passage for each turn, and one vector search without an agent."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import letta_client
from pydantic import AliasPath, BaseModel, Field

from ....core.errors import CallFailed, OperatorError
from ....core.records import ChatSession, Memory, Query
from ..contract import About, Options
from ..kit.service import TIMEOUT, Access, Service, expect, present, to_wire
from ..kit.splitting import line, split_turns

MOST_RESULTS = 100
# Letta embeds a passage whole, and OpenAI's embedders take 8,192 tokens.
PASSAGE_CHARACTERS = 6000
NO_AGENT = "ran as archival search only; a Letta agent may search many times for one answer"
NO_EMBEDDER = "Letta fails even a plain search. See its log for its embedder's error."
RETIRED = "ran on the V1 server's API, which Letta retired in August 2026"


class LettaOptions(Options):
    # An archive without one finds nothing.
    embedding: str = Field("openai/text-embedding-3-small", min_length=1)


class _Origin(BaseModel):
    turn: str
    part: int
    speaker: str
    said_at: datetime | None = None


class _Hit(BaseModel):
    text: str = Field(validation_alias=AliasPath("passage", "text"))
    origin: _Origin = Field(validation_alias=AliasPath("passage", "metadata"))


class Letta(Service[LettaOptions, letta_client.Letta]):
    access = Access("letta", "LETTA_BASE_URL", "LETTA_API_KEY")
    Options = LettaOptions
    verbatim = True

    def connect(self) -> letta_client.Letta:
        url, key, http = self.access.url, self.access.key, self.new_http()
        return letta_client.Letta(
            base_url=url, api_key=key, http_client=http, timeout=TIMEOUT, max_retries=0
        )

    def open(self) -> dict[str, str]:
        # An earlier try may have made the archive and lost the reply.
        if made := self._archives():
            return {"archive": made[0]}
        embedding = self.options.embedding
        try:
            archive = self.client.archives.create(name=self.store.name, embedding=embedding)
        except letta_client.BadRequestError as error:
            raise OperatorError(
                f'letta: the server refused the embedding "{embedding}": {error.body}. '
                "Set options.embedding to one that it lists."
            ) from None
        return {"archive": expect(str, getattr(archive, "id", None), "letta")}

    def add(self, session: ChatSession) -> None:
        date, said_at = to_wire(session.date), session.date and session.date.isoformat()
        passages: list[Any] = []
        for part, turn in enumerate(split_turns(session.turns, PASSAGE_CHARACTERS)):
            origin = present(turn=turn.id, part=part, speaker=turn.speaker, said_at=said_at)
            passages.append({"text": line(turn), "created_at": date, "metadata": origin})
        write = self.client.archives.passages.with_raw_response.create_many
        expect(list[dict[str, Any]], self._send(write, passages=passages).json(), "letta")

    def search(self, query: Query) -> list[Memory]:
        limit = min(query.limit, MOST_RESULTS) if query.limit else letta_client.omit
        # Raw, since the SDK checks nothing, yet takes time to build each hit's 4,096 numbers.
        search = self.client.passages.with_raw_response.search
        reply = self._send(search, query=query.text, limit=limit)
        # Keyed by origin: a write that is repeated after a lost reply stores its passages twice.
        found = {
            (origin.turn, origin.part): Memory(text, (origin.turn,), origin.said_at, origin.speaker)
            for hit in expect(list[_Hit], reply.json(), "letta")
            for text, origin in [(hit.text, hit.origin)]
        }
        return list(found.values())

    def about(self) -> About:
        mode = f"archival search, {self.options.embedding}"
        return About(self.client.health().version, mode, (NO_AGENT, RETIRED))

    def drop(self) -> None:
        for archive in self._archives():
            self.client.archives.delete(archive)

    def _send(self, request: Callable[..., Any], **body: Any) -> Any:
        """Send a request that embeds. Its 500 names no cause, so a plain search has to tell."""
        archive = self.store.handle["archive"]
        try:
            return request(archive_id=archive, **body)
        except letta_client.InternalServerError:
            try:
                # After a 500 the server closes the connection.
                self.connect().passages.search(archive_id=archive, query="Hello", limit=1)
            except letta_client.InternalServerError as error:
                if error.status_code == 500:
                    raise CallFailed(NO_EMBEDDER, retry=True, sign="provider") from None
            raise

    def _archives(self) -> list[str]:
        listed = self.client.archives.list(name=self.store.name).items
        return [archive.id for archive in listed if archive.name == self.store.name]
