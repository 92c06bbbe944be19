"""For `settled()`: the jobs that a service still owes, and the lag that it does not report."""

import time
from collections.abc import Callable
from pathlib import Path


class Backlog:
    """Kept in the store's folder: after a timeout a new instance does the polling."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "backlog.txt"
        self.done: set[str] = set()

    def add(self, job: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(job, file=file)

    def cleared(self, is_done: Callable[[str], bool]) -> bool:
        jobs = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        # Newest first: while that one is waiting, one request is enough to know.
        for job in reversed(jobs):
            if job not in self.done and not is_done(job):
                return False
            self.done.add(job)
        return True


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
