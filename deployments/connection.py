"""Finding the Prefect server that a command should use, or starting a temporary one."""

import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..core.errors import InputError, log
from ..core.host import HostChanges
from ..core.settings import DOTENV, redact
from ..core.text import read_text
from .server import Server, is_up, let_prefect_read_dotenv, prefect_home

# Prefect's client then gives a request up after 14 s, where its default takes over a minute.
RETRIES = 3
PREFECTS_HANDLERS = "prefect.logging.handlers"
CONSOLE_LEVEL = "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"


class _TemporaryServer:
    """The one that all trials of this process share. It ends with the process."""

    def __init__(self) -> None:
        self._server: Server | None = None
        self._lock = threading.Lock()

    def started(self) -> Server:
        with self._lock:
            if self._server is None or self._server.death():
                self._server = Server(0, temporary=True)
                atexit.register(self._server.stop)
            return self._server


_temporary = _TemporaryServer()


def api_address_file() -> Path:
    """Where `memtrial serve` leaves its address for `memtrial run`."""
    return prefect_home() / "memtrial-serve.url"


def configured_url() -> str | None:
    """The server that PREFECT_API_URL or a Prefect profile names. It must answer."""
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    if url := get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise InputError(
                    redact(f"No Prefect server answers at {url} ({error}). ")
                    + "Start it, or unset PREFECT_API_URL to use a temporary one."
                )
    return url


def head_start() -> None:
    """If `connected` is going to need a temporary server, start it now."""
    if not _may_be_configured() and not _served():
        _temporary.started()


@contextmanager
def connected(meanwhile: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Point Prefect at a configured server, at that of `memtrial serve`, or at a temporary one.

    `meanwhile` is slow preparation that can be done while a temporary server starts.
    """
    # Prefect's log goes to its server; the terminal gets the progress and the result.
    quiet = {CONSOLE_LEVEL: os.environ.get(CONSOLE_LEVEL, "CRITICAL"), "DO_NOT_TRACK": "1"}
    with HostChanges(quiet) as changes, ExitStack() as stack:
        let_prefect_read_dotenv(changes)
        url, server = (configured_url() if _may_be_configured() else None) or _served(), None
        if url is None:
            log.info("Starting a temporary Prefect server. `memtrial serve` saves this wait.")
            server = _temporary.started()
            url = server.api_url
        meanwhile()
        if server:
            server.wait()
            stack.callback(lambda: None if server.death() else flush())
        stack.enter_context(using(url))
        yield


def note_root_logger() -> Callable[[], None]:
    """Give what undoes the handler and the level that importing Prefect puts on the root logger."""
    root = logging.getLogger()
    handlers, level, was_imported = list(root.handlers), root.level, "prefect.main" in sys.modules
    # With no handler at all, Python would print Prefect's warnings.
    root.addHandler(silent := logging.NullHandler())

    def restore() -> None:
        root.removeHandler(silent)
        if not was_imported:
            added = (each for each in root.handlers if type(each).__module__ != PREFECTS_HANDLERS)
            root.handlers = list(dict.fromkeys([*handlers, *added]))
            root.setLevel(level)

    return restore


def using(api_url: str) -> AbstractContextManager[object]:
    """Prefect's settings for the calls in a block: this server, few retries and no telemetry."""
    from prefect import settings

    ours: dict[Any, object] = {
        settings.PREFECT_API_URL: api_url,
        settings.PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: False,
        settings.PREFECT_SERVER_ANALYTICS_ENABLED: False,
    }
    return settings.temporary_settings(ours, {settings.PREFECT_CLIENT_MAX_RETRIES: RETRIES})


def _may_be_configured() -> bool:
    """Asking Prefect takes an import, which a temporary server should not have to wait for."""
    if "PREFECT_API_URL" in os.environ or "PREFECT_PROFILES_PATH" in os.environ:
        return True
    project = Path("pyproject.toml")
    return (
        (prefect_home() / "profiles.toml").exists()
        or Path("prefect.toml").exists()
        or (project.is_file() and b"tool.prefect" in project.read_bytes())
        or (DOTENV.is_file() and "PREFECT_" in read_text(DOTENV).upper())
    )


def _served() -> str | None:
    with suppress(OSError):
        url = api_address_file().read_text(encoding="utf-8")
        return url if is_up(url) else None
    return None


def flush() -> None:
    """Send what Prefect has queued while the server is still there to take it."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    # On a thread with an event loop, such as a notebook's, these would only return a coroutine.
    with ThreadPoolExecutor(1) as thread:
        for worker in (APILogWorker, EventsWorker):
            thread.submit(worker.drain_all, timeout=5).result()
