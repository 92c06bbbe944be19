"""Any service that answers three routes. Other routes and field names are mapped in the spec."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self
from urllib.parse import quote, unquote

from pydantic import Field, JsonValue, field_validator, model_validator

from ....core.context import as_memories
from ....core.errors import CallFailed
from ....core.records import ChatSession, Memory, Query
from ....core.spec import Checked
from ..contract import About, SearchOnly
from ..kit.mapping import Fields, MappedOptions, fill, has_settled, pick, placeholders
from ..kit.service import Access, Client, Service, present


class Route(Checked):
    """One request. `{name}` is filled in; as a whole value it keeps its JSON type.

    `reply` has the value that a good reply holds at each dotted path.
    """

    bare_key = "path"
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    path: str
    params: dict[str, JsonValue] = Field({})
    body: JsonValue = None
    reply: dict[str, JsonValue] = Field({})

    @field_validator("path")
    @classmethod
    def _stays_under_the_address(cls, path: str) -> str:
        if not re.fullmatch(r"/(?!/)[^\s\\?#]*", path) or ".." in unquote(path).split("/"):
            raise ValueError(
                "a path begins with one / and stays under the address; a query goes in params"
            )
        return path

    @property
    def placeholders(self) -> set[str]:
        return placeholders([self.path, self.params, self.body, self.reply])


class Status(Route):
    """A request that is repeated until `field` of its reply `equals` a value."""

    method: Literal["GET", "POST"] = "GET"
    field: str
    equals: JsonValue = True


class Version(Route):
    """A request whose reply names the service's version, in any of these `fields`."""

    method: Literal["GET", "POST"] = "GET"
    fields: tuple[str, ...] = ("version",)


class RestOptions(MappedOptions):
    # What stands before _URL and _KEY. It can't name a variable that is meant for another program.
    variables: str | None = Field(None, pattern=r"^MEMTRIAL_[A-Z0-9_]+$")
    open: Route | None = None
    add: Route = Route(path="/stores/{store}/documents", body={"documents": "{documents}"})
    settled: Status | None = None
    search: SearchOnly[Route] = Route(
        path="/stores/{store}/search", body={"query": "{query}", "limit": "{limit}"}
    )
    drop: Route | None = Route(method="DELETE", path="/stores/{store}")
    version: Version | None = None
    fields: Fields = Fields()
    add_timeout: float = Field(Service.add_timeout, gt=0)
    token_header: str | None = Field(None, pattern=r"^[A-Za-z][A-Za-z0-9-]*$")

    @field_validator("token_header")
    @classmethod
    def _does_not_name_a_host(cls, header: str | None) -> str | None:
        if header and header.lower() == "host":
            raise ValueError("the host comes from MEMTRIAL_REST_URL")
        return header

    @model_validator(mode="before")
    @classmethod
    def _a_route_keeps_what_is_not_mapped(cls, options: Any) -> Any:
        if not isinstance(options, dict):
            return options
        merged = dict(options)
        for name in ("add", "search", "drop"):
            given = options.get(name)
            given = {"path": given} if isinstance(given, str) else given
            if isinstance(given, dict):
                unwanted = {"body"} if given.get("method") == "GET" else None
                merged[name] = cls.model_fields[name].default.model_dump(exclude=unwanted) | given
        return merged

    @model_validator(mode="after")
    def _placeholders_make_sense(self) -> Self:
        used = {name: route.placeholders for name, route in self if isinstance(route, Route)}
        self.check_placeholders(used, in_store=("add", "search", "drop"))
        return self


class Rest(Service[RestOptions, Client]):
    access = Access("rest", "MEMTRIAL_REST_URL", "MEMTRIAL_REST_TOKEN")
    Options = RestOptions
    verbatim = None

    @classmethod
    def with_options(cls, options: RestOptions) -> type[Self]:
        prefix = options.variables
        attributes = {
            "access": Access("rest", f"{prefix}_URL", f"{prefix}_KEY") if prefix else cls.access,
            "deletes": options.drop is not None,
            "add_timeout": options.add_timeout,
        }
        return type(cls.__name__, (cls,), attributes | {"__module__": cls.__module__})

    def connect(self) -> Any:
        self.key_header = self.options.token_header
        return super().connect()

    def open(self) -> None:
        if self.options.open:
            self._send(self.options.open, {}, reply=False)

    def add(self, session: ChatSession) -> None:
        route = self.options.add
        for values in self.options.add_values(self.store.name, session, route.placeholders):
            self.retried(self._send, route, values, reply=False)
        self.ledger.record({memory.source_ids[0]: memory for memory in as_memories([session])})

    def settled(self) -> bool:
        status = self.options.settled
        return not status or has_settled(self._send(status, {}), status.field, status.equals)

    def search(self, query: Query) -> list[Memory]:
        reply = self._send(self.options.search, self.options.search_values(query))
        return self.options.attributed(self.options.fields.memories(reply), self.ledger)

    def drop(self) -> None:
        if self.options.drop:
            self._send(self.options.drop, {}, reply=False, missing_ok=True)

    def about(self) -> About:
        version = None
        if route := self.options.version:
            reply = self._send(route, {})
            version = " ".join(str(v) for path in route.fields if (v := pick(reply, path))) or None
        return About(version, f"{'standard' if self.options == RestOptions() else 'mapped'} routes")

    def _send(
        self, route: Route, values: Mapping[str, Any], reply: bool = True, **how: bool
    ) -> Any:
        values = {"store": self.store.name, **values}
        # Dots are escaped too: a value of ".." would climb out of the route.
        escaped = {
            name: quote(str(values[name]), safe="").replace(".", "%2E")
            for name in placeholders(route.path)
        }
        path, body = fill(route.path, escaped), fill(route.body, values)
        params = present(**fill(route.params, values))
        wanted = fill(route.reply, values)
        got = self.client.request(
            route.method, path, body, params=params, reply=reply or bool(wanted), **how
        )
        for field, value in wanted.items():
            if (found := pick(got, field)) != value:
                raise CallFailed(f'{path}: "{field}" of the reply is {found!r:.80}, not {value!r}')
        return got
