"""One instance of a system, on its own thread, so that a call that hangs can be left behind."""

import asyncio
import inspect
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from .contract import Store, System

CLOSE_TIMEOUT = 30
# A method's name, its arguments, and the future of its value and seconds. None ends the thread.
_Call = tuple[str, tuple[Any, ...], Future[tuple[Any, float]]] | None


class Instance:
    """It is made at the first call, and again at the first call after `close`."""

    def __init__(self, system: type[System], store: Store) -> None:
        self.system, self.store = system, store
        self._thread: _Thread | None = None
        self._last_call: Future[tuple[Any, float]] | None = None

    def submit(self, method: str, *args: Any) -> Future[tuple[Any, float]]:
        self._thread = self._thread or _Thread(self.system, self.store)
        self._last_call = self._thread.submit(method, args)
        return self._last_call

    def leave_behind(self) -> None:
        """Give up on the call that is running. A store in memory goes on, on a new thread."""
        if self.system.in_memory is True and self._thread:
            self._thread.end()
            self._thread = _Thread(self.system, self.store, self._thread.made)
        else:
            self.close()

    def close(self) -> None:
        """A system that is stuck is not waited for."""
        if self._thread:
            is_stuck = self._last_call and not self._last_call.done()
            closed = self._thread.submit("close", ())
            self._thread.end()
            wait([closed], timeout=0 if is_stuck else CLOSE_TIMEOUT)
        self._thread = self._last_call = None


class _Thread:
    """An `instant` system runs on the caller's thread instead."""

    def __init__(self, system: type[System], store: Store, made: System | None = None) -> None:
        self._system, self._store, self.made = system, store, made
        self._runner = asyncio.Runner()
        self._calls: SimpleQueue[_Call] = SimpleQueue()
        if not system.instant:
            threading.Thread(target=self._serve, name="memtrial-store", daemon=True).start()

    def submit(self, method: str, args: tuple[Any, ...]) -> Future[tuple[Any, float]]:
        future: Future[tuple[Any, float]] = Future()
        if self._system.instant:
            self._perform(method, args, future)
        else:
            self._calls.put((method, args, future))
        return future

    def end(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            self._perform(*call)
        self._runner.close()

    def _perform(self, method: str, args: tuple[Any, ...], future: Future[Any]) -> None:
        # On the caller's own thread, Ctrl-C is the caller's.
        instant = self._system.instant
        caught = (Exception, SystemExit, asyncio.CancelledError) if instant else BaseException
        try:
            if self.made is None and method != "close":
                self.made = self._system(self._store)
            started = time.perf_counter()
            value = getattr(self.made, method)(*args) if self.made is not None else None
            if inspect.isawaitable(value) or inspect.isasyncgen(value):
                value = self._runner.run(_resolve(value))
            if isinstance(value, Iterator):
                value = list(value)
            future.set_result((value, time.perf_counter() - started))
        except caught as error:
            future.set_exception(error)


async def _resolve(value: Any) -> Any:
    return [item async for item in value] if inspect.isasyncgen(value) else await value
