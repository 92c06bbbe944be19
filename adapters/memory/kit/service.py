"""What the adapters of services share: the address and key, JSON over HTTP, dates, and waiting.

Nothing here retries on its own. The harness does, and tells from the error whether it may.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any, ClassVar, Generic, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from ....core.context import one_line
from ....core.errors import CallFailed, OperatorError
from ....core.remedy import SetKey
from ....core.settings import checked_key, is_address, redact, ssl_context, variable
from ...models.replies import dig
from ..contract import Store, System
from .results import Ledger, Owner

T = TypeVar("T")
# The types of a service's options and of its client.
Given = TypeVar("Given")
Connected = TypeVar("Connected")
# The harness has its own, shorter timeouts; this one only frees an abandoned thread.
TIMEOUT = httpx.Timeout(3600, connect=10)
# Until a queue's end is reached, one job in so many is asked about.
STRIDE = 25
# `settled` has a timeout, so a long round of polls is continued in the next call.
ROUND_SECONDS = 60
# Together these two stay under 200 requests in any minute, and leave room for writes.
POLLS_PER_MINUTE = 100
POLLS_AT_ONCE = 50
_validator = cache(TypeAdapter)


@dataclass(frozen=True)
class Access:
    """The variables that hold a service's address and key. `system` names it in messages."""

    system: str
    url_variable: str
    key_variable: str = ""
    needs_key: bool = False
    # The address of the vendor's own service, which needs a key.
    hosted: str | None = None
    schemes: tuple[str, ...] = ("http", "https")
    example: str = "http://localhost:8000"

    @property
    def url(self) -> str:
        """The base URL, without a final slash."""
        value = variable(self.url_variable) or self.hosted or self._missing(self.url_variable)
        if not is_address(value, self.schemes) or set(value) & set("?#"):
            raise OperatorError(f"{self.url_variable} must be an address such as {self.example}.")
        return value.rstrip("/")

    @property
    def key(self) -> str | None:
        """The key, or None if an optional one is not set."""
        if (value := variable(self.key_variable)) is None:
            return self._missing(self.key_variable) if self.needs_key or self.hosted else None
        return checked_key(self.key_variable, value)

    def _missing(self, name: str) -> str:
        raise OperatorError(f"{self.system} needs {name}. ", SetKey(name))


class Service(System, Generic[Given, Connected]):
    """A system behind an address. `connect` makes its `client`, by default for JSON over HTTP.

    `ledger`, `owner` and `backlog` are kept in the store's folder, once an adapter uses them.
    """

    access: ClassVar[Access]
    # What the API's routes begin with. The address may end in it or not.
    api_path: ClassVar[str] = ""
    # The header that holds the key. None: it is sent as a bearer token.
    key_header: str | None = None
    verbatim: ClassVar[bool | None] = False
    # What its 5xx says if its model provider refuses the account, or is down: by default, what the
    # providers' SDKs say. At the very start, such words come from the service's own SDK.
    provider_refused = r".Error code: 40[124]|insufficient_quota|model_not_found"
    provider_down = r".(Error code: (408|429|5\d\d)|Connection error\.|APITimeoutError)"

    @classmethod
    def check_setup(cls, options: Any) -> None:
        _ = cls.access.url, cls.access.key

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.options: Given = store.options
        self.ledger, self.owner = Ledger(store.path), Owner(store.path)
        self.backlog = Backlog(store)
        # An instance that could not be made is never closed.
        with ExitStack() as self.resources:
            self.client: Connected = self.connect()
            self.resources = self.resources.pop_all()

    def connect(self) -> Any:
        """Make the client. Whatever it adds to `resources` is closed with the instance."""
        url, key = self.access.url.removesuffix(self.api_path) + self.api_path, self.access.key
        header = {self.key_header: key} if self.key_header else {"Authorization": f"Bearer {key}"}
        return Client(url, self.new_http(headers=header if key else None))

    def new_http(self, *, raises: bool = False, **settings: Any) -> httpx.Client:
        """An httpx client that is cheap to make. With `raises`, a refusal is a `StatusError`."""
        hooks = {"response": [raise_refusal] if raises else []}
        http = httpx.Client(verify=ssl_context(), timeout=TIMEOUT, event_hooks=hooks, **settings)
        return self.resources.enter_context(closing(http))

    @cached_property
    def grace(self) -> "Grace":
        """The wait of an adapter that has the option `grace_seconds`."""
        return Grace(self.store.options.grace_seconds)

    def retried(self, request: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
        """Send one of a step's several requests, with retries of its own."""
        return self.store.retried(lambda: request(*arguments, **named))

    def poll(self, request: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
        """As `retried`, at the pace that is kept with the address."""

        def paced() -> T:
            _pace_at(self.access.url).wait()
            return request(*arguments, **named)

        return self.store.retried(paced)

    def close(self) -> Any:
        self.resources.close()


class StatusError(httpx.HTTPStatusError):
    """A reply other than 2xx. The harness tells from `status_code` whether to retry or stop."""

    def __init__(self, response: httpx.Response) -> None:
        message = _describe(response, f"HTTP {response.status_code}")
        super().__init__(message, request=response.request, response=response)
        self.status_code = response.status_code


@dataclass(frozen=True)
class Client:
    """JSON over HTTP under one address. Redirects are not followed, so a key stays there."""

    base_url: str
    http: httpx.Client

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, Any] | None = None,
        missing_ok: bool = False,
        reply: bool = True,
        timeout: httpx.Timeout | float = TIMEOUT,
    ) -> Any:
        """The reply's JSON. None if it is empty, unwanted, or a 404 that `missing_ok` allows."""
        # Joined as text: httpx would read a path that begins with // as naming a host.
        url = f"{self.base_url}/{path.removeprefix('/')}"
        response = self.http.request(method, url, json=body, params=params or None, timeout=timeout)
        if missing_ok and response.status_code == 404:
            return None
        raise_refusal(response)
        if not (reply and response.content):
            return None
        try:
            return response.json()
        except ValueError:
            # A proxy's error page, or another site altogether.
            reason = _describe(response, "the reply is not JSON")
            raise CallFailed(reason, retry=True, sign="error") from None

    def get(self, path: str, **params: Any) -> Any:
        return self.request("GET", path, params=present(**params))

    def post(self, path: str, body: object = None, **params: Any) -> Any:
        return self.request("POST", path, body, params=present(**params))

    def delete(self, path: str, **params: Any) -> Any:
        """Send a DELETE. A 404 is no error."""
        return self.request("DELETE", path, params=present(**params), missing_ok=True, reply=False)


def raise_refusal(response: httpx.Response) -> None:
    """Raise a `StatusError` unless the reply is 2xx. An SDK's own may lose Retry-After."""
    if not response.is_success:
        response.read()
        raise StatusError(response)


@contextmanager
def missing_ok() -> Iterator[None]:
    """For deleting through an SDK: what is already gone is no error."""
    try:
        yield
    except Exception as error:
        if getattr(error, "status_code", None) != 404:
            raise


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are not None, so that the service applies its own defaults."""
    return {name: value for name, value in fields.items() if value is not None}


def expect(shape: type[T], reply: object, what: str, *path: str) -> T:
    """What lies at `path` in `reply`, as a `shape`. If malformed, it is a failure and not empty."""
    try:
        return _validator(shape).validate_python(dig(reply, *path))  # type: ignore[arg-type, no-any-return]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, (*path, *first["loc"]))) or "the reply"
        raise CallFailed(f"{what}: {place}: {first['msg']}: {_short(repr(reply))}") from None


def _describe(response: httpx.Response, problem: str) -> str:
    request = response.request
    return f"{request.method} {request.url.path}: {problem}: {_short(response.text)}".rstrip(": ")


def _short(text: str) -> str:
    # Redacted before it is cut, or half a key could stay.
    return one_line(redact(text[:10_000]))[:300]


def to_wire(date: datetime | None) -> str | None:
    """A date in RFC 3339, which needs a zone. Datasets name none, so it goes out as UTC."""
    return f"{date.isoformat()}Z" if date else None


def from_wire(value: object) -> datetime | None:
    """A date in UTC, without a zone, from ISO 8601, Unix (milli)seconds or a `datetime`."""
    if value is None or value == "":
        return None
    try:
        if isinstance(value, int | float) and not isinstance(value, bool):
            value = datetime.fromtimestamp(value / 1000 if abs(value) > 1e11 else value, UTC)
        date = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
        return date.astimezone(UTC).replace(tzinfo=None) if date.tzinfo else date
    except (ValueError, OverflowError, OSError):
        raise CallFailed(f"the reply's date {str(value)[:40]!r} is not ISO 8601") from None


class Backlog:
    """The jobs that a service has queued for a store, which `settled()` waits for.

    They are kept in the store's folder, because after a timeout or a resume a new instance polls.
    """

    def __init__(self, store: Store) -> None:
        self.path, self._store = store.path / "backlog.txt", store
        self.jobs = self.path.read_text(encoding="utf-8").splitlines() if self.path.exists() else []
        self._done: set[str] = set()
        self._passed = 0
        self._doubtful: list[str] | None = None

    def add(self, job: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(job, file=file)
        self.jobs.append(job)
        self._doubtful = None

    @property
    def waiting(self) -> int:
        """How many jobs the service's queue was not seen to have passed at the last poll."""
        return len(self.jobs) - self._passed

    def cleared(
        self, is_done: Callable[[str], bool], doubtful: Callable[[], Collection[str]] | None = None
    ) -> bool:
        """Follow the queue to its end, and then ask about the jobs that were stepped over.

        `doubtful` narrows those down to the ones that may be unfinished or have failed.
        """
        end = time.monotonic() + ROUND_SECONDS

        def finished(job: str) -> bool:
            if job not in self._done and time.monotonic() < end and is_done(job):
                self._done.add(job)
            return job in self._done

        while self.waiting:
            reached = self._passed + min(STRIDE, self.waiting)
            if not finished(self.jobs[reached - 1]):
                # A slow queue must be seen to move between one stride and the next.
                if reached - self._passed > 1 and finished(self.jobs[self._passed]):
                    self._passed += 1
                self._store.backlog = self.waiting
                return False
            self._passed = reached
        self._store.backlog = 0
        if self._doubtful is None:
            left = [job for job in self.jobs if job not in self._done]
            named = doubtful() if doubtful and left else set(left)
            self._doubtful = [job for job in left if job in named]
        return all(map(finished, self._doubtful))


class Pace:
    """Spaces out requests from any number of threads, after a first burst."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._booked_until = time.monotonic()

    def wait(self) -> None:
        gap = 60 / POLLS_PER_MINUTE
        with self._lock:
            now = time.monotonic()
            self._booked_until = max(self._booked_until, now) + gap
            delay = self._booked_until - now - POLLS_AT_ONCE * gap
        time.sleep(max(delay, 0))


@cache
def _pace_at(address: str) -> Pace:
    """One for the process and not for each trial, since the service limits them all together."""
    return Pace()


class Grace:
    """A wait for indexing that the service gives no signal for. It starts when first asked."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.end: float | None = None

    def restart(self) -> None:
        self.end = None

    def over(self) -> bool:
        self.end = self.end or time.monotonic() + self.seconds
        return time.monotonic() >= self.end
