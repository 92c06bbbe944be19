"""What a system's service still owes, over all the stores that are waiting for it."""

import time


class Backlogs:
    """Stores often share one queue, so while any backlog shrinks, all are worth the wait."""

    def __init__(self) -> None:
        self.last_shrunk = 0.0
        self._jobs: dict[str, int] = {}

    @property
    def total(self) -> int:
        return sum(list(self._jobs.values()))

    def note(self, store: str, jobs: int | None) -> None:
        if jobs is not None:
            if jobs < self._jobs.get(store, jobs):
                self.last_shrunk = time.monotonic()
            self._jobs[store] = jobs

    def forget(self, store: str) -> None:
        self._jobs.pop(store, None)
