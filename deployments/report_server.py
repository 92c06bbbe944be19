"""Serving the pages that flow runs link to, and no other file, on loopback."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from ..core.errors import InputError
from ..flows.engine.links import address_file, page_at
from .server import HOST

log = logging.getLogger("memtrial")


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        # A web site could point a name of its own at loopback, and then read the pages.
        if self.headers.get("Host", "").partition(":")[0] not in (HOST, "localhost"):
            return self.send_error(HTTPStatus.FORBIDDEN, explain=f"Ask for {HOST}")
        try:
            page = page_at(urlsplit(self.path).path).read_bytes()
        except (OSError, ValueError):
            return self.send_error(HTTPStatus.NOT_FOUND, explain="No report is at this address")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(page)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(page)
        return None

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving_reports(port: int | None = None) -> Iterator[str]:
    """Gives the address. Without `port` it is the last one, so that earlier links still work."""
    with _listen(port) as server:
        url = f"http://{HOST}:{server.server_port}"
        address_file().parent.mkdir(parents=True, exist_ok=True)
        address_file().write_text(url, encoding="utf-8")
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


def _listen(port: int | None) -> ThreadingHTTPServer:
    last = None
    with suppress(OSError, ValueError):
        last = urlsplit(address_file().read_text(encoding="utf-8")).port
    try:
        return ThreadingHTTPServer((HOST, (last or 0) if port is None else port), _Pages)
    except (OSError, OverflowError) as error:
        if port is not None:
            raise InputError(
                f"Port {port} can't be used ({error}). Choose another with --report-port."
            ) from None
    log.warning("Port %s is taken, so the links to reports of earlier runs won't work.", last)
    return ThreadingHTTPServer((HOST, 0), _Pages)
