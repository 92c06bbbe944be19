"""One billable call of a system: paced, sent on, counted, and repeated through an outage."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from ...core.errors import CallFailed, OperatorError, Stopped, Throttled
from ...core.language.context import CHARACTERS_PER_TOKEN
from ...core.spec import Patience
from ...core.text import for_terminal
from ..models.pacing.limiter import Ticket
from ..models.refusals import Refusal
from ..models.replies import dig, parse_json, read_usage
from .calls import StoreCalls
from .routes import Request, Route

if TYPE_CHECKING:
    import httpx2

LONGEST_PAUSE = 15
TIMEOUT = 900
log = logging.getLogger("memtrial")
# By base URL: that it has ever replied, and when its outage was last announced.
_reached: set[str] = set()
_announced: dict[str, float] = {}


class Forwarding:
    def __init__(self, calls: StoreCalls, route: Route, request: Request) -> None:
        self._calls, self._route, self._request = calls, route, request
        self._provider, limits = route.provider(request)
        self._limiter = calls.limiters.of(limits)
        self._name = dig(parse_json(request.body), "model")

    async def run(self, has_left: Callable[[], bool]) -> "httpx2.Response":
        """The response for the system. Raises `CallFailed` if there is none."""
        calls, since, tries = self._calls, time.monotonic(), 0
        async with AsyncExitStack() as stack:
            with calls.waiting():
                # The system's own client may not wait for long, so these go before the reader's.
                await stack.enter_async_context(self._limiter.slots.slot(urgent=True))
            while True:
                with calls.waiting():
                    tokens = len(self._request.body) // CHARACTERS_PER_TOKEN
                    ticket = await self._limiter.admit(self._model(), tokens, calls.before)
                if has_left():
                    raise CallFailed("the system no longer waits for this call")
                response, failure = await self._send(ticket)
                if response is not None and not (failure and calls.patience):
                    return response
                assert failure
                if not calls.patience:
                    raise failure
                if isinstance(failure, Throttled):
                    self._limiter.throttled(ticket, failure)
                    continue
                tries += 1
                with calls.waiting():
                    await asyncio.sleep(self._pause(calls.patience, failure, since, tries))

    def _model(self, reply: Any = None) -> str:
        return f"{self._provider}:{self._name or dig(reply, 'model') or 'unknown'}"

    async def _send(self, ticket: Ticket) -> tuple["httpx2.Response | None", CallFailed | None]:
        slow = self._calls.limiters.spec.patience.model_timeout
        try:
            async with self._limiter.slots.timeout(TIMEOUT, slow):
                response = await self._route.send(self._request)
        except TimeoutError:
            return None, CallFailed(f"{self._model()}: no reply in {TIMEOUT} s.")
        except CallFailed as failure:
            return None, failure
        _reached.add(self._route.base_url)
        self._limiter.read_headers(ticket, response.headers)
        return response, self._count(ticket, response)

    def _count(self, ticket: Ticket, response: "httpx2.Response") -> CallFailed | None:
        """Record a reply. Returns the provider's failure instead, if it is one that may pass."""
        calls, body = self._calls, parse_json(response.content)
        model, seconds = self._model(body), time.monotonic() - ticket.started
        usage = dig(body, "usage") or _streamed_usage(response.content if body is None else b"")
        is_document = any(
            kind in response.headers.get("content-type", "") for kind in ("json", "html")
        )
        if response.is_success and body is None and is_document and calls.patience:
            return CallFailed(f"{model}: the reply could not be read.", retry=True)
        if response.is_success and (usage or not dig(body, "error")):
            embeds = "embed" in self._request.path.rpartition("/")[2]
            used = read_usage(usage, model, seconds, "embedding" if embeds else "chat")
            calls.record(used)
            calls.refusals.pop(model, None)
            self._limiter.used(ticket, used)
            return None
        refusal = Refusal.read(response.status_code, response.content)
        failure = refusal.failure(model, response.headers)
        if isinstance(failure, CallFailed):
            return failure if failure.retry else None
        if refusal.operator_error(model):
            calls.operator_error = failure
        else:
            # Some systems try a setting, and do without it if it is refused.
            calls.refusals[model] = failure
        return None

    def _pause(self, patience: Patience, failure: CallFailed, since: float, tries: int) -> float:
        """The seconds until a failed call is sent again. Raises once the wait is over."""
        now, limit, address = time.monotonic(), patience.outage_seconds, self._route.base_url
        if tries >= patience.attempts:
            if address not in _reached:
                raise OperatorError(f"A system's model provider has never answered: {failure}")
            if now - since >= limit:
                raise Stopped(
                    "A system's model provider keeps failing, which is not the system's fault: "
                    f"{failure} Nothing was scored for it. Resume once the provider is back."
                )
        if tries > 1 and now - _announced.get(address, -limit) >= limit:
            _announced[address] = now
            message = "A system's model provider is unavailable (%s). Waiting for it, up to %.0f s."
            log.warning(message, for_terminal(str(failure)[:200]), limit)
        backoff = min(patience.first_wait * 2 ** min(tries - 1, 6), LONGEST_PAUSE)
        return min(failure.wait, limit) if failure.wait else backoff * random.uniform(0.75, 1.25)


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
