"""What people said in a log's record, without the prompts, tools and reasoning around it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import chain
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, field_validator

from ...core.errors import InputError
from ...core.remedy import Option
from ...core.spec import Checked, Count
from ..datasets.benchmark import ASSISTANT, PROMPT, USER
from ..datasets.own_format import SPEAKER, TEXT, plain_role
from ..io.dates import DATE, Dates, in_zone, zone_named, zone_of
from ..io.fields import InputRow, field_name, quoted
from ..io.jsonfile import embedded_json

MESSAGES = ("messages", "chat_messages", "turns", "conversation", "conversations", "contents")
# The two sides of one exchange.
INPUT = ("input", "request", "prompt", "user_message", "user_input", "query")
OUTPUT = ("output", "response", "completion", "assistant_message", "assistant_response", "reply")
# The objects in which a record may keep its user and its session.
_HOLDERS = ("metadata", "request", "body", "input")
# What exports write for a missing id. Taken as one, it would make one user of many people.
_NOBODY = ("null", "none", "nan", "n/a", "undefined", "unknown", "anonymous", "guest")
# What is left out, as the summary of a log counts it.
PROMPTS = "system prompts"
TOOLS = "tool calls and results"
REASONING = "pieces of reasoning"
MEDIA = "images, sounds and files"
EMPTY = "empty messages"
_TEXT_TYPES = ("text", "input_text", "output_text")
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")
_TOOL_ROLES = ("tool", "function", "ipython")
_UNSPOKEN_TYPES = {
    TOOLS: re.compile(r"tool|function|_call|mcp_|execution|tether|code$"),
    REASONING: re.compile(r"thinking|thought|reasoning"),
}
# Where a request or a reply that is an object keeps what was said.
_ALTERNATIVES = ("choices", "candidates")
_ANSWER = ("answer", "output_text")
_WITHIN = {
    "user": (*MESSAGES, *INPUT, "question", "new_message", *TEXT, "parts", "kwargs", "args"),
    "assistant": (*MESSAGES, *_ALTERNATIVES, *OUTPUT, *_ANSWER, *TEXT, "parts", "result"),
}
# Gemini's parts and Vercel's tool calls have no type, and are known by a field.
_TYPE_FIELDS = ("thought", "function_call", "function_response", "executable_code", "tool_name")


class ChatMessage(NamedTuple):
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
    messages: list[ChatMessage]
    id: str = ""
    inner: bool = False


class LogOptions(Checked):
    """How a log is read, and which users' latest `max_history` tokens are taken from it.

    A field is a path such as `metadata.customer`. `timezone` is for times in UTC or in no zone.
    """

    users: Count = 100
    seed: int = 0
    min_sessions: Count = 1
    # More would not fit a record of the dataset.
    max_history: Annotated[Count, Field(le=2_000_000)] = 1_000_000
    one_user: bool = False
    user_field: str | None = None
    session_field: str | None = None
    date_field: str | None = None
    speaker_field: str | None = None
    text_field: str | None = None
    timezone: str | None = None

    @field_validator("timezone")
    @classmethod
    def _names_a_zone(cls, name: str | None) -> str | None:
        if name and not zone_named(name):
            raise ValueError(f'"{name}" is not a time zone such as Europe/Paris or +02:00')
        return name


def decoded(value: object, place: str) -> object:
    """Exports keep objects as JSON text, and some encode that text once more."""
    for _ in range(2):
        value = embedded_json(value, place) if isinstance(value, str) else value
    return value


def inner(row: InputRow, name: str) -> InputRow | None:
    """The object in a field, if it holds one."""
    value = name in row.fields and decoded(row.fields[name], f"{row.place}, {name}")
    return value if isinstance(value, InputRow) else None


def locate(row: InputRow, path: str | None, *usual: str) -> tuple[InputRow, str] | None:
    """The object and the field at the end of the operator's path, or else a usual field.

    A table's column may be named as the whole path.
    """
    if not path:
        return (row, name) if (name := row.filled(*usual) or row.name_of(*usual)) else None
    if (whole := field_name(path)) in row.fields:
        return row, whole
    first, _, rest = path.partition(".")
    holder = inner(row, field_name(first)) if rest else None
    return locate(holder, rest) if holder else None


def id_in(row: InputRow, names: Sequence[str], path: str | None = None, depth: int = 2) -> str:
    """The id at the path, or else under one of the names: in the record, its metadata and so on."""
    if path:
        return _id(*at) if (at := locate(row, path)) else ""
    own = (_id(row, name) for name in names if name in row.fields)
    holders = (inner(row, name) for name in (_HOLDERS if depth else ()))
    deeper = (id_in(holder, names, depth=depth - 1) for holder in holders if holder)
    return next(filter(None, chain(own, deeper)), "")


def _id(row: InputRow, name: str) -> str:
    value = row.get(name)
    if isinstance(value, InputRow):
        return id_in(value, ("id", "uuid", "email", "name"), depth=0)
    text = "" if isinstance(value, list) else row.id(name, default="")
    # A column of numbers with a gap in it is often exported as 12.0.
    return "" if text.lower() in _NOBODY else re.sub(r"^(\d+)\.0$", r"\1", text)


@dataclass
class MessageReader:
    """Reads the messages of one file. What it leaves out is counted in `left_out`.

    `zone` is the time zone that the record at hand names.
    """

    options: LogOptions
    dates: Dates
    left_out: Counter[str]
    zone: tzinfo | None = None

    def date(self, row: InputRow) -> datetime | None:
        # Langfuse's `start_time` is in UTC without saying so. Its `created_at` is the row's own.
        is_langfuse = row.has("trace_id") and row.filled("start_time")
        path = self.options.date_field
        if not (found := locate(row, path, *(["start_time"] if is_langfuse else DATE))):
            return None
        holder, name = found
        # A row of this one field, so that a message about the date names it.
        alone = InputRow(f"{holder.place}, {name}", {name: holder.get(name)})
        when = self.dates.read(alone, name) if path else self.dates.of(alone)
        if when and not when.tzinfo and (is_langfuse or "utc" in name.split("_")):
            when = when.replace(tzinfo=UTC)
        named = self.options.timezone
        default = zone_named(named) if named and not (when and when.utcoffset()) else None
        return in_zone(when, zone_of(row) or self.zone or default)

    def speaker_field(self, row: InputRow) -> tuple[InputRow, str] | None:
        """None if the row is no message."""
        typed = ["type"] if _type(row) in _LANGCHAIN_TYPES else []
        return locate(row, self.options.speaker_field, *SPEAKER, *typed)

    def messages(self, rows: list[InputRow], keep_prompts: bool = False) -> list[ChatMessage]:
        """With `keep_prompts`, the whole conversation will show what the name "system" means."""
        return [each for row in rows if (each := self._message(row, keep_prompts))]

    def _message(self, outer: InputRow, keep_prompts: bool) -> ChatMessage | None:
        row = _unwrapped(outer)
        if not self.speaker_field(row) and self._is_unspoken(row):
            return None
        speaker = plain_role(self._speaker(row))
        role = plain_role(str(row.fields.get("role") or speaker).strip()).lower()
        if role in _TOOL_ROLES or (role in PROMPT and not keep_prompts):
            self.left_out[PROMPTS if role in PROMPT else TOOLS] += 1
            return None
        before = self.left_out.total()
        if calls := row.filled("tool_calls", "function_call"):
            self.left_out[TOOLS] += len(row.items(calls))
        if not (text := self._text(row, required=not calls)):
            self.left_out[EMPTY] += self.left_out.total() == before
            return None
        if role in PROMPT or speaker.lower() in (*USER, *ASSISTANT):
            speaker = role if role in PROMPT else "user" if speaker.lower() in USER else "assistant"
        return ChatMessage(speaker, text, role in ASSISTANT, self.date(outer))

    def said(self, row: InputRow, name: str, written: object, speaker: str) -> list[ChatMessage]:
        """The messages in one side of an exchange: text, messages, or an object around them."""
        value = decoded(written, f"{row.place}, {name}")
        if isinstance(value, InputRow):
            return self._said_in(value, speaker)
        if isinstance(value, list) and not any(map(_is_text_part, value)):
            # Of several replies one was shown, and a function's further arguments are settings.
            items = value[:1] if name in ("args", *_ALTERNATIVES) else value
            return [m for item in items for m in self.said(row, f"{name} item", item, speaker)]
        text = self._parts(row, value) if isinstance(value, list) else row.as_text(value, name)
        return [ChatMessage(speaker, text, speaker == "assistant")] if text else []

    def _said_in(self, row: InputRow, speaker: str) -> list[ChatMessage]:
        if self.speaker_field(_unwrapped(row)):
            return self.messages([row])
        if self._is_unspoken(row):
            return []
        if found := locate(row, self.options.text_field):
            return self.said(*found, found[0].get(found[1]), speaker)
        for name in filter(row.filled, _WITHIN[speaker]):
            if messages := self.said(row, name, row.get(name), speaker):
                self.left_out[PROMPTS] += bool(row.filled("system", "instructions"))
                return messages
        return []

    def _parts(self, row: InputRow, parts: list[object]) -> str:
        """The text among a message's content parts."""
        texts = []
        for part in (each for each in parts if not self._is_unspoken(each)):
            is_text = _is_text_part(part)
            if not isinstance(part, InputRow):
                texts.append(row.as_text(part, "content"))
            elif name := part.filled("text", "refusal", "transcript", *["content"] * is_text):
                # OpenAI's threads write a text as {"text": {"value": ...}}.
                held = part.get(name)
                texts.append(held.text("value") if isinstance(held, InputRow) else part.text(name))
            else:
                self.left_out[MEDIA] += not is_text
        return "\n".join(filter(None, texts))

    def _is_unspoken(self, item: object) -> bool:
        """Whether its type is that of a tool call or of reasoning. If so, it is counted."""
        for what, pattern in _UNSPOKEN_TYPES.items():
            if pattern.search(_type(item)):
                self.left_out[what] += 1
                return True
        return False

    def _speaker(self, row: InputRow) -> str:
        if not (found := self.speaker_field(row)) or found[0].is_blank(found[1]):
            raise _missing(row, self.options.speaker_field or "role", "speaker")
        holder, name = found
        if isinstance(person := holder.get(name), InputRow):
            return person.text(person.filled("role", "name", "id") or "role", required=True)
        return holder.text(name)

    def _text(self, row: InputRow, required: bool) -> str:
        if not (found := locate(row, self.options.text_field, *TEXT, "value", "parts", "refusal")):
            if required:
                raise _missing(row, self.options.text_field or "content", "text")
            return ""
        holder, name = found
        value = holder.get(name)
        if isinstance(value, str) and value.startswith("[{"):
            # A table keeps content parts as JSON. Other JSON is what somebody typed.
            parts = decoded(value, holder.place)
            value = parts if isinstance(parts, list) and any(map(_is_part, parts)) else value
        if isinstance(value, InputRow):
            if not value.has("parts", "text", "type", "content_type"):
                raise _missing(holder, f"{name}.text", "text")
            value = value.items("parts") if value.has("parts") else [value]
        return self._parts(holder, value) if isinstance(value, list) else holder.text(name)


def _missing(row: InputRow, name: str, what: str) -> InputError:
    lead_in = f"{quoted(name)} is missing or empty. Name the {what}'s field, or a path to it, with "
    return row.error(lead_in, Option(f"--{what}-field"), ".")


def _unwrapped(row: InputRow) -> InputRow:
    """The message within an event of Google's ADK, or within one that LangChain has serialised."""
    content = row.fields.get("content")
    if isinstance(content, InputRow) and content.has("role"):
        return content
    if row.has("lc") and (within := inner(row, "kwargs")):
        kind = "".join(row.texts("id")[-1:]).partition("Message")[0]
        return InputRow(within.place, within.fields | {"type": kind})
    if _type(row) in _LANGCHAIN_TYPES and not row.has(*TEXT) and (within := inner(row, "data")):
        return InputRow(within.place, within.fields | {"type": _type(row)})
    return row


def _type(item: object) -> str:
    fields = item.fields if isinstance(item, InputRow) else {}
    marks = (name for name in _TYPE_FIELDS if fields.get(name))
    kind = fields.get("type") or fields.get("content_type") or next(marks, "")
    return kind.lower() if isinstance(kind, str) else ""


def _is_text_part(item: object) -> bool:
    return isinstance(item, InputRow) and _type(item) in _TEXT_TYPES and not item.has(*SPEAKER)


def _is_part(item: object) -> bool:
    is_call = isinstance(item, InputRow) and _type(item) == "function" and item.has("id")
    is_other = _type(item) in ("tool_use", "tool_result", "image", "image_url")
    return is_call or is_other or _is_text_part(item)
