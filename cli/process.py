"""A command's own process: its standard streams, its signals and its end.

The streams take any text, outlast a closed pipe and keep data clean. The process never ends in
silence, and never after an endless wait.
"""

import errno
import faulthandler
import io
import os
import select
import signal
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

if TYPE_CHECKING:
    from pydantic import BaseModel

STDOUT, STDERR = 1, 2
# Windows reports a closed pipe as EINVAL.
_READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)
_exit_at_once = os._exit
# The standard output of a command for which `sys.stdout` leads to standard error.
_output: ContextVar[TextIO] = ContextVar("output")


def take_over_streams() -> None:
    """Replace the standard streams, for a command in a process of its own."""
    _fill_closed_descriptors()
    sys.stdout = _Text(os.dup(STDOUT), like=sys.stdout)
    sys.stderr = _Text(STDERR, like=sys.stderr)
    if hasattr(select, "poll") and stat.S_ISFIFO(os.fstat(STDERR).st_mode):
        threading.Thread(target=_replace_closed_pipe, daemon=True).start()


def runs_adapters(command: Callable[..., None]) -> Callable[..., None]:
    """Send all that is printed to standard error, also by C code and child processes.

    Such a command prints its own result with `write_data`, or under `printing_result`.
    """

    @wraps(command)
    def diverted(*arguments: Any, **options: Any) -> None:
        output, descriptor = sys.stdout, os.dup(STDOUT)
        token = _output.set(output)
        sys.stdout = sys.stderr
        os.dup2(STDERR, STDOUT)
        try:
            command(*arguments, **options)
        finally:
            # In a command's own process it stays so, because an adapter can print until the exit.
            if not isinstance(output, _Text):
                sys.stdout = output
                os.dup2(descriptor, STDOUT)
            os.close(descriptor)
            _output.reset(token)

    return diverted


def printing_result() -> "redirect_stdout[TextIO]":
    """In this block, `print` reaches the real standard output."""
    return redirect_stdout(_output.get(sys.stdout))


def write_data(text: str) -> None:
    """Write JSON or Markdown, as UTF-8 whatever the terminal's encoding is."""
    _output.get(sys.stdout).buffer.write(text.encode())


def write_json(model: "BaseModel") -> None:
    write_data(model.model_dump_json(indent=2) + "\n")


def interrupt_on_sigterm() -> None:
    """Treat SIGTERM as Ctrl-C. Prefect passes it on, and Python's handler ends without a word."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


class _Descriptor(io.RawIOBase):
    """Unbuffered. What nobody reads any more is dropped, and so is a message that fails."""

    def __init__(self, number: int) -> None:
        self._file = open(number, "wb", buffering=0, closefd=False)  # noqa: SIM115

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while left:
                left = left[self._file.write(left) or 0 :]
        except OSError as error:
            if error.errno not in _READER_GONE and self.fileno() != STDERR:
                raise
        return len(whole)

    def close(self) -> None:
        """Stays open: an adapter may wrap a stream and then discard the wrapper."""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()


class _Text(io.TextIOWrapper):
    def __init__(self, number: int, like: TextIO | None) -> None:
        raw: Any = _Descriptor(number)
        encoding = like.encoding if like else None
        super().__init__(raw, encoding, "backslashreplace", write_through=True)


def _fill_closed_descriptors() -> None:
    """After `2>&-`, the next file to be opened would become standard error."""
    while (number := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        os.set_inheritable(number, True)
    os.close(number)


def _replace_closed_pipe() -> None:
    """An adapter's C code or child process would fail by writing to it, and be scored 0."""
    closing = select.poll()
    closing.register(STDERR, 0)
    closing.poll()
    nowhere = os.open(os.devnull, os.O_WRONLY)
    if os.path.sameopenfile(STDOUT, STDERR):
        os.dup2(nowhere, STDOUT)
    os.dup2(nowhere, STDERR)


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
