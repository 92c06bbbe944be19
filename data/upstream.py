"""Published prompts, read from pinned files that are downloaded, and never executed."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from ..core.records import Prompt


@dataclass(frozen=True, slots=True)
class Slots:
    """What a prompt is filled with. A reader's has no reference; a judge's has no context."""

    question: str
    context: str = ""
    date: datetime | None = None
    last_date: datetime | None = None
    speakers: tuple[str, ...] = ()
    reference: str = ""
    prediction: str = ""
    category: str = ""


Render = Callable[[Slots], Prompt]
