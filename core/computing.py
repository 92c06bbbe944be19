"""Keeping the harness's own computing out of the way of the calls that it times."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Held around pure computation. Python runs one thread at a time anyway; this way a thread whose
# reply has arrived waits behind one busy thread and not behind dozens, which would be timed as the
# system's latency.
computing = threading.RLock()
# Set while the loop that makes the model calls has nothing to do.
calls_idle = threading.Event()
calls_idle.set()


def give_way() -> None:
    """Wait while replies are being handled: a thread that is computing halves the call rate."""
    if not calls_idle.is_set():
        calls_idle.wait(0.01)


@contextmanager
def short_pauses() -> Iterator[None]:
    """Switch threads sooner, and spare the garbage collector everything that is imported."""
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(0.001)
    gc.freeze()
    gc.set_threshold(100_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
        sys.setswitchinterval(interval)
