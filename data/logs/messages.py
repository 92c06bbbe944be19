"""What people said in a list of messages, without the prompts, tools and reasoning around it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from ..datasets.own.names import SPEAKER, TEXT
from ..io.dates import DATE, Dates
from ..io.fields import Row, quoted
from ..speakers import ASSISTANT, PROMPT, USER
from .chats import INPUT, MESSAGES, OUTPUT, Fields, Message, decoded, filled, locate

PROMPTS = "system prompts"
TOOLS = "tool calls and results"
REASONING = "pieces of reasoning"
MEDIA = "images, sounds and files"
EMPTY = "empty messages"
_TOOL_ROLES = ("tool", "function", "ipython")
_TOOL_TYPE = re.compile(r"tool|function|_call|mcp_|execution|tether|^code$")
_REASONING_TYPE = re.compile(r"thinking|thought|reasoning")
# Where a request or a reply that is an object keeps what was said.
_WITHIN = {
    "user": (*MESSAGES, *INPUT, "question", *TEXT, "body", "kwargs", "args"),
    "assistant": (*MESSAGES, "choices", *OUTPUT, "answer", "output_text", *TEXT, "result"),
}


@dataclass(frozen=True)
class MessageReader:
    """Reads the messages of one file. What it leaves out is counted in `left_out`."""

    fields: Fields
    dates: Dates
    left_out: Counter[str]

    def date(self, row: Row) -> datetime | None:
        """The date in the field that the operator named, or else in one of the usual ones."""
        if self.fields.date:
            found = locate(row, self.fields.date)
        else:
            found = (row, name) if (name := filled(row, DATE)) else None
        if not found:
            return None
        holder, name = found
        # A row of this one field, so that a message about the date names it.
        alone = Row(f"{holder.place}, {name}", {name: holder.get(name)})
        return self.dates.read(alone, name) if self.fields.date else self.dates.of(alone)

    def is_message(self, row: Row) -> bool:
        if self.fields.speaker:
            return locate(row, self.fields.speaker) is not None
        return row.has(*SPEAKER) or _type(row) in ("human", "ai", "system", "tool")

    def all(self, rows: list[Row], keep_prompts: bool = False) -> list[Message]:
        return [each for row in rows if (each := self.one(row, keep_prompts))]

    def one(self, row: Row, keep_prompts: bool = False) -> Message | None:
        """With `keep_prompts`, the whole conversation will show what the name "system" means."""
        if not self.is_message(row) and (kind := _unspoken(_type(row))):
            return self._leave_out(kind)
        speaker = self._speaker(row)
        role = str(row.fields.get("role") or speaker).strip().lower()
        if role in _TOOL_ROLES:
            return self._leave_out(TOOLS)
        if role in PROMPT and not keep_prompts:
            return self._leave_out(PROMPTS)
        before = self.left_out.total()
        if calls := filled(row, ("tool_calls", "function_call")):
            self.left_out[TOOLS] += len(row.items(calls))
        if not (text := self._text(row, required=not calls)):
            return self._leave_out(EMPTY) if self.left_out.total() == before else None
        if role in PROMPT or speaker.lower() in (*USER, *ASSISTANT):
            speaker = role if role in PROMPT else "user" if speaker.lower() in USER else "assistant"
        return Message(speaker, text, role in ASSISTANT, self.date(row))

    def said(self, row: Row, name: str, speaker: str) -> list[Message]:
        """The messages in one side of an exchange: text, messages, or an object around them."""
        written = row.get(name)
        value = decoded(written, f"{row.place}, {name}")
        if isinstance(value, Row):
            return self._said_in(value, speaker)
        if isinstance(value, list):
            return list(self._said_in_list(Row(row.place, {name: value}), name, speaker))
        text = row.as_text(value, name)
        return [Message(speaker, text, speaker == "assistant")] if text else []

    def _said_in(self, row: Row, speaker: str) -> list[Message]:
        if self.is_message(row):
            return self.all([row])
        if kind := _unspoken(_type(row)):
            self.left_out[kind] += 1
            return []
        self.left_out[PROMPTS] += bool(filled(row, ("system", "instructions")))
        if self.fields.text and (found := locate(row, self.fields.text)):
            return self.said(*found, speaker)
        for name in _WITHIN[speaker]:
            if name == "choices" and isinstance(choices := row.fields.get(name), list):
                row.fields[name] = choices[:1]
            if filled(row, [name]) and (messages := self.said(row, name, speaker)):
                return messages
        return []

    def _said_in_list(self, row: Row, name: str, speaker: str) -> Iterator[Message]:
        items = row.items(name)
        if any(isinstance(item, Row) and _is_text_part(item) for item in items):
            if text := "\n".join(self.parts(row, items)):
                yield Message(speaker, text, speaker == "assistant")
            return
        # A function's arguments are the user's words and then, as a rule, ids and settings.
        for item in items[:1] if name == "args" else items:
            yield from self.said(Row(row.place, {name + " item": item}), name + " item", speaker)

    def parts(self, row: Row, items: list[object]) -> Iterator[str]:
        """The texts among a message's content parts."""
        for part in items:
            if not isinstance(part, Row):
                text = row.as_text(part, "content")
            elif kind := _unspoken(_type(part)):
                self.left_out[kind] += 1
                continue
            elif name := filled(part, ("text", "refusal", "transcript")):
                # OpenAI's threads write a text as {"text": {"value": ...}}.
                within = part.get(name)
                text = within.text("value") if isinstance(within, Row) else part.text(name)
            else:
                self.left_out[MEDIA] += not _is_text_part(part)
                continue
            if text:
                yield text

    def _speaker(self, row: Row) -> str:
        if self.fields.speaker:
            found = locate(row, self.fields.speaker)
        else:
            name = filled(row, SPEAKER) or ("type" if self.is_message(row) else None)
            found = (row, name) if name else None
        if not found or found[0].is_blank(found[1]):
            raise row.error(
                f"{quoted(self.fields.speaker or 'role')} is missing or empty. "
                "Name the field that says who speaks with --speaker-field."
            )
        holder, name = found
        if isinstance(person := holder.get(name), Row):
            return person.text(filled(person, ("role", "name", "id")) or "role", required=True)
        return holder.text(name)

    def _text(self, row: Row, required: bool) -> str:
        names = (*TEXT, "value", "parts", "refusal")
        if self.fields.text:
            found = locate(row, self.fields.text)
        else:
            found = (row, filled(row, names) or row.name_of(*names)) if row.has(*names) else None
        if found is None and not required:
            return ""
        if found is None or (row.short and found[0].is_blank(found[1])):
            raise row.error(
                f"{quoted(self.fields.text or 'content')} is missing. "
                "Name the field that holds the text with --text-field."
            )
        holder, name = found
        value = holder.get(name)
        if isinstance(value, str) and value.startswith("[{"):
            # A table keeps content parts as JSON. Other JSON is what somebody typed.
            parts = decoded(value, holder.place)
            if isinstance(parts, list) and any(isinstance(p, Row) and _is_part(p) for p in parts):
                value = parts
        if isinstance(value, Row):
            if not value.has("parts", "text", "type", "content_type"):
                raise holder.error(
                    f"{quoted(name)} is an object without text. "
                    f"Name the field within it, as in --text-field {name}.body"
                )
            value = value.items("parts") if value.has("parts") else [value]
        return (
            "\n".join(self.parts(holder, value)) if isinstance(value, list) else holder.text(name)
        )

    def _leave_out(self, kind: str) -> Message | None:
        self.left_out[kind] += 1
        return None


def _type(row: Row) -> str:
    kind = row.fields.get("type") or row.fields.get("content_type")
    return kind.lower() if isinstance(kind, str) else ""


def _unspoken(kind: str) -> str | None:
    """What a part or an item of this type is, if it is nothing that was said."""
    if not kind or kind == "text":
        return None
    return TOOLS if _TOOL_TYPE.search(kind) else REASONING if _REASONING_TYPE.search(kind) else None


def _is_text_part(row: Row) -> bool:
    return _type(row) in ("text", "input_text", "output_text") and not row.has(*SPEAKER)


def _is_part(row: Row) -> bool:
    return _is_text_part(row) or _type(row) in ("tool_use", "tool_result", "image", "image_url")
