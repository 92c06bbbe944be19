"""A benchmark: one kind of dataset, with all that the rest of memtrial needs to know about it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...core.records import Conversation, Question
from ...core.rows import QuestionRow
from ..io.dates import Dates
from ..io.fields import Row


@dataclass(frozen=True)
class RollUp:
    """A figure over several categories. None stands for any category, or either kind of question.

    With `by_category` it is the mean of the categories' means, and otherwise of the questions.
    One that is not `shown` is in a report's JSON, but not in its tables.
    """

    name: str
    categories: tuple[str, ...] | None = None
    unanswerable: bool | None = None
    by_category: bool = False
    shown: bool = True

    def includes(self, category: str, unanswerable: bool) -> bool:
        named = self.categories is None or category in self.categories
        return named and self.unanswerable in (None, unanswerable)


OVERALL = RollUp("overall")
ANSWERABLE = RollUp("non_adversarial", unanswerable=False)


@dataclass(frozen=True)
class Source:
    """Where a named dataset is: in a bundled folder, or at an address with a pinned SHA-256."""

    summary: str
    place: Path | str
    sha256: str = ""
    # Its other files: the SHA-256 by address.
    further: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    """For a benchmark that is not a file of JSON records.

    `find` gives its files among the paths that a user named, or none. `records` reads those files.
    """

    find: Callable[[Sequence[Path]], list[Path]]
    records: Callable[[Sequence[Path]], Iterator[Row]]


@dataclass(frozen=True)
class Errata:
    """A published list of wrong answer keys. `find` gives the questions that its rows name."""

    url: str
    sha256: str
    filename: str
    credit: str
    find: Callable[[Sequence[Row], Sequence[QuestionRow]], set[str]]


@dataclass(frozen=True)
class Benchmark:
    """A file whose records have the fields `marks` is of this kind, and `conversation` reads one.

    The dataset then checks ids, drops empty turns, sorts sessions and de-duplicates evidence.
    """

    format: str
    marks: tuple[str, ...]
    conversation: Callable[[Row, Dates], Conversation]
    layout: Layout | None = None
    # Sessions stay in the file's order whatever their dates, and system messages are history.
    keeps_order: bool = False
    keeps_prompts: bool = False
    # Credit and licence.
    note: str = ""
    datasets: Mapping[str, Source] = field(default_factory=dict)
    roll_ups: tuple[RollUp, ...] = (OVERALL, ANSWERABLE)
    # The first of these roll-ups that has a question ranks a trial.
    headline: tuple[RollUp, ...] = (ANSWERABLE, OVERALL)
    protocol: str = "strict"
    reports_session_recall: bool = False
    # A question as F1 and the other formulas are to see it.
    for_formulas: Callable[[Question], Question] = lambda question: question
    errata: Errata | None = None
    # The field of a record that lists its questions, so that a message can name a question's row.
    questions_field: str | None = None
    # Patterns of the fields that its published files have and memtrial has no use for.
    unused: tuple[str, ...] = ()
