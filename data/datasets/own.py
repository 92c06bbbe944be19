"""memtrial's own format, for the user's conversations and the demo."""

import re
import unicodedata
from collections.abc import Container

from ...core.records import ChatSession, Conversation, Question, Turn
from ..io.dates import Dates
from ..io.fields import Row, field_name, quoted
from .benchmark import ANSWERABLE, OVERALL, Benchmark
from .locomo import CATEGORIES

CONVERSATION = ("conversation_id", "conversation")
SESSION = ("session_id", "session")
DATE = ("date", "timestamp", "datetime", "date_time", "session_date", "question_date")
SPEAKER = ("speaker", "role")
TEXT = ("text", "content", "message")
ANSWER = ("answer", "reference")
ROLL_UPS = (OVERALL.name, ANSWERABLE.name)


def _conversation(record: Row, dates: Dates) -> Conversation:
    name = record.id("id", *CONVERSATION)
    record.require("questions")
    sessions = []
    turn_places: dict[str, str] = {}
    session_places: dict[str, str] = {}
    for number, session in enumerate(record.rows("sessions"), 1):
        session.require("turns")
        session_id = session.id("id", *SESSION, default=f"session-{number}")
        session.claim("session", session_id, session_places)
        turns = []
        for position, row in enumerate(session.rows("turns"), 1):
            row.require(*TEXT)
            turn_id = row.id("turn_id", "id", default=f"D{number}:{position}")
            row.claim("turn", turn_id, turn_places)
            turns.append(Turn(turn_id, row.text(*SPEAKER, required=True), row.text(*TEXT)))
        sessions.append(ChatSession(session_id, dates.read(session, *DATE), tuple(turns)))
    spoken = {turn.id for session in sessions for turn in session.turns if turn.text}
    questions = tuple(
        _question(row, f"{name}:{number}", spoken, dates)
        for number, row in enumerate(record.rows("questions"))
    )
    return Conversation(name, tuple(sessions), questions)


def _question(row: Row, default_id: str, turns: Container[str], dates: Dates) -> Question:
    name = row.id("question_id", "id", default=default_id)
    text = row.text("question", required=True)
    category = row.id("category", default="general")
    if field_name(category) in (*CATEGORIES.values(), *ROLL_UPS):
        category = field_name(category)
    if category in ROLL_UPS:
        raise row.error(f'"{category}" names a roll-up of categories. Rename the category.')
    answer = row.text(*ANSWER)
    if not answer and category != "adversarial":
        raise row.error(
            f"question {quoted(name)} has no answer. Give one, or the category adversarial "
            "if the conversation does not answer it."
        )
    evidence = []
    for cited in filter(None, row.texts("evidence", "evidence_ids")):
        for turn in _split(unicodedata.normalize("NFC", cited), turns):
            if turn not in turns:
                raise row.error(
                    f"question {quoted(name)} has the evidence {quoted(turn)}, "
                    "but its conversation has no such turn, or an empty one."
                )
            evidence.append(turn)
    date = dates.read(row, *DATE)
    return Question(name, text, answer, category, tuple(evidence), date, category == "adversarial")


def _split(cited: str, turns: Container[str]) -> list[str]:
    """The ids in a cell such as `t1; t2` or `["t1", "t2"]`. An id may itself hold a separator."""
    if cited in turns:
        return [cited]
    parts = [part.strip(" \t\"'") for part in re.split(r"[;,|\n]", cited.strip("[]"))]
    return [turn for part in parts for turn in ([part] if part in turns else part.split())]


OWN = Benchmark("memtrial", ("sessions", "questions"), _conversation, questions_field="questions")
