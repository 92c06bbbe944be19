"""Three ways to know how fast calls may start: the user's word, the headers, and refusals.

Each says from when a call may start. Times are those of `time.monotonic`, and are passed in.
"""

import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

LONGEST_PAUSE = 15
# Refusals further apart than this say nothing about the rate.
_REMEMBERED_SECONDS = 130
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Stated:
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
class Announced:
    """What the headers of one reply said of one limit, when `taken` had been sent in all."""

    limit: float
    remaining: float
    per_second: float
    at: float
    taken: int

    @classmethod
    def read(
        cls, headers: Mapping[str, str], kind: str, at: float, taken: int
    ) -> "Announced | None":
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
class _Refusal:
    """When a provider refused, and how much it had let through by then."""

    at: float
    calls: int
    tokens: int


class Learned:
    """Backs off after a refusal, and then starts calls at the rate that the provider let through.

    Its allowance was used up at each refusal, so what passed between two of them is its rate. The
    pace then quickens until the next refusal, which finds any room that has opened up.
    """

    def __init__(self, first_pause: float) -> None:
        self._refused_in_a_row = 0
        self._first_pause = self._backoff = first_pause
        self._refusals: deque[_Refusal] = deque()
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
        self._refusals.append(_Refusal(now, self._calls, self._tokens))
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
