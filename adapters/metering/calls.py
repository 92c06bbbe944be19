"""What the meter has seen of one store's calls."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...core.errors import OperatorError, Stopped
from ...core.records import Usage
from ...core.spec import Patience, Spec
from ..models.loop import background_loop
from ..models.pacing.limiter import Limiters

if TYPE_CHECKING:
    from aiohttp import web


class StoreCalls:
    """`record` and `before` may be called from another thread.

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
        limiters: Limiters | None = None,
    ) -> None:
        self.limiters = limiters or Limiters(Spec(patience=patience or Patience()))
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
        self._waiting, self._waiting_since, self._waited = 0, 0.0, 0.0

    def unresolved_refusal(self) -> OperatorError | None:
        return self.operator_error or next(iter(list(self.refusals.values())), None)

    def lost_call(self) -> Stopped | None:
        """Whether the system has given up waiting for a call, and has not made it again."""

        async def any_lost() -> bool:
            # A connection that has just been closed shows only after a turn of the loop.
            await asyncio.sleep(0.01)
            awaited = {body for request, body in self.in_flight if not has_left(request)}
            return bool(self.requested - self.delivered - awaited)

        if self.requested <= self.delivered:
            return None
        if not asyncio.run_coroutine_threadsafe(any_lost(), background_loop()).result():
            return None
        return Stopped(
            "A system gave up waiting for its model provider, which is not the system's fault. "
            "Nothing was scored for it. Resume once the provider is faster, or with a lower "
            "ingest_concurrency."
        )

    @property
    def seconds_waited(self) -> float:
        """For how long at least one call has been held back for its provider."""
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

    def record(self, usage: Usage) -> None:
        self._record(usage)


def has_left(request: "web.Request") -> bool:
    return request.transport is None or request.transport.is_closing()
