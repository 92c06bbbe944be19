"""Questions whose answer key is known to be wrong."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..core.context import one_line
from ..core.errors import InputError
from ..core.metadata import DatasetInfo
from ..core.rows import QuestionRow
from .io.files import sha256_of
from .io.jsonfile import read_json
from .io.pins import Pin, fetch

PIN = Pin(
    "https://raw.githubusercontent.com/dial481/locomo-audit/"
    "9493fb4b4af4256ed17a18e8fd0b3cfdeec29539/errors.json",
    "f298ef46263fada20688a1d672be37d4f488c6da3b19343eea55ae5c1b5fe55e",
    "locomo-audit-errors.json",
)
CREDIT = "dial481/locomo-audit (CC BY-NC 4.0; model-written, with human review)"
_AUDIT_ID = re.compile(r"locomo_\d+_qa(\d+)")


def published_errata(dataset: DatasetInfo) -> Path:
    if dataset.format != "locomo":
        raise InputError(
            f"the published errata are LoCoMo's, and this trial's dataset is {dataset.name}. "
            "Name a list of your own with --errata FILE."
        )
    return fetch(PIN)


def credit_for(path: Path) -> str:
    return CREDIT if sha256_of(path) == PIN.sha256 else path.name


def read_errata(path: Path, questions: Sequence[QuestionRow]) -> set[str]:
    """The ids of those `questions` that the file lists, by their own id or by the audit's.

    The audit counts conversations in the whole file, which a trial may not hold, so its entries
    are matched by a question's index and text.
    """
    known = {question.question_id for question in questions}
    by_text: dict[tuple[str, str], list[str]] = {}
    for question in questions:
        index = question.question_id.rpartition(":")[2]
        by_text.setdefault((index, one_line(question.question)), []).append(question.question_id)
    found: set[str] = set()
    rows = list(read_json(path))
    if not rows:
        raise InputError(f'{path} lists no errata. Expected objects with a "question_id".')
    for row in rows:
        question_id = row.id("question_id")
        # A wrong citation leaves the answer right.
        if row.text("error_type") == "WRONG_CITATION":
            continue
        if question_id in known:
            found.add(question_id)
        elif audited := _AUDIT_ID.fullmatch(question_id):
            found.update(by_text.get((audited[1], one_line(row.text("question"))), ()))
    return found
