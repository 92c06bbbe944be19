"""Whose fault a failed call to a system is: the system's, the operator's, or a passing outage.

It goes by the exception's type and status, by where it was raised, and by what the meter saw.
`classify` stops the trial for the operator's faults, and gives every other failure a sign:

    crash        The adapter's own exception. The system's.
    refused      The service refused this request. The system's, if it has accepted others.
    no_route     404, 405 or a redirect. The same.
    error        500, a timeout or a lost connection. An outage if other requests meet it too.
    unreachable  No connection. An outage, or a wrong address if that call has never worked.
    unavailable  502 to 504. An outage.
    throttled    429: the operator's rate limit. Waited for, and never a score.
    provider     The operator's model provider failed the system. The same.

`Health` then decides how long to wait, and what is left when the wait is over.
"""

import errno
import inspect
import os
import re
import shutil
import socket
import sqlite3
import ssl
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ...core.errors import CallFailed, MemtrialError, OperatorError, Sign, Stopped, TimedOut, log
from ...core.remedy import Resume, SetKey
from ...core.retry import Breaker, is_transient, retry_after
from ...core.settings import redact
from ...core.spec import Patience
from ...core.text import for_terminal
from ..meter import StoreMeter
from ..models.providers import providers_at
from ..models.replies import Refusal
from .contract import System
from .kit.service import Service

T = TypeVar("T")
LONGEST_MESSAGE = 500
LONGEST_PAUSE = 60
# A system is given up once it has lost this many conversations in a row.
STORES_LOST = 5
# With less room than this, a store's failure is put down to the disk.
LEAST_FREE_BYTES = 2**20
# Faults in the adapter's own code: another try would end the same way.
BUGS = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, NameError),
    *(NotImplementedError, TypeError, SystemExit),
)
# This machine ran out of something, or does not let the operator use it.
_MACHINE = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE),
    *(errno.ENOMEM, errno.EROFS, errno.EACCES, errno.EPERM, errno.EIO),
)
_SQLITE_MACHINE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_NOMEM")
_NO_CONNECTION = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)
# Words in the names of the errors for a connection or a pipe that has broken.
_BROKEN = ("Connection", "TransportError", "URLError", "Disconnected")
_CLOSED = ("Broken", "Closed", "EOF", "EndOfStream", "IncompleteRead", "InterfaceError")
_LONG_LITERAL = re.compile(r"""(?<!File )(["'])(?=[^"'\s]*\d)[\w+/=.-]{16,}\1""")


def classify(
    error: BaseException, system: type[System], label: str, meter: StoreMeter, path: Path
) -> CallFailed | MemtrialError:
    """Turn what a call raised into a failure with its sign, or an error that stops the trial."""
    if isinstance(error, MemtrialError):
        text = redact(error.message)
        # A slice would drop the remedies.
        error.args = (text if len(text) <= LONGEST_MESSAGE else text[:LONGEST_MESSAGE],)
        return error
    own = isinstance(error, CallFailed)
    message = redact(str(error) if own else f"{type(error).__name__}: {error}")[:LONGEST_MESSAGE]
    causes, status = _causes(error), _status(error)
    if refusal := meter.unresolved_refusal():
        return refusal
    if any(map(_is_the_machines, causes)) or _disk_is_full(path):
        return Stopped(
            f"{label}: {message}. What is written is safe: mend this and ", Resume("resume"), "."
        )
    if any(map(_what_is_missing, causes)):
        lack = f"lacks a package or a variable: {message}{_place(error, system)}"
        return OperatorError(f"{label} {lack}. Install or set it, and ", Resume("resume"), ".")

    at_provider = any(map(_is_from_a_provider, causes))
    if status in (401, 402, 403) or (at_provider and status in (404, 405)):
        who = f"The model provider of {label}" if at_provider else label
        refused = f"{who} refused the key or the account: {message}"
        if at_provider or not issubclass(system, Service):
            return OperatorError(refused)
        key = system.access.key_variable
        return OperatorError(f"{refused.rstrip('.')}. Check {key}. ", SetKey(key))
    # The provider of a vendor's own service is not the operator's.
    if issubclass(system, Service) and not system.access.hosted and (status or 0) >= 500:
        if re.search(system.provider_refused, str(error)):
            return OperatorError(f"{label}: its model provider refused the key or model: {message}")
        at_provider = at_provider or bool(re.search(system.provider_down, str(error)))
    if at_provider and (refusal := _refused_setting(causes, label)):
        return refusal
    failure = error if isinstance(error, CallFailed) else _as_failure(error, message, status)
    failure.args = (message,)
    if failure.sign == "crash":
        failure.sign = _sign(causes, status)
    if (isinstance(failure, TimedOut) and meter.in_flight) or (at_provider and failure.retry):
        failure.sign = "provider"
    if failure.sign == "crash" and not own:
        failure.args = (message + _place(error, system),)
    return failure


def has_lost_its_connection(failure: Exception, error: BaseException, system: type[System]) -> bool:
    """Whether only a new instance may reach its server again. A `Service` reconnects anyway."""
    if not isinstance(failure, CallFailed) or failure.sign == "provider" or _status(error):
        return False
    is_lost = any(_is_a(c, *_BROKEN, *_CLOSED) or _found_no_server(c) for c in _causes(error))
    return is_lost and not issubclass(system, Service)


def traceback_text(error: BaseException) -> str:
    """The traceback without keys, also those that stand in the adapter's source."""
    return _LONG_LITERAL.sub(r"\1<hidden>\1", redact("".join(traceback.format_exception(error))))


def _as_failure(error: BaseException, message: str, status: int | None) -> CallFailed:
    if status:
        response = getattr(error, "response", None)
        headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
        return CallFailed(message, retry=is_transient(status), wait=retry_after(headers))
    if _is_a(error, "Timeout"):
        return TimedOut(message, retry=True)
    return CallFailed(message, retry=not isinstance(error, BUGS))


def _sign(causes: list[BaseException], status: int | None) -> Sign:
    if status == 429:
        return "throttled"
    if status in (502, 503, 504, 529):
        return "unavailable"
    if status:
        routed = status >= 400 and status not in (404, 405)
        return "error" if is_transient(status) else "refused" if routed else "no_route"
    if any(map(_found_no_server, causes)):
        return "unreachable"
    return "error" if any(_is_a(c, *_BROKEN, "Timeout", "TimedOut") for c in causes) else "crash"


def _found_no_server(error: BaseException) -> bool:
    """Whether it could not connect. Database clients written in C keep no socket error as cause."""
    package = type(error).__module__.partition(".")[0]
    if package.startswith("psycopg"):
        has_no_code = not (getattr(error, "sqlstate", None) or getattr(error, "pgcode", None))
        return has_no_code and _is_a(error, "OperationalError")
    if package == "grpc" and callable(code := getattr(error, "code", None)):
        return bool(code().name == "UNAVAILABLE")
    return isinstance(error, _NO_CONNECTION) or _is_a(error, "ConnectError", "ConnectTimeout")


def _causes(error: BaseException | None) -> list[BaseException]:
    """The exception, and those that it was raised for. Libraries wrap the one that tells."""
    causes: list[BaseException] = []
    while error is not None and error not in causes:
        causes.append(error)
        error = _raised_for(error)
    return causes


def _raised_for(error: BaseException) -> BaseException | None:
    """An error in an `except` block may be a fault of the fallback, and no report of the first."""
    if isinstance(error, BaseExceptionGroup):
        return error.exceptions[0]
    handled = error.__context__
    if error.__suppress_context__ or handled is None:
        return error.__cause__ or handled
    if missing := _what_is_missing(handled):
        return handled if re.search(rf"\b{re.escape(missing)}\b", str(error), re.I) else None
    return None if isinstance(error, BUGS) else handled


def _is_a(error: BaseException, *words: str) -> bool:
    """Whether a class of the error has one of the words in its name. Each SDK has its own."""
    return any(word in kind.__name__ for kind in type(error).__mro__ for word in words)


def _status(error: BaseException) -> int | None:
    """The HTTP status, also where an adapter has wrapped the error in a plain one of its own."""
    causes = [error] if isinstance(error, (CallFailed, *BUGS)) else _causes(error)
    found = (
        getattr(holder, name, None)
        for cause in causes
        for holder in (cause, getattr(cause, "response", None))
        for name in ("status_code", "status")
    )
    return next((value for value in found if isinstance(value, int) and 300 <= value < 600), None)


def _is_the_machines(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", "").startswith(_SQLITE_MACHINE)
    # An SSL error is an OSError whose numbers mean other things.
    is_os = isinstance(error, OSError) and not isinstance(error, ssl.SSLError)
    return isinstance(error, MemoryError) or (is_os and getattr(error, "errno", 0) in _MACHINE)


def _disk_is_full(path: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(path).free < LEAST_FREE_BYTES
    return False


def _what_is_missing(error: BaseException) -> str | None:
    """The package that could not be imported, or the variable that is not set."""
    if isinstance(error, ImportError):
        # A library's own ImportError may name none, and is then reported as advice to install.
        return (error.name or "install").partition(".")[0]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_unset = isinstance(error, KeyError) and frames and frames[-1].f_globals is vars(os)
    return str(error.args[0]) if is_unset else None


def _is_from_a_provider(error: BaseException) -> bool:
    """Whether a model provider raised it, for a call that an adapter made without the meter."""
    if type(error).__module__.partition(".")[0] in ("openai", "anthropic"):
        return True
    with suppress(AttributeError, RuntimeError):
        url = getattr(error, "url", None) or error.request.url  # type: ignore[attr-defined]
        return bool(providers_at(str(url)))
    return False


def _refused_setting(causes: list[BaseException], label: str) -> OperatorError | None:
    """What the meter would have made of the provider's reply."""
    for cause in causes:
        with suppress(AttributeError, RuntimeError):
            refusal = Refusal.of(cause.response)  # type: ignore[attr-defined]
            failure = refusal.failure(f"The model of {label}")
            return failure if isinstance(failure, OperatorError) else None
    return None


def _place(error: BaseException, system: type[System]) -> str:
    """The last line of the adapter's own file that the exception passed, or else the very last."""
    frames = traceback.extract_tb(error.__traceback__)
    with suppress(TypeError, OSError):
        file = inspect.getfile(system)
        frames = traceback.StackSummary([f for f in frames if f.filename == file] or frames)
    return f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""


class Health:
    """How one system has fared, over all its calls: its outages, backlogs and lost stores.

    One that loses conversation after conversation opens the breaker `ingests` or `searches`.
    `answered_mark` is a file that tells other processes that it has served a request.
    """

    def __init__(self, label: str, patience: Patience, answered_mark: Path | None = None) -> None:
        self._label, self._answered_mark = label, answered_mark
        self.ingests, self.searches = Breaker(label, STORES_LOST), Breaker(label, STORES_LOST)
        # The jobs that its service still owes, by the part of a store that is waiting for them.
        self.backlogs: dict[str, int] = {}
        self.backlog_shrank_at = 0.0
        # When `add`, `search` and `answer` last succeeded. Other methods may do nothing at all.
        self.answered: dict[str, float] = {}
        self._full_wait = self._wait = patience.outage_seconds
        self._failing_since: float | None = None
        self._failed_request: object = None
        self._is_waiting = self._waited_in_vain = False

    @property
    def has_answered(self) -> bool:
        return bool(self._answered_mark and self._answered_mark.exists())

    def note_backlog(self, part: str, jobs: int | None) -> None:
        """Stores often share one queue, so while any backlog shrinks, all are worth the wait."""
        if jobs is not None:
            if jobs < self.backlogs.get(part, jobs):
                self.backlog_shrank_at = time.monotonic()
            self.backlogs[part] = jobs

    def persist(
        self, method: str, request: object, call: Callable[[], T], sleep: Callable[[float], None]
    ) -> T:
        """Repeat `call` through an outage. Raises `Stopped` if the operator's side stays down."""
        first_failed = None
        while True:
            began = time.monotonic()
            try:
                result = call()
            except CallFailed as failure:
                first_failed = first_failed or time.monotonic()
                # If it served others after this request first failed, the request is the cause.
                serves_others = first_failed < self.answered.get(method, 0) < began
                if not self._is_worth_waiting(failure, request, serves_others):
                    raise
                sleep(min(failure.wait or self._full_wait / 60, LONGEST_PAUSE))
            else:
                self._succeeded(method)
                return result

    def _succeeded(self, method: str) -> None:
        if method not in ("add", "search", "answer"):
            return
        if self._answered_mark and not self.answered:
            self._answered_mark.touch()
        self.answered[method] = time.monotonic()
        if self._waited_in_vain:
            # Perhaps it was never down. Requests that it cannot serve must not each cost a wait.
            self._wait /= 4
        self._failing_since = self._failed_request = None
        self._is_waiting = self._waited_in_vain = False

    def _is_worth_waiting(self, failure: CallFailed, request: object, serves_others: bool) -> bool:
        if failure.sign in ("crash", "refused", "no_route"):
            return False
        since = self._failing_since = self._failing_since or time.monotonic()
        others_failed = self._failed_request not in (None, request)
        looks_down = failure.sign in ("unreachable", "unavailable") or others_failed
        self._failed_request = self._failed_request or request
        waited = time.monotonic() - since
        if failure.sign in ("throttled", "provider"):
            if failure.final or waited >= self._full_wait:
                cause = "a rate limit" if failure.sign == "throttled" else "its model provider"
                raise Stopped(
                    f"{self._label} is held up by {cause}, which is not its fault: {failure} "
                    "Nothing was scored for it. ",
                    Resume(),
                    " once that has passed. If it keeps happening, lower ingest_concurrency or "
                    "raise patience.outage_timeout in a spec file.",
                )
        elif failure.final or serves_others or not (self.answered and looks_down):
            return False
        elif waited >= self._wait:
            self._waited_in_vain = True
            return False
        if not self._is_waiting:
            self._is_waiting = True
            message = "%s is unavailable (%s). Waiting for it, up to %.0f s."
            log.warning(message, self._label, for_terminal(str(failure)[:200]), self._wait)
        return True
