"""Reading the facts that a corpus or a probe lists."""

from collections.abc import Sequence
from datetime import datetime

from ..data.io.dates import Dates, dates_in
from ..data.io.fields import Row
from .records import Fact

TEXT = ("content", "text", "fact")
QUERY = ("query", "question")
FACT_IDS = ("fact_id", "doc_id", "document_id", "answer_id")


def read_facts(rows: Sequence[Row], prefix: str = "fact") -> tuple[Fact, ...]:
    """In the order of writing: oldest first, and one without a date after the one before it."""
    dates = Dates(lambda: dates_in(list(rows)))
    places: dict[str, str] = {}
    dated, latest = [], datetime.min
    for number, row in enumerate(rows, 1):
        fact = Fact(
            id=row.id("id", *FACT_IDS, default=f"{prefix}-{number}"),
            text=row.text(*TEXT, required=True),
            date=dates.of(row),
        )
        row.claim("fact", fact.id, places)
        latest = fact.date or latest
        dated.append((latest, fact))
    return tuple(fact for _, fact in sorted(dated, key=lambda pair: pair[0]))
