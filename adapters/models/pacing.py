"""Keeping to what a provider lets an account send.

Each provider has one `Limiter`, which the reader, the judge and the meter share. Its `CallSlots`
bound the calls in flight. A call starts when three rates all allow it: the one that the user
stated, the one that the headers announce, and the one that refusals have shown. Times are
`time.monotonic`'s.
"""

import asyncio
import re
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf
from typing import Self

from ...core.errors import OperatorError, Stopped, Throttled, log
from ...core.records import Usage
from ...core.remedy import Resume
from ...core.retry import LONGEST_PAUSE, LONGEST_WAIT, POLL
from ...core.spec import Limits, Patience
from ...core.text import for_terminal

SECONDS_BETWEEN_NOTICES = 60
# Refusals further apart than this say nothing about the rate.
_REMEMBERED_SECONDS = 130
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# These hold a call's whole token cap against the account's limit, however short its reply is.
COUNTS_THE_CAP = ("openai", "azure")


@dataclass(frozen=True)
class Ticket:
    """A call that has been let through. `taken` is all that its model had been sent by then."""

    model: str
    cap: int
    amounts: Mapping[str, int]
    taken: Mapping[str, int]
    started: float


class Limiter:
    """Holds one provider's calls back until they may start. It is used only on the pool's loop.

    `processes` have one each, and so share the limits. `waiting_for` says why the next call is
    held back, while it is.
    """

    def __init__(self, provider: str, limits: Limits, patience: Patience, processes: int) -> None:
        self.slots = CallSlots(max(1, (limits.concurrency or 1) // processes))
        self.waiting_for: str | None = None
        self._provider, self._limits, self._patience = provider, limits, patience
        stated = {"requests": limits.requests_per_minute, "tokens": limits.tokens_per_minute}
        self._stated = {kind: StatedRate(n, processes) for kind, n in stated.items() if n}
        # By model and kind, because a provider's headers speak of the model that was called.
        self._announced: dict[tuple[str, str], AnnouncedRate] = {}
        self._taken: Counter[tuple[str, str]] = Counter()
        self._learned = LearnedRate(patience.first_wait / 2)
        # When it refused since its last reply.
        self._refused_at: list[float] = []
        self._reply_tokens: dict[str, int] = {}
        self._turnstile = asyncio.Lock()
        self._noticed_at = -inf

    async def admit(self, model: str, tokens: int, cap: int, check: Callable[[], None]) -> Ticket:
        """Wait until a prompt of this size may be sent. `check` ends the wait by raising."""
        require_room(self._provider, self._limits, tokens)
        reply = self._reply_tokens.get(model, 0)
        amounts = {"requests": 1, "tokens": limited_tokens(self._provider, tokens, reply, cap)}
        async with self._turnstile:
            # One start per turn of the loop. Calls that start together are all built before any
            # is sent, come back together, and so hold each other up in every round.
            await asyncio.sleep(0)
            try:
                while True:
                    check()
                    free_at, reason = max(self._waits(model, amounts))
                    if (now := time.monotonic()) >= free_at:
                        break
                    self.waiting_for = reason
                    await asyncio.sleep(min(free_at - now, POLL))
            finally:
                self.waiting_for = None
            for kind, stated in self._stated.items():
                stated.take(amounts[kind], now)
            self._learned.take(amounts["tokens"], now)
            self._taken.update({(model, kind): amount for kind, amount in amounts.items()})
            return Ticket(model, cap, amounts, {k: self._taken[model, k] for k in amounts}, now)

    def read_headers(self, ticket: Ticket, headers: Mapping[str, str]) -> None:
        headers = {name: value for name, value in headers.items() if "ratelimit" in name}
        for kind, taken in ticket.taken.items() if headers else ():
            known = self._announced.get((ticket.model, kind))
            announced = AnnouncedRate.read(headers, kind, ticket.started, taken)
            if announced and (known is None or known.at <= ticket.started):
                self._announced[ticket.model, kind] = announced

    def used(self, ticket: Ticket, usage: Usage) -> None:
        self._refused_at.clear()
        reply = self._reply_tokens[ticket.model] = usage.output_tokens or 0
        if usage.input_tokens and (stated := self._stated.get("tokens")):
            used = limited_tokens(self._provider, usage.input_tokens, reply, ticket.cap)
            stated.correct(ticket.amounts["tokens"], used)

    def throttled(self, ticket: Ticket, refusal: Throttled) -> None:
        """Slow down. Raises `Stopped` once the provider has let nothing through for too long."""
        now, patience, refused_at = time.monotonic(), self._patience, self._refused_at
        too_long = (refusal.wait or 0) > max(patience.outage_seconds, LONGEST_WAIT)
        if self._learned.refuse(ticket.amounts["tokens"], ticket.started, refusal.wait, now):
            refused_at.append(now)
        tried_enough = len(refused_at) >= 2 * patience.attempts
        if too_long or (tried_enough and now - refused_at[0] >= patience.outage_seconds):
            again = f" It asks for a wait of {refusal.wait:,.0f} s." if too_long else ""
            raise Stopped(
                f"The model provider {self._provider} lets no call through: {refusal}{again} "
                "Nothing was scored for that. ",
                Resume(),
                " later, or raise patience.outage_timeout.",
            )
        self.notice("Waiting for a rate limit", refusal)

    def notice(self, wait: str, cause: Exception) -> None:
        """Log a wait for the provider, unless one was logged a moment ago."""
        if (now := time.monotonic()) - self._noticed_at > SECONDS_BETWEEN_NOTICES:
            self._noticed_at = now
            log.warning("%s: %s", wait, for_terminal(str(cause)[:200]))

    def _waits(self, model: str, amounts: Mapping[str, int]) -> list[tuple[float, str]]:
        limit = f"the rate limit of {self._provider}"
        waits = [(self._learned.free_at(amounts["tokens"]), limit)]
        for kind, amount in amounts.items():
            if stated := self._stated.get(kind):
                waits.append((stated.free_at, f"{limit} ({kind}, as you stated it)"))
            if announced := self._announced.get((model, kind)):
                free_at = announced.free_at(amount, self._taken[model, kind])
                waits.append((free_at, f"{limit} ({kind}, from its headers)"))
        return waits


def limited_tokens(provider: str, prompt: int, reply: int, cap: int) -> int:
    """What a call takes of the tokens per minute. `cap` is 0 if it is sent with none."""
    if provider == "openai":
        return max(prompt + reply, cap)
    return prompt + (max(reply, cap) if provider in COUNTS_THE_CAP else reply)


def require_room(provider: str, limits: Limits, tokens: int) -> None:
    if limits.tokens_per_minute and tokens > limits.tokens_per_minute:
        raise OperatorError(
            f"A prompt of about {tokens:,} tokens is more than the limit of "
            f"{limits.tokens_per_minute:,} tokens a minute that is stated for {provider}, so it "
            "could never be sent. Raise the limit, or choose a smaller budget."
        )


class StatedRate:
    """Spreads a limit per minute evenly, so that it holds in a bucket or in any window."""

    def __init__(self, per_minute: int, processes: int) -> None:
        self._limit, self._processes = per_minute, processes
        self.free_at = 0.0

    def take(self, amount: int, now: float) -> None:
        self.free_at = max(self.free_at, now) + self._seconds(amount)

    def correct(self, taken: int, used: int) -> None:
        self.free_at += self._seconds(used) - self._seconds(taken)

    def _seconds(self, amount: int) -> float:
        # A minute can hold one call more than its even share, from each process.
        room = max(self._limit - amount * self._processes, self._limit / 2)
        return 60 * amount * self._processes / room


@dataclass(frozen=True)
class AnnouncedRate:
    """What the headers of one reply said of one limit, when `taken` had been sent in all."""

    limit: float
    remaining: float
    per_second: float
    at: float
    taken: int

    @classmethod
    def read(cls, headers: Mapping[str, str], kind: str, at: float, taken: int) -> Self | None:
        """`kind` is requests or tokens. Anthropic's tightest limit is that on input tokens."""
        forms = (
            "x-ratelimit-{field}-{kind}",
            "anthropic-ratelimit-input-{kind}-{field}",
            "anthropic-ratelimit-{kind}-{field}",
        )
        for form in forms:
            limit, remaining, reset = (
                headers.get(form.format(kind=kind, field=field), "")
                for field in ("limit", "remaining", "reset")
            )
            if limit.isdecimal() and remaining.isdecimal() and int(limit):
                refills = (int(limit) - int(remaining)) / (_duration(reset) or 60)
                return cls(int(limit), int(remaining), max(int(limit) / 60, refills), at, taken)
        return None

    def free_at(self, amount: int, taken: int) -> float:
        # With a little to spare, because the provider counts a call later than it is let through.
        lacking = min(amount + self.limit / 50, self.limit) + taken - self.taken - self.remaining
        return self.at + lacking / self.per_second


def _duration(text: str) -> float:
    """The seconds in OpenAI's "1m30.5s"."""
    return sum(float(n) * _UNITS[unit] for n, unit in re.findall(r"(\d+\.?\d*)(ms|s|m|h)", text))


@dataclass
class _RefusalPoint:
    """When a provider refused, and how much it had let through by then."""

    at: float
    calls: int
    tokens: int


class LearnedRate:
    """Backs off after a refusal, and then starts calls at the rate that the provider let through.

    Its allowance was used up at each refusal, so what passed between two of them is its rate. The
    pace then quickens until the next refusal, which finds any room that has opened up.
    """

    def __init__(self, first_pause: float) -> None:
        self._refused_in_a_row = 0
        self._first_pause = self._backoff = first_pause
        self._refusals: deque[_RefusalPoint] = deque()
        self._calls = self._tokens = self._streak = 0
        self._per_call = self._per_token = self._last_start = self._paused_until = 0.0

    def free_at(self, tokens: int) -> float:
        # It is not known which of the two is limited. Too quick costs only another refusal.
        gap = min(self._per_call, self._per_token * tokens)
        return max(self._paused_until, self._last_start + gap)

    def take(self, tokens: int, now: float) -> None:
        self._calls, self._tokens, self._last_start = self._calls + 1, self._tokens + tokens, now
        self._streak += 1
        quicker = 0.995 ** min(self._streak, 100)
        self._per_call, self._per_token = self._per_call * quicker, self._per_token * quicker

    def refuse(self, tokens: int, started: float, wait: float | None, now: float) -> bool:
        """Returns whether this is news: not for a call that was on its way at the last refusal."""
        self._calls, self._tokens = self._calls - 1, self._tokens - tokens
        last = self._refusals[-1] if self._refusals else None
        if last and started < last.at:
            for refusal in (each for each in self._refusals if started < each.at):
                refusal.calls, refusal.tokens = refusal.calls - 1, refusal.tokens - tokens
            self._paused_until = max(self._paused_until, now + (wait or 0))
            self._measure(tokens)
            return False
        if last is None or self._calls > last.calls:
            self._refused_in_a_row = 0
        self._refused_in_a_row += 1
        self._refusals.append(_RefusalPoint(now, self._calls, self._tokens))
        while now - self._refusals[0].at > _REMEMBERED_SECONDS or len(self._refusals) > 30:
            self._refusals.popleft()
        pause = self._measure(tokens) / 4 or self._first_pause
        self._backoff = min(pause * 2 ** min(self._refused_in_a_row - 1, 20), LONGEST_PAUSE)
        self._paused_until, self._streak = now + (wait or self._backoff), 0
        self._measure(tokens)
        return True

    def _measure(self, tokens: int) -> float:
        """Set the pace from the refusals remembered. Returns the seconds for such a call, or 0."""
        first, last = self._refusals[0], self._refusals[-1]
        if last.calls <= first.calls or last.tokens <= first.tokens:
            self._per_call, self._per_token = self._backoff / 2, self._backoff / 2 / max(tokens, 1)
            return 0
        seconds = 1.05 * (last.at - first.at)
        self._per_call = seconds / (last.calls - first.calls)
        self._per_token = seconds / (last.tokens - first.tokens)
        return min(self._per_call, self._per_token * tokens)


class CallSlots:
    """Allows `ceiling` calls in flight, and fewer while the server only queues what it is sent."""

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
