"""A command's standard streams: they take any text, outlast a closed pipe, and keep data clean."""

import codecs
import errno
import io
import os
import select
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from typing import Any, TextIO

STDOUT, STDERR = 1, 2
# Windows reports a closed pipe as EINVAL.
_READER_GONE = (errno.EPIPE, errno.ECONNRESET, errno.EINVAL)
# One character for one, so that columns stay in line.
_PLAIN = str.maketrans("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}\N{MULTIPLICATION SIGN}", "---x")
# Standard output, while `sys.stdout` leads to standard error.
_output: TextIO | None = None


def take_over_streams() -> None:
    """For a command in a process of its own."""
    _fill_closed_descriptors()
    codecs.register_error("memtrial", _spell_out)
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
        global _output
        _output, descriptor = sys.stdout, os.dup(STDOUT)
        sys.stdout = sys.stderr
        os.dup2(STDERR, STDOUT)
        try:
            command(*arguments, **options)
        finally:
            # In a command's own process it stays so, because an adapter can print until the exit.
            if not isinstance(_output, _Text):
                sys.stdout, _output = _output, None
                os.dup2(descriptor, STDOUT)
            os.close(descriptor)

    return diverted


def printing_result() -> "redirect_stdout[TextIO]":
    return redirect_stdout(_output or sys.stdout)


def write_data(text: str) -> None:
    """JSON or Markdown, as UTF-8 whatever the terminal's encoding is."""
    (_output or sys.stdout).buffer.write(text.encode())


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
        super().__init__(raw, like.encoding if like else None, "memtrial", write_through=True)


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
