"""Event loops that run beside the synchronous tasks."""

import asyncio
import os
import selectors
import threading

from ...core.computing import calls_idle

_lock = threading.Lock()
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}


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


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """This process's loop of that name, started on first use and never stopped."""
    # A forked child inherits the loop but not its thread.
    key = (os.getpid(), name)
    with _lock:
        if key not in _loops:
            selector = IdleReportingSelector() if name == "models" else None
            loop = _loops[key] = asyncio.SelectorEventLoop(selector)
            threading.Thread(target=loop.run_forever, name=f"memtrial-{name}", daemon=True).start()
        return _loops[key]
