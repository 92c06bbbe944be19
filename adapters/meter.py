"""Counting the model calls that a system makes, by passing them through a loopback address."""

import asyncio
import logging
import os
import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies

from ..core.errors import CallFailed, OperatorError, Stopped
from ..core.records import Usage
from ..core.settings import redact
from ..core.spec import PROVIDERS, Patience
from ..core.text import for_terminal
from .models.loop import background_loop
from .models.providers import Variables
from .models.refusals import Refusal
from .models.replies import dig, parse_json, read_usage

if TYPE_CHECKING:
    import httpx
    from aiohttp import web

LOOPBACK = "127.0.0.1"
# These describe one connection or one encoding of the body. A redirect would escape the meter.
NOT_PASSED_ON = {
    *("host", "connection", "keep-alive", "transfer-encoding", "content-length", "expect"),
    *("accept-encoding", "content-encoding", "proxy-authorization", "location"),
}
_starting = threading.Lock()
LONGEST_PAUSE = 15
log = logging.getLogger("memtrial")


class StoreMeter:
    """The meter of one store. `record` and `before` may be called from another thread.

    A system may swallow the error that it is sent, so the harness looks here after each step:
    `operator_error` is a bad key, an unknown model or an empty account, and `stopped` is what
    `before` or `record` raised. With `patience`, a provider's outage or rate limit is waited out
    before the system sees it, and sets `stopped` if it lasts.
    """

    def __init__(
        self,
        record: Callable[[Usage], None],
        before: Callable[[], None],
        patience: Patience | None = None,
    ) -> None:
        self.operator_error: OperatorError | None = None
        self.stopped: Exception | None = None
        self.before, self.patience = before, patience
        self.in_flight: list[tuple[web.Request, int]] = []
        # By a hash of the body: the requests that were made, and those whose reply was waited for.
        self.requested: set[int] = set()
        self.delivered: set[int] = set()
        # By model: a setting that it refused, until a call to it succeeds.
        self.refusals: dict[str, OperatorError] = {}
        self._record = record
        self._tokens: dict[str, str] = {}
        self._waiting, self._waiting_since, self._waited = 0, 0.0, 0.0

    def unresolved_refusal(self) -> OperatorError | None:
        return self.operator_error or next(iter(list(self.refusals.values())), None)

    def lost_call(self) -> Stopped | None:
        """Whether the system has given up waiting for a call, and has not made it again."""

        async def has_left() -> bool:
            # A connection that has just been closed shows only after a turn of the loop.
            await asyncio.sleep(0.01)
            awaited = {body for request, body in self.in_flight if not _has_left(request)}
            return bool(self.requested - self.delivered - awaited)

        if self.requested <= self.delivered:
            return None
        if not asyncio.run_coroutine_threadsafe(has_left(), background_loop("meter")).result():
            return None
        return Stopped(
            "A system gave up waiting for its model provider, which is not the system's fault. "
            "Nothing was scored for it. Resume once the provider is faster, or with a lower "
            "ingest_concurrency."
        )

    @property
    def seconds_waited(self) -> float:
        """For how long at least one call has been waiting for its provider to come back."""
        return self._waited + (time.monotonic() - self._waiting_since if self._waiting else 0)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waiting_since = self._waiting_since if self._waiting else time.monotonic()
        self._waiting += 1
        try:
            yield
        finally:
            self._waited, self._waiting_since = self.seconds_waited, time.monotonic()
            self._waiting -= 1

    def route(self, base_url: str) -> str:
        base_url = base_url.rstrip("/")
        with _starting:
            server = _pass_through(os.getpid())
            token = self._tokens.setdefault(base_url, secrets.token_urlsafe(24))
            server.routes[token] = _Route(self, base_url, _provider_at(base_url))
        return f"http://{LOOPBACK}:{server.port}/{token}{urlsplit(base_url).path}"

    def record(self, usage: Usage) -> None:
        self._record(usage)

    def close(self) -> None:
        """Refuse further calls. One that is in flight is still recorded."""
        with _starting:
            while self._tokens:
                del _pass_through(os.getpid()).routes[self._tokens.popitem()[1]]


@dataclass(frozen=True)
class _Route:
    meter: StoreMeter
    base_url: str
    provider: str | None

    def target(self, path: str, query: str) -> str | None:
        """The upstream address of a request, unless it lies outside the base URL."""
        base = urlsplit(self.base_url)
        steps = path.lower().replace("%2e", ".").replace("%2f", "/").split("/")
        if ".." in steps or not f"{path}/".startswith(f"{base.path}/"):
            return None
        return base._replace(path=path, query="&".join(filter(None, (base.query, query)))).geturl()

    def count(
        self, path: str, sent: bytes, response: "httpx.Response", seconds: float
    ) -> CallFailed | None:
        """Record a reply. Returns the provider's failure instead, if it is one that may pass."""
        provider = self.provider or ("anthropic" if path.endswith("/messages") else "openai")
        body = parse_json(response.content)
        model = f"{provider}:{dig(parse_json(sent), 'model') or dig(body, 'model') or 'unknown'}"
        usage = dig(body, "usage") or _streamed_usage(response.content if body is None else b"")
        is_document = any(
            kind in response.headers.get("content-type", "") for kind in ("json", "html")
        )
        if response.is_success and body is None and is_document and self.meter.patience:
            return CallFailed(f"{model}: the reply could not be read.", retry=True)
        if response.is_success and (usage or not dig(body, "error")):
            embeds = "embed" in path.rpartition("/")[2]
            self.meter.record(read_usage(usage, model, seconds, "embedding" if embeds else "chat"))
            self.meter.refusals.pop(model, None)
            return None
        refusal = Refusal.read(response.status_code, response.content)
        failure = refusal.failure(model, response.headers)
        if isinstance(failure, CallFailed):
            return failure if failure.retry else None
        if refusal.operator_error(model):
            self.meter.operator_error = failure
        else:
            # Some systems try a setting, and do without it if it is refused.
            self.meter.refusals[model] = failure
        return None


def is_at_a_provider(url: str) -> bool:
    """Whether a request went to one of the operator's model providers."""
    variables = Variables()
    return any(url.startswith(f"{variables.base_url(provider)}/") for provider in PROVIDERS)


def _provider_at(base_url: str) -> str | None:
    """OpenRouter and Ollama speak OpenAI's protocol, but have prices of their own."""
    variables = Variables()
    for provider in ("openrouter", "ollama"):
        if variables.base_url(provider).removesuffix("/v1") == base_url.removesuffix("/v1"):
            return provider
    return None


def _streamed_usage(events: bytes) -> dict[str, Any]:
    """Counts in a stream are running totals, and Anthropic spreads them over two events."""
    usage: dict[str, Any] = {}
    for line in events.splitlines():
        if line.startswith(b"data:") and b'"usage"' in line:
            event = parse_json(line[5:])
            for holder in (event, dig(event, "message"), dig(event, "response")):
                if isinstance(found := dig(holder, "usage"), dict):
                    usage |= {name: count for name, count in found.items() if count is not None}
    return usage


class _PassThrough:
    """Replies are read whole, streamed ones too, so that each is recorded before it is sent on."""

    def __init__(self) -> None:
        import httpx
        from aiohttp import web

        self.routes: dict[str, _Route] = {}
        # By base URL: that it has ever replied, and when its outage was last announced.
        self._reached: set[str] = set()
        self._announced: dict[str, float] = {}
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(600, connect=10), limits=httpx.Limits(max_connections=None)
        )
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._forward)
        runner = web.AppRunner(app, access_log=None)

        async def start() -> None:
            await runner.setup()
            await web.TCPSite(runner, LOOPBACK, 0).start()

        asyncio.run_coroutine_threadsafe(start(), background_loop("meter")).result()
        self.port: int = runner.addresses[0][1]
        _keep_loopback_off_the_proxy()

    async def _forward(self, request: "web.Request") -> "web.Response":
        import httpx
        from aiohttp import web

        token, slash, rest = request.rel_url.raw_path[1:].partition("/")
        route = self.routes.get(token)
        target = route and route.target(slash + rest, request.rel_url.raw_query_string)
        if not (route and target):
            return _error(410, "this address is not, or no longer, metered")
        path, sent, meter = slash + rest, await request.read(), route.meter
        headers = [(k, v) for k, v in request.headers.items() if k.lower() not in NOT_PASSED_ON]
        billable = request.method == "POST" and not rest.endswith(("count_tokens", "input_tokens"))

        async def send() -> tuple["httpx.Response | None", CallFailed | None]:
            meter.before()
            started = time.monotonic()
            try:
                reply = await self._client.request(
                    request.method, target, content=sent, headers=headers
                )
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                return None, CallFailed(redact(f"no reply from {route.base_url}: {error!r}"))
            self._reached.add(route.base_url)
            return reply, route.count(
                path, sent, reply, time.monotonic() - started
            ) if billable else None

        meter.in_flight.append((request, hash(sent)))
        meter.requested.add(hash(sent))
        try:
            response, failure = await send()
            since, tries = time.monotonic(), 1
            while failure and meter.patience:
                with meter.waiting():
                    await asyncio.sleep(self._pause(route, meter.patience, failure, since, tries))
                if _has_left(request):
                    break
                (response, failure), tries = await send(), tries + 1
        except Exception as error:
            meter.stopped = error
            return _error(400, str(error))
        finally:
            meter.in_flight = [each for each in meter.in_flight if each[0] is not request]
        if not _has_left(request):
            meter.delivered.add(hash(sent))
        if response is None:
            return _error(502, str(failure))
        headers = [(k, v) for k, v in response.headers.multi_items() if k not in NOT_PASSED_ON]
        return web.Response(status=response.status_code, body=response.content, headers=headers)

    def _pause(
        self, route: _Route, patience: Patience, failure: CallFailed, since: float, tries: int
    ) -> float:
        """The seconds until a failed call is sent again. Raises once the wait is over."""
        now, limit = time.monotonic(), patience.outage_seconds
        if tries >= patience.attempts:
            if route.base_url not in self._reached:
                raise OperatorError(f"A system's model provider has never answered: {failure}")
            if now - since >= limit:
                raise _provider_is_down(failure)
        if tries > 1 and now - self._announced.get(route.base_url, -limit) >= limit:
            self._announced[route.base_url] = now
            message = "A system's model provider is unavailable (%s). Waiting for it, up to %.0f s."
            log.warning(message, for_terminal(str(failure)[:200]), limit)
        backoff = min(patience.first_wait * 2 ** min(tries - 1, 6), LONGEST_PAUSE)
        return min(failure.wait, limit) if failure.wait else backoff * random.uniform(0.75, 1.25)


def _has_left(request: "web.Request") -> bool:
    return request.transport is None or request.transport.is_closing()


def _provider_is_down(failure: CallFailed) -> Stopped:
    return Stopped(
        f"A system's model provider keeps failing, which is not the system's fault: {failure} "
        "Nothing was scored for it. Resume once the provider is back."
    )


@cache
def _pass_through(process: int) -> _PassThrough:
    return _PassThrough()


def _error(status: int, message: str) -> "web.Response":
    from aiohttp import web

    error = {"type": "meter_error", "message": redact(f"memtrial's meter: {message}")}
    return web.json_response({"type": "error", "error": error}, status=status)


def _keep_loopback_off_the_proxy() -> None:
    """A system's SDK would otherwise ask the user's proxy for this machine's loopback."""
    proxies = getproxies()
    if proxies.keys() & {"http", "all"} and proxies.get("no") != "*":
        exempt = ",".join(filter(None, (proxies.get("no"), LOOPBACK)))
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = exempt
