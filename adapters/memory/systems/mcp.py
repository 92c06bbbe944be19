"""Any MCP memory server. The spec says which tool adds and which searches."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from dateutil.parser import parse as parse_date

from ....core.context import as_memories, fit
from ....core.digest import digest
from ....core.errors import BadCall, CallFailed, OperatorError, log
from ....core.records import ChatSession, Memory, Prompt, Query, Tool
from ..contract import About, Store, System
from ..kit.mapping import fill, has_settled, placeholders
from ..kit.results import Ledger, applicable
from ..kit.service import Grace
from ..kit.splitting import date_prefix
from ..kit.tools import template
from ..registry import SCRIPTS
from .mcp_client import Connection, Refused
from .mcp_options import Call, McpOptions, ToolReply, json_with

Values = Mapping[str, Any] | None
# A day in the usual spellings, perhaps with its time, or a Unix time in seconds or milliseconds.
_MOMENT = re.compile(
    r"(?<!\d)(?:(?P<unix>\d{10})(?:\d{3}|\.\d+)?(?!\d)"
    r"|(?P<day>\d{4}[-/]\d\d[-/]\d\d|\d\d? [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d\d?, \d{4})"
    r"(?:[T ]\d\d(?::\d\d)+(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?)?)"
)


class Mcp(System):
    """Each instance has a server of its own, which starts at the first call that needs it."""

    Options = McpOptions

    @classmethod
    def with_options(cls, options: McpOptions) -> type[Self]:
        attributes = {
            "deletes": bool(options.command or options.drop),
            "in_memory": options.in_memory,
            "stays_open": bool(options.command),
            "keyless": bool(options.command and not options.pass_env),
            "literal_search": options.literal_search,
            "settled": cls.settled if options.settled or options.grace_seconds else System.settled,
        }
        return type(cls.__name__, (cls,), attributes | {"__module__": cls.__module__})

    @classmethod
    def check_setup(cls, options: McpOptions) -> None:
        """Install the server. A start is slow, so whether it starts shows at the first store."""
        if options.model:
            unranked = " To run it with another, unranked, set the option stand_in: true."
            options.model.fetch(unranked if options.install.stand_in else "")
        options.install.ensure()
        _try_an_empty_store(options, start=not (options.command and options.add and options.search))

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.options: McpOptions = store.options
        self.ledger, self.grace = Ledger(store.path), Grace(self.options.grace_seconds)
        self._connection: Connection | None = None
        self._start_seconds: float | None = None
        self._is_closed = self._model_has_written = False
        store.abandon = self.close

    @property
    def connection(self) -> Connection:
        """The store's server, with its `tools`. One that has died is started again."""
        if self._is_closed:
            raise CallFailed("the call was abandoned")
        if connection := self._connection:
            return connection
        with self.store.starting:
            # The ledger lies outside it, or a server that indexes its folder would find that.
            home = self.store.path.resolve() / "server"
            self._require_its_files(home)
            connection = self._connection = Connection(self.options, home, self.store.name)
            try:
                connection.open()
            except Exception as error:
                self._disconnect()
                # It is the system's failure only if it does start on an empty store.
                if isinstance(error, CallFailed) and not self._is_closed:
                    _try_an_empty_store(self.options, start=True)
                raise
        self._start_seconds = self._start_seconds or self.store.starting.seconds
        return connection

    def open(self) -> None:
        (self.store.path / "opened").touch()
        if self.options.open:
            self._call(self.options.open)

    def add(self, session: ChatSession) -> None:
        call = self.options.calls["add"]
        used = placeholders(call.arguments)
        for values in self.options.add_values(self.store.name, session, used):
            self.store.retried(partial(self._call, call, values))
        self._note_written(session)

    def settled(self) -> bool:
        if status := self.options.settled:
            reply = json_with(self._call(status), status.field)
            if not has_settled(reply, status.field, status.equals):
                return False
        return self.grace.over()

    def search(self, query: Query) -> list[Memory]:
        try:
            reply = self._call(self.options.calls["search"], self.options.search_values(query))
        except Refused:
            # To many servers it is an error that a store is empty.
            if self.ledger.path.exists():
                raise
            return []
        return self._hits(reply)

    def reading_tools(self) -> list[Tool]:
        return self._described(self.options.tools or [self.options.calls["search"].tool])

    def call_reading_tool(self, name: str, arguments: dict[str, Any]) -> list[Memory]:
        """The hits of the mapped search are read as they are without tools."""
        reply = self._call_for_model(name, arguments)
        with suppress(Refused):
            if name == self.options.calls["search"].tool:
                return self._hits(reply)
        return self._as_said(reply)

    def writing_prompt(self, session: ChatSession, budget: int | None) -> Prompt:
        self._by_model.touch()
        writing = self._described(self.options.write_tools or [self.options.calls["add"].tool])
        text = template("writing").prompt(fit(as_memories([session]), None).text)
        return Prompt(text, tools=(*writing, *self.reading_tools()), may_be_silent=True)

    def call_writing_tool(self, name: str, arguments: dict[str, Any]) -> list[Memory] | BadCall:
        try:
            reply = self._call_for_model(name, arguments)
        except Refused as error:
            return BadCall(str(error))
        self._model_has_written |= all(name != tool.name for tool in self.reading_tools())
        return self._as_said(reply)

    def keep_writing(self, session: ChatSession, budget: int | None, reply: str) -> None:
        if self._model_has_written:
            self._note_written(session)

    def _note_written(self, session: ChatSession) -> None:
        self.grace.restart()
        self.ledger.record({memory.source_ids[0]: memory for memory in as_memories([session])})

    @property
    def _by_model(self) -> Path:
        """The mark of a store that a model has written."""
        return self.store.path / "written-by-model"

    def _described(self, names: Iterable[str]) -> list[Tool]:
        described = []
        for tool in (self.connection.tools[name] for name in dict.fromkeys(names)):
            fixed, schema = self.options.fixed_arguments(tool), dict(tool.input_schema)
            known = schema.get("properties", {})
            schema["properties"] = {name: known[name] for name in known if name not in fixed}
            schema["required"] = [name for name in schema.get("required", ()) if name not in fixed]
            described.append(Tool(tool.name, tool.description or "", schema))
        return described

    def _call_for_model(self, name: str, arguments: dict[str, Any]) -> ToolReply:
        mapped = (call for call in self.options.calls.values() if call.tool == name)
        fixed = self.options.fixed_arguments(self.connection.tools[name])
        call = next(mapped, Call(tool=name)).model_copy(update={"arguments": fixed})
        return self._call(call, chosen=arguments)

    def _hits(self, reply: ToolReply) -> list[Memory]:
        call, fields = self.options.calls["search"], self.options.fields
        # The fields are those of what `add` writes, and may miss what a model has.
        if self._by_model.exists():
            return self._as_said(reply)
        if call.accept and call.accept.search(reply.text):
            return []
        try:
            memories = fields.read(reply) if fields else map(Memory, reply.blocks)
        except CallFailed as error:
            said = self.connection.shown(reply.text)[:300]
            raise Refused(f"{error}. Check fields. It is: {said}", sign="refused") from None
        # What was sent as `{line}` has its date in the text.
        return [
            replace(hit, date=None) if hit.text.startswith(date_prefix(hit.date)) else hit
            for hit in self.options.attributed(memories, self.ledger)
        ]

    def _as_said(self, reply: ToolReply) -> list[Memory]:
        """A memory for each block of a reply that no mapping reads."""
        texts: Iterable[str] = map(_without_escapes, reply.blocks)
        if self.options.hide_later_dates:
            texts = (_MOMENT.sub(self._unless_of_the_ingest, text) for text in texts)
        return list(map(Memory, texts))

    def _unless_of_the_ingest(self, moment: re.Match[str]) -> str:
        """A moment since the store was opened is the server's own, unless the history has it."""
        # The server's clock may be in any time zone.
        slack, unix, ledger = timedelta(days=2), moment["unix"], self.ledger
        with suppress(ValueError, OSError):
            when = datetime.fromtimestamp(int(unix)) if unix else parse_date(moment["day"])
            opened = datetime.fromtimestamp((self.store.path / "opened").stat().st_mtime)
            if opened - slack < when < datetime.now() + slack:
                is_later = when > (ledger.last_date or datetime.min)
                if is_later and not any(moment[0] in turn.text for turn in ledger.entries.values()):
                    return "(no date)"
        return moment[0]

    def drop(self) -> None:
        if self.options.drop:
            self._call(self.options.drop)

    def about(self) -> About:
        options, connection = self.options, self.connection
        # A server often reports its framework's version, and a user's script none that changes.
        scripts = [Path(word) for word in options.command if word.endswith(SCRIPTS)]
        code = [path.read_bytes() for path in scripts if path.is_absolute() and path.is_file()]
        version = applicable(
            *options.install.packages[:1],
            connection.name and f"server {connection.name}",
            bool(code) and f"script {digest(*code)[:8]}",
            options.model and f"model {options.model.version}",
        )
        stand_in = options.stand_in and options.model and options.model.name
        return About(
            version="; ".join(filter(None, version)) or None,
            mode=" and ".join(options.calls[name].tool for name in ("add", "search")),
            warnings=applicable(
                options.note or None,
                stand_in and f"{stand_in} stood in for its own model, so it is not ranked",
            ),
            metered=self.keyless,
            start_seconds=self._start_seconds,
            tool_tokens=connection.tool_tokens,
            stand_in=stand_in or None,
        )

    def close(self) -> None:
        self._is_closed = True
        self._disconnect()

    def _require_its_files(self, home: Path) -> None:
        """A new server must find what an earlier one was told, unless an argument names it."""
        options = self.options
        if options.in_memory and self._start_seconds:
            raise CallFailed("the server has died, and its memories with it")
        if options.url_env or options.in_memory or not self.ledger.path.exists():
            return
        templates = [options.command, options.env, options.calls["add"].arguments]
        files = (path for path in home.rglob("*") if path.is_file() and not path.is_symlink())
        if "store" not in placeholders(templates) and not any(f.stat().st_size for f in files):
            raise OperatorError(
                f"{options.server_name} has saved nothing in its store's folder. Point "
                "it at {path} in command or env, or set in_memory: true if it saves nothing."
            )

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _call(self, call: Call, values: Values = None, chosen: Values = None) -> ToolReply:
        """`values` fill its placeholders. `chosen` are a model's arguments, which have none."""
        connection = self.connection
        filled = fill(call.arguments, {"store": self.store.name, **(values or {})})
        try:
            return connection.call(call, {**(chosen or {}), **filled})
        except (Refused, OperatorError):
            raise
        except Exception as error:
            if isinstance(error, CallFailed) and not self._is_closed:
                log.warning("%s: %s Starting it again.", self.options.server_name, error)
            self._disconnect()
            raise


def _without_escapes(block: str) -> str:
    """JSON's escapes would hide a turn that it quotes."""

    def plain(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key}: {plain(each)}" for key, each in value.items()) + "}"
        return f"[{', '.join(map(plain, value))}]" if isinstance(value, list) else str(value)

    with suppress(ValueError):
        return plain(json.loads(block))
    return block


def _try_an_empty_store(options: McpOptions, start: bool) -> None:
    """Raise `OperatorError` if its program or a variable is missing, or if it does not `start`."""
    with (
        TemporaryDirectory(prefix="memtrial-mcp-", ignore_cleanup_errors=True) as folder,
        closing(Connection(options, Path(folder).resolve(), "memtrial-set-up")) as connection,
    ):
        try:
            if start:
                connection.open()
        except OperatorError:
            raise
        except Exception as error:
            reason = connection.shown(str(error))
            raise OperatorError(f"{options.server_name} is not ready: {reason}") from None
