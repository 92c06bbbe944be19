"""What the replay shows of one search, whatever kind of trial made it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Hit:
    """`mark` is answer, evidence, stale, forbidden or nothing."""

    text: str
    mark: str = ""


@dataclass(frozen=True)
class Frame:
    """`hits` is called when the frame is shown. `details` are labelled lines under the query."""

    system: str
    place: str
    query: str
    details: Mapping[str, str]
    verdict: str
    miss: bool
    seconds: float | None = None
    error: str | None = None
    hits: Callable[[], Sequence[Hit]] = tuple
