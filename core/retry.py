"""When a failed call to a model or a system is repeated, and when a service is given up."""

import random
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar, cast

from tenacity import RetryCallState, Retrying, retry_if_exception

from .errors import CallFailed
from .spec import Patience

T = TypeVar("T")
# Between two tries: where the service says how long, and where it does not.
LONGEST_WAIT, LONGEST_PAUSE = 120.0, 15
# The seconds between two checks of whether a wait should end early.
POLL = 0.2


class Breaker:
    """Gives up a service that keeps failing, in two steps; one success undoes both.

    First its calls lose their retries. Then they fail without being sent, until a pause is over.
    """

    RETRIED_FAILURES = 5
    SECONDS_OF_FAILURE = 80
    PAUSE = 30

    def __init__(self, name: str, limit: int = 40) -> None:
        self.name, self.limit = name, limit
        self.failures, self.reason = 0, ""
        self.first = self.last = 0.0
        self._blamed: set[str] = set()

    @property
    def patient(self) -> bool:
        return self.failures < self.RETRIED_FAILURES

    def succeeded(self) -> None:
        self.failures = 0
        self._blamed.clear()

    def failed(self, reason: str, started: float, about: str | None = None) -> None:
        """Count a call that began at monotonic time `started` and has used up its retries.

        Failures `about` the same input count once: the input may be at fault.
        """
        if not self.failures:
            self.first = started
        self.failures += about not in self._blamed
        if about is not None:
            self._blamed.add(about)
        self.last = time.monotonic()
        self.reason = reason

    @property
    def is_open(self) -> bool:
        """The longer it took to give a service up, the longer until it is tried again."""
        failing = self.last - self.first
        slow = self.failures >= 3 and failing > self.SECONDS_OF_FAILURE
        paused = time.monotonic() - self.last < max(self.PAUSE, failing)
        return (slow or self.failures >= self.limit) and paused

    def check(self) -> None:
        if self.is_open:
            raise GivenUp(f"{self.name} keeps failing and was given up: {self.reason}")


class GivenUp(CallFailed):
    """The call was not sent, because the breaker is open."""


def policy(patience: Patience, breaker: Breaker, fewest_tries: int = 1) -> dict[str, Any]:
    """Arguments for tenacity's `Retrying`.

    Time alone does not end the tries before `fewest_tries`, however long each took.
    """

    def stop(tries: int, waited: float, asked: float | None) -> bool:
        if asked:
            # A service that says when to come back is alive, so it gets more tries.
            is_spent = tries >= 2 * patience.attempts or waited + asked > LONGEST_WAIT
        else:
            is_late = waited > Breaker.SECONDS_OF_FAILURE and tries >= fewest_tries
            is_spent = tries >= patience.attempts or is_late
        return is_spent or not breaker.patient

    return _policy(patience, stop, LONGEST_WAIT)


def outage_policy(patience: Patience) -> dict[str, Any]:
    """Like `policy`, for a call that must not fail: it is repeated until the outage times out."""

    def stop(tries: int, waited: float, asked: float | None) -> bool:
        return tries >= patience.attempts and waited >= patience.outage_seconds

    return _policy(patience, stop, patience.outage_seconds)


def _policy(
    patience: Patience, stop: Callable[[int, float, float | None], bool], longest_wait: float
) -> dict[str, Any]:
    def wait(state: RetryCallState) -> float:
        if asked := last_failure(state).wait:
            return min(asked * random.uniform(1, 1.1), longest_wait)
        doubled = patience.first_wait * 2.0 ** min(state.attempt_number - 1, 6)
        return min(doubled, LONGEST_PAUSE) * random.uniform(0.75, 1.25)

    return {
        "retry": retry_if_exception(
            lambda e: isinstance(e, CallFailed) and e.retry and not e.final
        ),
        "stop": lambda s: stop(s.attempt_number, s.seconds_since_start, last_failure(s).wait),
        "wait": wait,
        "reraise": True,
    }


def last_failure(state: RetryCallState) -> CallFailed:
    """That of a try which may be repeated."""
    return cast(CallFailed, state.outcome and state.outcome.exception())


async def retried(
    policy: dict[str, Any],
    send: Callable[[], Awaitable[T]],
    pause: Callable[[float], Awaitable[None]],
) -> T:
    """What `AsyncRetrying` does, without the tenth of a model call's CPU that it takes."""
    waits: list[float] = []
    for this_try in Retrying(**policy, sleep=waits.append):
        if waits:
            await pause(waits.pop())
        with this_try:
            return await send()
    raise AssertionError("the policy raises the last failure")


def sleep_checking(seconds: float, check: Callable[[], None]) -> None:
    """Sleep, unless `check` cuts that short by raising."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check()
        time.sleep(min(POLL, left))


def is_transient(status: int) -> bool:
    return status in (408, 409, 425, 429) or status >= 500


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asked us to wait."""
    named = {name.lower(): value for name, value in headers.items()}
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(named[name]) / scale)
    with suppress(KeyError, ValueError, TypeError):
        date = parsedate_to_datetime(named["retry-after"])
        return max(0.0, (date - datetime.now(UTC)).total_seconds())
    return None
