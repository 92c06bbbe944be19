"""A user's own verdicts, as rows of a system, a question's id and a score."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .io.reading import read_rows


@dataclass(frozen=True)
class Verdict:
    """An empty `budget` or `run` stands for any."""

    place: str
    system: str
    question_id: str
    score: float
    budget: str
    run: str


def read_verdicts(path: Path) -> Iterator[Verdict]:
    """A row without a score is passed over, so that an export with a few filled in will do."""
    for row in read_rows(path, "question_id", "system", "score"):
        if (score := row.number("score")) is None:
            continue
        if not 0 <= score <= 1:
            raise row.error(f'"score" is {score:g}. Scores run from 0 to 1.')
        whose = row.id("system"), row.id("question_id")
        yield Verdict(row.place, *whose, score, row.text("budget").lower(), row.text("run"))
