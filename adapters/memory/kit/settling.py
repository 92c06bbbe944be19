"""For `settled()`: the jobs that a service still owes, and the lag that it does not report."""

import threading
import time
from collections.abc import Callable, Collection
from functools import cache
from typing import TypeVar

from ..contract import Store

T = TypeVar("T")
# Until a queue's end is reached, one job in so many is asked about.
STRIDE = 25
# `settled` has a timeout, so a long round of polls is continued in the next call.
ROUND_SECONDS = 60
# Together they stay under 200 requests in any minute, and leave room for writes.
POLLS_PER_MINUTE = 100
POLLS_AT_ONCE = 50


class Backlog:
    """Kept in the store's folder: after a timeout or a resume, a new instance does the polling."""

    def __init__(self, store: Store) -> None:
        self.path, self._store = store.path / "backlog.txt", store
        self.jobs = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        self._done: set[str] = set()
        self._passed = 0
        self._doubtful: list[str] | None = None

    def add(self, job: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(job, file=file)
        self.jobs.append(job)
        self._doubtful = None

    @property
    def waiting(self) -> int:
        """How many jobs the service's queue was not seen to have passed at the last poll."""
        return len(self.jobs) - self._passed

    def cleared(
        self,
        is_done: Callable[[str], bool],
        doubtful: Callable[[], Collection[str]] | None = None,
    ) -> bool:
        """Follow the queue to its end, and then ask about the jobs that were stepped over.

        `doubtful` narrows those down to the ones that may be unfinished or have failed.
        """
        end = time.monotonic() + ROUND_SECONDS

        def finished(job: str) -> bool:
            if job not in self._done and time.monotonic() < end and is_done(job):
                self._done.add(job)
            return job in self._done

        while self.waiting:
            reached = self._passed + min(STRIDE, self.waiting)
            if not finished(self.jobs[reached - 1]):
                # A slow queue must be seen to move between one stride and the next.
                if reached - self._passed > 1 and finished(self.jobs[self._passed]):
                    self._passed += 1
                self._store.backlog = self.waiting
                return False
            self._passed = reached
        self._store.backlog = 0
        if self._doubtful is None:
            left = [job for job in self.jobs if job not in self._done]
            named = doubtful() if doubtful and left else set(left)
            self._doubtful = [job for job in left if job in named]
        return all(map(finished, self._doubtful))


class Pace:
    """Spaces out requests from any number of threads, after a first burst."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._booked_until = time.monotonic()

    def wait(self) -> None:
        gap = 60 / POLLS_PER_MINUTE
        with self._lock:
            now = time.monotonic()
            self._booked_until = max(self._booked_until, now) + gap
            delay = self._booked_until - now - POLLS_AT_ONCE * gap
        time.sleep(max(delay, 0))


@cache
def _pace_at(address: str) -> Pace:
    return Pace()


def poll(store: Store, address: str, request: Callable[[], T]) -> T:
    """Send `request` with retries of its own, at the pace that a process keeps with `address`."""

    def paced() -> T:
        _pace_at(address).wait()
        return request()

    return store.retried(paced)


class Grace:
    """A wait for indexing that the service gives no signal for. It starts when first asked."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.end: float | None = None

    def restart(self) -> None:
        self.end = None

    def over(self) -> bool:
        self.end = self.end or time.monotonic() + self.seconds
        return time.monotonic() >= self.end
