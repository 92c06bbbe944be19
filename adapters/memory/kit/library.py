"""A memory library that runs in this process, and calls a chat model and an embedder."""

import asyncio
import json
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, ClassVar

import httpx2
import openai
from pydantic import field_validator

from ....core.errors import CallFailed, OperatorError
from ....core.records import Prompt
from ....core.spec import ModelSpec
from ....core.trust import ssl_context
from ...models.bodies import OPENAI_REASONING, Body, reasons_like_openai
from ...models.encoders import embeddings
from ...models.look_up import check_setup
from ...models.providers import endpoint
from ...models.refusals import Refusal
from ...models.replies import dig, parse_json, was_cut
from ..contract import EXTRACTION_TIMEOUT, About, Options, Store, System
from .http import present

ANY_KEY = "the meter has it"
# As many as Graphiti makes at once.
PARALLEL_CALLS = 20
# A library embeds a turn whole, and OpenAI's embedders take 8,192 tokens.
TURN_CHARACTERS = 6000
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
    """Such libraries catch a failed call and carry on without that memory.

    A subclass therefore makes every use of its library within `nothing_swallowed`, and notes there
    the first call that fails as `_failure`.
    """

    Options: ClassVar[type[Options]] = LibraryOptions
    verbatim = False
    add_timeout = EXTRACTION_TIMEOUT

    @classmethod
    def inner_models(cls, options: Any) -> tuple[str, ...]:
        return options.model.model, options.embedder

    @classmethod
    def check_setup(cls, options: Any) -> None:
        check_setup(options.model)
        embeddings.check_setup(options.embedder)
        unsendable = options.model.model_dump(exclude={"model", "max_tokens"}, exclude_none=True)
        if unsendable and endpoint(options.model).speaks == "anthropic":
            raise OperatorError(
                f"{cls.__name__} cannot send {' or '.join(unsendable)} to {options.model.model}. "
                "Leave it out of options.model."
            )

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._writing = False
        self._failure: Exception | None = None
        # A file, since another instance may be asked about the store.
        self._prompt_cut = store.path / "prompt-cut"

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


class LibraryWithClients(Library):
    """Hands the library OpenAI clients whose calls are metered, retried singly and checked."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.model: ModelSpec = store.options.model
        self.embedder = ModelSpec(model=store.options.embedder)
        # Sent with every chat request.
        self.extra_settings: Body = {}
        self._http = httpx2.Client(verify=ssl_context(), timeout=None, trust_env=False)
        self._threads = ThreadPoolExecutor(PARALLEL_CALLS, "memtrial-library")

    def client(self, model: ModelSpec) -> openai.AsyncOpenAI:
        """For `self.model` or `self.embedder`. Its requests all go to `_respond`."""
        transport = httpx2.MockTransport(partial(self._respond, model))
        client = openai.AsyncOpenAI(
            api_key=ANY_KEY,
            base_url="http://127.0.0.1:0",
            max_retries=0,
            http_client=httpx2.AsyncClient(transport=transport, trust_env=False),
        )
        # Loaded on first use, which would be timed as a search. Dropping a store needs no key.
        with suppress(OperatorError):
            _ = client.chat.completions, client.embeddings, self.store.meter.route(model.model)
        return client

    def check_reply(self, request: Body, message: Body) -> None:
        """Raise `unreadable` for a chat reply that the library would take for "nothing to keep"."""

    def unreadable(self, reply: object) -> CallFailed:
        reason = f"{type(self).__name__} cannot read its model's reply: {reply!r:.100}"
        return CallFailed(reason, retry=True)

    def described(self, version: str, mode: str, *warnings: str) -> About:
        cut = (PROMPT_CUT,) * self._prompt_cut.exists()
        models = ", ".join(self.inner_models(self.store.options))
        return About(version, f"{models}; {mode}", (*warnings, *cut), metered=True)

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.close()

    async def _respond(self, model: ModelSpec, request: httpx2.Request) -> httpx2.Response:
        """A write retries each request alone, so a failed embedding repeats no extraction."""
        if self._failure:
            raise self._failure
        body = json.loads(request.content)
        body = with_settings(body | self.extra_settings, model) if "messages" in body else body
        send = partial(self._send, model, request.url.path, body)
        call = partial(self.store.retried, send) if self._writing else send
        try:
            reply = await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except Exception as error:
            self._failure = self._failure or error
            raise
        return httpx2.Response(200, json=reply)

    def _send(self, model: ModelSpec, path: str, body: Body) -> Any:
        try:
            response = self._http.post(self.store.meter.route(model.model) + path, json=body)
        except httpx2.TransportError as error:
            raise CallFailed(f"{model.model}: {error!r}", retry=True) from None
        reply = parse_json(response.content)
        if not response.is_success or dig(reply, "error"):
            refusal = Refusal.read(response.status_code, response.content)
            raise refusal.failure(model.model, response.headers)
        if not dig(reply, "choices" if "messages" in body else "data"):
            raise self.unreadable(response.text)
        if "messages" in body:
            self._check_chat(body, reply)
        return reply

    def _check_chat(self, body: Body, reply: Body) -> None:
        choice, name = reply["choices"][0], type(self).__name__
        prompt = Prompt(" ".join(str(each.get("content") or "") for each in body["messages"]))
        if cut := was_cut(prompt, dig(reply, "usage", "prompt_tokens")):
            self._prompt_cut.touch()
        if choice.get("finish_reason") == "length":
            raise CallFailed(f"{name}'s model hit its token cap. Raise options.model.max_tokens.")
        try:
            self.check_reply(body, choice.get("message") or {})
        except CallFailed as failure:
            raise OperatorError(f"{name}: {PROMPT_CUT}") if cut else failure from None


def with_settings(body: Body, model: ModelSpec) -> Body:
    """The library's request with the spec's settings, and without those that the model refuses."""
    body = present(**body)
    caps = [body.pop(name, None) for name in ("max_tokens", "max_completion_tokens")]
    if reasons_like_openai(model):
        body.pop("temperature", None)
    newer = model.provider in ("openai", "azure") and OPENAI_REASONING.search(model.name.lower())
    cap = {
        "max_completion_tokens" if newer else "max_tokens": model.max_tokens or caps[0] or caps[1]
    }
    chosen = model.model_dump(exclude={"model", "max_tokens"})
    return body | present(**cap, **chosen)


def keep_log_quiet(name: str, handler: logging.Handler | None = None) -> None:
    """Adapters raise what matters in a library's log, which is not redacted and repeats itself."""
    logger = logging.getLogger(name)
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    logger.addHandler(handler or logging.NullHandler())
