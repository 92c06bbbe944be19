"""Progress where no bar can be drawn: in a log, or on a stream that is not a terminal."""

import time
from collections.abc import Callable

FIRST_SECONDS = 2
LONGEST_SECONDS = 60


class Lines:
    """A line for each quarter of a stage, and lines for the calls, at least each minute."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write, self._gap = write, float(FIRST_SECONDS)
        self._due = time.monotonic() + self._gap

    def show(self, stage: str, done: int, total: int, note: str = "", /) -> None:
        if note and time.monotonic() >= self._due:
            self._gap = min(1.5 * self._gap, LONGEST_SECONDS)
            self._due = time.monotonic() + self._gap
            self._write(f"{stage}: {done:,}/{total:,} ({note})")
        elif not note and (done == total or (total > 100 and done and done % (total // 4) == 0)):
            self._write(f"{stage}: {done}/{total} tasks")
