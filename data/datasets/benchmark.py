"""What a dataset format provides."""

from collections.abc import Callable
from dataclasses import dataclass

from ...core.records import Conversation
from ..io.dates import Dates
from ..io.fields import Row


@dataclass(frozen=True)
class Format:
    """A record with any field in `marks` is of this format, and `conversation` reads it.

    The dataset then checks ids, drops empty turns, sorts sessions and de-duplicates evidence.
    """

    name: str
    marks: tuple[str, ...]
    conversation: Callable[[Row, Dates], Conversation]
    note: str = ""
