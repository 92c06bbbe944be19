"""HaluMem's question answering (Chen et al., 2025). A session's questions follow that session."""

import re

from ...core.records import ChatSession, Conversation, Question, Turn
from ..io.dates import Dates
from ..io.fields import InputRow
from .benchmark import ANSWERABLE_UNSHOWN, OVERALL, Benchmark, role_and_text

_NAME = re.compile(r"Name:\s*([^;\n]{1,80});")


def _conversation(record: InputRow, dates: Dates) -> Conversation:
    """Of the persona only the name is used: the questions call the user by it."""
    name = record.id("uuid")
    named = _NAME.search(record.text("persona_info"))
    user = named[1].strip() if named else "user"
    sessions: list[ChatSession] = []
    questions: list[Question] = []
    last = None
    for number, session in enumerate(record.rows("sessions"), 1):
        session.require("dialogue")
        dialogue = enumerate(session.rows("dialogue"), 1)
        turns = tuple(_turn(f"D{number}:{place}", row, user) for place, row in dialogue)
        sessions.append(ChatSession(f"session-{number}", dates.read(session, "start_time"), turns))
        last = turns[-1].id if turns else last
        for row in [] if session.flag("is_generated_qa_session") else session.rows("questions"):
            if last is None:
                raise row.error("it is asked before anything has been said.")
            questions.append(_question(f"{name}:{len(questions)}", row, last))
    return Conversation(name, tuple(sessions), tuple(questions))


def _turn(name: str, row: InputRow, user: str) -> Turn:
    role, text = role_and_text(row)
    return Turn(name, user, text) if role == "user" else Turn(name, role, text, "assistant")


def _question(name: str, row: InputRow, after: str) -> Question:
    """Its evidence is not turns but memory points, which the judge is shown."""
    category = row.id("question_type")
    return Question(
        name,
        row.text("question", required=True),
        row.text("answer", required=True),
        category,
        unanswerable=category == "Memory Boundary",
        rubric=tuple(point.text("memory_content") for point in row.rows("evidence")),
        after=after,
    )


HALUMEM = Benchmark(
    format="halumem",
    marks=("persona_info", "sessions"),
    conversation=_conversation,
    note="HaluMem (Chen et al., 2025), CC BY-NC-ND 4.0. Question answering only.",
    roll_ups=(OVERALL, ANSWERABLE_UNSHOWN),
    headline=(OVERALL,),
    protocol="halumem",
    keeps_order=True,
    unused=("*",),
)
