"""Counting the model calls that a system makes, by passing them through a loopback address."""

import os
import secrets
import threading
from functools import cache, cached_property

from ..core.spec import ModelSpec
from .metering.calls import StoreCalls
from .metering.routes import Route, ToAddress, ToModel
from .metering.server import Server

_starting = threading.Lock()


class StoreMeter(StoreCalls):
    """The meter of one store."""

    def route(self, base_url: str) -> str:
        """`base_url` is an address, or PROVIDER:MODEL."""
        target = base_url.rstrip("/")
        route: Route = ToAddress(target) if "://" in target else ToModel(ModelSpec(model=target))
        with _starting:
            server = _server(os.getpid())
            token = self._tokens.setdefault(target, secrets.token_urlsafe(24))
            server.routes[token] = self, route
        return f"{server.url}/{token}{route.path}"

    def close(self) -> None:
        """Refuse further calls. One that is in flight is still recorded."""
        with _starting:
            while self._tokens:
                del _server(os.getpid()).routes[self._tokens.popitem()[1]]

    @property
    def has_routes(self) -> bool:
        return bool(self._tokens)

    @cached_property
    def _tokens(self) -> dict[str, str]:
        return {}


@cache
def _server(process: int) -> Server:
    return Server()
