"""PersonaMem v1 (Jiang et al., 2025): multiple choice, with a cut-off for each question."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_lowercase

from ...core.computing import grouped
from ...core.errors import InputError
from ...core.records import ChatSession, Conversation, Question, Turn
from ..io.dates import Dates
from ..io.fields import InputRow, field_name, quoted
from ..io.files import data_files, kind_of, read_rows, read_table
from ..io.jsonfile import read_json, read_literal
from .benchmark import ANSWERABLE_UNSHOWN, OVERALL, Benchmark, Layout, role_and_text

_CONTEXT, _END = "shared_context_id", "end_index_in_shared_context"
_LETTERED = re.compile(r"\(([a-z])\)\s*(.*)", re.DOTALL)


def _find(paths: Sequence[Path]) -> list[Path]:
    """The table of questions and then the contexts, or nothing if there is no such table."""
    files = [file for path in paths for file in (data_files(path) if path.is_dir() else [path])]
    documents = [file for file in files if kind_of(file) == "json"]
    tables = [file for file in files if file not in documents and read_table(file, [(_CONTEXT,)])]
    if tables and (len(tables), len(documents)) != (1, 1):
        raise InputError(
            f"{tables[0]} holds PersonaMem's questions. Name it and its file of contexts, and no "
            "others: questions_32k.csv,shared_contexts_32k.jsonl"
        )
    return tables and tables + documents


def _records(files: Sequence[Path]) -> Iterator[InputRow]:
    """A record for each context that has questions."""
    table, contexts = files
    asked = grouped(read_rows(table, _CONTEXT, _END, "all_options"), lambda row: row.id(_CONTEXT))
    lacking = dict(asked)
    for line in read_json(contexts):
        for name in filter(asked.__contains__, line.written):
            lacking.pop(name, None)
            messages = line.rows(field_name(name))
            yield InputRow(
                line.place, {_CONTEXT: name, "messages": messages, "questions": asked[name]}
            )
    for name, rows in lacking.items():
        raise rows[0].error(
            f"{contexts} has no context {quoted(name)}. Is it truncated, or of another size?"
        )


def _conversation(record: InputRow, dates: Dates) -> Conversation:
    """A turn's id is its index. A system message holds the persona and opens a session."""
    messages = record.rows("messages")
    sessions: list[list[Turn]] = []
    for index, row in enumerate(messages):
        role, text = role_and_text(row)
        if role == "system" or not sessions:
            sessions.append([])
        # Capitalised, because most messages begin with "User: " or "Assistant: " already.
        turn = Turn(str(index), role.capitalize(), text, "user" if role == "user" else "assistant")
        sessions[-1].append(turn)
    return Conversation(
        record.id(_CONTEXT),
        tuple(ChatSession(f"session-{n}", None, tuple(s)) for n, s in enumerate(sessions, 1)),
        tuple(_question(row, len(messages)) for row in record.rows("questions")),
    )


def _question(row: InputRow, messages: int) -> Question:
    choices = dict(zip(ascii_lowercase, _choices(row), strict=False))
    letter = row.text("correct_answer", required=True).lower().strip("() ")
    if letter not in choices:
        raise row.error(f'"correct_answer" is {quoted(letter)}, which is not an option\'s letter.')
    # Upstream slices a list with it, so a negative one counts from the end.
    end = row.number(_END)
    if not (end and end.is_integer() and -messages < end <= messages):
        raise row.error(
            f'"{_END}" is {quoted(row.text(_END))}, and its context has {messages:,} messages. '
            "Do the two files belong together?"
        )
    return Question(
        row.id("question_id"),
        row.text("user_question_or_message", required=True),
        f"({letter}) {choices[letter]}",
        row.id("question_type"),
        choices=tuple(choices.values()),
        after=str(range(messages)[: int(end)][-1]),
    )


def _choices(row: InputRow) -> list[str]:
    options = read_literal(row, "all_options")
    listed = options if isinstance(options, list) else []
    found = [_LETTERED.fullmatch(row.as_text(option, "all_options")) for option in listed]
    if len(found) < 2 or [each and each[1] for each in found] != [*ascii_lowercase[: len(found)]]:
        raise row.error('"all_options" must be a list of texts that begin (a), (b) and so on.')
    return [each[2] for each in found if each]


PERSONAMEM = Benchmark(
    format="personamem",
    marks=(),
    conversation=_conversation,
    layout=Layout(_find, _records),
    note="PersonaMem v1 (Jiang et al., 2025), MIT licence.",
    roll_ups=(OVERALL, ANSWERABLE_UNSHOWN),
    headline=(OVERALL,),
    protocol="personamem-strict",
    keeps_prompts=True,
    questions_field="questions",
    unused=("*",),
)
