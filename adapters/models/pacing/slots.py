"""How many calls a provider has in flight, and how long each may wait in the server's queue."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf


class Slots:
    """Up to `ceiling`, and fewer while the server only queues what it is sent."""

    def __init__(self, ceiling: int) -> None:
        self.width = self._ceiling = ceiling
        self.taken = 0
        self._waiting: tuple[deque[asyncio.Future[None]], ...] = (deque(), deque())
        self._replies = self._quick_replies = 0
        self._last_reply = self._narrowed_at = -inf
        self._fastest = inf

    @property
    def is_narrowed(self) -> bool:
        return self.width < self._ceiling and self.taken >= self.width

    @asynccontextmanager
    async def slot(self, urgent: bool) -> AsyncIterator[None]:
        """First come, first served, but the urgent before the others."""
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[not urgent].append(turn)
        self._hand_out()
        try:
            await turn
            yield
        finally:
            if turn.done() and not turn.cancelled():
                self.taken -= 1
                self._hand_out()

    @asynccontextmanager
    async def timeout(self, seconds: float, slow: float) -> AsyncIterator[None]:
        """Raises `TimeoutError`, but not while the server is working through the calls ahead.

        A reply that is queued for more than `slow` seconds narrows the slots.
        """
        loop, replies_before = asyncio.get_running_loop(), self._replies
        started = loop.time()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            may_be_queued = 0 < self._replies - replies_before <= 2 * self._ceiling
            if may_be_queued and self._last_reply + seconds > loop.time():
                timer = loop.call_at(self._last_reply + seconds, look)
            else:
                deadline.reschedule(loop.time())

        async with asyncio.timeout(None) as deadline:
            timer = loop.call_later(seconds, look)
            try:
                yield
            finally:
                timer.cancel()
        self._replied(started, loop.time(), slow)

    def _replied(self, started: float, now: float, slow: float) -> None:
        seconds = now - started
        self._replies, self._last_reply = self._replies + 1, now
        self._fastest = min(self._fastest, seconds)
        if seconds > max(slow, 2 * self._fastest) and started > self._narrowed_at:
            self.width, self._narrowed_at, self._quick_replies = max(1, self.width // 2), now, 0
        elif seconds < max(slow / 2, 1.2 * self._fastest) and self.width < self._ceiling:
            self._quick_replies += 1
            if self._quick_replies >= self.width:
                self.width, self._quick_replies = self.width + 1, 0
                self._hand_out()

    def _hand_out(self) -> None:
        for waiting in self._waiting:
            while waiting and self.taken < self.width:
                if not (turn := waiting.popleft()).cancelled():
                    self.taken += 1
                    turn.set_result(None)
