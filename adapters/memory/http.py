"""A small JSON client for adapters. It never retries: the harness does."""

import ssl
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import httpx
from pydantic import TypeAdapter, ValidationError

from ...core.context import one_line
from ...core.errors import CallFailed, OperatorError
from ...core.settings import Environment, redact

T = TypeVar("T")
# The harness has its own, shorter timeouts; this one only frees an abandoned thread.
TIMEOUT = httpx.Timeout(3600, connect=10)


class StatusError(Exception):
    """A reply other than 2xx. The harness tells from `status_code` whether to retry or stop."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__(_describe(response, f"HTTP {response.status_code}"))
        self.status_code = response.status_code
        self.response = response


class Client:
    """JSON over HTTP under one address. Redirects are not followed, so a key stays there."""

    def __init__(self, base_url: str, headers: Mapping[str, str] | None = None) -> None:
        self._http = connect(base_url=base_url, headers=headers)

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
        response = self._http.request(method, path, json=body, params=params or None)
        if missing_ok and response.status_code == 404:
            return None
        if not response.is_success:
            raise StatusError(response)
        if not (reply and response.content):
            return None
        try:
            return response.json()
        except ValueError:
            raise CallFailed(_describe(response, "the reply is not JSON"), retry=True) from None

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
    return httpx.Client(verify=_ssl_context(), timeout=TIMEOUT, **settings)


def address(environment: Environment, field: str, user: str) -> str:
    """The base URL in a variable that `user` needs, without a final slash."""
    value = environment.require(field, user)
    try:
        url = httpx.URL(value)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
        raise OperatorError(f"{field.upper()} must be an address such as http://localhost:8000.")
    return value.rstrip("/")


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


@cache
def _ssl_context() -> ssl.SSLContext:
    # Loading the certificates takes longer than most requests.
    return httpx.create_ssl_context()


def _describe(response: httpx.Response, problem: str) -> str:
    request = response.request
    return f"{request.method} {request.url.path}: {problem}: {_short(response.text)}".rstrip(": ")


def _short(text: str) -> str:
    # Redacted before it is cut, or half a key could stay.
    return one_line(redact(text[:10_000]))[:300]
