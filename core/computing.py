"""Keeping the harness's own computing out of the times that it measures."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Held around pure computation. Python runs one thread at a time anyway; this way a search waits
# behind one busy thread and not behind dozens, which would be timed as the system's latency.
computing = threading.RLock()
# Most objects come from imports and stay, so it is waste to look for garbage often.
GC_THRESHOLDS = (100_000, 20, 20)


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Collect garbage seldom, and pass over all that exists by now."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(*GC_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
