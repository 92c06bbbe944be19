"""What a record of a log says, whatever its shape, and where in a record to look for it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from ..datasets.own import names as own_names
from ..io.fields import Row, field_name
from ..io.jsonfile import embedded_json

USER_ID = (
    *("user_id", "userid", "end_user_id", "customer_id", "account_id", "user_uuid", "distinct_id"),
    *("safety_identifier", "user", "username", "user_name", "user_email", "customer", "account"),
)
SESSION = (*own_names.SESSION, *own_names.CONVERSATION)
MESSAGES = ("messages", "chat_messages", "turns", "conversation", "conversations")
# The two sides of one exchange.
INPUT = ("input", "request", "prompt", "user_message", "user_input", "query")
OUTPUT = ("output", "response", "completion", "assistant_message", "assistant_response", "reply")
# The objects in which a record may keep its user and its session.
_HOLDERS = ("metadata", "request", "body", "input")
# What exports write for a missing id. Taken as one, it would make one user of many people.
_NOBODY = ("null", "none", "nan", "n/a", "undefined", "unknown", "anonymous", "guest")


class Message(NamedTuple):
    speaker: str
    text: str
    from_assistant: bool
    date: datetime | None = None


class Chat(NamedTuple):
    """The messages of one record. What the record does not name is blank.

    A `chat` or a `trace` may repeat earlier messages; `turns` never do. `id` names the trace or
    the single message. An `inner` trace is a model's call within the trace `id`.
    """

    kind: Literal["chat", "trace", "turns"]
    user: str
    session: str
    date: datetime | None
    messages: list[Message]
    id: str = ""
    inner: bool = False


@dataclass(frozen=True)
class Fields:
    """The fields that the operator has named, each as a path such as `metadata.customer`."""

    user: str | None = None
    session: str | None = None
    date: str | None = None
    speaker: str | None = None
    text: str | None = None


def decoded(value: object, place: str) -> object:
    """Exports keep objects as JSON text, and some encode that text once more."""
    for _ in range(2):
        value = embedded_json(value, place) if isinstance(value, str) else value
    return value


def inner(row: Row, name: str) -> Row | None:
    """The object in a field, if it holds one."""
    if name not in row.fields:
        return None
    value = decoded(row.fields[name], f"{row.place}, {name}")
    return value if isinstance(value, Row) else None


def filled(row: Row, names: Iterable[str]) -> str | None:
    """The first of the fields that holds something."""
    return next((name for name in names if name in row.fields and not row.is_blank(name)), None)


def locate(row: Row, path: str) -> tuple[Row, str] | None:
    """The object and the field at the end of a path. A table's column may be named as the path."""
    if (whole := field_name(path)) in row.fields:
        return row, whole
    first, _, rest = path.partition(".")
    holder = inner(row, field_name(first)) if rest else None
    return locate(holder, rest) if holder else None


def id_at(row: Row, path: str) -> str:
    return _id(*found) if (found := locate(row, path)) else ""


def id_in(row: Row, names: tuple[str, ...], depth: int = 2) -> str:
    """The id under one of the names, in the record or else in its metadata or request."""
    for name in names:
        if name in row.fields and (found := _id(row, name)):
            return found
    for name in _HOLDERS if depth else ():
        if (holder := inner(row, name)) and (found := id_in(holder, names, depth - 1)):
            return found
    return ""


def _id(row: Row, name: str) -> str:
    value = row.get(name)
    if isinstance(value, Row):
        return id_in(value, ("id", "uuid", "email", "name"), depth=0)
    text = "" if isinstance(value, list) else row.id(name, default="")
    # A column of numbers with a gap in it is often exported as 12.0.
    return "" if text.lower() in _NOBODY else re.sub(r"^(\d+)\.0$", r"\1", text)
