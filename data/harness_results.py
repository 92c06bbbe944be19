"""Reading a file of answers or contexts: a user's own rows, or the results of another harness.

Most harnesses differ only in where they keep their rows and what they call the fields. Each of the
others has a function at the end, which gives its rows the usual fields.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, get_args

from ..core.errors import InputError, log
from ..core.metadata import Claim
from ..core.rows import ErrorType
from .datasets.own_format import CONVERSATION, GOLD
from .imported import NUMBERED_ID, ImportedRow
from .io.fields import Ignored, InputRow, field_name, quoted
from .io.files import is_list_of, kind_of, read_rows, unescape_formula
from .io.jsonfile import read_json, read_object

MAX_RUNS = 1000
ANSWER = ("hypothesis", "prediction")
# A whole reply comes before what a harness has cut out of it.
RESPONSE = (
    *("response", "model_response", "ai_response", "llm_response"),
    *("generated_answer", "model_answer", "predicted_answer"),
)
SCORE = ("score", "llm_score", "grade", "is_correct", "correct")
# The objects that hold a verdict, with its field there. Without one, each field is a judge's pass.
_VERDICTS = {"autoeval_label": ["label"], "llm_judge": ["correct"], "llm_judgments": []}
_JUDGMENTS = {"correct": 1, "pass": 1, "wrong": 0, "fail": 0, "error": 0}
_QUESTION = ("question_id", "question", "query_id")
# The field in which a row is told the conversation or the list that holds it.
_LISTED_UNDER = "listed_under"
_CONVERSATION = ("sample_id", *CONVERSATION, _LISTED_UNDER)
# A row with one of these may have failed. In memtrial's export, only the first says so.
_ERROR = ("error_type", "error", "errors", "exception", "error_message")
# How spreadsheets and data frames write an empty cell.
_NO_ERROR = ("", "none", "null", "nan", "false", "0", "-", "n/a", "na", "no", "ok")
# What rows repeat from their dataset, which is where memtrial takes it from.
_OF_THE_DATASET = (
    *("question", "question_type", "question_date", "category", "evidence", "answer", "reference"),
    *("adversarial_answer", *GOLD, *_CONVERSATION),
)
# These mark the rows of MemoryBear, MemOS, EverMemOS, memorybench and BEAM, and need no warning.
_OF_A_HARNESS = ("llm_judge", "llm_judgments", "search_results", "llm_response")
# Some harnesses write one object with every retrieved memory, far over the limit for a record.
_BULKY = frozenset({"retrieval", "raw_response", "searchResults"})
_BEAM_VERDICTS = re.compile(r"^evaluation-(results-)?")

Given = Literal["contexts", "answers", "scores"]


@dataclass(frozen=True)
class FileToImport:
    """A file, and the name that the report shows. That or `top_k` chooses among its answers."""

    file: Path
    label: str
    top_k: int | None = None
    claim: Claim | None = None
    is_published: bool = False


def read_results(source: FileToImport, keep_scores: bool) -> tuple[Given, list[ImportedRow]]:
    """What the file gives, and its rows."""
    if not (rows := list(_usual_rows(source))):
        raise InputError(f"{source.file} has no answers or contexts.")
    ignored, results = Ignored(*_OF_THE_DATASET), []
    are_answers: set[bool] = set()
    for row in rows:
        if (answer := _answer_field(row, keep_scores)) or row.has("context"):
            are_answers.add(bool(answer))
        if len(are_answers) > 1:
            raise row.error('some rows have a "hypothesis" and others only a "context". Keep one.')
        if bool(row.filled("run")) != bool(rows[0].filled("run")):
            raise row.error('some rows have a "run" and others have none. Give it in all of them.')
        results.append(_result(row, answer, keep_scores))
        if not (results[-1].error_type or _is_export(row) or row.has(*_OF_A_HARNESS)):
            ignored.note(row)
    ignored.report(source.file)
    return "scores" if keep_scores else "contexts" if are_answers == {False} else "answers", results


def _usual_rows(source: FileToImport) -> Iterable[InputRow]:
    rows = [] if source.file.is_dir() else _rows_of(source.file)
    names = {name for row in rows for name in row.fields}
    if "cutoff_results" in names:
        return _mem0(rows, source)
    if source.top_k:
        raise InputError(f"--top-k is for Mem0's results, and {source.file} has none.")
    if source.file.is_dir() or (not rows and _BEAM_VERDICTS.match(source.file.name)):
        return _beam_folder(source)
    if {"llm_response", "rubric"} <= names:
        return _beam(source.file)
    if "phases" in names:
        return _memorybench_checkpoint(rows)
    if "query_id" in names and names.isdisjoint(("question_id", "question")):
        return map(_agent_memory_benchmark, rows)
    models = {name.removesuffix("_prediction") for name in names if name.endswith("_prediction")}
    if models and names.isdisjoint((*ANSWER, *RESPONSE, "context")):
        return _locomo(rows, _chosen(models, source))
    # The export of an unfinished trial lists the questions that it has not reached, too.
    return (r for r in rows if not _is_export(r) or r.filled("prediction", "metric", "error_type"))


def _rows_of(path: Path) -> list[InputRow]:
    if (kind := kind_of(path)) == "json":
        # Contexts are left out at first, since beside answers they may be too many to hold.
        rows = [row for each in read_json(path, _BULKY | {"context"}) for row in _rows_in(each)]
        if any(row.has("context") and row.has("question_id", "question") for row in rows):
            rows = [row for each in read_json(path, _BULKY) for row in _rows_in(each)]
        return rows
    rows = list(read_rows(path, _QUESTION, (ANSWER[0], "context", *ANSWER, *RESPONSE, *GOLD)))
    for row in rows if kind == "csv" and rows and rows[0].has("prediction") else ():
        row.fields |= {n: unescape_formula(c) for n, c in row.fields.items() if isinstance(c, str)}
    return rows


def _rows_in(holder: InputRow) -> Iterator[InputRow]:
    """An object that names a question is a row. Any other may hold rows, at any depth."""
    if holder.has(*_QUESTION, *ANSWER):
        yield holder
        return
    for name, value in holder.fields.items():
        if is_list_of(value, _QUESTION):
            for row in holder.rows(name):
                row.fields[_LISTED_UNDER] = _name_in(holder, *_CONVERSATION) or name
                yield row
        else:
            for each in value if isinstance(value, list) else [value]:
                yield from _rows_in(each) if isinstance(each, InputRow) else ()


def _name_in(row: InputRow, *names: str) -> str:
    """An id, if it is one: a row's `conversation` may as well be the history itself."""
    name = row.name_of(*(n for n in names if not isinstance(row.fields.get(n), list | InputRow)))
    return row.id(name, default="") if name else ""


def _is_export(row: InputRow) -> bool:
    return row.has("prediction") and row.has("metric")


def _answer_field(row: InputRow, keep_scores: bool) -> str:
    """The field with the system's answer. "answer" is that only beside a gold answer or verdict."""
    if row.has("question_id") and row.has("context") and not (keep_scores or row.has(*_VERDICTS)):
        # Such a file asks for its contexts to be scored, whatever else it carries along.
        return row.name_of(*ANSWER)
    return row.name_of(*ANSWER, *RESPONSE, *["answer"] * row.has(*GOLD, "llm_judgments"))


def _result(row: InputRow, answer: str, keep_scores: bool) -> ImportedRow:
    id = row.id("question_id", default="")
    text = "" if isinstance(row.fields.get("question"), list | InputRow) else row.text("question")
    if not (id or text):
        raise row.error('"question_id" is missing or empty, and so is "question".')
    if (run := row.number("run")) is not None and not (run.is_integer() and 1 <= run <= MAX_RUNS):
        raise row.error(f'"run" is {run:g}. Runs are whole numbers from 1 to {MAX_RUNS}.')
    result = ImportedRow(row.place, int(run or 1), id, text, _name_in(row, *_CONVERSATION))
    if numbered := NUMBERED_ID.fullmatch(id):
        result = replace(result, conversation=numbered[1], index=int(numbered[2]))
    if errors := _errors(row, answer):
        # Other harnesses have their own names for a failure.
        kind: Any = errors[0] if errors[0] in get_args(ErrorType) else "system_error"
        return replace(result, error_type=kind, error_message=errors[-1])
    if answer:
        score = _score(row) if keep_scores else None
        return replace(result, texts=(row.text(answer),), score=score)
    row.require(ANSWER[0], "context")
    if keep_scores:
        raise row.error('--keep-scores needs the answers that were scored, as "hypothesis".')
    memories = (
        item.text("text", "memory", "content", required=True)
        if isinstance(item, InputRow)
        else row.as_text(item, "context")
        for item in row.items("context")
    )
    return replace(result, texts=tuple(filter(None, memories)))


def _errors(row: InputRow, answer: str) -> list[str]:
    """The kind of the row's failure first, and its message last. Empty if it did not fail."""
    if _is_export(row) and row.text("error_type").lower() in _NO_ERROR:
        return []
    # An error may be text, an object with a message, or a list of either.
    said = [
        (item.text("message") or name) if isinstance(item, InputRow) else row.as_text(item, name)
        for name in _ERROR
        for item in row.items(name)
        if row.filled(name)
    ]
    if row.has("llm_judgments") and row.is_blank(answer) and row.text("status") != "success":
        said.append(row.text("status"))  # MemOS names no error.
    return [text for text in said if text.lower() not in _NO_ERROR]


def _score(row: InputRow) -> float:
    name = "" if row.has("score") else row.name_of(*_VERDICTS)
    if name and isinstance(verdict := row.get(name), InputRow):
        scores = [verdict.score(each) for each in _VERDICTS[name] or verdict.fields]
    else:
        scores = [row.score(*SCORE)]
    if not scores or None in scores:
        raise row.error('it has no "score". Give one, or leave out --keep-scores.')
    return fmean(score or 0 for score in scores)


# The harnesses whose rows need more than that


def _as_usual(row: InputRow, made: InputRow, answer: str, score: object) -> InputRow:
    """The row's question, with the answer that is in a field of `made`."""
    made.require(answer)
    kept = {name: row.get(name) for name in ("question_id", "question", _LISTED_UNDER)}
    fields = kept | {"hypothesis": made.get(answer), "score": score}
    return InputRow(row.place, fields, read=tuple(fields))


def _chosen(names: set[str], source: FileToImport) -> str:
    """Of several models or methods in one file or folder, the one that --system names."""
    named = [name for name in names if field_name(name) == field_name(source.label)] or list(names)
    if len(named) > 1:
        raise InputError(
            f"{source.file} has the answers of {', '.join(map(quoted, sorted(names)))}. "
            "Name one of them with --system."
        )
    return named[0]


def _locomo(rows: list[InputRow], model: str) -> Iterator[InputRow]:
    """LoCoMo's own harness adds each model's answer and F1 to the dataset's questions."""
    for row in rows:
        if row.has(answer := f"{model}_prediction"):
            yield _as_usual(row, row, answer, row.get(f"{model}_f1"))


def _beam_folder(source: FileToImport) -> Iterator[InputRow]:
    """BEAM's own harness writes SIZE/CONVERSATION/METHOD.json, with the verdicts beside each."""
    path = source.file
    files = [*path.glob("*.json"), *path.glob("*/*.json")]
    if not path.is_dir():
        files = [path.with_name(_BEAM_VERDICTS.sub("", path.name))]
    if not (methods := {file.stem for file in files if not _BEAM_VERDICTS.match(file.name)}):
        raise InputError(f"{path} has no results. Name a file, or BEAM's results for one size.")
    method = _chosen(methods, source)
    return (row for file in sorted(files) if file.stem == method for row in _beam(file))


def _beam(path: Path) -> Iterator[InputRow]:
    beside = (path.with_name(f"evaluation-{more}{path.name}") for more in ("", "results-"))
    judged = next(map(read_object, filter(Path.exists, beside)), InputRow("", {}))
    for ability, rows in groupby(_rows_of(path), lambda row: row.text(_LISTED_UNDER)):
        verdicts = iter(judged.rows(ability))
        for row in rows:
            row.fields[_LISTED_UNDER] = path.resolve().parent.name
            if verdict := next(verdicts, None):
                figure = "tau_norm" if ability == "event_ordering" else "llm_judge_score"
                row.fields["score"] = verdict.get(figure)
            if row.text("llm_response").startswith(f"Error in {ability} question type"):
                row.fields["error"] = row.get("llm_response")
            yield row


def _memorybench_checkpoint(rows: list[InputRow]) -> Iterator[InputRow]:
    """A run that was stopped has no report, but this lists every question with how far it got."""
    for row in rows:
        if (answered := row.row("phases").row("answer")).has("hypothesis"):
            score = row.row("phases").row("evaluate").get("score")
            yield _as_usual(row, answered, "hypothesis", score)


def _agent_memory_benchmark(row: InputRow) -> InputRow:
    row.fields |= {"question_id": row.id("query_id"), "question": row.text("query")}
    return _as_usual(row, row, "answer", row.get("correct"))


def _mem0(rows: list[InputRow], source: FileToImport) -> Iterator[InputRow]:
    """mem0ai/memory-benchmarks and its forks. Some files list each question unanswered too."""
    rows = [row for row in rows if row.filled("cutoff_results")]
    held = {name for row in rows for name in row.row("cutoff_results").fields}
    sizes = sorted(int(name[4:]) for name in held if re.fullmatch(r"top_\d{1,9}", name))
    path, listed = source.file, ", ".join(map(str, sizes)) or "none"
    if (chosen := source.top_k or max(sizes, default=0)) not in sizes:
        raise InputError(f"{path} has no answers from the top {chosen} memories. It has: {listed}.")
    if len(sizes) > 1 and not source.top_k:
        message = "%s has answers from the top %s memories. Taking %d; --top-k chooses another."
        log.warning(message, path, listed, chosen)
    for row in rows:
        made = row.row("cutoff_results").row(f"top_{chosen}")
        if (score := made.get("score")) is None:
            score = _JUDGMENTS.get(made.text("judgment").lower())
        # The platform's LongMemEval file keeps the answer under another name.
        renamed = made.text("reason").startswith("Generated answer:")
        is_other = renamed and not made.has("generated_answer")
        yield _as_usual(row, made, "supporting_evidence" if is_other else "generated_answer", score)
