"""The one retry policy around a call to a model or a system, and its circuit breaker."""

import random
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from tenacity import RetryCallState

from .errors import CallFailed
from .spec import Patience

LONGEST_WAIT = 120.0


class Breaker:
    """Gives up a service that keeps failing, in two steps; one success undoes both.

    First its calls lose their retries. Then they fail without being sent, until a pause is over.
    """

    RETRIED_FAILURES = 5
    SECONDS_OF_FAILURE = 80
    PAUSE = 30

    def __init__(self, name: str, limit: int = 40) -> None:
        self.name = name
        self.limit = limit
        self.failures = 0
        self.first = self.last = 0.0
        self.reason = ""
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
    """Arguments for tenacity's `Retrying` and `AsyncRetrying`.

    Time alone does not end the tries before `fewest_tries`, however long each took.
    """

    def failure(state: RetryCallState) -> CallFailed | None:
        error = state.outcome.exception() if state.outcome else None
        return error if isinstance(error, CallFailed) and error.retry and not error.final else None

    def wait(state: RetryCallState) -> float:
        asked = (error := failure(state)) and error.wait
        backoff = patience.first_wait * 2 ** min(state.attempt_number - 1, 6)
        return asked * random.uniform(1, 1.1) if asked else backoff * random.uniform(0.75, 1.25)

    def stop(state: RetryCallState) -> bool:
        waited = state.seconds_since_start or 0
        if (error := failure(state)) and error.wait:
            # A service that says when to come back is alive, so it gets more tries.
            spent = state.attempt_number >= 2 * patience.attempts
            return spent or waited + error.wait > LONGEST_WAIT or not breaker.patient
        spent = state.attempt_number >= patience.attempts
        late = waited > Breaker.SECONDS_OF_FAILURE and state.attempt_number >= fewest_tries
        return spent or late or not breaker.patient

    def retry(state: RetryCallState) -> bool:
        return failure(state) is not None

    return {"retry": retry, "wait": wait, "stop": stop, "reraise": True}


def is_transient(status: int) -> bool:
    return status in (408, 409, 425, 429) or status >= 500


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asked us to wait."""
    named = {name.lower(): value for name, value in headers.items()}
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            return max(0.0, float(named[name]) / scale)
        except (KeyError, ValueError):
            continue
    try:
        date = parsedate_to_datetime(named["retry-after"])
        return max(0.0, (date - datetime.now(UTC)).total_seconds())
    except (KeyError, ValueError, TypeError):
        return None
