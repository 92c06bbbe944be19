"""A command's standard streams: they take any text, outlast a closed pipe, and keep data clean."""

import codecs
import errno
import io
import os
import select
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import wraps
from typing import Any, TextIO

STDOUT, STDERR = 1, 2
# Windows reports a closed pipe as EINVAL.
_READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)
# One character for one, so that columns stay in line.
_PLAIN = str.maketrans("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{MULTIPLICATION SIGN}", "---x")
_output: TextIO = sys.stdout


def is_own_process() -> bool:
    """False when a notebook or a test calls a command, and needs its process back afterwards."""
    return sys.stdout is sys.__stdout__


@contextmanager
def command_streams() -> Iterator[None]:
    """In a command's own process they stay, because an adapter can print until it exits."""
    global _output
    own = is_own_process()
    _fill_closed_descriptors()
    codecs.register_error("memtrial", _spell_out)
    with ExitStack() as undo:
        for name in ("stdout", "stderr"):
            undo.callback(setattr, sys, name, getattr(sys, name))
        undo.callback(os.close, output := os.dup(STDOUT))
        undo.callback(os.dup2, output, STDOUT)
        sys.stdout = _output = _text(output, like=sys.stdout)
        sys.stderr = _text(STDERR, like=sys.stderr)
        if own:
            undo.pop_all()
            if hasattr(select, "poll") and stat.S_ISFIFO(os.fstat(STDERR).st_mode):
                threading.Thread(target=_replace_closed_pipe, daemon=True).start()
        yield


def runs_adapters(command: Callable[..., None]) -> Callable[..., None]:
    """Send all that is printed to standard error, also by C code and child processes.

    Such a command prints its own result with `write_data`, or under `printing_result`.
    """

    @wraps(command)
    def diverted(*arguments: Any, **options: Any) -> None:
        os.dup2(STDERR, STDOUT)
        sys.stdout = sys.stderr
        command(*arguments, **options)

    return diverted


def printing_result() -> "redirect_stdout[TextIO]":
    return redirect_stdout(_output)


def write_data(text: str) -> None:
    """JSON or Markdown, as UTF-8 whatever the terminal's encoding is."""
    _output.buffer.write(text.encode())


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


def _text(number: int, like: TextIO | None) -> TextIO:
    raw: Any = _Descriptor(number)
    return io.TextIOWrapper(raw, like and like.encoding, "memtrial", write_through=True)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """What the encoding lacks becomes a plain dash or an escape."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_PLAIN)
    return text.encode("ascii", "backslashreplace").decode(), error.end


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
