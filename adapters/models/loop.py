"""The event loop of all model calls, which runs beside the synchronous tasks."""

import asyncio
import os
import selectors
import threading

from ...core.computing import calls_idle

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}


class IdleReportingSelector(selectors.DefaultSelector):
    """Tells the computing threads when the loop is waiting."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0:
            return super().select(0)
        calls_idle.set()
        try:
            return super().select(timeout)
        finally:
            calls_idle.clear()


def background_loop() -> asyncio.AbstractEventLoop:
    """This process's, started on first use and never stopped."""
    # A forked child inherits the loop but not its thread.
    process = os.getpid()
    with _lock:
        if process not in _loops:
            loop = _loops[process] = asyncio.SelectorEventLoop(IdleReportingSelector())
            threading.Thread(target=loop.run_forever, name="memtrial-models", daemon=True).start()
        return _loops[process]
