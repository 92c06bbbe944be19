"""One file of a chat log: the shapes that its records can have, and the chats in each."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TypeGuard

from ...core.remedy import Message, Option
from ..datasets import own_format
from ..datasets.own_format import CONVERSATION, SESSION, SPEAKER, TEXT, TURN_ID, TURNS
from ..io.dates import Dates, oldest_first, zone_of
from ..io.fields import InputRow, field_name, quoted
from ..io.files import kind_of, read_objects, read_table
from ..io.jsonfile import embedded_json
from .messages import (
    INPUT,
    MESSAGES,
    OUTPUT,
    PROMPTS,
    TOOLS,
    Chat,
    ChatMessage,
    LogOptions,
    MessageReader,
    decoded,
    id_in,
    inner,
    locate,
)

# What is left out, as the summary of a log counts it.
STEPS = "steps inside traces"
BRANCHES = "messages on abandoned branches"
HIDDEN = "hidden messages"
NO_TEXT = "records in which nobody says anything"
EXPECTED = Message(
    'Expected "messages", a "role" with its "content", an "input" with its "output", or '
    "an export of ChatGPT or Claude. Name other fields with ",
    Option("--speaker-field"),
    " and ",
    Option("--text-field"),
    ".",
)
USER_ID = (
    *("user_id", "userid", "end_user_id", "customer_id", "account_id", "user_uuid", "distinct_id"),
    *("safety_identifier", "user", "username", "user_name", "user_email", "customer", "account"),
)
_NOT_USER = tuple(name for name in USER_ID if name != "user")
# ChatGPT writes a name, a link or a citation as its kind and arguments, between private characters.
_CHATGPT_MARK = re.compile("\ue200([^\ue200\ue201]*)\ue201|[\ue203-\ue206]|【[\\d:]+†[^】\n]*】")
# What Claude's export has in place of a tool call, and the thinking of its older models.
_CLAUDE_UNSEEN = re.compile(
    r"\s*```\s*(This block is not supported on your current device yet"
    r"|Viewing artifacts created via the Analysis Tool [^`\n]*)\.\s*```"
    r"|<antThinking>[^<]*</antThinking>"
)
_CLAUDE_ROOT = "00000000-0000-4000-8000-000000000000"


class LogFile:
    """One file of a log. `owner` is the user of an export that names none because it has one."""

    def __init__(self, path: Path, owner: str, options: LogOptions, left_out: Counter[str]) -> None:
        self.path, self.owner, self._options, self._left_out = path, owner, options, left_out
        self._speaker = _column(options.speaker_field) or SPEAKER
        self._reader = MessageReader(options, Dates(self._all_dates), left_out)
        self.shapes: Counter[str] = Counter()
        self.notes: dict[str, None] = {}
        # For each side of an exchange, the first shape in which no text was found.
        self.unknown: dict[str, str] = {}

    def records(self) -> Iterator[InputRow]:
        if kind_of(self.path) != "json":
            return self.table() or iter(())
        marks = (*MESSAGES, *INPUT, *self._speaker, "mapping", "sessions", "trace")
        return map(_unwrapped, read_objects(self.path, marks))

    def table(self) -> Iterator[InputRow] | None:
        """None if the file has no header of a chat log."""
        message = (self._speaker, _column(self._options.text_field) or TEXT)
        headers = (message, (INPUT, OUTPUT), (("user",), ("assistant",)), (MESSAGES[:2],))
        return next(filter(None, (read_table(self.path, h, streamed=True) for h in headers)), None)

    def chats(self) -> Iterator[Chat]:
        for record in self.records():
            if (shape := self.shape_of(record)) is None:
                raise record.error("not a record of a chat log. ", EXPECTED)
            self.shapes[shape[0]] += 1
            self._reader.zone = zone_of(record, inner(record, "metadata"), inner(record, "user"))
            yield from (chat for chat in shape[1](record) if chat.messages)

    def shape_of(self, record: InputRow) -> tuple[str, Callable[[InputRow], Iterator[Chat]]] | None:
        """What such records are called, and the function that reads one."""
        if isinstance(record.fields.get("mapping"), InputRow):
            return "ChatGPT chats", self._app_chat
        if isinstance(record.fields.get("chat_messages"), list) and record.has("uuid"):
            return "Claude chats", self._app_chat
        if isinstance(record.fields.get("sessions"), list):
            return "conversations", self._conversation
        if self._list_of_messages(record):
            return "lists of messages", self._messages
        if self._reader.speaker_field(record) and not (record.has(*INPUT) and record.has(*OUTPUT)):
            return "single messages", self._message
        if record.has(*INPUT, *OUTPUT, "assistant", "observations") or inner(record, "body"):
            return "traces", self._trace
        return None

    def _app_chat(self, record: InputRow) -> Iterator[Chat]:
        """What the user saw of a chat, which is a tree of edits and regenerated replies."""
        if record.has("mapping"):
            rows, marks = self._kept_by_chatgpt(record), _CHATGPT_MARK
        else:
            rows, marks = self._kept_by_claude(record), _CLAUDE_UNSEEN
        messages = [
            message._replace(text=text)
            for message in self._reader.messages(rows)
            if (text := marks.sub(_label, message.text).strip())
        ]
        session = id_in(record, ("conversation_id", "id", "uuid"), depth=0) or record.place
        user = self._user(record) or self.owner
        yield Chat("chat", user, session, self._reader.date(record), messages)

    def _kept_by_chatgpt(self, record: InputRow) -> list[InputRow]:
        mapping = record.row("mapping")
        nodes = {name: node for name, node in mapping.fields.items() if isinstance(node, InputRow)}
        branch = _branch(record, "current_node", nodes, "parent")
        rows, shown = [row for node in branch if (row := inner(node, "message"))], []
        written = sum(bool(inner(node, "message")) for node in nodes.values())
        self._left_out[BRANCHES] += written - len(rows)
        for row in rows:
            metadata = inner(row, "metadata")
            if metadata and metadata.flag("is_visually_hidden_from_conversation"):
                self._left_out[HIDDEN] += 1
            elif row.text("recipient") not in ("", "all"):
                self._left_out[TOOLS] += 1
            else:
                shown.append(row)
        return shown

    def _kept_by_claude(self, record: InputRow) -> list[InputRow]:
        """Older exports name no parents, and so have one branch."""
        rows = every = record.rows("chat_messages")
        if any(row.text("parent_message_uuid") not in ("", _CLAUDE_ROOT) for row in every):
            by_age = oldest_first(every, self._reader.date)
            nodes = {field_name(row.id("uuid")): row for row in by_age}
            rows = _branch(record, "current_leaf_message_uuid", nodes, "parent_message_uuid")
        self._left_out[BRANCHES] += len(every) - len(rows)
        for row in rows:
            # Its `text` runs all the blocks of its `content` together, the thinking too.
            if not row.is_blank("content"):
                row.fields.pop("text", None)
        return rows

    def _conversation(self, record: InputRow) -> Iterator[Chat]:
        """memtrial's own format, with or without its questions."""
        user = self._user(record) or id_in(record, ("id", *CONVERSATION)) or record.place
        if note := record.text("note"):
            self.notes[note] = None
        for number, session in enumerate(record.rows("sessions"), 1):
            session.require(*TURNS)
            messages = self._reader.messages(session.rows(*TURNS), keep_prompts=True)
            name = f"{record.place} #{number}"
            yield Chat("turns", user, name, self._reader.date(session), messages)

    def _messages(self, record: InputRow) -> Iterator[Chat]:
        name = self._list_of_messages(record)
        listed = decoded(record.get(name), f"{record.place}, {name}")
        messages = self._reader.messages(record.as_rows(listed or [], name))
        self._left_out[PROMPTS] += bool(record.filled("system"))
        chat = self._chat(record, self._with_reply(record, messages))
        yield chat if record.has(*OUTPUT, "choices", "candidates") else chat._replace(kind="chat")

    def _message(self, record: InputRow) -> Iterator[Chat]:
        own_format.join_continued_text(record)
        is_named = self._options.user_field or self._options.session_field
        for message in self._reader.messages([record], keep_prompts=True):
            name = id_in(record, TURN_ID, depth=0)
            user, session = self._user(record), self._session(record)
            if not (user or is_named) and record.has(*SESSION):
                # As in a dataset's table of turns, where sessions are parts of a conversation.
                user = id_in(record, CONVERSATION, depth=0)
            yield Chat("turns", user, session, message.date, [message], name)

    def _trace(self, record: InputRow) -> Iterator[Chat]:
        """A trace that lacks a side of the exchange gives way to its calls to a model."""
        within = bool(id_in(record, ("parent_observation_id",), depth=0))
        if within and not _is_generation(record):
            self._left_out[STEPS] += 1
            return
        chat = self._chat(record, self._exchange(record))
        is_whole = len({message.from_assistant for message in chat.messages}) == 2
        trace = id_in(record, ("trace_id",), depth=0)
        listed = [] if is_whole else record.items("observations")
        if calls := [each for each in listed if _is_generation(each)]:
            for call in calls:
                date = self._date(call) or chat.date
                yield chat._replace(messages=self._exchange(call), date=date, id=record.place)
        else:
            yield chat._replace(id=trace, inner=within or not is_whole)

    def _exchange(self, record: InputRow) -> list[ChatMessage]:
        paired = record.has("user") and record.has("assistant")
        name = "user" if paired else record.filled(*INPUT, "body")
        asked = self._side(record, name, "user")
        return [] if asked is None else self._with_reply(record, asked)

    def _with_reply(self, record: InputRow, asked: list[ChatMessage]) -> list[ChatMessage]:
        name = record.filled(*OUTPUT, "assistant", "choices", "candidates")
        if (reply := self._side(record, name, "assistant")) is None:
            return []
        # An agent's output is often its whole state, with the input at its start.
        whole = [each[:2] for each in reply[: len(asked)]] == [each[:2] for each in asked]
        return reply if whole and len(reply) > len(asked) else asked + reply

    def _side(self, record: InputRow, name: str | None, speaker: str) -> list[ChatMessage] | None:
        """One side of an exchange. None if it gives nothing for no known reason."""
        before = self._left_out.total()
        messages = self._reader.said(record, name, record.get(name), speaker) if name else []
        if not name or messages or self._left_out.total() > before:
            return messages
        value = decoded(record.get(name), record.place)
        value = value[0] if isinstance(value, list) and value else value
        if not (isinstance(value, InputRow) and value.fields):
            return []
        shape = f"{quoted(name)} has only fields such as {quoted(', '.join(value.fields))}"
        self._left_out[f"exchanges whose {self.unknown.setdefault(name, shape)}"] += 1
        return None

    def _chat(self, record: InputRow, messages: list[ChatMessage]) -> Chat:
        self._left_out[NO_TEXT] += not messages
        date = self._date(record) or next((each.date for each in messages if each.date), None)
        return Chat("trace", self._user(record), self._session(record), date, messages)

    def _date(self, record: InputRow) -> datetime | None:
        holders = (inner(record, name) for name in ("metadata", "response"))
        dates = (self._reader.date(each) for each in holders if each)
        return self._reader.date(record) or next(filter(None, dates), None)

    def _user(self, record: InputRow) -> str:
        # Beside an `assistant`, the `user` is what the user said.
        names = _NOT_USER if record.has("assistant") else USER_ID
        return id_in(record, names, self._options.user_field)

    def _session(self, record: InputRow) -> str:
        return id_in(record, (*SESSION, *CONVERSATION), self._options.session_field)

    def _list_of_messages(self, record: InputRow) -> str:
        """`conversation` may as well be an id, and `turns` a count."""
        lists = (name for name in MESSAGES if isinstance(record.fields.get(name), list))
        return record.name_of(*MESSAGES[:2], *lists)

    def _all_dates(self) -> Iterator[InputRow | str]:
        for record in self.records():
            yield record
            if found := locate(record, self._options.date_field):
                yield found[0].unformatted(found[1])


def _column(path: str | None) -> tuple[str, ...]:
    return (field_name(path), field_name(path.partition(".")[0])) if path else ()


def _unwrapped(record: InputRow) -> InputRow:
    """Langfuse's download of one trace has the trace beside its observations."""
    trace = inner(record, "trace")
    is_whole = trace and (trace.has("input") or record.has("observations"))
    if not (trace and is_whole) or record.has(*INPUT, *MESSAGES):
        return record
    return InputRow(trace.place, trace.fields | {"observations": record.get("observations")})


def _is_generation(step: object) -> TypeGuard[InputRow]:
    return isinstance(step, InputRow) and str(step.fields.get("type")).upper() == "GENERATION"


def _branch(record: InputRow, leaf: str, nodes: dict[str, InputRow], parent: str) -> list[InputRow]:
    """The nodes from the root to the one in the field `leaf`, or without one, to the last."""
    branch: dict[str, InputRow] = {}
    holder, field = record, leaf
    name = record.text(leaf) or next(reversed(nodes), "")
    while name not in ("", _CLAUDE_ROOT):
        if (key := field_name(name)) not in nodes or key in branch:
            problem = "leads in a circle" if key in branch else "names no node of the chat"
            raise holder.error(f'"{field}" is {quoted(name)}, which {problem}. Export it again.')
        holder = branch[key] = nodes[key]
        name = holder.text(field := parent)
    return list(reversed(branch.values()))


def _label(mark: re.Match[str]) -> str:
    """The words that ChatGPT shows for an entity or a link. Any other mark has none."""
    kind, first = f"{mark[1]}\ue202".split("\ue202")[:2]
    if not kind.endswith("entity"):
        return first if kind in ("url", "link", "link_title", "video") else ""
    # As in ["city", "Graz", "Styria, Austria"].
    listed = embedded_json(first, "")
    names = listed[:2] if isinstance(listed, list) else [listed]
    return names[-1] if names and isinstance(names[-1], str) else ""
