"""Counting the model calls that a system makes, by passing them through a loopback address.

Each store has a `StoreMeter`, whose addresses all lead to one `MeterServer`. That paces each call,
sends it on, and reads the reply whole, so that it is recorded before the system gets it.
"""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any
from urllib.request import getproxies

from tenacity import RetryCallState

from ..core.computing import Stopwatch
from ..core.context import count_tokens
from ..core.errors import CallFailed, OperatorError, Rejected, Stopped, Throttled
from ..core.host import HostChanges
from ..core.records import Usage
from ..core.remedy import Resume
from ..core.retry import last_failure, outage_policy, retried
from ..core.settings import redact
from ..core.spec import ModelSpec, Spec
from .meter_routes import MeteredRequest, Route, ToAddress, ToModel
from .models.client import REASONING_TOKEN_CAP
from .models.pacing import Ticket
from .models.pool import REJECTED_IN_A_ROW, ModelPool
from .models.replies import Refusal, dig, parse_json, read_usage

if TYPE_CHECKING:
    import httpx2
    from aiohttp import web

LOOPBACK = "127.0.0.1"
TIMEOUT = 900
# These describe one connection or one encoding of the body. A redirect would escape the meter.
NOT_PASSED_ON = {
    *("host", "connection", "keep-alive", "transfer-encoding", "content-length", "expect"),
    *("accept-encoding", "content-encoding", "proxy-authorization", "location"),
}


class StoreMeter:
    """The meter of one store. `record` and `before` may be called from another thread.

    A system may swallow the error that it is sent, so the harness looks here after each step:
    `operator_error` is a bad key, an unknown model or an empty account, and `stopped` is what
    `before` or `record` raised.

    With a trial's `server`, a provider's outage or rate limit is waited out before the system sees
    it, and sets `stopped` if it lasts. Otherwise the meter has its own, which ends with the meter.
    """

    def __init__(
        self,
        record: Callable[[Usage], None],
        before: Callable[[], None],
        server: "MeterServer | None" = None,
    ) -> None:
        self.record, self.before, self.is_in_trial = record, before, server is not None
        self.operator_error: OperatorError | None = None
        self.stopped: Exception | None = None
        self.in_flight: set[MeteredRequest] = set()
        # By a hash of the body: the requests that were made, and those whose reply was waited for.
        self.requested: set[int] = set()
        self.delivered: set[int] = set()
        # By model: a setting that it refused, until a call to it succeeds.
        self.refusals: dict[str, OperatorError] = {}
        self.server = server or MeterServer(ModelPool(Spec()))
        # By what `route` was given: the secret with which its address begins.
        self._tokens: dict[str, str] = {}
        # Runs while a call is held back for its provider.
        self.waiting = Stopwatch()

    def route(self, base_url: str) -> str:
        """The metered address for `base_url`, which is an address or PROVIDER:MODEL."""
        target = base_url.rstrip("/")
        route = self.server.route_to(target)
        token = self._tokens.setdefault(target, secrets.token_urlsafe(24))
        self.server.open_routes[token] = self, route
        return f"{self.server.url}/{token}{route.path}"

    def close(self) -> None:
        """Refuse further calls. One that is in flight is still recorded."""
        for target in list(self._tokens):
            self.server.open_routes.pop(self._tokens.pop(target, ""), None)
        if not self.is_in_trial:
            self.server.pool.close()

    @property
    def has_routes(self) -> bool:
        return bool(self._tokens)

    def unresolved_refusal(self) -> OperatorError | None:
        return self.operator_error or next(iter(list(self.refusals.values())), None)

    def lost_call(self) -> Stopped | None:
        """The reason to stop, if the system gave up waiting for a call and has not repeated it."""

        async def any_lost() -> bool:
            # A connection that has just been closed shows only after a turn of the loop.
            await asyncio.sleep(0.01)
            awaited = {hash(each.body) for each in self.in_flight if not each.is_abandoned}
            return bool(self.requested - self.delivered - awaited)

        if self.requested <= self.delivered or not self.server.pool.loop.run(any_lost()):
            return None
        return Stopped(
            "A system gave up waiting for its model provider, which is not the system's fault. "
            "Nothing was scored for it. ",
            Resume(),
            " once the provider is faster, or lower ingest_concurrency in a spec file.",
        )


class MeterServer:
    """Serves the meters' addresses, from the first `route_to` until the pool is closed.

    It runs on the pool's loop, and its calls share the pool's limiters.
    """

    def __init__(self, pool: ModelPool) -> None:
        self.pool, self.url = pool, ""
        # By the token with which their addresses begin.
        self.open_routes: dict[str, tuple[StoreMeter, Route]] = {}
        # The base URLs that have ever replied.
        self.reached: set[str] = set()
        # By model, once it has answered: the hashes of the requests that it has rejected since.
        self.rejected: dict[str, set[int]] = {}
        self._routes: dict[str, Route] = {}
        self._handlers: set[asyncio.Task[Any]] = set()
        self._lock = threading.Lock()

    def route_to(self, target: str) -> Route:
        """The way to an address or a model, which all stores share."""
        with self._lock:
            self.url = self.url or self._start()
            if target not in self._routes:
                is_address = "://" in target
                route = ToAddress(target) if is_address else ToModel(ModelSpec(model=target))
                self._routes[target] = route
            return self._routes[target]

    def _start(self) -> str:
        from aiohttp import web

        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._serve)
        runner = web.AppRunner(app, access_log=None)
        host = HostChanges()

        async def start() -> None:
            self.pool.loop.at_close(stop)
            host.set_variables(_loopback_off_the_proxy())
            await runner.setup()
            await web.TCPSite(runner, LOOPBACK, 0).start()

        async def stop() -> None:
            host.undo()
            # These calls are paid for, so they get to be recorded.
            await asyncio.gather(*self._handlers, return_exceptions=True)
            await runner.cleanup()
            for route in list(self._routes.values()):
                await route.close()

        self.pool.loop.run(start())
        return f"http://{LOOPBACK}:{runner.addresses[0][1]}"

    async def _serve(self, incoming: "web.Request") -> "web.Response":
        from aiohttp import web

        token, slash, rest = incoming.rel_url.raw_path[1:].partition("/")
        found = self.open_routes.get(token)
        if not (found and _lies_under(slash + rest, found[1].path)):
            return _error(410, "this address is not, or no longer, metered")
        meter, route = found
        headers = [(k, v) for k, v in incoming.headers.items() if k.lower() not in NOT_PASSED_ON]
        query, body = incoming.rel_url.raw_query_string, await incoming.read()
        request = MeteredRequest(incoming.method, slash + rest, query, headers, body, incoming)
        billable = request.method == "POST" and not rest.endswith(("count_tokens", "input_tokens"))

        handler = asyncio.current_task()
        assert handler
        self._handlers.add(handler)
        meter.in_flight.add(request)
        meter.requested.add(hash(body))
        try:
            if billable:
                response = await _MeteredCall(meter, route, request).run()
            else:
                meter.before()
                response = await route.send(request)
        except CallFailed as failure:
            return _error(502, str(failure))
        except Exception as error:
            meter.stopped = error
            return _error(400, str(error))
        finally:
            self._handlers.remove(handler)
            meter.in_flight.remove(request)
            if not request.is_abandoned:
                meter.delivered.add(hash(body))
        headers = [(k, v) for k, v in response.headers.multi_items() if k not in NOT_PASSED_ON]
        return web.Response(status=response.status_code, body=response.content, headers=headers)


class _MeteredCall:
    """One billable call of a system: paced, sent on, counted, and repeated through an outage."""

    def __init__(self, meter: StoreMeter, route: Route, request: MeteredRequest) -> None:
        self._server, self._meter, self._route, self._request = meter.server, meter, route, request
        self._patience = meter.server.pool.spec.patience
        self._provider, limits = route.provider(request)
        self._limiter = meter.server.pool.limiter(limits)
        self._body = parse_json(request.body)
        self._embeds = "embed" in request.path.rpartition("/")[2]

    async def run(self) -> "httpx2.Response":
        """The response for the system. Raises `CallFailed` if there is none."""
        async with AsyncExitStack() as stack:
            with self._meter.waiting:
                # The system's own client may not wait for long, so these go before the reader's.
                await stack.enter_async_context(self._limiter.slots.slot(urgent=True))
            if not self._meter.is_in_trial:
                return await self._try()
            policy = outage_policy(self._patience) | {"after": self._note_outage}
            try:
                return await retried(policy, self._try, self._pause)
            except CallFailed as failure:
                if not failure.retry:
                    raise
                raise Stopped(
                    "A system's model provider keeps failing, which is not the system's fault: "
                    f"{failure} Nothing was scored for it. ",
                    Resume(),
                    " once the provider is back.",
                ) from None

    async def _try(self) -> "httpx2.Response":
        meter, tokens = self._meter, count_tokens(self._request.body.decode(errors="replace"))
        # Being throttled uses up no try.
        while True:
            with meter.waiting:
                cap = self._token_cap(unset=0)
                ticket = await self._limiter.admit(self._model(), tokens, cap, meter.before)
            if self._request.is_abandoned:
                raise CallFailed("the system no longer waits for this call")
            with self._server.pool.sending(self._model(), tokens, self._token_cap()):
                failure = self._count(ticket, response := await self._send(ticket))
            if not (failure and meter.is_in_trial):
                return response
            if not isinstance(failure, Throttled):
                raise failure
            self._limiter.throttled(ticket, failure)

    def _model(self, reply: Any = None) -> str:
        return f"{self._provider}:{dig(self._body, 'model') or dig(reply, 'model') or 'unknown'}"

    def _token_cap(self, unset: int = REASONING_TOKEN_CAP) -> int:
        """A call that sets none is taken to end where a reasoning model's would."""
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        caps = (cap for name in names if type(cap := dig(self._body, name)) is int)
        return 0 if self._embeds else next(caps, unset)

    async def _send(self, ticket: Ticket) -> "httpx2.Response":
        try:
            async with self._limiter.slots.timeout(TIMEOUT, slow=self._patience.model_seconds):
                response = await self._route.send(self._request)
        except TimeoutError:
            late = CallFailed(f"{self._model()}: no reply in {TIMEOUT} s.", retry=True)
            raise late.unanswered() from None
        self._server.reached.add(self._route.base_url)
        self._limiter.read_headers(ticket, response.headers)
        return response

    def _count(self, ticket: Ticket, response: "httpx2.Response") -> CallFailed | None:
        """Record a reply. Returns the provider's failure instead, if it is one that may pass."""
        meter, body = self._meter, parse_json(response.content)
        model, seconds = self._model(body), time.monotonic() - ticket.started
        usage = dig(body, "usage") or _streamed_usage(response.content if body is None else b"")
        content_type = response.headers.get("content-type", "")
        is_document = "json" in content_type or "html" in content_type
        if response.is_success and body is None and is_document and meter.is_in_trial:
            raise CallFailed(f"{model}: the reply could not be read.", retry=True).unanswered()
        if response.is_success and (usage or not dig(body, "error")):
            if self._embeds and not usage:
                # Gemini reports none. An embedding is billed for its texts alone.
                usage = {"prompt_tokens": _tokens_in(dig(self._body, "input"))}
            used = read_usage(usage, model, seconds, "embedding" if self._embeds else "chat")
            self._server.rejected[model] = set()
            meter.record(used)
            meter.refusals.pop(model, None)
            self._limiter.used(ticket, used)
            return None
        refusal = Refusal.of(response)
        failure = refusal.failure(model)
        if isinstance(failure, Rejected) and self._rejects_every_call(model):
            failure = refusal.blame(model, "every call is refused", "Check the account and model")
        if isinstance(failure, CallFailed):
            return failure if failure.retry else None
        if refusal.operator_error(model):
            meter.operator_error = failure
        else:
            # Some systems try a setting, and do without it if it is refused.
            meter.refusals[model] = failure
        return None

    def _rejects_every_call(self, model: str) -> bool:
        """A disabled account is refused as a bad request is, which proves nothing of the system."""
        if (rejected := self._server.rejected.get(model)) is None:
            return True
        rejected.add(hash(self._request.body))
        return len(rejected) >= REJECTED_IN_A_ROW

    async def _pause(self, seconds: float) -> None:
        with self._meter.waiting:
            await asyncio.sleep(seconds)

    def _note_outage(self, state: RetryCallState) -> None:
        """An address that has never replied is more likely wrong than down."""
        failure, tries = last_failure(state), state.attempt_number
        if tries >= self._patience.attempts and self._route.base_url not in self._server.reached:
            raise OperatorError(f"A system's model provider has never answered: {failure}")
        if tries > 1:
            wait = f"Waiting for it, up to {self._patience.outage_seconds:.0f} s"
            self._limiter.notice(f"A system's model provider is unavailable. {wait}", failure)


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


def _tokens_in(texts: Any) -> int:
    """Those of an embedding's input: a text, a token, or a list of either."""
    if isinstance(texts, list):
        return sum(map(_tokens_in, texts))
    return count_tokens(texts) if isinstance(texts, str) else isinstance(texts, int)


def _lies_under(path: str, base: str) -> bool:
    steps = path.lower().replace("%2e", ".").replace("%2f", "/").split("/")
    return ".." not in steps and f"{path}/".startswith(f"{base}/")


def _error(status: int, message: str) -> "web.Response":
    from aiohttp import web

    error = {"type": "meter_error", "message": redact(f"memtrial's meter: {message}")}
    return web.json_response({"type": "error", "error": error}, status=status)


def _loopback_off_the_proxy() -> dict[str, str]:
    """The variables that keep a system's SDK from asking the user's proxy for our loopback."""
    proxies = getproxies()
    if not proxies.keys() & {"http", "all"} or proxies.get("no") == "*":
        return {}
    hosts = dict.fromkeys(filter(None, (*proxies.get("no", "").split(","), LOOPBACK)))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts))
