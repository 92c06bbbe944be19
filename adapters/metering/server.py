"""The meter's loopback server. A reply is read whole, so that it is recorded before it goes on."""

import asyncio
import os
from typing import TYPE_CHECKING
from urllib.request import getproxies

from ...core.errors import CallFailed
from ...core.settings import redact
from ..models.loop import background_loop
from .calls import StoreCalls, has_left
from .forwarding import Forwarding
from .routes import Request, Route

if TYPE_CHECKING:
    from aiohttp import web

LOOPBACK = "127.0.0.1"
# These describe one connection or one encoding of the body. A redirect would escape the meter.
NOT_PASSED_ON = {
    *("host", "connection", "keep-alive", "transfer-encoding", "content-length", "expect"),
    *("accept-encoding", "content-encoding", "proxy-authorization", "location"),
}


class Server:
    """`routes` are by the token with which their addresses begin."""

    def __init__(self) -> None:
        from aiohttp import web

        self.routes: dict[str, tuple[StoreCalls, Route]] = {}
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._serve)
        runner = web.AppRunner(app, access_log=None)

        async def start() -> None:
            await runner.setup()
            await web.TCPSite(runner, LOOPBACK, 0).start()

        asyncio.run_coroutine_threadsafe(start(), background_loop()).result()
        self.url = f"http://{LOOPBACK}:{runner.addresses[0][1]}"
        _keep_loopback_off_the_proxy()

    async def _serve(self, incoming: "web.Request") -> "web.Response":
        from aiohttp import web

        token, slash, rest = incoming.rel_url.raw_path[1:].partition("/")
        if token not in self.routes or not _lies_under(slash + rest, self.routes[token][1].path):
            return _error(410, "this address is not, or no longer, metered")
        calls, route = self.routes[token]
        headers = [(k, v) for k, v in incoming.headers.items() if k.lower() not in NOT_PASSED_ON]
        query, body = incoming.rel_url.raw_query_string, await incoming.read()
        request = Request(incoming.method, slash + rest, query, headers, body)
        billable = request.method == "POST" and not rest.endswith(("count_tokens", "input_tokens"))

        calls.in_flight.append((incoming, hash(body)))
        calls.requested.add(hash(body))
        try:
            if billable:
                response = await Forwarding(calls, route, request).run(lambda: has_left(incoming))
            else:
                calls.before()
                response = await route.send(request)
        except CallFailed as failure:
            return _error(502, str(failure))
        except Exception as error:
            calls.stopped = error
            return _error(400, str(error))
        finally:
            calls.in_flight = [each for each in calls.in_flight if each[0] is not incoming]
            if not has_left(incoming):
                calls.delivered.add(hash(body))
        headers = [(k, v) for k, v in response.headers.multi_items() if k not in NOT_PASSED_ON]
        return web.Response(status=response.status_code, body=response.content, headers=headers)


def _lies_under(path: str, base: str) -> bool:
    steps = path.lower().replace("%2e", ".").replace("%2f", "/").split("/")
    return ".." not in steps and f"{path}/".startswith(f"{base}/")


def _error(status: int, message: str) -> "web.Response":
    from aiohttp import web

    error = {"type": "meter_error", "message": redact(f"memtrial's meter: {message}")}
    return web.json_response({"type": "error", "error": error}, status=status)


def _keep_loopback_off_the_proxy() -> None:
    """A system's SDK would otherwise ask the user's proxy for this machine's loopback."""
    proxies = getproxies()
    if proxies.keys() & {"http", "all"} and proxies.get("no") != "*":
        exempt = ",".join(filter(None, (proxies.get("no"), LOOPBACK)))
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = exempt
