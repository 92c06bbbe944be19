"""Memora (Uddin et al., 2026): a week, a month or a quarter of chats in which facts change.

A persona is a folder, with a file for each chat session and one of questions.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...core.errors import InputError
from ...core.records import ChatSession, Conversation, Question, Turn
from ..io.dates import Dates
from ..io.fields import InputRow, quoted
from ..io.jsonfile import read_object
from .benchmark import ANSWERABLE_UNSHOWN, OVERALL, Benchmark, Layout

_SESSIONS, _QUESTIONS = "conversations/session_*.json", "evaluation_questions_*.json"
# In this order, so that a selection does not depend on that of a file's keys.
_TASKS = ("remembering", "reasoning", "recommending")
_SPEAKERS = {"user_agent": "user", "user": "user", "ai_agent": "assistant"}
# A check's type, and the answer to it that passes.
_PRESENCE, _FORGETTING = ("memory_presence", "yes"), ("forgetting_absence", "no")


def _in(folder: Path) -> list[Path]:
    """Each persona's sessions and then its questions, or nothing if these are not Memora's."""
    personas = {
        each: (sorted(each.glob(_SESSIONS)), list(each.glob(_QUESTIONS)))
        for each in (folder, *sorted(folder.glob("*")))
    }
    if not any(map(all, personas.values())):
        if deeper := min(folder.glob(f"*/*/{_QUESTIONS}"), default=None):
            raise InputError(f"{folder} holds Memora by length. Name one: {deeper.parents[1]}")
        return []
    for each, (sessions, questions) in personas.items():
        if len(questions) != bool(sessions):
            raise InputError(f"{each} must have {_SESSIONS}, and one {_QUESTIONS}.")
    return [file for sessions, questions in personas.values() for file in sessions + questions]


def _records(files: Sequence[Path]) -> Iterator[InputRow]:
    sessions: list[InputRow] = []
    for path in files:
        found = read_object(path, without=("operation_details",))
        if path.match(_QUESTIONS):
            yield InputRow(str(path), {**found.fields, "sessions": sessions})
            sessions = []
        else:
            sessions.append(found)


def _conversation(record: InputRow, dates: Dates) -> Conversation:
    """`share_memory` marks the turns that carry a session's fact. It serves only as evidence."""
    persona, sessions = record.id("persona"), []
    marked: dict[str, list[str]] = {}
    for session in record.rows("sessions"):
        session.require("conversation")
        name = session.id("session_id")
        rows = {f"D{name}:{n}": row for n, row in enumerate(session.rows("conversation"), 1)}
        marked[name] = [turn for turn, row in rows.items() if row.flag("share_memory")]
        turns = tuple(map(_turn, rows, rows.values()))
        sessions.append(ChatSession(f"session-{name}", dates.read(session, "date"), turns))
    tasks = record.row("questions")
    order = dict.fromkeys((*_TASKS, *tasks.fields))
    questions = (_question(persona, t, row, marked, dates) for t in order for row in tasks.rows(t))
    return Conversation(persona, tuple(sessions), tuple(questions))


def _turn(name: str, row: InputRow) -> Turn:
    row.require("message")
    if (speaker := _SPEAKERS.get(row.text("speaker", required=True))) is None:
        raise row.error(f'"speaker" is {quoted(row.text("speaker"))}, not user_agent or ai_agent.')
    return Turn(name, speaker, row.text("message"), "user" if speaker == "user" else "assistant")


def _question(
    persona: str, task: str, row: InputRow, marked: dict[str, list[str]], dates: Dates
) -> Question:
    """It has no reference answer, so its presence checks stand in for one."""
    checks: dict[tuple[str, str], list[str]] = {_PRESENCE: [], _FORGETTING: []}
    for check in (c for each in row.rows("evaluation") for c in each.rows("evaluation_questions")):
        kind = check.text("evaluation_type"), check.text("expected_answer").lower()
        if kind not in checks:
            raise check.error("expected memory_presence with yes, or forgetting_absence with no.")
        checks[kind].append(check.text("evaluation_question", required=True))
    if not checks[_PRESENCE]:
        raise row.error("it has no memory_presence check, so no answer could score.")
    cited = list(_sessions_named(row.rows("memory_evidence")))
    if missing := [name for name in cited if name not in marked]:
        raise row.error(f"its evidence is in session {quoted(missing[0])}. Restore that file.")
    return Question(
        f"{persona}:{row.id('question_id')}",
        row.text("question", required=True),
        " ".join(checks[_PRESENCE]),
        task,
        tuple(turn for name in cited for turn in marked[name]),
        dates.read(row, "question_date"),
        rubric=tuple(checks[_PRESENCE]),
        forgetting_checks=tuple(checks[_FORGETTING]),
    )


def _sessions_named(values: Sequence[object]) -> Iterator[str]:
    """Each kind of question nests its evidence otherwise. A document lists its sessions."""
    for row in values:
        if isinstance(row, InputRow):
            yield from row.texts("session_id", "session_history")
            yield from _sessions_named([item for name in row.fields for item in row.items(name)])


MEMORA = Benchmark(
    format="memora",
    marks=(),
    conversation=_conversation,
    layout=Layout(lambda paths: [file for path in paths for file in _in(path)], _records),
    note="Memora (Uddin et al., 2026), Apache-2.0.",
    roll_ups=(OVERALL, ANSWERABLE_UNSHOWN),
    headline=(OVERALL,),
    protocol="memora",
    keeps_order=True,
    unused=("*",),
)
