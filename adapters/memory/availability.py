"""Waiting out a system's outage, and telling an outage from a request that it cannot serve."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from ...core.errors import CallFailed, Stopped
from ...core.text import for_terminal

T = TypeVar("T")
LONGEST_PAUSE = 60
log = logging.getLogger("memtrial")


class Availability:
    """What all the calls to one system have shown in this attempt. The signs are in `faults`."""

    def __init__(self, label: str, seconds: float, on_first_answer: Callable[[], None]) -> None:
        self._label, self._on_first_answer = label, on_first_answer
        self._full_wait = self._wait = seconds
        # When `add`, `search` and `answer` last succeeded. Other methods may do nothing at all.
        self.answered: dict[str, float] = {}
        self._failing_since: float | None = None
        self._failed_request: object = None
        self._is_waiting = self._waited_in_vain = False

    def persist(
        self, method: str, request: object, call: Callable[[], T], sleep: Callable[[float], None]
    ) -> T:
        """Repeat `call` through an outage. Raises `Stopped` if the operator's side stays down."""
        first_failed = None
        while True:
            began = time.monotonic()
            try:
                result = call()
            except CallFailed as failure:
                # If it served others after this request first failed, the request is the cause.
                serves_others = bool(
                    first_failed and first_failed < self.answered.get(method, 0) < began
                )
                first_failed = first_failed or time.monotonic()
                if not self._is_worth_waiting(failure, request, serves_others):
                    raise
                sleep(min(failure.wait or self._full_wait / 60, LONGEST_PAUSE))
            else:
                self._succeeded(method)
                return result

    def _succeeded(self, method: str) -> None:
        if method not in ("add", "search", "answer"):
            return
        if not self.answered:
            self._on_first_answer()
        self.answered[method] = time.monotonic()
        if self._waited_in_vain:
            # Perhaps it was never down. Requests that it cannot serve must not each cost a wait.
            self._wait /= 4
        self._failing_since = self._failed_request = None
        self._is_waiting = self._waited_in_vain = False

    def _is_worth_waiting(self, failure: CallFailed, request: object, serves_others: bool) -> bool:
        if failure.sign in ("crash", "refused", "no_route"):
            return False
        since = self._failing_since = self._failing_since or time.monotonic()
        others_failed = self._failed_request not in (None, request)
        looks_down = failure.sign in ("unreachable", "unavailable") or others_failed
        self._failed_request = self._failed_request or request
        waited = time.monotonic() - since
        if failure.sign in ("throttled", "provider"):
            if failure.final or waited >= self._full_wait:
                cause = "a rate limit" if failure.sign == "throttled" else "its model provider"
                raise Stopped(
                    f"{self._label} is held up by {cause}, which is not its fault: {failure} "
                    "Nothing was scored for it. Resume once that has passed, or with a lower "
                    "ingest_concurrency or a higher patience.outage_timeout."
                )
        elif failure.final or serves_others or not (self.answered and looks_down):
            return False
        elif waited >= self._wait:
            self._waited_in_vain = True
            return False
        if not self._is_waiting:
            self._is_waiting = True
            message = "%s is unavailable (%s). Waiting for it, up to %.0f s."
            log.warning(message, self._label, for_terminal(str(failure)[:200]), self._wait)
        return True
