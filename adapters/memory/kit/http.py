"""A small JSON client for adapters. It never retries: the harness does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from http.cookiejar import CookieJar
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from ....core.errors import CallFailed
from ....core.language.context import one_line
from ....core.settings import redact
from ....core.trust import ssl_context

T = TypeVar("T")
# The harness has its own, shorter timeouts; this one only frees an abandoned thread.
TIMEOUT = httpx.Timeout(3600, connect=10)


class StatusError(httpx.HTTPStatusError):
    """A reply other than 2xx. The harness tells from `status_code` whether to retry or stop."""

    def __init__(self, response: httpx.Response) -> None:
        message = _describe(response, f"HTTP {response.status_code}")
        super().__init__(message, request=response.request, response=response)
        self.status_code = response.status_code


class Client:
    """JSON over HTTP under one address. Redirects are not followed, so a key stays there."""

    def __init__(
        self,
        base_url: str,
        headers: Mapping[str, str] | None = None,
        cookies: CookieJar | None = None,
    ) -> None:
        self._base_url = base_url
        self._http = connect(headers=headers, cookies=cookies)

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, Any] | None = None,
        missing_ok: bool = False,
        reply: bool = True,
    ) -> Any:
        """The reply's JSON. None if it is empty, unwanted, or a 404 that `missing_ok` allows."""
        # Joined as text: httpx would read a path that begins with // as naming a host.
        url = f"{self._base_url}/{path.removeprefix('/')}"
        response = self._http.request(method, url, json=body, params=params or None)
        if missing_ok and response.status_code == 404:
            return None
        if not response.is_success:
            raise StatusError(response)
        if not (reply and response.content):
            return None
        try:
            return response.json()
        except ValueError:
            failure = CallFailed(_describe(response, "the reply is not JSON"), retry=True)
            # A proxy's error page, or another site altogether.
            failure.sign = "error"
            raise failure from None

    def get(self, path: str, **params: Any) -> Any:
        return self.request("GET", path, params=present(**params))

    def post(self, path: str, body: object = None, **params: Any) -> Any:
        return self.request("POST", path, body, params=present(**params))

    def delete(self, path: str, **params: Any) -> Any:
        """What is already gone is no error."""
        return self.request("DELETE", path, params=present(**params), missing_ok=True, reply=False)

    def close(self) -> None:
        self._http.close()


def connect(**settings: Any) -> httpx.Client:
    """An httpx client that is cheap to make, for SDKs that accept one."""
    return httpx.Client(verify=ssl_context(), timeout=TIMEOUT, **settings)


def raise_refusal(response: httpx.Response) -> None:
    """A response hook for SDKs whose own errors lose Retry-After or bury the reason."""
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


def expect(shape: type[T], reply: object, what: str) -> T:
    """`reply` as a `shape`. A malformed reply is a failure, never an empty result."""
    try:
        return _validator(shape).validate_python(reply)  # type: ignore[arg-type, no-any-return]
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the reply"
        raise CallFailed(f"{what}: {place}: {first['msg']}: {_short(repr(reply))}") from None


@cache
def _validator(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def _describe(response: httpx.Response, problem: str) -> str:
    request = response.request
    return f"{request.method} {request.url.path}: {problem}: {_short(response.text)}".rstrip(": ")


def _short(text: str) -> str:
    # Redacted before it is cut, or half a key could stay.
    return one_line(redact(text[:10_000]))[:300]
