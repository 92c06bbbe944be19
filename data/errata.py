"""Questions whose answer key is known to be wrong."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError
from ..core.metadata import DatasetInfo
from ..core.rows import QuestionRow
from .datasets.registry import benchmark_of
from .io.files import sha256_of
from .io.jsonfile import read_json
from .io.pins import Pin, fetch


def published_errata(dataset: DatasetInfo) -> Path:
    if (errata := benchmark_of(dataset).errata) is None:
        raise InputError(
            f"memtrial knows no published errata for {dataset.name}. "
            "Name a list of your own with --errata FILE."
        )
    return fetch(Pin(errata.url, errata.sha256, errata.filename))


def credit_for(path: Path, dataset: DatasetInfo) -> str:
    errata = benchmark_of(dataset).errata
    return errata.credit if errata and sha256_of(path) == errata.sha256 else path.name


def read_errata(path: Path, dataset: DatasetInfo, questions: Sequence[QuestionRow]) -> set[str]:
    """The ids of those `questions` that the file lists, by their own id or as published."""
    if not (rows := list(read_json(path))):
        raise InputError(f'{path} lists no errata. Expected objects with a "question_id".')
    # A wrong citation leaves the answer right.
    rows = [row for row in rows if row.text("error_type") != "WRONG_CITATION"]
    found = {row.id("question_id") for row in rows} & {each.question_id for each in questions}
    errata = benchmark_of(dataset).errata
    return found | errata.find(rows, questions) if errata else found
