"""The event loop of all model calls, which runs beside the synchronous tasks."""

import asyncio
import os
import threading

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    """This process's, started on first use and never stopped."""
    # A forked child inherits the loop but not its thread.
    process = os.getpid()
    with _lock:
        if process not in _loops:
            loop = _loops[process] = asyncio.SelectorEventLoop()
            threading.Thread(target=loop.run_forever, name="memtrial-models", daemon=True).start()
        return _loops[process]
