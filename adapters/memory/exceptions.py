"""Telling what an adapter's exception means: try again, fail the call, or stop the trial."""

import errno

from ...core.errors import CallFailed, MemtrialError, OperatorError, Stopped, TimedOut
from ...core.retry import is_transient, retry_after
from ...core.settings import redact

LONGEST_MESSAGE = 500
# Faults in the adapter's own code: another try would end the same way.
BUGS = (AssertionError, AttributeError, LookupError, NameError, NotImplementedError, TypeError)
# This machine ran out of disk or of files, which is no system's score.
EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENFILE)


def classify(error: BaseException, system: str) -> CallFailed | MemtrialError:
    if isinstance(error, CallFailed | MemtrialError):
        error.args = (redact(str(error))[:LONGEST_MESSAGE],)
        return error
    message = redact(f"{type(error).__name__}: {error}")[:LONGEST_MESSAGE]
    if isinstance(error, OSError) and error.errno in EXHAUSTED:
        return Stopped(f"{message}. What is written is safe: mend this and resume.")
    response = getattr(error, "response", None)
    found = (
        getattr(holder, name, None)
        for holder in (error, response)
        for name in ("status_code", "status")
    )
    status = next((value for value in found if isinstance(value, int) and value >= 400), None)
    if status in (401, 402, 403):
        return OperatorError(f"{system} refused the key or the account: {message}")
    if status:
        headers = getattr(response, "headers", None) or getattr(error, "headers", None) or {}
        return CallFailed(message, retry=is_transient(status), wait=retry_after(headers))
    # Every SDK has its own class for this.
    if any("Timeout" in kind.__name__ for kind in type(error).__mro__):
        return TimedOut(message, retry=True)
    return CallFailed(message, retry=not isinstance(error, BUGS))
