"""Answers or contexts that another harness made."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from ..core.errors import InputError
from ..core.rows import ErrorType
from .datasets.own.names import CONVERSATION, GOLD
from .io.cells import unescape_formula
from .io.fields import Row, quoted
from .io.files import kind_of
from .io.ignored import Ignored
from .io.jsonfile import read_json
from .io.reading import read_rows
from .published.formats import Result, read_results

# How spreadsheets and data frames write an empty cell.
NO_ERROR = ("", "none", "null", "nan", "false", "0", "-", "n/a", "na", "no", "ok")
ANSWER = ("hypothesis", "prediction")
RESPONSE = ("response", "generated_answer", "predicted_answer", "model_answer", "ai_response")
SCORE = ("score", "llm_score", "grade", "is_correct", "correct")
_QUESTION = ("question_id", "question")
_CONVERSATION = (*CONVERSATION, "sample_id")
# A row with one of these may have failed. In memtrial's export, only the first says so.
_ERROR = ("error_type", "error", "errors", "exception", "error_message")
_OUTCOME = ("prediction", "metric", "error_type")
# What rows repeat from their dataset, which is where memtrial takes it from.
_OF_THE_DATASET = (
    *("question", "question_type", "question_date", "category", "evidence", "answer", "reference"),
    *("adversarial_answer", *GOLD, *_CONVERSATION),
)
MAX_RUNS = 1000


@dataclass(frozen=True, slots=True)
class Entry:
    """One question in one run. `texts` is its answer, or the memories of its context.

    `question` is the question's text, if the file repeats it.
    """

    place: str
    texts: tuple[str, ...]
    score: float | None = None
    error_type: ErrorType | None = None
    error_message: str | None = None
    question: str = ""


@dataclass(frozen=True, slots=True)
class Unnamed:
    """An entry without a question's id. `conversation` is empty if the file does not say.

    `index` is the question's place in its conversation, from 0, if the file gives that.
    """

    run: int
    conversation: str
    entry: Entry
    index: int | None = None


@dataclass(frozen=True)
class Imported:
    """`entries` are by run and question id. A file without ids has `unnamed` instead."""

    given: Literal["contexts", "answers", "scores"]
    entries: dict[tuple[int, str], Entry]
    unnamed: list[Unnamed]
    # Whether it is the result file of a harness that memtrial knows.
    is_known: bool = False

    @property
    def runs(self) -> int:
        return max([*(run for run, _ in self.entries), *(row.run for row in self.unnamed)])


def read_imported(path: Path, keep_scores: bool, top_k: int | None = None) -> Imported:
    if kind_of(path) == "json" and (results := read_results(path, top_k)):
        return _from_results(results, keep_scores)
    if top_k:
        raise InputError(f"--top-k is for the results of Mem0's harness, and {path} is not one.")
    return _from_rows(path, keep_scores)


def _from_results(results: list[Result], keep_scores: bool) -> Imported:
    entries: dict[tuple[int, str], Entry] = {}
    unnamed = []
    for result in results:
        if result.failure:
            entry = Entry(result.place, (), None, "system_error", result.failure, result.question)
        else:
            score = _checked(result.score, result.place) if keep_scores else None
            entry = Entry(result.place, (result.answer,), score, question=result.question)
        if result.id:
            put(entries, 1, result.id, entry)
        else:
            unnamed.append(Unnamed(1, result.conversation, entry, result.index))
    return Imported("scores" if keep_scores else "answers", entries, unnamed, is_known=True)


def put(entries: dict[tuple[int, str], Entry], run: int, question_id: str, entry: Entry) -> None:
    if earlier := entries.get((run, question_id)):
        raise InputError(
            f"{entry.place}: the question {quoted(question_id)} is repeated in run {run} (first "
            f'at {earlier.place}). Remove one, or tell them apart with "run".'
        )
    entries[run, question_id] = entry


def _from_rows(path: Path, keep_scores: bool) -> Imported:
    entries: dict[tuple[int, str], Entry] = {}
    unnamed: list[Unnamed] = []
    ignored = Ignored(*_OF_THE_DATASET)
    first, has_answers = None, None
    for group, row in _rows(path):
        first = first or row
        answer = _answer_field(row, keep_scores)
        if answer or row.has("context"):
            if has_answers not in (None, bool(answer)):
                raise row.error(
                    'some rows have a "hypothesis" and others only a "context". Keep one.'
                )
            has_answers = bool(answer)
        entry = _failure(row) or _entry(row, answer, keep_scores)
        run = _run(row, bool(first.text("run")))
        if not (first.has("question_id") or row.has("question_id")):
            conversation = row.id(*_CONVERSATION, default=group)
            entry = replace(entry, question=row.text("question", required=True))
            unnamed.append(Unnamed(run, conversation, entry))
        else:
            question_id = row.id("question_id")
            first.require("question_id")
            text = row.text("question") if isinstance(row.fields.get("question"), str) else ""
            put(entries, run, question_id, replace(entry, question=text))
        if not (entry.error_type or _is_export(row)):
            ignored.note(row)
    if not (entries or unnamed):
        raise InputError(f"{path} has no answers or contexts.")
    ignored.report(path)
    if has_answers is False and not keep_scores:
        return Imported("contexts", entries, unnamed)
    return Imported("scores" if keep_scores else "answers", entries, unnamed)


def _rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Each row, with the name of the conversation that the file lists it under, if any."""
    if (kind := kind_of(path)) == "json":
        rows = (each for record in read_json(path) for each in _unwrapped(record))
    else:
        made = (ANSWER[0], "context", *ANSWER[1:], *RESPONSE, *GOLD)
        rows = (("", row) for row in read_rows(path, _QUESTION, made))
    for group, row in rows:
        row.require(*_QUESTION)
        if kind == "csv" and row.has("prediction"):
            texts = {name: cell for name, cell in row.fields.items() if isinstance(cell, str)}
            row.fields |= {name: unescape_formula(text) for name, text in texts.items()}
        # The export of an unfinished trial lists the questions that it has not reached, too.
        if not _is_export(row) or any(map(row.text, _OUTCOME)):
            yield group, row


def _unwrapped(record: Row) -> Iterator[tuple[str, Row]]:
    """A record is a row, or holds lists of them: {"results": [...]}, {"0": [...], "1": [...]}."""
    lists = [
        name
        for name, value in record.fields.items()
        if isinstance(value, list) and value and isinstance(value[0], Row)
        if value[0].has(*_QUESTION)
    ]
    if record.has(*_QUESTION) or not lists:
        yield "", record
        return
    for name in lists:
        is_wrapper = len(lists) == 1 and not re.search(r"\d", name)
        group = record.id(*_CONVERSATION, default="") if is_wrapper else name
        yield from ((group, row) for row in record.rows(name))


def _is_export(row: Row) -> bool:
    return row.has("prediction") and row.has("metric")


def _answer_field(row: Row, keep_scores: bool) -> str | None:
    """The field with the system's answer. "answer" is that only beside a gold answer."""
    names: tuple[str, ...] = (*ANSWER, *RESPONSE, *(("answer",) if row.has(*GOLD) else ()))
    if row.has("question_id") and row.has("context") and not keep_scores:
        # Such a file asks for its contexts to be scored, whatever else it carries along.
        names = ANSWER
    return row.name_of(*names) if row.has(*names) else None


def _run(row: Row, numbered: bool) -> int:
    run = row.number("run")
    if (run is not None) != numbered:
        raise row.error('some rows have a "run" and others have none. Give it in all of them.')
    if run is not None and not (run.is_integer() and 1 <= run <= MAX_RUNS):
        raise row.error(f'"run" is {run:g}. Runs are whole numbers from 1 to {MAX_RUNS}.')
    return int(run or 1)


def _failure(row: Row) -> Entry | None:
    said = (_error_text(row, name) for name in (_ERROR[:1] if _is_export(row) else _ERROR))
    if not (errors := [text for text in said if text.lower() not in NO_ERROR]):
        return None
    # Other harnesses have their own names for a failure.
    known: dict[str, ErrorType] = {name: name for name in get_args(ErrorType)}
    message = _error_text(row, "error_message") or errors[-1]
    return Entry(row.place, (), None, known.get(errors[0], "system_error"), message)


def _error_text(row: Row, name: str) -> str:
    """An error may be text, an object with a message, or a list of either."""
    if row.is_blank(name):
        return ""
    texts = (
        (item.text("message") or name) if isinstance(item, Row) else row.as_text(item, name)
        for item in row.items(name)
    )
    return "; ".join(texts)


def _entry(row: Row, answer: str | None, keep_scores: bool) -> Entry:
    if answer:
        return Entry(row.place, (row.text(answer),), _score(row) if keep_scores else None)
    row.require(ANSWER[0], "context")
    if keep_scores:
        raise row.error('--keep-scores needs the answers that were scored, as "hypothesis".')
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
    score = label.number("label") if isinstance(label, Row) else row.number(*SCORE)
    return _checked(score, row.place)


def _checked(score: float | None, place: str) -> float:
    if score is None:
        raise InputError(f'{place}: it has no "score". Give one, or leave out --keep-scores.')
    if not 0 <= score <= 1:
        raise InputError(f'{place}: "score" is {score:g}. Scores run from 0 to 1.')
    return score
