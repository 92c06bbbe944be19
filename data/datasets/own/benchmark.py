"""memtrial's own format, for the user's conversations and the demo."""

import re
import unicodedata
from collections.abc import Container, Iterator
from datetime import date, datetime

from ....core.records import ChatSession, Conversation, Question, Turn
from ...io.dates import Dates
from ...io.fields import Row, field_name, quoted
from ...speakers import ASSISTANT, PROMPT, USER
from ..benchmark import ANSWERABLE, OVERALL, Benchmark
from ..locomo import CATEGORIES
from . import names as names

ROLL_UPS = (OVERALL.name, ANSWERABLE.name)


def _conversation(record: Row, dates: Dates) -> Conversation:
    name = record.id("id", *names.CONVERSATION)
    record.require("questions")
    sessions: list[ChatSession] = []
    turn_places: dict[str, str] = {}
    session_places: dict[str, str] = {}
    for number, session in enumerate(record.rows("sessions"), 1):
        session.require(*names.TURNS)
        session_id = session.id("id", *names.SESSION, default=f"session-{number}")
        turns = []
        for position, row in enumerate(session.rows(*names.TURNS), 1):
            turn = _turn(row, f"D{number}:{position}")
            row.claim("turn", turn.id, turn_places)
            turns.append((dates.of(row), turn))
        for part in _by_day(session_id, dates.of(session), turns):
            session.claim("session", part.id, session_places)
            sessions.append(part)
    spoken = {turn.id for session in sessions for turn in session.turns if turn.text}
    questions = tuple(
        _question(row, f"{name}:{number}", spoken, dates)
        for number, row in enumerate(record.rows("questions"))
    )
    return Conversation(name, tuple(sessions), questions)


def _turn(row: Row, default_id: str) -> Turn:
    row.require(*names.TEXT)
    turn_id = row.id(*names.TURN_ID, default=default_id)
    speaker = row.text(*names.SPEAKER, required=True)
    # A short row without text may be the second line of a message, which must not be dropped.
    text = row.text(*names.TEXT, required=row.short)
    role = str(row.fields.get("role")).strip().lower()
    if role in (*USER, *ASSISTANT, *PROMPT):
        written = row.text("role")
        speaker = written if role in PROMPT else speaker
    return Turn(turn_id, speaker, text, "assistant" if role in ASSISTANT else "user")


def _by_day(
    name: str, start: datetime | None, turns: list[tuple[datetime | None, Turn]]
) -> Iterator[ChatSession]:
    """A session for each day of its turns. A turn without a date continues the one before it."""
    day = start.date() if start else None
    starts = {day: start}
    parts: dict[date | None, list[Turn]] = {}
    for when, turn in turns:
        day = when.date() if when else day
        starts.setdefault(day, when)
        parts.setdefault(day, []).append(turn)
    for number, (day, part) in enumerate(parts.items(), 1):
        yield ChatSession(name if number == 1 else f"{name}#{number}", starts[day], tuple(part))


def _question(row: Row, default_id: str, turns: Container[str], dates: Dates) -> Question:
    name = row.id(*names.QUESTION_ID, default=default_id)
    text = row.text("question", required=True)
    category = row.id(*names.CATEGORY, default="general")
    if field_name(category) in (*CATEGORIES.values(), *ROLL_UPS):
        category = field_name(category)
    if category in ROLL_UPS:
        raise row.error(f'"{category}" names a roll-up of categories. Rename the category.')
    accepted = filter(None, (*row.answers(*names.ANSWER), *row.answers(*names.ANSWERS)))
    answer, *alternatives = dict.fromkeys(accepted) or [""]
    if not answer and category != "adversarial":
        raise row.error(
            f"question {quoted(name)} has no answer. Give one, or the category adversarial "
            "if the conversation does not answer it."
        )
    evidence = []
    for cited in filter(None, row.texts(*names.EVIDENCE)):
        for turn in _split(unicodedata.normalize("NFC", cited), turns):
            if turn not in turns:
                raise row.error(
                    f"question {quoted(name)} has the evidence {quoted(turn)}, "
                    "but its conversation has no such turn, or an empty one."
                )
            evidence.append(turn)
    if (after := row.id(*names.AFTER, default="")) and after not in turns:
        raise row.error(
            f"question {quoted(name)} is asked after {quoted(after)}, "
            "but its conversation has no such turn, or an empty one."
        )
    return Question(
        name,
        text,
        answer,
        category,
        tuple(evidence),
        dates.of(row),
        unanswerable=category == "adversarial",
        alternatives=tuple(alternatives),
        after=after or None,
    )


def _split(cited: str, turns: Container[str]) -> list[str]:
    """The ids in a cell such as `t1; t2` or `["t1", "t2"]`. An id may itself hold a separator."""
    if cited in turns:
        return [cited]
    parts = [part.strip(" \t\"'") for part in re.split(r"[;,|\n]", cited.strip("[]"))]
    return [turn for part in parts for turn in ([part] if part in turns else part.split())]


OWN = Benchmark(
    format="memtrial",
    marks=("sessions", "questions"),
    conversation=_conversation,
    questions_field="questions",
    unused=("note", names.EVIDENCE_TEXT),
)
