"""Any MCP memory server. The spec says which tool adds and which searches."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from dateutil.parser import parse as parse_date

from ....core.context import as_memories, fit
from ....core.digest import digest
from ....core.errors import BadCall, CallFailed, OperatorError
from ....core.records import ChatSession, Memory, Prompt, Query, Tool
from ....core.remedy import SetKey
from ....core.settings import cache_folder, variable
from ....core.text import for_terminal
from ..contract import About, Store, System
from ..kit.mapping import fill, has_settled, placeholders
from ..kit.results import Ledger, applicable
from ..kit.service import Access, Grace, present
from ..kit.tools import template
from ..loader import TELEMETRY_OFF
from ..registry import SCRIPTS
from .mcp_client import Connection, Disconnected, Program, ToolReply
from .mcp_options import Call, McpOptions, describe_tools, json_with

log = logging.getLogger("memtrial")
_HOMES = ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA") if os.name == "nt" else ("HOME",)
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
# Otherwise npx, uvx and the Hub would download everything again into each store's home.
_CACHES = ("npm_config_cache", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "HF_HUB_CACHE")
_SWITCHES = TELEMETRY_OFF | {
    "ANONYMIZED_TELEMETRY": "False",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "npm_config_update_notifier": "false",
    "npm_config_audit": "false",
}
# A day in the usual spellings, perhaps with its time, or a Unix time in seconds or milliseconds.
_MOMENT = re.compile(
    r"(?<!\d)(?:(?P<unix>\d{10})(?:\d{3}|\.\d+)?(?!\d)"
    r"|(?P<day>\d{4}[-/]\d\d[-/]\d\d|\d\d? [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d\d?, \d{4})"
    r"(?:[T ]\d\d(?::\d\d)+(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?)?)"
)


class Refused(CallFailed):
    """The server answered, with an error."""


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
        """Install the server, and see on an empty store that it starts and the mapping fits."""
        if options.model:
            unranked = " To run it with another, unranked, set the option stand_in: true."
            options.model.fetch(unranked if options.install.stand_in else "")
        options.install.ensure()
        _require_a_start(options)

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
        before = self.store.starting.seconds
        with self.store.starting:
            # The ledger lies outside it, or a server that indexes its folder would find that.
            home = self.store.path.resolve() / "server"
            self._require_its_files(home)
            connection = self._connection = Connection(
                server_of(self.options, home, self.store.name)
            )
            try:
                _start(connection, self.options, self.store.name)
            except Exception as error:
                self._disconnect()
                # It is the system's failure only if it does start on an empty store.
                if isinstance(error, CallFailed) and not self._is_closed:
                    _require_a_start(self.options)
                raise
        self._start_seconds = self._start_seconds or self.store.starting.seconds - before
        return connection

    def open(self) -> None:
        (self.store.path / "opened").touch()
        if self.options.open:
            self._call(self.options.open)

    def add(self, session: ChatSession) -> None:
        call = self.options.calls["add"]
        self.grace.restart()
        used = placeholders(call.arguments)
        for values in self.options.add_values(self.store.name, session, used):
            self.store.retried(partial(self._call, call, values))
        self.ledger.record({memory.source_ids[0]: memory for memory in as_memories([session])})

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
        self.grace.restart()
        if self._model_has_written:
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
        """The model's arguments go in as values, so that a brace in them is no placeholder."""
        mapped = (call for call in self.options.calls.values() if call.tool == name)
        values = {f"argument{n}": value for n, value in enumerate(arguments.values())}
        template = {key: f"{{{slot}}}" for key, slot in zip(arguments, values, strict=True)}
        fixed = self.options.fixed_arguments(self.connection.tools[name])
        call = next(mapped, Call(tool=name)).model_copy(update={"arguments": template | fixed})
        return self._call(call, values)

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
        return self.options.attributed(memories, self.ledger)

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

    def _call(self, call: Call, values: Mapping[str, Any] | None = None) -> ToolReply:
        connection, values = self.connection, {"store": self.store.name, **(values or {})}
        try:
            return _checked_reply(connection, self.options, call, values)
        except (Refused, OperatorError):
            raise
        except Exception as error:
            if isinstance(error, Disconnected) and not self._is_closed:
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


def _checked_reply(
    connection: Connection, options: McpOptions, call: Call, values: Mapping[str, Any]
) -> ToolReply:
    reply = connection.call(call.tool, present(**fill(call.arguments, values)))
    if options.fallback and (sign := options.fallback.search(reply.text)):
        raise OperatorError(
            f"{options.server_name} has fallen back to a weaker mode, which is not "
            f"scored. {call.tool} says: {connection.shown(reply.text[sign.start() :])[:300]}"
        )
    if call.has_failed(reply):
        raise Refused(f"{call.tool}: {connection.shown(reply.text)[:400]}", sign="refused")
    return reply


def _start(connection: Connection, options: McpOptions, store: str) -> None:
    connection.open()
    if misfits := " ".join(options.misfits(connection.tools)):
        tools = describe_tools(connection.tools.values(), is_shared=bool(options.url_env))
        lines = [f"{options.server_name}: {misfits}", *tools.splitlines()]
        raise OperatorError("\n".join(map(for_terminal, lines)))
    if options.ready:
        _checked_reply(connection, options, options.ready, {"store": store})


def _require_a_start(options: McpOptions) -> None:
    """Raise `OperatorError` unless the server starts on an empty store."""
    store = "memtrial-set-up"
    with (
        TemporaryDirectory(prefix="memtrial-mcp-", ignore_cleanup_errors=True) as folder,
        closing(Connection(server_of(options, Path(folder).resolve(), store))) as connection,
    ):
        try:
            _start(connection, options, store)
        except OperatorError:
            raise
        except Exception as error:
            reason = connection.shown(str(error))
            raise OperatorError(f"{options.server_name} is not ready: {reason}") from None


def server_of(options: McpOptions, home: Path, store: str) -> Program | Access:
    """Where a store's server is. For a command, this prepares its home."""
    if options.url_env:
        return Access("mcp", options.url_env, options.token_env or "", needs_key=True)
    # These end a search upwards for the operator's own `.env` or project.
    (home / ".git").mkdir(parents=True, exist_ok=True)
    (home / ".env").touch()
    if options.model:
        options.model.link_into(home)
    values = {"path": str(home), "store": store}
    folders = [*map(str, options.install.programs), *os.get_exec_path()]
    env = {
        **_SWITCHES,
        **dict.fromkeys(_HOMES, str(home)),
        **{name: str(cache_folder() / "servers" / name.lower()) for name in _CACHES},
        **present(**{name: os.environ.get(name) for name in _CERTIFICATES}),
        "GIT_CEILING_DIRECTORIES": str(home.parent),
        "PATH": os.pathsep.join(str(Path(folder).absolute()) for folder in folders),
        **(options.model.env if options.model else {}),
        **fill(options.env, values),
    }
    secrets = {name: variable(name) or "" for name in options.pass_env}
    for name in (name for name, value in secrets.items() if not value):
        raise OperatorError(f"pass_env names {name}, which is not set. ", SetKey(name))
    return Program(fill(options.command, values), home, env, secrets)
