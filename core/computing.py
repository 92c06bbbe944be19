"""Small tools of the harness's own: grouping, a memo, a stopwatch and rare garbage collection."""

import gc
import time
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar


def collect_garbage_seldom() -> None:
    """Look for garbage seldom, and never among what exists by now. For memtrial's own processes.

    Most objects come from imports and stay, so looking often is a waste.
    """
    gc.set_threshold(100_000, 20, 20)
    gc.freeze()


A = TypeVar("A")
B = TypeVar("B")
MOST = 4096


def grouped(items: Iterable[A], key: Callable[[A], B]) -> dict[B, list[A]]:
    """The items by their key. Both stay in the order in which they came."""
    groups: dict[B, list[A]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class Memo(Generic[A, B]):
    """Maps a function over objects that keep coming back, such as a local store's memories.

    It knows an object by identity, which is several times faster than hashing a dataclass.
    """

    def __init__(self, function: Callable[[A], B]) -> None:
        self._function = function
        # Holding the object keeps its id from being given to another.
        self._known: dict[int, tuple[A, B]] = {}

    def map(self, items: Iterable[A]) -> list[B]:
        if len(self._known) > MOST:
            self._known.clear()
        get = self._known.get
        return [(get(id(item)) or self._learn(item))[1] for item in items]

    def _learn(self, item: A) -> tuple[A, B]:
        known = self._known[id(item)] = item, self._function(item)
        return known


class Stopwatch:
    """The time so far in which at least one of its `with` blocks was running."""

    # The seconds up to the last change, its time, and the blocks that run since. They are one
    # value, so that another thread never reads half a change.
    _state = 0.0, 0.0, 0

    def __enter__(self) -> None:
        self._state = self.seconds, time.monotonic(), self._state[2] + 1

    def __exit__(self, *_: object) -> None:
        self._state = self.seconds, time.monotonic(), self._state[2] - 1

    @property
    def seconds(self) -> float:
        before, since, running = self._state
        return before + time.monotonic() - since if running else before
