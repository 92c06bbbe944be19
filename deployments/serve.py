"""Serving the deployments from this process, without a work pool, and the reports of their runs."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from prefect.runner import Runner
from prefect.settings import get_current_settings

from ..core.errors import InputError, Stopped, log
from ..core.settings import redact
from ..flows.run_page import page_at, reports_address_file
from ..flows.server_watch import in_background
from .connection import api_address_file, configured_url, flush, using
from .registering import deployments, register, skip_missed_runs
from .server import HOST, Server

POLL_SECONDS = 2
SECONDS_TO_STOP = 40
# Says how the server that `serve` started has ended, if it has.
Death = Callable[[], str | None]


def serve(port: int, ready: Callable[[str], None], report_port: int | None = None) -> None:
    """Serve until interrupted. `ready` gets the UI's address once the deployments exist."""
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        server = None
        if (api_url := configured_url()) is None:
            log.info("Starting a Prefect server.")
            server = Server(port, temporary=False)
            stack.callback(server.stop)
            server.wait()
            api_url = server.api_url
            api_address_file().write_text(api_url, encoding="utf-8")
            stack.callback(api_address_file().unlink, missing_ok=True)
        reports = stack.enter_context(serving_reports(report_port))
        log.info("Runs link to their reports at %s.", reports)
        with using(api_url):
            _run_deployments(api_url, server.death if server else lambda: None, ready)


def _run_deployments(api_url: str, death: Death, ready: Callable[[str], None]) -> None:
    # Pausing at the end would hide, at the next start, what the operator had paused.
    runner = Runner("memtrial", POLL_SECONDS, prefetch_seconds=2, pause_on_shutdown=False)
    registered = register(deployments())
    skip_missed_runs([each.id for each in registered])
    for deployment in registered:
        runner.add_deployment(deployment)
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    ready(redact(get_current_settings().ui_url or api_url.removesuffix("/api")))
    # On the main thread the runner takes over SIGTERM, and can miss one while it starts.
    ended = in_background(lambda: asyncio.run(_run_until(stop, runner, death)))
    while not (stop.is_set() or ended.done() or death()):
        time.sleep(0.2)
    if cause := death():
        # From here on, Prefect would log every request that fails.
        logging.disable()
        stop.set()
        wait([ended], SECONDS_TO_STOP)
        raise Stopped(f"{cause} Start `memtrial serve` again, and retry its flow runs.")
    with suppress(TimeoutError):
        ended.result(SECONDS_TO_STOP)
    flush()


async def _run_until(stop: threading.Event, runner: Runner, death: Death) -> None:
    running = asyncio.create_task(runner.start())
    while not (running.done() or (stop.is_set() and runner.started)):
        await asyncio.wait([running], timeout=0.5)
    if not (running.done() or death()):
        await runner.cancel_all()
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running


class _Pages(BaseHTTPRequestHandler):
    """Answers with the pages that flow runs link to, and with no other file."""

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
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(page)
        return None

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serving_reports(port: int | None = None) -> Iterator[str]:
    """Serve reports on loopback. Without `port`, on the last one, so that old links still work."""
    with _listen(port) as server:
        url = f"http://{HOST}:{server.server_port}"
        reports_address_file().parent.mkdir(parents=True, exist_ok=True)
        reports_address_file().write_text(url, encoding="utf-8")
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()


def _listen(port: int | None) -> ThreadingHTTPServer:
    last = None
    with suppress(OSError, ValueError):
        last = urlsplit(reports_address_file().read_text(encoding="utf-8")).port
    try:
        return ThreadingHTTPServer((HOST, (last or 0) if port is None else port), _Pages)
    except (OSError, OverflowError) as error:
        if port is not None:
            raise InputError(
                f"Port {port} can't be used ({error}). Choose another with --report-port."
            ) from None
    log.warning("Port %s is taken, so the links to reports of earlier runs won't work.", last)
    return ThreadingHTTPServer((HOST, 0), _Pages)
