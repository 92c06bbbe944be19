"""Within a run, one prompt for one question is sent once, whichever system or budget needs it.

A task claims the prompts that it is about to send. The claims are files, so they hold over Dask.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from ....core.rows import CallRow
from ...folder.journal import Journal

POLL = 0.02


@dataclass(frozen=True)
class Sharing:
    """`claims` is this task's file, beside those of the tasks that write the `journals`.

    The journal `earlier` has the replies of the trials that this one was begun from.
    """

    claims: Path
    journals: Sequence[Path]
    earlier: Path
    check: Callable[[], None]

    @contextmanager
    def turn(self) -> Iterator[set[str]]:
        """Gives the keys that others have claimed. No other task claims any meanwhile."""
        self.check()
        self.claims.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.claims.parent / "lock").acquire(poll_interval=POLL / 4):
            yield self._claimed()

    def replies(self, requests: Collection[str]) -> Iterator[CallRow]:
        """The later of two is to be preferred, so that only one copy counts as carried over."""
        yield from Journal(self.earlier).find(requests)
        for path in self.journals:
            yield from (replace(row, carried=False) for row in Journal(path).find(requests))

    def claim(self, keys: Collection[str]) -> None:
        self.claims.write_text("\n".join(keys), encoding="ascii")

    def release(self) -> None:
        self.claims.unlink(missing_ok=True)

    def wait_for_any(self, keys: set[str]) -> None:
        while keys <= self._claimed():
            self.check()
            time.sleep(POLL)

    def _claimed(self) -> set[str]:
        keys: set[str] = set()
        for path in set(self.claims.parent.glob("*.claims")) - {self.claims}:
            with suppress(FileNotFoundError):
                keys.update(path.read_text(encoding="ascii").split())
        return keys
