"""Where a dataset is read differently than it was for a trial that began in format 1."""

from collections.abc import Iterable, Iterator

from ...core.records import Conversation
from ..io.cells import Formatted
from ..io.dates import DATE, Dates
from ..io.fields import Row, quoted
from ..io.ignored import fields_read, rows_read
from .dataset import Dataset
from .own.benchmark import OWN

_DATE = ("date", "timestamp", "datetime", "date_time", "session_date", "question_date")
_NAMES = (
    *("id", "conversation_id", "conversation", "session_id", "session", "sessions", "note"),
    *("turns", "turn_id", "speaker", "role", "text", "content", "message", "questions"),
    *("question_id", "question", "answer", "reference", "category", "evidence", "evidence_ids"),
)


def changes(
    dataset: Dataset, record: Row, conversation: Conversation, whole: bool
) -> Iterator[str]:
    """What has changed in the history of a record that was just read, or in the `whole` of it."""
    if dataset.prompts:
        yield "system prompts are now left out"
    if dataset.format != OWN.format:
        return
    sessions = record.rows("sessions")
    if _dates_changed(sessions, conversation, dataset.dates):
        yield f"{quoted(conversation.id)} now has dates that were ignored"
    yield from _changed_fields(rows_read(sessions), (*_NAMES, *DATE))
    if whole:
        yield from _changed_fields(rows_read(record.rows("questions")), (*_NAMES, *_DATE))


def speakers_then(dataset: Dataset, conversation: Conversation) -> list[str]:
    """The speakers in the order that gave them their roles."""
    has_roles = dataset.format != OWN.format
    assists = {
        turn.speaker: (has_roles and turn.role == "assistant")
        or turn.speaker.lower() == "assistant"
        for session in conversation.sessions
        for turn in session.turns
    }
    return sorted(assists, key=assists.__getitem__)


def _dates_changed(sessions: list[Row], conversation: Conversation, dates: Dates) -> bool:
    spoken = [session for session in sessions if _has_text(session)]
    then = sorted(str(dates.read(session, *_DATE)) for session in spoken)
    return then != sorted(str(session.date) for session in conversation.sessions)


def _has_text(session: Row) -> bool:
    return any(turn.text("text", "content", "message") for turn in session.rows("turns"))


def _changed_fields(rows: Iterable[Row], known: tuple[str, ...]) -> Iterator[str]:
    for row in rows:
        for name in fields_read(row):
            value, written = row.fields[name], quoted(row.as_written(name))
            if name not in known and not row.is_blank(name):
                yield f"{written} is now read"
            elif isinstance(value, list) and name in ("answer", "reference"):
                yield f"{written} is now read as a list"
            elif isinstance(value, Formatted) and name not in DATE and _shows_other(row, value):
                yield f"{written} is now read as its cell shows it"


def _shows_other(row: Row, cell: Formatted) -> bool:
    value = cell.value
    if isinstance(value, int | float) and cell.shown.endswith("%"):
        return cell.shown != f"{value * 100:.15g}%"
    return cell.shown != row.as_text(value, "")
