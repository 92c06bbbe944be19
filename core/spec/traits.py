"""What a system is, as far as the harness must know without loading its adapter."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Traits:
    """A reference line is shown beside the ranking, and `reference_line` says what it stands for.

    `delivers` is what reaches the reader. Only with "evidence" is a system told the evidence.
    """

    reference_line: str = ""
    takes_budget: bool = True
    imported: bool = False
    # Its reader is asked to answer from what it knows, and not to decline.
    closed_book: bool = False
    delivers: Literal["matches", "nothing", "everything", "evidence", "answers"] = "matches"

    @property
    def practical(self) -> bool:
        """Whether anybody could use it as a memory."""
        return self.delivers in ("matches", "everything", "answers")


# The name in a spec of answers or contexts that were made elsewhere.
IMPORTED = "imported"
_TRAITS = {
    "none": Traits("has no context", takes_budget=False, delivers="nothing"),
    "closed-book": Traits(
        "has no context and is asked to answer anyway",
        takes_budget=False,
        closed_book=True,
        delivers="nothing",
    ),
    "full": Traits("has the whole conversation", takes_budget=False, delivers="everything"),
    "oracle": Traits("is handed the evidence", takes_budget=False, delivers="evidence"),
    IMPORTED: Traits(takes_budget=False, imported=True),
}
ORDINARY = Traits()
OWN_READER = Traits(takes_budget=False, delivers="answers")


def traits_of(name: str) -> Traits:
    """They go by a system's registered name, so no adapter file can ask for the evidence."""
    return _TRAITS.get(name, ORDINARY)
