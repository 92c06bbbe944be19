"""NeoAgent: an account for each store, and a document for each chat session.

The server extracts during the write, and keeps only lasting facts about the account's owner.
"""

import hmac
from contextlib import suppress
from functools import cache
from http.cookiejar import CookieJar
from itertools import count
from textwrap import wrap
from typing import Any, Literal

from pydantic import AliasPath, BaseModel, Field

from ....core.digest import digest
from ....core.errors import CallFailed, OperatorError
from ....core.records import ChatSession, Memory, Query
from ....core.spec import Count
from ..contract import EXTRACTION_TIMEOUT, About, Options, SearchOnly, Store
from ..kit.results import applicable
from ..kit.service import Access, Client, Service, StatusError, expect, present, to_wire
from ..kit.splitting import line, session_title, turn_batches

# In UTF-16 units. At 12,000 the server cuts a document unannounced, or extracts from it in several
# calls, of which all but one may fail unannounced.
DOCUMENT_UNITS = 11_000
MOST_RESULTS = 50
PAGE = 500
NO_FACTS = "it extracted no facts. It takes a reply of its model that is not JSON for an empty one."
NO_EMBEDDER = (
    "NeoAgent searched by keywords alone. Give the server a working embedder, or set the option "
    "keywords_only."
)


@cache
def _cookies_of(url: str, store_name: str) -> CookieJar:
    """One store's session, for all its instances: the server allows 20 sign-ins in 15 minutes."""
    return CookieJar()


class _NoAccount(CallFailed):
    """The account was deleted."""


class Account:
    """A store's account on the server. Its password is derived, and its cookie is never saved."""

    def __init__(self, client: Client, secret: str, store: Store) -> None:
        self._client, self._store = client, store
        self.username = f"memtrial-{digest(store.name)[:20]}"
        # In groups of three, because the server refuses a run such as "1234" or "abcd".
        digits = hmac.new(secret.encode(), self.username.encode(), "sha256").hexdigest()
        self._password = "-".join(["Mt", *wrap(digits[:33], 3)])
        # Tells a deleted account from another server or secret. It is too short to reveal one.
        self.check_digits = digest(client.base_url, self._password)[:4]

    def register(self) -> None:
        if not expect(bool, self._client.get("/auth/status"), "NeoAgent's status", "hasUser"):
            raise OperatorError(
                "NeoAgent has no account yet, and its first would become the administrator. "
                "Create your own first."
            )
        try:
            self._authenticate("register", email=f"{self.username}@memtrial.invalid")
        except StatusError as error:
            if error.status_code == 403:
                raise OperatorError(
                    "NeoAgent's registration is closed, and each conversation needs an account. "
                    "Start the server with NEOAGENT_ALLOW_SIGNUP=true."
                ) from None
            # An earlier try made the account, and its reply was lost.
            if error.status_code != 409:
                raise
            self._sign_in()

    def send(self, method: str, path: str, body: object = None, **params: Any) -> Any:
        """Send a request, and sign in if the server does not know the session."""
        try:
            return self._client.request(method, path, body, params=params)
        except StatusError as error:
            if error.status_code != 401:
                raise
        self._sign_in()
        return self._client.request(method, path, body, params=params)

    def _sign_in(self) -> None:
        try:
            self._authenticate("login")
        except StatusError as error:
            if error.status_code != 401:
                raise
            if self._store.handle.get("check_digits") == self.check_digits:
                raise _NoAccount(f"NeoAgent has no {self.username}", sign="refused") from None
            raise OperatorError(
                f"NeoAgent does not let {self.username} sign in. NEOAGENT_URL and NEOAGENT_SECRET "
                "must be those with which the store was filled."
            ) from None

    def _authenticate(self, route: str, **more: str) -> None:
        body = {"username": self.username, "password": self._password, **more}
        try:
            reply = self._client.post(f"/auth/{route}", body)
        except StatusError as error:
            # A gateway may quote the request, and `redact` knows only the environment's secrets.
            if self._password in error.response.text:
                error.args = (f"POST /api/auth/{route}: HTTP {error.status_code}",)
            raise
        if expect(dict[str, Any], reply, "NeoAgent").get("requiresEmailConfirmation"):
            raise OperatorError(
                "NeoAgent wants new accounts confirmed by email, and memtrial's have no mailbox. "
                "Switch that confirmation off on the server."
            )


class NeoAgentOptions(Options):
    # As NeoAgent names it. None leaves the choice to the server.
    model: str | None = None
    vendor_limit: SearchOnly[Count] = 20
    keywords_only: SearchOnly[bool] = False


class _Item(BaseModel):
    content: str
    document: str | None = Field(None, validation_alias=AliasPath("sourceRef", "sourceId"))
    cosine: float | None = Field(None, validation_alias=AliasPath("scoreBreakdown", "cosine"))
    chunk: int | None = Field(None, validation_alias=AliasPath("metadata", "chunkIndex"))


class NeoAgent(Service[NeoAgentOptions, Account]):
    access = Access("neoagent", "NEOAGENT_URL", "NEOAGENT_SECRET", needs_key=True)
    Options = NeoAgentOptions
    stores = "per-speaker"
    # A memory that is recalled ranks higher from then on.
    changed_by_search = True
    add_timeout = EXTRACTION_TIMEOUT

    def connect(self) -> Account:
        http = self.new_http(cookies=_cookies_of(self.access.url, self.store.name))
        return Account(Client(f"{self.access.url}/api", http), self.access.key or "", self.store)

    def open(self) -> dict[str, Any]:
        self.client.register()
        if model := self.options.model:
            # Any other that is enabled would take over when this one fails.
            settings = {"default_chat_model": model, "enabled_models": [model]}
            self.client.send("PUT", "/settings", settings)
        return {"account": self.client.username, "check_digits": self.client.check_digits}

    def add(self, session: ChatSession) -> None:
        self.owner.note(session)
        wide = sum(ord(character) > 0xFFFF for turn in session.turns for character in line(turn))
        size = max(DOCUMENT_UNITS - wide, DOCUMENT_UNITS // 2)
        for number, turns in enumerate(turn_batches(session.turns, size)):
            id, content = f"{session.id}/{number}", "\n".join(map(line, turns))
            document = present(
                externalObjectId=id,
                title=session_title(session.date),
                content=content,
                sourceTimestamp=to_wire(session.date),
            )
            if content.strip():
                self.ledger.record({id: Memory("", (session.id,), session.date)})
                self.retried(self._ingest, document)

    def _ingest(self, document: dict[str, Any]) -> None:
        body = present(documents=[document], sourceType="chat", sourceAccount=self.owner.name)
        try:
            reply = self.client.send("POST", "/memory/ingestion/documents", body)
        except StatusError as error:
            if error.status_code != 400:
                raise
            # For a whole document, that is how it answers when its model has failed.
            reason = f"NeoAgent could not extract: {error}"
            raise CallFailed(reason, retry=True, sign="provider") from None
        expect(Literal["completed"], reply, "NeoAgent's ingestion", "status")  # type: ignore[arg-type]

    def search(self, query: Query) -> list[Memory]:
        limit = min(query.limit or self.options.vendor_limit, MOST_RESULTS)
        body = {"query": query.text, "limit": limit}
        reply = self.client.send("POST", "/memory/memories/recall", body)
        found = expect(list[_Item], reply, "NeoAgent's results")
        if {item.cosine for item in found} == {0} and not self.options.keywords_only:
            raise CallFailed(NO_EMBEDDER, retry=True, sign="provider")
        return list(map(self._memory, found))

    def memories(self) -> list[Memory]:
        held: list[_Item] = []
        for offset in count(0, PAGE):
            reply = self.client.send("GET", "/memory/memories", limit=PAGE, offset=offset)
            held += (page := expect(list[_Item], reply, "NeoAgent's memories"))
            if len(page) < PAGE:
                break
        return list(map(self._memory, held))

    def drop(self) -> None:
        # Without a handle the account may not exist, and nothing was written to it.
        if self.store.handle:
            with suppress(_NoAccount):
                body = {"confirmUsername": self.client.username}
                self.client.send("POST", "/account/delete", body)

    def about(self) -> About:
        version = expect(str, self.client.send("GET", "/version"), "NeoAgent", "version")
        mode = f"facts, by {self.options.model or 'a model of its choice'}"
        return About(version, mode, applicable(not self.memories() and NO_FACTS))

    def _memory(self, item: _Item) -> Memory:
        """An item with the date of its chat session. The server's own is that of the upload."""
        if item.chunk is not None:
            raise OperatorError("This NeoAgent is an old one, which extracts later. Upgrade it.")
        source = self.ledger.entries.get(item.document or "", Memory(""))
        return self.owner.label(Memory(item.content, source.source_ids, source.date))
