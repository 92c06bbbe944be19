"""Corrections from outside a trial: questions with a wrong answer key, and a user's verdicts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.context import one_line
from ..core.errors import InputError
from ..core.metadata import DatasetInfo
from ..core.rows import QuestionRow
from .datasets.benchmark import benchmark_of
from .io.downloads import fetch
from .io.files import read_rows, sha256_of
from .io.jsonfile import read_json

_PUBLISHED_ID = re.compile(r".+_qa(\d+)")


def published_errata(dataset: DatasetInfo) -> Path:
    if (errata := benchmark_of(dataset).errata) is None:
        raise InputError(
            f"memtrial knows no published errata for {dataset.name}. "
            "Name a list of your own with --errata FILE."
        )
    return fetch(errata[0])


def credit_for(path: Path, dataset: DatasetInfo) -> str:
    pin, credit = benchmark_of(dataset).errata or (None, "")
    return credit if pin and sha256_of(path) == pin.sha256 else path.name


def read_errata(path: Path, dataset: DatasetInfo, questions: Sequence[QuestionRow]) -> set[str]:
    """The ids of those `questions` that the file lists, by their own id or by index and text.

    A published list counts conversations in the whole dataset, which a trial may not hold.
    """
    if not (rows := list(read_json(path))):
        raise InputError(f'{path} lists no errata. Expected objects with a "question_id".')
    # A wrong citation leaves the answer right.
    rows = [row for row in rows if row.text("error_type") != "WRONG_CITATION"]
    ids = {row.id("question_id") for row in rows}
    published = ((_PUBLISHED_ID.fullmatch(row.id("question_id")), row) for row in rows)
    numbered = {(id[1], one_line(row.text("question"))) for id, row in published if id}
    return {
        id
        for id, text in ((each.question_id, one_line(each.question)) for each in questions)
        if id in ids or (id.rpartition(":")[2], text) in numbered
    }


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
        if (score := row.score("score")) is not None:
            whose = row.id("system"), row.id("question_id")
            # A column of whole numbers that has empty cells is often saved as 2048.0.
            tier = (re.sub(r"[.,]00?$", "", row.text(name).lower()) for name in ("budget", "run"))
            yield Verdict(row.place, *whose, score, *tier)
