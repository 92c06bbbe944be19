"""A MemoryBear server: an end user per store."""

from typing import Any, Literal

from pydantic import BaseModel

from ....core.errors import CallFailed
from ....core.records import ChatSession, Memory, Query
from ..contract import EXTRACTION_TIMEOUT, About, Options, SearchOnly
from ..kit.results import applicable, changed, departures
from ..kit.service import Access, Client, Service, expect, present, to_wire
from ..kit.splitting import date_prefix, line

SEARCH_SWITCH = {"deep": "0", "normal": "1", "quick": "2"}
# How many turns are searched for before a store counts as empty, and how much of each.
SAMPLED = 5
QUERY_CHARACTERS = 400
WARNINGS = (
    "MemoryBear's API takes no result count, so it may not fill the budget.",
    "MemoryBear's API cannot delete an end user: the stores stay in its workspace.",
)


class MemoryBearOptions(Options):
    search: SearchOnly[Literal["deep", "normal", "quick"]] = "quick"
    name_owner: bool = True


class _Item(BaseModel):
    content: str


class MemoryBear(Service[MemoryBearOptions, Client]):
    access = Access("memorybear", "MEMORYBEAR_URL", "MEMORYBEAR_API_KEY", needs_key=True)
    Options = MemoryBearOptions
    api_path = "/v1"
    add_timeout = EXTRACTION_TIMEOUT
    # It draws memories from user messages only.
    roles = "all-user"
    # It calls whoever speaks "the user", so two people in one store become one.
    stores = "per-speaker"
    deletes = False

    def open(self) -> dict[str, Any]:
        created = self._post("/end_user/create", other_id=self.store.name)
        return {"end_user_id": expect(str, created, "MemoryBear's end user", "id")}

    def add(self, session: ChatSession) -> None:
        self.owner.note(session)
        # Results have no date field, so the date is in the text as well.
        stamp = date_prefix(session.date)
        messages = [
            present(role=turn.role, content=stamp + line(turn), dialog_at=to_wire(session.date))
            for turn in session.turns
        ]
        self._post("/memory/write/sync", messages=messages, **self.store.handle)
        if said := [line(turn) for turn in session.turns if turn.role == "user"]:
            self.ledger.record({session.id: Memory(max(said, key=len)[:QUERY_CHARACTERS])})

    def settled(self) -> bool:
        """Raise if nothing that was written can be found.

        A write whose extraction failed answers success, and only a search shows the store.
        """
        written = [memory.text for memory in self.ledger.entries.values()]
        longest = sorted(written, key=len, reverse=True)[:SAMPLED]
        if longest and not any(self._read(text, "quick") for text in longest):
            raise CallFailed("MemoryBear finds no memories of what it was sent. Check its model.")
        return True

    def search(self, query: Query) -> list[Memory]:
        found = self._read(query.text, self.options.search)
        return list(map(self.owner.label, found)) if self.options.name_owner else found

    def _read(self, text: str, search: str) -> list[Memory]:
        asked = {"message": text, "search_switch": SEARCH_SWITCH[search]}
        read = self._post("/memory/read/sync", **asked, **self.store.handle)
        # Its `answer` may be written by its own model, which is the reader's job.
        items = expect(list[_Item], read, "MemoryBear's results", "intermediate_outputs")
        return [Memory(item.content) for item in items]

    def drop(self) -> None:
        """Do nothing. An API key can reach no route that deletes memories."""

    def about(self) -> About:
        unranked = "no reranking of the results by another model"
        differences = departures(unranked, changed(self.options, "search"))
        return About(None, f"{self.options.search} search", applicable(*WARNINGS, differences))

    def _post(self, path: str, **body: Any) -> Any:
        """Send a request and return its `data`.

        MemoryBear reports a failed write inside a 200. It has kept the messages by then.
        """
        reply = self.client.post(path, body)
        if code := expect(int, reply, "MemoryBear", "code"):
            raise CallFailed(f"MemoryBear answered {code}: {reply.get('msg')} {reply.get('error')}")
        return reply.get("data")
