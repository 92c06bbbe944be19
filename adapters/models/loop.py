"""Event loops that run beside the synchronous tasks."""

import asyncio
import os
import threading

_lock = threading.Lock()
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """This process's loop of that name, started on first use and never stopped."""
    # A forked child inherits the loop but not its thread.
    key = (os.getpid(), name)
    with _lock:
        if key not in _loops:
            loop = _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=f"memtrial-{name}", daemon=True).start()
        return _loops[key]
