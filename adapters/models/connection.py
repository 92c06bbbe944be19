"""The way to a provider: its SDK's client, and the event loop on which that runs."""

import asyncio
import json
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, wait
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ...core.errors import CallFailed, OperatorError, Stopped
from ...core.retry import POLL
from ...core.settings import redact, ssl_context, variable
from ...core.spec import ModelSpec
from .providers import Endpoint, aws_region, endpoint
from .replies import Refusal

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")
CONNECT_SECONDS = 10
SECONDS_TO_CLOSE = 0.5
# The last version of Anthropic's API that takes a temperature.
ANTHROPIC_SAMPLING_VERSION = "2023-06-01"
# By their names in httpx2 and in aiohttp.
_NOT_CONNECTED = {
    *("ConnectError", "ConnectTimeout", "ProxyError"),
    *("ClientConnectorError", "ConnectionTimeoutError", "ClientHttpProxyError"),
}


class BackgroundLoop:
    """An event loop on a thread of its own, for synchronous callers. It starts on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.Thread(target=self._work, name="memtrial-models", daemon=True)
        self._is_closed, self._closing = False, asyncio.Event()
        self._cleanups = AsyncExitStack()

    def run(self, coroutine: Coroutine[Any, Any, T], check: Callable[[], None] | None = None) -> T:
        """Wait for the coroutine's result. `check` is polled, and ends the wait by raising."""
        with self._lock:
            if self._is_closed:
                coroutine.close()
                raise closed_error()
            if self._loop is None:
                self._loop = asyncio.SelectorEventLoop()
                self._thread.start()
            future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        while check and not wait([future], POLL).done:
            check()
        try:
            return future.result()
        except CancelledError:
            raise closed_error() from None

    def at_close(self, cleanup: Callable[[], Awaitable[None]]) -> None:
        """Have the loop await `cleanup` before it ends. The last to be added is the first."""
        self._cleanups.push_async_callback(cleanup)

    def close(self) -> None:
        """Take no more work, and end the loop. A slow cleanup is left to finish by itself."""
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if self._loop and not was_closed:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join(SECONDS_TO_CLOSE)

    def _work(self) -> None:
        with asyncio.Runner(loop_factory=lambda: cast(asyncio.BaseEventLoop, self._loop)) as runner:
            runner.run(self._closing.wait())
            runner.run(self._cleanups.aclose())


def no_reply(message: str, error: BaseException) -> CallFailed:
    """The failure of a request. Unless no connection was made, the provider may have received it.

    The SDKs' aiohttp transport reports a lost connection as a failure to connect, so the error
    underneath decides.
    """
    kinds = {kind.__name__ for kind in type(error.__cause__ or error).__mro__}
    return CallFailed(message, retry=True).unanswered(kinds.isdisjoint(_NOT_CONNECTED))


def closed_error() -> Stopped:
    return Stopped("The trial was stopped.")


class Connection:
    """A model's SDK client, which knows its provider's routes, headers and signatures.

    With a number of `connections` it uses aiohttp, which is quicker but must be closed.
    """

    def __init__(
        self, model: ModelSpec, connections: int | None = None, at: Endpoint | None = None
    ) -> None:
        import httpx2

        self.model, self.at = model, at or endpoint(model)
        self.chat_route = "/v1/messages" if self.at.speaks == "anthropic" else "/chat/completions"
        self._module = import_module(self.at.speaks)
        http = "DefaultAioHttpClient" if connections else "DefaultAsyncHttpxClient"
        limits = httpx2.Limits(max_connections=connections)
        self._http = getattr(self._module, http)(limits=limits, verify=ssl_context())
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        settings = {"max_retries": 0, "timeout": timeout, "http_client": self._http}
        self.sdk = _sdk_client(self._module, model, self.at, settings)
        # By route: makes a request like one that the SDK has built, and that succeeded.
        self._like_earlier: dict[str, Callable[..., httpx2.Request]] = {}

    async def post(self, route: str, body: dict[str, Any]) -> "httpx2.Response":
        """The response, whatever its status. Raises `CallFailed` if there is none.

        This is for the calls that are many, where the SDK's typed methods cost far more CPU.
        """
        response: httpx2.Response
        try:
            if like_earlier := self._like_earlier.get(route):
                response = await self._http.send(like_earlier(content=json.dumps(body).encode()))
            else:
                response = await self._post_by_sdk(route, body)
        except self._module.APIStatusError as error:
            response = error.response
        # Besides their own connection errors, the SDKs let some of aiohttp's through.
        except Exception as error:
            raise self._unreachable(error) from None
        return response

    async def request(self, send: Callable[[], Awaitable[T]]) -> T:
        """Await a use of the `sdk`. Raises a `Refusal`, or `CallFailed` if no reply can be read."""
        try:
            return await send()
        except self._module.APIStatusError as error:
            raise Refusal.of(error.response) from None
        except Exception as error:
            raise self._unreachable(error) from None

    async def close(self) -> None:
        await self.sdk.close()

    async def _post_by_sdk(self, route: str, body: dict[str, Any]) -> "httpx2.Response":
        import httpx2

        # Bedrock's client signs each request, and moves Claude's name from the body to the route.
        is_bedrock = self.model.provider == "bedrock"
        reshapes = is_bedrock and route == "/v1/messages"
        content = {"body": dict(body)} if reshapes else {"content": json.dumps(body).encode()}
        options = {"headers": {"Content-Type": "application/json"}}
        response: httpx2.Response = await self.sdk.post(
            route, cast_to=httpx2.Response, options=options, **content
        )
        if not (is_bedrock or response.history):
            # Building a request is a third of a call's CPU, and each header adds to that.
            sent, skipped = response.request, ("content-length", "x-stainless")
            headers = httpx2.Headers(
                [h for h in sent.headers.items() if not h[0].startswith(skipped)]
            )
            self._like_earlier[route] = partial(
                httpx2.Request, "POST", sent.url, headers=headers, extensions=sent.extensions
            )
        return response

    def _unreachable(self, error: BaseException) -> Exception:
        cause = error.__cause__ or error
        if type(cause).__module__.startswith("botocore"):
            return OperatorError(redact(f"{self.model.model}: {cause}"))
        # An SDK wraps its transport's error.
        error = cause if isinstance(error, self._module.APIError) else error
        reason = str(error) or type(error).__name__
        message = f"{self.model.model}: no reply from {self.at.base_url}: {reason}"
        return no_reply(redact(message), error)


def _sdk_client(sdk: Any, model: ModelSpec, at: Endpoint, settings: dict[str, Any]) -> Any:
    if model.provider == "bedrock":
        return _bedrock_client(sdk, at, settings)
    settings |= {"api_key": at.key, "base_url": at.base_url, "default_query": at.query}
    if at.speaks == "anthropic":
        if model.temperature is not None:
            settings["default_headers"] = {"anthropic-version": ANTHROPIC_SAMPLING_VERSION}
        return sdk.AsyncAnthropic(open_telemetry=False, **settings)
    if version := at.query.get("api-version"):
        return sdk.AsyncAzureOpenAI(api_version=version, **settings)
    return sdk.AsyncOpenAI(**settings)


def _bedrock_client(sdk: Any, at: Endpoint, settings: dict[str, Any]) -> Any:
    """Each SDK has its own names for the same credentials."""
    names = {
        "AWS_ACCESS_KEY_ID": ("aws_access_key", "access_key_id"),
        "AWS_SECRET_ACCESS_KEY": ("aws_secret_key", "secret_access_key"),
        "AWS_SESSION_TOKEN": ("aws_session_token", "session_token"),
    }
    if not variable("AWS_ACCESS_KEY_ID"):
        names = {"AWS_PROFILE": ("aws_profile", "profile")}
    signing = {both[at.speaks == "openai"]: variable(name) for name, both in names.items()}
    access: dict[str, Any] = {"base_url": at.base_url} | (
        {"api_key": at.key} if at.key else signing
    )
    if at.speaks == "anthropic":
        return sdk.AsyncAnthropicBedrock(
            aws_region=aws_region(), open_telemetry=False, **access, **settings
        )
    from openai.providers import bedrock

    provider = bedrock(endpoint="runtime", region=aws_region(), **access)
    return sdk.AsyncOpenAI(provider=provider, **settings)
