"""What the adapters of libraries share: they run in this process, and call models through us."""

import asyncio
import base64
import json
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any, ClassVar

import httpx
import httpx2
import numpy as np
import openai.resources  # Or the SDK would import them within the first, timed search.
from pydantic import field_validator

from ....core.errors import CallFailed, OperatorError
from ....core.host import HostChanges
from ....core.records import ChatSession, Prompt
from ....core.settings import ssl_context
from ....core.spec import ModelSpec
from ...models.client import OPENAI_REASONING, Body, reasons_like_openai
from ...models.encoders import check_embedder
from ...models.look_up import check_setup
from ...models.providers import endpoint
from ...models.replies import Refusal, dig, parse_json, was_cut
from ..contract import EXTRACTION_TIMEOUT, About, Options, Store, System
from .results import applicable
from .service import present

ANY_KEY = "the meter has it"
_UNCONNECTED: Body = {"api_key": ANY_KEY, "base_url": "http://127.0.0.1:0", "max_retries": 0}
# As many as Graphiti makes at once.
PARALLEL_CALLS = 20
# A library embeds a turn whole, and OpenAI's embedders take 8,192 tokens.
TURN_CHARACTERS = 6000
# A `SavedLibrary` writes a longer chat session in parts.
WRITE_CHARACTERS = 24_000
PROMPT_CUT = (
    "its model read only a part of a prompt. Give the model a longer context window, "
    "for Ollama with OLLAMA_CONTEXT_LENGTH."
)


class LibraryOptions(Options):
    model: ModelSpec = ModelSpec(model="openai:gpt-5.4-mini")
    embedder: str = "openai:text-embedding-3-small"

    @field_validator("embedder")
    @classmethod
    def _names_a_model(cls, embedder: str) -> str:
        return ModelSpec.model_validate(embedder).model


class Library(System):
    """A memory library, which is handed OpenAI clients whose calls are metered and checked.

    Such libraries catch a failed call and carry on without that memory. A subclass therefore uses
    its library only within `nothing_swallowed`, which raises the first call that failed.
    """

    Options: ClassVar[type[Options]] = LibraryOptions
    verbatim = False
    # How a library's store is kept on disk is its adapter's choice.
    one_client = True
    add_timeout = EXTRACTION_TIMEOUT
    # The library's loggers, which are silenced for as long as an instance is open.
    loggers: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def inner_models(cls, options: Any) -> tuple[str, ...]:
        return options.model.model, options.embedder

    @classmethod
    def check_setup(cls, options: Any) -> None:
        check_setup(options.model)
        check_embedder(options.embedder)
        unsendable = options.model.model_dump(exclude={"model", "max_tokens"}, exclude_none=True)
        if unsendable and endpoint(options.model).speaks == "anthropic":
            raise OperatorError(
                f"{cls.__name__} cannot send {' or '.join(unsendable)} to {options.model.model}. "
                "Leave it out of options.model."
            )

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.model: ModelSpec = store.options.model
        self.embedder = ModelSpec(model=store.options.embedder)
        self._writing = False
        self._failure: Exception | None = None
        self._http = httpx.Client(verify=ssl_context(), timeout=None, trust_env=False)
        self._threads = ThreadPoolExecutor(PARALLEL_CALLS, "memtrial-library")
        self.host = HostChanges()
        self.host.silence_loggers(*self.loggers)
        # Started here, where it is not timed as a search. Dropping a store needs no key.
        with suppress(OperatorError):
            store.meter.route(self.model.model), store.meter.route(self.embedder.model)

    def client(self, model: ModelSpec) -> openai.OpenAI:
        """A client for `self.model` or `self.embedder`, whose requests all go to `_respond`."""
        # OpenAI's SDK is built on httpx2, so the transport that it is handed is too.
        transport = httpx2.MockTransport(partial(self._respond, model))
        http = httpx2.Client(transport=transport, trust_env=False)
        return openai.OpenAI(http_client=http, **_UNCONNECTED)

    def async_client(self, model: ModelSpec) -> openai.AsyncOpenAI:
        """The same for a library that makes several calls at once."""

        async def respond(request: httpx2.Request) -> httpx2.Response:
            return await asyncio.wrap_future(self._threads.submit(self._respond, model, request))

        http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond), trust_env=False)
        return openai.AsyncOpenAI(http_client=http, **_UNCONNECTED)

    @contextmanager
    def nothing_swallowed(self, writing: bool = False) -> Iterator[None]:
        """Raise the first failure of a call, whatever the library made of it."""
        self._writing, self._failure = writing, None
        try:
            yield
        except Exception:
            if self._failure is None:
                raise
        if self._failure:
            raise self._failure

    def with_settings(self, request: Body) -> Body:
        """A chat request with the spec's settings, and without those that the model refuses."""
        body, model = present(**request), self.model
        caps = [body.pop(name, None) for name in ("max_tokens", "max_completion_tokens")]
        if reasons_like_openai(model):
            body.pop("temperature", None)
        if body.get("tools") and model.reasoning_bars_tools:
            body["reasoning_effort"] = "none"
        # Only OpenAI's reasoning models need the newer name.
        new = model.provider in ("openai", "azure") and OPENAI_REASONING.search(model.name.lower())
        cap_name = "max_completion_tokens" if new else "max_tokens"
        cap = {cap_name: model.max_tokens or caps[0] or caps[1]}
        return body | present(**cap, **model.model_dump(exclude={"model", "max_tokens"}))

    def check_reply(self, request: Body, message: Body) -> None:
        """Raise `unreadable` for a chat reply that the library would take for "nothing to keep"."""

    def unreadable(self, reply: object) -> CallFailed:
        reason = f"{type(self).__name__} cannot read its model's reply: {reply!r:.100}"
        return CallFailed(reason, retry=True)

    def describe(self, package: str, mode: str, *warnings: object) -> About:
        """What ran. Of the `warnings`, the `applicable` ones count."""
        mode = f"{self.model.model}, {self.embedder.model}; {mode}"
        return About(version(package), mode, applicable(*warnings), metered=True)

    def close(self) -> Any:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.close()
        self.host.undo()

    def _respond(self, model: ModelSpec, request: httpx2.Request) -> httpx2.Response:
        """Send a request. A write retries each alone, so a failed embedding costs no extraction."""
        if self._failure:
            raise self._failure
        body = json.loads(request.content)
        body = self.with_settings(body) if "messages" in body else body
        send = partial(self._send, model, request.url.path, body)
        try:
            return httpx2.Response(200, json=self.store.retried(send) if self._writing else send())
        except Exception as error:
            self._failure = self._failure or error
            raise

    def _send(self, model: ModelSpec, path: str, body: Body) -> Any:
        try:
            response = self._http.post(self.store.meter.route(model.model) + path, json=body)
        except httpx.TransportError as error:
            raise CallFailed(f"{model.model}: {error!r}", retry=True) from None
        reply = parse_json(response.content)
        if not response.is_success or dig(reply, "error"):
            refusal = Refusal(response.status_code, response.content, response.headers)
            raise refusal.failure(model.model)
        if not dig(reply, "choices" if "messages" in body else "data"):
            raise self.unreadable(response.text)
        if "messages" in body:
            self._check_chat(body, reply)
        return reply

    def _check_chat(self, body: Body, reply: Body) -> None:
        choice, name = reply["choices"][0], type(self).__name__
        prompt = Prompt(" ".join(str(each.get("content") or "") for each in body["messages"]))
        if was_cut(prompt, dig(reply, "usage", "prompt_tokens")):
            raise OperatorError(f"{name}: {PROMPT_CUT}")
        if choice.get("finish_reason") == "length":
            raise CallFailed(f"{name}'s model hit its token cap. Raise options.model.max_tokens.")
        self.check_reply(body, choice.get("message") or {})


class SavedLibrary(Library):
    """A library whose store is in memory. Each finished write is saved as a line of JSON.

    Another instance restores the store from these, and so does not pay to fill it again.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._file = store.path / "writes.jsonl"
        # The ids of the writes that the store holds.
        self.written: set[str] = set()

    @abstractmethod
    def clear(self) -> None:
        """Begin again with an empty store in memory."""

    @abstractmethod
    def restore(self, write: Body) -> None:
        """Put a saved write's records into the library."""

    @abstractmethod
    def note_origin(self, write: Body) -> None:
        """Remember which chat session the memories of a write, new or saved, come from."""

    def load(self) -> None:
        """Make the store in memory hold the saved writes and nothing else."""
        self.clear()
        self.written = set()
        for saved in self._file.read_bytes().splitlines() if self._file.exists() else ():
            self.restore(write := json.loads(saved))
            self.note_origin(write)
            self.written.add(write["id"])

    async def write_part(
        self, session: ChatSession, number: int, extract: Callable[[], Awaitable[Body]]
    ) -> None:
        """Write a part of a chat session, unless that is done. `extract` returns what to save."""
        if (id := f"{session.id}/{number}") in self.written:
            return
        date = session.date and session.date.isoformat()
        try:
            write = {"id": id, "session": session.id, "date": date} | await extract()
        except Exception:
            # Half a write may have landed.
            self.load()
            raise
        with self._file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(write) + "\n")
        self.note_origin(write)
        self.written.add(id)

    def drop(self) -> None:
        self._file.unlink(missing_ok=True)
        self.load()


def pack(vector: Sequence[float]) -> str:
    """A vector as short text, for a saved write."""
    return base64.b64encode(np.asarray(vector, "<f4").tobytes()).decode()


def unpack(packed: str) -> list[float]:
    return list(np.frombuffer(base64.b64decode(packed), "<f4").tolist())
