"""Answers or contexts that another harness made."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from ..core.errors import InputError
from ..core.rows import ErrorType
from .io.fields import Row, quoted
from .io.reading import read_rows

# How spreadsheets and data frames write an empty cell.
NO_ERROR = ("", "none", "null", "nan", "false", "0", "-", "n/a", "na")
ANSWER = ("hypothesis", "prediction")
_OUTCOME = ("prediction", "metric", "error_type")
MAX_RUNS = 1000


@dataclass(frozen=True, slots=True)
class Entry:
    """One question in one run. `texts` is its answer, or the memories of its context."""

    place: str
    texts: tuple[str, ...]
    score: float | None = None
    error_type: ErrorType | None = None
    error_message: str | None = None


@dataclass(frozen=True)
class Imported:
    """`entries` are by run and question id."""

    given: Literal["contexts", "answers", "scores"]
    entries: dict[tuple[int, str], Entry]

    @property
    def runs(self) -> int:
        return max(run for run, _ in self.entries)


def read_imported(path: Path, keep_scores: bool) -> Imported:
    entries: dict[tuple[int, str], Entry] = {}
    first = None
    for row in read_rows(path, "question_id", (ANSWER[0], "context", *ANSWER[1:])):
        first = first or row
        if row.has(*ANSWER) != first.has(*ANSWER):
            raise row.error('some rows have a "hypothesis" and others only a "context". Keep one.')
        if keep_scores and not row.has(*ANSWER):
            raise row.error('--keep-scores needs the answers that were scored, as "hypothesis".')
        run, question_id = _run(row, bool(first.text("run"))), row.id("question_id")
        if earlier := entries.get((run, question_id)):
            raise row.error(
                f"the question {quoted(question_id)} is repeated in run {run} (first at "
                f'{earlier.place}). Remove one, or tell them apart with "run".'
            )
        # The export of an unfinished trial lists the questions that it has not reached, too.
        if row.has("prediction") and row.has("metric") and not any(map(row.text, _OUTCOME)):
            continue
        entries[run, question_id] = _entry(row, keep_scores)
    if first is None or not entries:
        raise InputError(f"{path} has no answers or contexts.")
    return Imported(
        "scores" if keep_scores else "answers" if first.has(*ANSWER) else "contexts", entries
    )


def _run(row: Row, numbered: bool) -> int:
    run = row.number("run")
    if (run is not None) != numbered:
        raise row.error('some rows have a "run" and others have none. Give it in all of them.')
    if run is not None and not (run.is_integer() and 1 <= run <= MAX_RUNS):
        raise row.error(f'"run" is {run:g}. Runs are whole numbers from 1 to {MAX_RUNS}.')
    return int(run or 1)


def _entry(row: Row, keep_scores: bool) -> Entry:
    if (failure := row.text("error_type")).lower() not in NO_ERROR:
        # Other harnesses have their own names for a failure.
        known: dict[str, ErrorType] = {name: name for name in get_args(ErrorType)}
        message = row.text("error_message") or failure
        return Entry(row.place, (), None, known.get(failure, "system_error"), message)
    if row.has(*ANSWER):
        return Entry(row.place, (row.text(*ANSWER),), _score(row) if keep_scores else None)
    memories = (
        item.text("text", "memory", "content", required=True)
        if isinstance(item, Row)
        else row.as_text(item, "context")
        for item in row.items("context")
    )
    return Entry(row.place, tuple(filter(None, memories)))


def _score(row: Row) -> float:
    # LongMemEval's own judge writes {"autoeval_label": {"label": true}}.
    label = None if row.has("score") else row.get("autoeval_label")
    score = label.number("label") if isinstance(label, Row) else row.number("score")
    if score is None:
        raise row.error('it has no "score". Give one, or leave out --keep-scores.')
    if not 0 <= score <= 1:
        raise row.error(f'"score" is {score:g}. Scores run from 0 to 1.')
    return score
