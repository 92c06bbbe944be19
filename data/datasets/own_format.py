"""memtrial's own format, as JSON or as two tables: the user's conversations, and the demo."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

from ...core.errors import InputError
from ...core.records import AnswerType, ChatSession, Conversation, Question, Turn
from ...core.remedy import Option
from ..io.dates import Dates, by_day
from ..io.fields import InputRow, field_name, quoted
from ..io.files import data_files, describe, kind_of, read_table
from ..io.jsonfile import embedded_json
from .benchmark import ANSWERABLE, ASSISTANT, OVERALL, PROMPT, USER, Benchmark
from .locomo import CATEGORIES, LOCOMO

# The names that each field goes by. Of several, the first is read.
CONVERSATION = (
    *("conversation_id", "conversation", "conv_id", "chat_id", "chat", "thread_id", "thread"),
    *("dialogue_id", "dialog_id"),
)
SESSION = ("session_id", "session", "session_number", "session_no")
TURNS = ("turns", "messages")
TURN_ID = ("turn_id", "id", "message_id", "msg_id", "utterance_id")
SPEAKER = ("speaker", "role", "sender", "author", "from", "speaker_name", "sender_name")
TEXT = ("text", "content", "message", "body", "utterance", "message_text")
QUESTION_ID = ("question_id", "id", "qid")
CATEGORY = ("category", "question_type", "question_category")
EVIDENCE = ("evidence", "evidence_ids", "evidence_id", "evidence_turns", "evidence_turn_ids")
GOLD = ("gold_answer", "golden_answer", "expected_answer", "reference_answer", "ground_truth")
ANSWERS = ("answers", "references", "accepted_answers", "alternatives")
ANSWER = ("answer", "reference", *GOLD, *ANSWERS)
AFTER = ("after", "after_turn", "after_turn_id")
# Columns of the table of questions: the dataset's note, and the evidence for a person to read.
DATASET_NOTE = "dataset_note"
EVIDENCE_TEXT = "evidence_text"
# With 1, 2 and so on, columns of the table of turns that hold what does not fit a workbook's cell.
TEXT_CONTINUED = "text_continued_"

ROLL_UPS = (OVERALL.name, ANSWERABLE.name)
TABLES = {"turns": (SPEAKER, TEXT), "questions": (("question",), ANSWER)}
# How the note of a generated dataset begins, and where its credits do.
_GENERATED = "Questions and answers are model-written and model-labelled"
_CREDITS = " Histories: "
SYNTHESIZED_NOTE = "A diagnostic, not a leaderboard: its text is made from model-written templates."


def _conversation(record: InputRow, dates: Dates) -> Conversation:
    name = record.id("id", *CONVERSATION)
    record.require("questions")
    sessions: list[ChatSession] = []
    turn_places: dict[str, str] = {}
    session_places: dict[str, str] = {}
    for number, session in enumerate(record.rows("sessions"), 1):
        session.require(*TURNS)
        session_id = session.id("id", *SESSION, default=f"session-{number}")
        turns = []
        for position, row in enumerate(session.rows(*TURNS), 1):
            turn = _turn(row, f"D{number}:{position}")
            row.claim("turn", turn.id, turn_places)
            turns.append((turn, session_id, _person(turn), dates.of(row, session, record)))
        for id, start, own in by_day(turns, dates.of(session, record)):
            session.claim("session", id, session_places)
            sessions.append(ChatSession(id, start, tuple(own)))
    spoken = {turn.id for session in sessions for turn in session.turns if turn.text}
    questions = tuple(
        _question(row, f"{name}:{number}", spoken, dates.of(row, record))
        for number, row in enumerate(record.rows("questions"))
    )
    length = int(record.number("history_length") or 0) or None
    person = record.id("person") if length else None
    return Conversation(name, tuple(sessions), questions, person, length)


def _turn(row: InputRow, default_id: str) -> Turn:
    row.require(*TEXT)
    turn_id = row.id(*TURN_ID, default=default_id)
    speaker = plain_role(row.text(*SPEAKER, required=True))
    text = row.text(*TEXT)
    role = plain_role(str(row.fields.get("role"))).lower()
    if role in (*USER, *ASSISTANT, *PROMPT):
        written = plain_role(row.text("role"))
        speaker = written if role in PROMPT else speaker
    return Turn(turn_id, speaker, text, "assistant" if role in ASSISTANT else "user")


def plain_role(speaker: str) -> str:
    """A role such as `User:` without the marks around it. Any other name stays as it is."""
    bare = unicodedata.normalize("NFKC", speaker).strip(" .:*<>[]")
    return bare if bare.lower() in (*USER, *ASSISTANT, *PROMPT) else speaker


def _person(turn: Turn) -> str:
    """The speaker's name, unless that is the assistant."""
    return "" if turn.role == "assistant" or turn.speaker.lower() in ASSISTANT else turn.speaker


def _question(
    row: InputRow, default_id: str, turns: Container[str], when: datetime | None
) -> Question:
    name = row.id(*QUESTION_ID, default=default_id)
    text = row.text("question", required=True)
    category = row.id(*CATEGORY, default="general")
    if field_name(category) in (*CATEGORIES.values(), *ROLL_UPS):
        category = field_name(category)
    if category in ROLL_UPS:
        raise row.error(f'"{category}" names a roll-up of categories. Rename the category.')
    accepted = filter(None, (*row.answers(*ANSWER), *row.answers(*ANSWERS)))
    answer, *alternatives = dict.fromkeys(accepted) or [""]
    if not answer and category != "adversarial":
        raise row.error(
            f"question {quoted(name)} has no answer. Give one, or the category adversarial "
            "if the conversation does not answer it."
        )
    evidence, superseded, forgotten = (
        _cited(row, turns, *field) for field in (EVIDENCE, ["superseded"], ["forgotten"])
    )
    if both := sorted({*superseded, *forgotten} & {*evidence}):
        raise row.error(f"the turn {quoted(both[0])} is both its evidence and outdated.")
    kind: Any = row.text("graded_as").lower() or None
    if kind and kind not in get_args(AnswerType):
        raise row.error(f'"graded_as" is one of {", ".join(get_args(AnswerType))}.')
    return Question(
        name,
        text,
        answer,
        category,
        evidence,
        when,
        unanswerable=category == "adversarial" or kind == "abstention",
        alternatives=tuple(alternatives),
        after=row.id(*AFTER, default="") or None,
        superseded=superseded,
        forgotten=forgotten,
        outdated_values=tuple(filter(None, row.texts("outdated_values"))),
        graded_as=kind,
    )


def _cited(row: InputRow, turns: Container[str], *field: str) -> tuple[str, ...]:
    """The ids of the turns that a field of a question names."""
    cells = (unicodedata.normalize("NFC", cell) for cell in row.texts(*field) if cell)
    cited = tuple(turn for cell in cells for turn in _split(cell, turns))
    if unknown := [turn for turn in cited if turn not in turns]:
        raise row.error(f"the {field[0]} {quoted(unknown[0])} names no turn, or an empty one.")
    return cited


def _split(cited: str, turns: Container[str]) -> list[str]:
    """The ids in a cell such as `t1; t2` or `["t1", "t2"]`. An id may itself hold a separator."""
    if cited in turns:
        return [cited]
    parts = [part.strip(" \t\"'") for part in re.split(r"[;,|\n]", cited.strip("[]"))]
    return [turn for part in parts for turn in ([part] if part in turns else part.split())]


def with_sibling(paths: Sequence[Path]) -> list[Path]:
    """The files of both tables, turns first. A table that was not named is sought beside them."""
    held = {path: _tables_in(path) for path in paths}
    if other := next((path for path in paths if not held[path]), None):
        wanted = " or ".join(f"{describe(each)} ({table})" for table, each in TABLES.items())
        raise InputError(f"{other}: not a dataset. It is not JSON, and no header row has {wanted}.")
    for table in TABLES:
        if not any(table in tables for tables in held.values()):
            held[_sibling(paths[0], table)] = [table]
    return sorted(held, key=lambda path: "turns" not in held[path])


def read_conversations(paths: Sequence[Path]) -> list[InputRow]:
    """The tables, nested as the JSON format nests them."""
    turns, questions = (
        [row for path in paths for row in read_table(path, columns) or ()]
        for columns in TABLES.values()
    )
    dates = Dates(lambda: [*turns, *questions])
    spoken: dict[str, list[InputRow]] = {}
    for row in turns:
        name = row.id(*CONVERSATION, default=None if row.has(*CONVERSATION) else "conversation")
        join_continued_text(row)
        spoken.setdefault(name, []).append(row)
    asked: dict[str, list[InputRow]] = {name: [] for name in spoken}
    for row in questions:
        only = next(iter(spoken)) if len(spoken) == 1 else None
        if (name := row.id(*CONVERSATION, default=only)) not in asked:
            raise row.error(f"the table of turns has no conversation {quoted(name)}.")
        row.fields |= {each: _answers(row.fields[each], each) for each in ANSWER if row.has(each)}
        asked[name].append(row)
    note = " ".join(dict.fromkeys(filter(None, [row.text(DATASET_NOTE) for row in questions])))
    sessions = {name: _sessions(rows, dates) for name, rows in spoken.items()}
    return [
        InputRow(own[0].place, {"id": id, "note": note, "sessions": own, "questions": asked[id]})
        for id, own in sessions.items()
    ]


def join_continued_text(turn: InputRow) -> None:
    """Put a text together that was too long for one cell."""
    number, column = 1, turn.name_of(*TEXT) or TEXT[0]
    while turn.has(name := f"{TEXT_CONTINUED}{number}"):
        if isinstance(rest := turn.get(name), str):
            turn.fields[column] = f"{turn.get(column) or ''}{rest}"
        number += 1


def _answers(cell: object, column: str) -> object:
    """The list in a cell such as `["a", "b"]` or, in a column for several answers, `a | b`."""
    if not isinstance(cell, str):
        return cell
    listed = embedded_json(cell, column)
    if isinstance(listed, list) and listed and all(isinstance(each, str) for each in listed):
        return listed
    return re.split(r"[|\n]", cell) if column in ANSWERS else cell


def _sessions(rows: Sequence[InputRow], dates: Dates) -> list[InputRow]:
    """A blank session id continues the one above."""
    turns, name = [], ""
    for row in rows:
        name = row.id(*SESSION, default=name)
        turns.append((row, name, _person(_turn(row, "")), dates.of(row)))
    return [InputRow(own[0].place, {"id": id, "turns": own}) for id, _, own in by_day(turns)]


def _tables_in(path: Path) -> list[str]:
    return [table for table, columns in TABLES.items() if read_table(path, columns) is not None]


def _sibling(path: Path, table: str) -> Path:
    found = []
    for other in data_files(path.parent):
        with suppress(InputError):
            if kind_of(other) != "json" and table in _tables_in(other):
                found.append(other)
    twin = re.sub("turns|questions", table, path.name.lower())
    found = [other for other in found if other.name.lower() == twin] or found
    if len(found) != 1:
        raise InputError(
            f"{path}: found {len(found) or 'no'} tables of {table} beside it, with "
            f"{describe(TABLES[table])}. Name both: ",
            Option("--dataset"),
            " turns.csv,questions.csv",
            " (memtrial generate writes questions for a chat log)" if table == "questions" else "",
        )
    return found[0]


def generated_note(writer: str, checker: str, notes: Iterable[str]) -> str:
    """The note that says who wrote a dataset, with the credits from its sources' `notes`."""
    credits = (note.partition(_CREDITS)[2] if generated_label(note) else note for note in notes)
    kept = " ".join(filter(None, credits))
    own = f"{_GENERATED}: written by {writer} and checked by {checker}."
    return own + _CREDITS + kept if kept else own


def generated_label(note: str) -> str | None:
    """What a report must say about the dataset with this note, if it was generated."""
    is_generated = note.startswith((_GENERATED, SYNTHESIZED_NOTE))
    return note.partition(_CREDITS)[0].removesuffix(".") if is_generated else None


OWN = Benchmark(
    format="memtrial",
    marks=("sessions", "questions"),
    conversation=_conversation,
    questions_field="questions",
    unused=("note", EVIDENCE_TEXT),
)
SYNTHESIZED = replace(
    OWN, marks=(*OWN.marks, "synthesis_seed"), protocol="typed", unused=("note", "synthesis_seed")
)
# The demo has LoCoMo's categories, and its rules for them.
DEMO = replace(OWN, marks=(), for_formulas=LOCOMO.for_formulas)
