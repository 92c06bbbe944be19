"""Finding the Prefect server that a command should use, or starting a temporary one."""

import atexit
import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ..core.errors import InputError
from ..core.settings import dotenv, redact, switch_telemetry_off
from .server import Server, is_up, prefect_home, running_server

# Prefect's client then gives a request up after 14 s, where its default takes over a minute.
RETRIES = 3
log = logging.getLogger("memtrial")
_started: ContextVar[Server | None] = ContextVar("started", default=None)
_kept: Server | None = None
_keeping = threading.Lock()


def address_file() -> Path:
    """Where `memtrial serve` leaves its address for `memtrial run`."""
    return prefect_home() / "memtrial-serve.url"


def dotenv_suits_prefect() -> bool:
    """Prefect reads `.env` in the working folder too, and fails unless it is UTF-8."""
    try:
        with suppress(OSError):
            return "\0" not in Path(".env").read_text(encoding="utf-8")
    except UnicodeError:
        return False
    return True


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


@contextmanager
def head_start() -> Iterator[None]:
    """If `connected` is going to need a temporary server, start it now, without a word."""
    with ExitStack() as stack:
        if dotenv_suits_prefect() and not _may_be_configured() and not _served():
            stack.callback(_started.reset, _started.set(stack.enter_context(running_server())))
        yield


@contextmanager
def connected(meanwhile: Callable[[], None] = lambda: None, keep: bool = False) -> Iterator[None]:
    """`meanwhile` is slow preparation that can be done while a temporary server starts.

    With `keep`, that server stays for the next call, until the process ends.
    """
    switch_telemetry_off()
    # Prefect's log goes to its server; the terminal gets the progress and the result.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with ExitStack() as stack:
        if not dotenv_suits_prefect():
            os.environ.update(dotenv() | dict(os.environ))
            stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        server = None
        url = (configured_url() if _may_be_configured() else None) or _served()
        if url is None and keep:
            server = _kept_server()
            url = server.api_url
        elif url is None:
            log.info("Starting a temporary Prefect server. `memtrial serve` saves this wait.")
            server = _started.get() or stack.enter_context(running_server())
            url = server.api_url
        meanwhile()
        if server:
            server.wait()
            stack.callback(lambda: None if server.death() else flush())
        stack.enter_context(using(url))
        yield


def _kept_server() -> Server:
    global _kept
    with _keeping:
        if _kept is None or _kept.death():
            log.info("Starting a Prefect server, which ends with this process.")
            _kept = Server(0, temporary=True)
            atexit.register(_kept.stop)
        return _kept


def using(api_url: str) -> AbstractContextManager[object]:
    from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    return temporary_settings({PREFECT_API_URL: api_url}, {PREFECT_CLIENT_MAX_RETRIES: RETRIES})


def _may_be_configured() -> bool:
    """Asking Prefect takes an import, which a temporary server should not have to wait for."""
    if os.environ.keys() & {"PREFECT_API_URL", "PREFECT_PROFILES_PATH"}:
        return True
    files = (prefect_home() / "profiles.toml", *map(Path, (".env", "prefect.toml")))
    project = Path("pyproject.toml")
    return any(map(Path.exists, files)) or (
        project.is_file() and b"tool.prefect" in project.read_bytes()
    )


def _served() -> str | None:
    with suppress(OSError):
        url = address_file().read_text(encoding="utf-8")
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
