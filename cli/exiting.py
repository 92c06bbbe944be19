"""How a command's process ends: never in silence, and never after an endless wait."""

import faulthandler
import os
import sys
import threading
from typing import NoReturn

from .streams import STDERR

_exit_at_once = os._exit


def report_sudden_ends() -> None:
    """A segfault or `os._exit` in an adapter names its file and line, and is never status 0."""
    faulthandler.enable(STDERR, all_threads=False)
    # For Dask's workers and the flow runs of `serve`.
    os.environ.setdefault("PYTHONFAULTHANDLER", "1")
    process = os.getpid()

    def exit_loudly(status: int) -> NoReturn:
        # A forked child ends this way as a matter of course.
        if os.getpid() != process:
            _exit_at_once(status)
        caller = sys._getframe(1)
        print(
            f'memtrial: os._exit({status}) in "{caller.f_code.co_filename}", line '
            f"{caller.f_lineno} ended the command. What is written is safe: mend this and resume.",
            file=sys.stderr,
        )
        _exit_at_once(1)

    os._exit = exit_loudly


def exit_within(seconds: float, status: int) -> None:
    """Python waits for threads as it exits, and Prefect's keep calling a server that is gone."""
    timer = threading.Timer(seconds, _exit_at_once, (status,))
    timer.daemon = True
    timer.start()
