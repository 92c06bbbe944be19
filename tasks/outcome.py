"""What a stage returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..core.errors import CallFailed
from ..trial.attempt.attempt import Attempt
from ..trial.folder.layout import Unit


@dataclass(frozen=True)
class Outcome:
    """`retry`: some of the failures may pass, so the task should run once more."""

    cached: bool = False
    failure: str | None = None
    retry: bool = False

    @classmethod
    def of(cls, failures: Sequence[CallFailed], what: str) -> "Outcome":
        if not failures:
            return cls()
        message = f"{len(failures)} {what} failed: {failures[0]}"
        return cls(failure=message, retry=any(failure.retry for failure in failures))


CACHED = Outcome(cached=True)
# A stage's function, named after the stage. Its last argument says that this is the second try.
Work = Callable[[Attempt, Unit, bool], Outcome]
