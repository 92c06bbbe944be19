"""The errors that memtrial raises on purpose, and the log of what it only warns of."""

import logging
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Literal, Self

from .remedy import Message, Remedy

# There is only this one, because the filter of a run's page would not see a child's records.
log = logging.getLogger("memtrial")
# What a failed call to a system showed. `adapters.memory.faults` says whose fault each one is.
Sign = Literal[
    "crash", "refused", "no_route", "error", "unreachable", "unavailable", "throttled", "provider"
]


class MemtrialError(Exception):
    """Ends a command with its message and no traceback.

    The message is given in parts: text, remedies, which each surface words its own way, and
    other errors, whose message it then repeats.
    """

    exit_status = 1

    def __init__(self, *parts: "str | Remedy | MemtrialError") -> None:
        texts = (part.message if isinstance(part, MemtrialError) else part for part in parts)
        super().__init__(Message(*texts))

    @property
    def message(self) -> Message:
        """Like `str(error)`, but with the remedies."""
        return Message(*self.args)


class InputError(MemtrialError):
    """Bad input or set-up. The message says what, where and what to do."""

    exit_status = 2


class OperatorError(InputError):
    """A bad key, an unknown model or an empty account: stops the trial and is nobody's score."""


class Stopped(MemtrialError):
    """The trial stopped early and can be resumed."""


class CapReached(Stopped):
    """The trial has spent what it may, so only a higher cap lets it go on."""


class CallFailed(Exception):
    """One call to a model or a system failed. It becomes a failure row, not a stop."""

    def __init__(
        self, message: str, *, retry: bool = False, wait: float | None = None, sign: Sign = "crash"
    ) -> None:
        super().__init__(message)
        self.retry, self.wait, self.sign = retry, wait, sign
        # Set once repeating this very call is unsafe or was tried; its task may still be retried.
        self.final = False
        # Whether a model may have worked on the call, although no usable reply came.
        self.perhaps_billed = False

    def unanswered(self, perhaps_billed: bool = True) -> Self:
        self.perhaps_billed = perhaps_billed
        return self


class TimedOut(CallFailed):
    """A call outlasted its timeout."""


class Throttled(CallFailed):
    """The provider asks for fewer calls. The call was not billed, and waiting will do."""


class Rejected(CallFailed):
    """The provider refused a call as a bad request, and gave no cause that memtrial knows."""


class Overflow(CallFailed):
    """The prompt does not fit the model's window."""


class BadCall(Exception):
    """A model has called a tool wrongly. The message goes back to it."""


def describe_os_error(error: OSError) -> str:
    """The file and the cause as a sentence, without Python's error number."""
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or error}."


def needs_extra(user: str | Remedy, extra: str) -> OperatorError:
    return OperatorError(
        user, f' needs the extra "{extra}". In memtrial\'s folder: pip install ".[{extra}]"'
    )


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt name, or nothing."""
    likeness = {name: SequenceMatcher(None, name, word.lower()).ratio() for name in known}
    closest = max(likeness, key=likeness.__getitem__, default="")
    return f' Did you mean "{closest}"?' if likeness.get(closest, 0) >= 0.6 else ""
