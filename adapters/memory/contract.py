"""The adapter contract: add a chat session, search, drop the store."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

from ...core.computing import Stopwatch
from ...core.errors import BadCall
from ...core.records import ChatSession, Memory, Prompt, Query, Tool, Usage
from ...core.spec import Checked
from ...core.spec.system_spec import IngestUnit, Roles, StoreLayout

T = TypeVar("T")
MaybeAsync: TypeAlias = T | Awaitable[T]
# Seconds for a call in which a system may run its models over a chat session.
EXTRACTION_TIMEOUT = 600
_SEARCH_ONLY = "search only"
# The type of an option that has no effect on what is stored, as in `boost: SearchOnly[float] = 0`.
SearchOnly: TypeAlias = Annotated[T, _SEARCH_ONLY]


class Options(Checked):
    """Subclass it to declare what a system accepts under `options` in a spec. Never a key."""


def search_only(options: Options) -> set[str]:
    """The names of those that are marked `SearchOnly`."""
    fields = type(options).model_fields
    return {name for name, field in fields.items() if _SEARCH_ONLY in field.metadata}


@dataclass(frozen=True)
class About:
    """What ran. A warning names a handicap.

    `metered` says that no model call escapes the meter. Left unset, that is taken to hold once a
    call has passed through `meter.route`.
    """

    version: str | None = None
    mode: str | None = None
    warnings: tuple[str, ...] = ()
    metered: bool | None = None
    start_seconds: float | None = None
    # The tokens that its tools' schemas add to each prompt of an agent.
    tool_tokens: int | None = None
    # A model that ran in place of the system's own. Its figures are then not ranked.
    stand_in: str | None = None


class Meter(Protocol):
    """Counts the model calls that a system makes for one store."""

    def route(self, base_url: str) -> str:
        """A loopback address that passes requests on to `base_url` and counts them.

        Given PROVIDER:MODEL instead, it takes OpenAI's protocol and any key, for any provider.
        """

    def record(self, usage: Usage) -> None:
        """Count a call that the system reports itself."""


class Retried(Protocol):
    def __call__(self, request: Callable[[], T], /) -> T: ...


@dataclass
class Store:
    """One conversation's store, as the harness hands it to a system.

    `name` is unique and safe in a URL. `path` is a folder for local data. `handle` is what `open`
    returned. An adapter that needs several requests for one step sends each through `retried`, so
    that a failed request is repeated and not the whole step. `settled` may set `backlog` to the
    number of jobs that the service still owes: the wait goes on for as long as that falls.
    """

    name: str
    path: Path
    options: Any
    handle: dict[str, Any]
    meter: Meter
    retried: Retried
    backlog: int | None = None
    # What happens in `with store.starting:` counts towards no call's time or timeout.
    starting: Stopwatch = field(default_factory=Stopwatch)
    # Called from another thread when the harness leaves a running call behind.
    abandon: Callable[[], None] = lambda: None


class System(ABC):
    """A memory system. Any method but `check_setup` may be `async`.

    One instance fills a store and another, perhaps in another process, searches it, so nothing
    kept on `self` survives unless it is `in_memory`. An instance lives on one thread.
    """

    Options: ClassVar[type[Options]] = Options
    # Whether memories repeat turns word for word. None: tell from what searches return.
    verbatim: ClassVar[bool | None] = None
    # False if the service has no way to delete a store.
    deletes: ClassVar[bool] = True
    # True if every method is a short computation, which then needs no thread and no timeout.
    instant: ClassVar[bool] = False
    # True if the store is only files in `store.path`: a write can be listed at once, nothing runs
    # in the background, and no model is called but the `inner_models`.
    files_only: ClassVar[bool] = False
    # True if the store lives in the instance, which is then both filled and searched.
    in_memory: ClassVar[bool] = False
    # True if a store can't be open in two instances at once, whatever the product itself allows.
    one_client: ClassVar[bool] = False
    # True if a search alters what later ones return. Writes are then checked by `memories`.
    changed_by_search: ClassVar[bool] = False
    # True if an instance is slow to start, so that one should both fill and search where it can.
    stays_open: ClassVar[bool] = False
    # True if it is meant to find only what holds the query word for word, so no question.
    literal_search: ClassVar[bool] = False
    # True if it runs on this machine without a key, so that nobody bills for it.
    keyless: ClassVar[bool] = False
    # Seconds that `add`, or each of its `retried` requests, may take. A spec can override it.
    add_timeout: ClassVar[float] = 90
    roles: ClassVar[Roles] = "first-is-user"
    unit: ClassVar[IngestUnit] = "session"
    # "per-speaker" holds only for a conversation between people.
    stores: ClassVar[StoreLayout] = "one"

    def __init__(self, store: Store) -> None:
        self.store = store

    @abstractmethod
    def add(self, session: ChatSession) -> MaybeAsync[None]:
        """Store a chat session. After an error it may be called again with the same one."""

    def search(self, query: Query) -> MaybeAsync[Iterable[Memory]]:
        """Memories, best first. The harness cuts them to the budget."""
        raise NotImplementedError

    def answer(self, query: Query) -> MaybeAsync[str]:
        """The system's own answer, in place of `search` and the trial's reader."""
        raise NotImplementedError

    @abstractmethod
    def drop(self) -> MaybeAsync[None]:
        """Delete the store, if it exists. The harness removes `store.path` afterwards."""

    @classmethod
    def answers_itself(cls) -> bool:
        """Whether it defines `answer(query)`. Anything else of that name is its own business."""
        try:
            inspect.signature(cls.answer).bind("self", "query")
        except (TypeError, ValueError):
            return False
        return cls.answer is not System.answer

    @classmethod
    def can_search(cls) -> bool:
        return cls.search is not System.search

    @classmethod
    def with_options(cls, options: Any) -> type[Self]:
        """The class to run. One whose attributes depend on its options returns a subclass."""
        return cls

    @classmethod
    def check_setup(cls, options: Any) -> None:
        """Raise `OperatorError` if a key or package is missing. It must cost nothing."""
        return

    @classmethod
    def inner_models(cls, options: Any) -> tuple[str, ...]:
        """The models that it calls at the user's expense. A cost cap needs their prices."""
        return ()

    def open(self) -> MaybeAsync[dict[str, Any] | None]:
        """Create the store. What it returns is saved as `store.handle`: small JSON, no secret."""
        return None

    def settled(self) -> MaybeAsync[bool]:
        """Whether everything added can be found. Polled after the last `add`, or on a resume."""
        return True

    def memories(self) -> MaybeAsync[Iterable[Memory] | None]:
        """All that the store holds, or None if it cannot tell."""
        return None

    def reading_tools(self) -> MaybeAsync[Iterable[Tool]]:
        """Tools that change nothing, for a reader under `--tools`. Without any it gets `search`."""
        return ()

    def call_reading_tool(
        self, name: str, arguments: dict[str, Any]
    ) -> MaybeAsync[Iterable[Memory] | BadCall]:
        """What one of them returns, or what was wrong with the call."""
        raise NotImplementedError

    def writing_prompt(self, session: ChatSession, budget: int | None) -> MaybeAsync[Prompt]:
        """In place of `add`, where a model writes the store: its task, with any tools for it."""
        raise NotImplementedError

    def call_writing_tool(
        self, name: str, arguments: dict[str, Any]
    ) -> MaybeAsync[Iterable[Memory] | BadCall]:
        """As `call_reading_tool`, for the tools of a `writing_prompt`."""
        raise NotImplementedError

    def keep_writing(
        self, session: ChatSession, budget: int | None, reply: str
    ) -> MaybeAsync[None]:
        """Is given the model's last reply to a `writing_prompt`."""
        return None

    def consolidate(self) -> MaybeAsync[None]:
        """Start whatever merges or summarises memories. Only probes call it."""
        return None

    def about(self) -> MaybeAsync[About]:
        """Asked whenever the store has settled: at the end, and at each question's cut-off."""
        return About()

    def close(self) -> MaybeAsync[None]:
        """Release connections and files. The store stays."""
        return None
