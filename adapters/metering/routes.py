"""Where the meter sends a request on: to an address as it came, or to a model through its SDK."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

from ...core.errors import CallFailed
from ...core.settings import redact
from ...core.spec import ModelSpec
from ...core.trust import ssl_context
from ..models.connection import Connection
from ..models.providers import Endpoint, endpoint, providers_at
from ..models.replies import parse_json
from ..models.translation import post_as_openai

if TYPE_CHECKING:
    import httpx2


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    body: bytes


class Route(Protocol):
    """`base_url` is where it leads, and `path` is how the address for the system ends."""

    base_url: str
    path: str

    def provider(self, request: Request) -> tuple[str, str]:
        """Whose prices hold, and whose limits."""

    async def send(self, request: Request) -> "httpx2.Response":
        """Raises `CallFailed` if there is no response."""


class ToAddress:
    def __init__(self, base_url: str) -> None:
        self.base_url, self._base = base_url, urlsplit(base_url)
        self.path = self._base.path
        self._providers = providers_at(base_url.partition("?")[0])

    def provider(self, request: Request) -> tuple[str, str]:
        """An address that is no provider's goes by its protocol, and has limits of its own."""
        protocol = "anthropic" if request.path.endswith("/messages") else "openai"
        others = (name for name in self._providers if name not in ("openai", "anthropic"))
        name = next(others, protocol)
        return name, name if self._providers else self._base.netloc.rpartition("@")[2]

    async def send(self, request: Request) -> "httpx2.Response":
        import httpx2

        query = "&".join(filter(None, (self._base.query, request.query)))
        target = self._base._replace(path=request.path, query=query).geturl()
        try:
            return await _client(ssl_context()).request(
                request.method, target, content=request.body, headers=request.headers
            )
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise CallFailed(redact(f"no reply from {self.base_url}: {error!r}")) from None


class ToModel:
    """Takes OpenAI's protocol with any key, whatever the model's provider speaks."""

    path = "/v1"

    def __init__(self, model: ModelSpec) -> None:
        self._connection = _connection(model, endpoint(model))
        self.base_url = self._connection.at.base_url

    def provider(self, request: Request) -> tuple[str, str]:
        return (self._connection.model.provider,) * 2

    async def send(self, request: Request) -> "httpx2.Response":
        import httpx2

        if request.method != "POST" or not isinstance(body := parse_json(request.body), dict):
            return httpx2.Response(405, json={"error": {"message": "only JSON can be posted here"}})
        return await post_as_openai(self._connection, request.path.removeprefix(self.path), body)


@cache
def _connection(model: ModelSpec, _at: Endpoint) -> Connection:
    return Connection(model)


@cache
def _client(context: Any) -> "httpx2.AsyncClient":
    import httpx2

    timeout, limits = httpx2.Timeout(None, connect=10), httpx2.Limits(max_connections=None)
    return httpx2.AsyncClient(timeout=timeout, limits=limits, verify=context)
