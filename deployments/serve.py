"""Serving the deployments of `prefect.yaml` from this process, without a work pool."""

import asyncio
import logging
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from contextvars import copy_context
from typing import TYPE_CHECKING

from ..core.errors import InputError, Stopped
from ..core.settings import redact, switch_telemetry_off
from .connection import address_file, configured_url, dotenv_suits_prefect, flush, using
from .server import Server, running_server

if TYPE_CHECKING:
    from prefect.runner import Runner

SECONDS_BETWEEN_POLLS = 2
SECONDS_TO_STOP = 40
log = logging.getLogger("memtrial")


def serve(port: int, ready: Callable[[str], None], report_port: int | None = None) -> None:
    """Until Ctrl-C or SIGTERM. `ready` gets the UI's address once every deployment exists."""
    if not dotenv_suits_prefect():
        raise InputError(".env: Prefect's own processes can read it only as UTF-8. Save it so.")
    switch_telemetry_off()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        server = None
        if (api_url := configured_url()) is None:
            log.info("Starting a Prefect server.")
            server = stack.enter_context(running_server(port, temporary=False))
            server.wait()
            api_url = server.api_url
            address_file().write_text(api_url, encoding="utf-8")
            stack.callback(address_file().unlink, missing_ok=True)
        from .report_server import serving_reports

        reports = stack.enter_context(serving_reports(report_port))
        log.info("Runs link to their reports at %s.", reports)
        _run_deployments(api_url, server, ready)


def _run_deployments(api_url: str, server: Server | None, ready: Callable[[str], None]) -> None:
    from prefect.runner import Runner
    from prefect.settings import get_current_settings

    from .definitions import deployments
    from .registering import register

    def death() -> str | None:
        return server.death() if server else None

    with using(api_url):
        # Pausing at the end would hide, at the next start, what the operator had paused.
        runner = Runner(
            "memtrial",
            query_seconds=SECONDS_BETWEEN_POLLS,
            prefetch_seconds=2,
            pause_on_shutdown=False,
        )
        for deployment in register(deployments()):
            runner.add_deployment(deployment)
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        ready(redact(get_current_settings().ui_url or api_url.removesuffix("/api")))
        ended: Future[None] = Future()

        def work() -> None:
            try:
                ended.set_result(asyncio.run(_run_until(stop, runner, death)))
            except BaseException as error:
                ended.set_exception(error)

        # On the main thread the runner takes over SIGTERM, and can miss one while it starts.
        threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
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


async def _run_until(
    stop: threading.Event, runner: "Runner", death: Callable[[], str | None]
) -> None:
    running = asyncio.create_task(runner.start())
    while not running.done():
        await asyncio.wait([running], timeout=0.5)
        if stop.is_set() and runner.started and not running.done():
            if not death():
                await runner.cancel_all()
            running.cancel()
            break
    with suppress(asyncio.CancelledError):
        await running
