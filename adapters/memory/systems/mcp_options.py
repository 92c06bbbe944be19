"""How a spec maps a memory onto an MCP server's tools, and whether that fits the server."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from mcp.types import Tool
from pydantic import Field, JsonValue, field_validator, model_validator

from ....core.errors import OperatorError, suggest
from ....core.records import Memory
from ....core.spec import Checked, OneOrMany
from ..contract import SearchOnly
from ..kit.mapping import Fields, MappedOptions, pick, placeholders, refuse_unknown
from ..registry import SCRIPTS
from .mcp_install import Install, Model

_KEY_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_VARIABLE = r"^[A-Za-z_]\w*$"
_STORE = r"(user|agent|group)_?id|namespace|collection|store"
# For suggestions: the words in the name of a tool, and a placeholder for each name of an argument.
_GUESSES = {
    "add": (
        "remember|add|store|save|write|create|insert",
        {"content|text|memory|message|information|fact|note|body": "{line}", _STORE: "{store}"}
        | {"title|name|key|id": "{id}"},
    ),
    "search": (
        "search|recall|retrieve|find|query",
        {"query|q|question|text|keywords?": "{query}", _STORE: "{store}", ".*tokens": "{budget}"}
        | {"limit|k|n|top_?k|count|page_size|(max|n|num)_?results": "{limit}"},
    ),
}


class ToolReply(NamedTuple):
    blocks: list[str]
    structured: Any = None
    is_error: bool = False

    @property
    def text(self) -> str:
        return "\n".join(self.blocks)


class Call(Checked):
    """A call to a tool. A good reply matches `expect`. An error that matches `accept` is none."""

    bare_key = "tool"
    tool: str
    arguments: dict[str, JsonValue] = Field({})
    expect: re.Pattern[str] | None = None
    accept: re.Pattern[str] | None = None

    def has_failed(self, reply: ToolReply) -> bool:
        is_bad = reply.is_error or (self.expect and not self.expect.search(reply.text))
        return bool(is_bad) and not (self.accept and self.accept.search(reply.text))


class StatusCall(Call):
    """A call that is repeated until `field` of its reply `equals` a value."""

    field: str
    equals: JsonValue = True


class ReplyFields(Fields):
    """Paths in a reply's JSON or, for prose, a `pattern` whose groups are named as the fields."""

    bare_key = "pattern"
    pattern: re.Pattern[str] | None = None

    @field_validator("pattern")
    @classmethod
    def _captures_the_text(cls, pattern: re.Pattern[str] | None) -> re.Pattern[str] | None:
        if pattern and "text" not in pattern.groupindex:
            raise ValueError("a pattern needs the group (?P<text>...)")
        return pattern

    def read(self, reply: ToolReply) -> list[Memory]:
        if self.pattern:
            return [self.memory(hit.groupdict()) for hit in self.pattern.finditer(reply.text)]
        return self.memories(json_with(reply, self.results, list))


def json_with(reply: ToolReply, path: str, kind: type = object) -> Any:
    """The first reading of a reply that has a `kind` at `path`, or None."""

    def readings() -> Iterator[Any]:
        yield reply.structured
        with suppress(ValueError):
            yield json.loads(reply.text)
        with suppress(ValueError):
            yield list(map(json.loads, reply.blocks))

    found = ((each, pick(each, path)) for each in readings())
    return next((each for each, at in found if at is not None and isinstance(at, kind)), None)


class McpOptions(MappedOptions):
    command: tuple[str, ...] = ()
    install: Install = Install()
    stand_in: bool = False
    in_memory: bool = False
    env: dict[str, str] = Field({})
    pass_env: OneOrMany[str] = ()
    url_env: str | None = Field(None, pattern=_VARIABLE)
    token_env: str | None = Field(None, pattern=_VARIABLE)
    ready: Call | None = None
    open: Call | None = None
    add: Call | None = None
    settled: StatusCall | None = None
    grace_seconds: float = Field(0, ge=0)
    search: SearchOnly[Call | None] = None
    drop: Call | None = None
    fields: ReplyFields | None = None
    hide_later_dates: SearchOnly[bool] = True
    fallback: re.Pattern[str] | None = None
    tools: SearchOnly[OneOrMany[str]] = ()
    write_tools: OneOrMany[str] = ()
    literal_search: bool = False
    note: str = ""

    @field_validator("command", "env", mode="before")
    @classmethod
    def _takes_what_yaml_makes(cls, value: Any) -> Any:
        def text(word: Any) -> Any:
            return json.dumps(word) if isinstance(word, int | float) else word

        if isinstance(value, dict):
            return {name: text(word) for name, word in value.items()}
        if isinstance(value, list):
            return list(map(text, value))
        return shlex.split(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if bool(self.command) == bool(self.url_env):
            raise ValueError("give either command, which starts the server, or url_env")
        if self.url_env and (self.env or self.pass_env or self.install != Install()):
            raise ValueError("env, pass_env and install need a command. A token goes in token_env")
        for name, value in self.env.items():
            if _KEY_NAME.search(name) and len(value) >= 8:
                raise ValueError(f"env is saved with the results. Name {name} in pass_env instead")
        if self.stand_in and not self.install.stand_in:
            raise ValueError("stand_in: this server has no stand-in for its model")
        refuse_unknown("command or env", placeholders([self.command, self.env]), {"path", "store"})
        used = {name: placeholders(call.arguments) for name, call in self.calls.items()}
        self.check_placeholders(used, in_store=("add", "search", "drop") if self.url_env else ())
        for name in ("open", "add", "drop"):
            if name in self.calls and self.calls[name].tool in self.tools:
                raise ValueError(f"tools must only read, and {self.calls[name].tool} is for {name}")
        for name in set(self.tools) & set(self.write_tools):
            raise ValueError(f"tools must only read, and {name} is among write_tools")
        return self

    @property
    def calls(self) -> dict[str, Call]:
        return {name: call for name, call in self if isinstance(call, Call)}

    @property
    def server_name(self) -> str:
        """For messages: the variable of its address, its script or its program."""
        scripts = [word for word in self.command if word.endswith(SCRIPTS)]
        return self.url_env or Path([*scripts, *self.command][0]).name

    @property
    def model(self) -> Model | None:
        return self.install.stand_in if self.stand_in else self.install.model

    def fixed_arguments(self, tool: Tool) -> dict[str, JsonValue]:
        """Those that no model may choose: the store's name, and the settings of the search."""
        fixed = {
            name: value
            for call in self.calls.values()
            for name, value in call.arguments.items()
            if placeholders(value) == {"store"}
            if call.tool == tool.name or name in tool.input_schema.get("properties", ())
        }
        if self.url_env and not fixed:
            raise OperatorError(
                f"{self.server_name}: a model can't be given {tool.name}, because no argument of "
                'it is mapped to "{store}" alone, and so it could reach other stores.'
            )
        search = self.calls["search"]
        settings = search.arguments.items() if search.tool == tool.name else ()
        return {name: value for name, value in settings if not placeholders(value)} | fixed

    def misfits(self, tools: Mapping[str, Tool]) -> Iterator[str]:
        """A sentence for each way in which the mapping does not fit a server's tools."""
        yield from (f"{name} is not mapped." for name in _GUESSES if name not in self.calls)
        offered = [(n, Call(tool=t)) for n in ("tools", "write_tools") for t in getattr(self, n)]
        for name, call in [*self.calls.items(), *offered]:
            if not (tool := tools.get(call.tool)):
                yield f'{name}: there is no tool "{call.tool}".{suggest(call.tool, tools)}'
            elif name in self.calls:
                yield from (f"{name}: {each}" for each in _wrong_arguments(tool, call.arguments))
            elif name == "tools" and tool.annotations and tool.annotations.read_only_hint is False:
                yield f"tools: {tool.name} does not only read."


def _wrong_arguments(tool: Tool, given: Collection[str]) -> Iterator[str]:
    """Most servers ignore an argument that they don't know, such as a misspelt limit."""
    schema = tool.input_schema
    if (known := schema.get("properties")) and not schema.get("additionalProperties"):
        for name in (name for name in given if name not in known):
            yield f'{tool.name} takes no "{name}".{suggest(name, known)}'
    for name in (name for name in schema.get("required", ()) if name not in given):
        yield f'{tool.name} needs "{name}".'


def describe_tools(tools: Collection[Tool], is_shared: bool) -> str:
    """Lines that list the tools, and suggest a mapping. A shared server's must name the store."""
    lines = ["Its tools, with * for a required argument:"]
    for tool in tools:
        known, required = (tool.input_schema.get(key, ()) for key in ("properties", "required"))
        lines.append(f"  {tool.name}({', '.join(n + '*' * (n in required) for n in known)})")
    guesses = [_guess(name, tools, is_shared) for name in _GUESSES]
    fields = "If a search answers with all its hits in one text, map fields too."
    return "\n".join([*lines, "A mapping to start from:", *guesses, fields])


def _guess(name: str, tools: Collection[Tool], is_shared: bool) -> str:
    verbs, placeholder_for = _GUESSES[name]
    needed = next(iter(placeholder_for.values()))
    found: list[tuple[bool, int, int, str, dict[str, str]]] = []
    for tool in (tool for tool in tools if re.search(verbs, tool.name, re.IGNORECASE)):
        arguments: dict[str, str] = {}
        for argument in tool.input_schema.get("properties", ()):
            fits = (
                v for names, v in placeholder_for.items() if re.fullmatch(names, argument, re.I)
            )
            value = next((each for each in fits if each not in arguments.values()), "...")
            is_optional = value in ("...", "{id}") or (value == "{store}" and not is_shared)
            if argument in tool.input_schema.get("required", ()) or not is_optional:
                arguments[argument] = value
        unknown = list(arguments.values()).count("...")
        found.append((needed not in arguments.values(), unknown, len(found), tool.name, arguments))
    if not found:
        return f"  # No tool looks like one for {name}."
    *_, best, arguments = min(found)
    pairs = ", ".join(f'{argument}: "{value}"' for argument, value in arguments.items())
    return f"  {name}: {{tool: {best}, arguments: {{{pairs}}}}}"
