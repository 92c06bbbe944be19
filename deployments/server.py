"""A Prefect server on loopback, as a child process that never outlives its parent."""

import asyncio
import gc
import io
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import httpx
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..core.errors import InputError
from ..core.host import HostChanges
from ..core.settings import DOTENV, dotenv, environment

HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 5
BUSY_TRIES = 20
BUSY_PAUSE = 0.02
PREFECT_TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}
SETTINGS = {
    # By default the server records 15 task runs a second, and falls minutes behind a trial.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()


def _dotenv_suits_prefect() -> bool:
    """Whether Prefect can read `.env` in the working folder. It fails unless that is UTF-8."""
    try:
        with suppress(OSError):
            return "\0" not in DOTENV.read_text(encoding="utf-8")
    except UnicodeError:
        return False
    return True


def prepare_to_serve() -> None:
    """Set up the process of `memtrial serve`, and so its flow runs, before it imports Prefect."""
    if not _dotenv_suits_prefect():
        raise InputError(".env: Prefect's own processes can read it only as UTF-8. Save it so.")
    os.environ.update(PREFECT_TELEMETRY_OFF)


def let_prefect_read_dotenv(changes: HostChanges) -> None:
    """Give Prefect our reader for a `.env` that its own fails on. No setting turns its own off."""
    if _dotenv_suits_prefect():
        return
    # This import already tries the file, and prints that it failed.
    with redirect_stderr(io.StringIO()):
        sources: Any = import_module("prefect.settings.sources")

    def replace_reader() -> Callable[[], None]:
        own_reader, sources._read_dotenv_file = sources._read_dotenv_file, lambda *_: dotenv()
        return lambda: setattr(sources, "_read_dotenv_file", own_reader)

    changes.hold("Prefect's reader of .env", replace_reader)


def dask_setup(_worker: object) -> None:
    """Dask calls this in a local worker that preloads this module, before Prefect is imported."""
    let_prefect_read_dotenv(HostChanges())


def is_up(api_url: str) -> bool:
    with suppress(httpx.HTTPError, httpx.InvalidURL):
        return httpx.get(f"{api_url}/health", timeout=5, trust_env=False, verify=False).is_success
    return False


class Server:
    """Starts at once; `wait` returns when it answers. A `temporary` one has no UI or scheduler."""

    def __init__(self, port: int, temporary: bool) -> None:
        port = _free_port(port)
        self.api_url = f"http://{HOST}:{port}/api"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        own = {"PREFECT_UI_API_URL": self.api_url, "PREFECT_SERVER_UI_ENABLED": str(not temporary)}
        # By default any web site that the user visits may call the API, and so read its Secrets.
        own["PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS"] = (
            f"http://{HOST}:{port},http://localhost:{port}"
        )
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(port), str(int(temporary))],
            env=SETTINGS | environment() | PREFECT_TELEMETRY_OFF | own,
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            # Ctrl-C must not reach it: a flow needs the server to end in good order.
            start_new_session=True,
        )

    def wait(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_up(self.api_url):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise InputError(
                    f"Prefect's server did not start, with its database in {prefect_home()}: "
                    + self._last_lines()
                )
            time.sleep(0.05)

    def death(self) -> str | None:
        """How the server ended, if it has."""
        if (status := self._process.poll()) is None:
            return None
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"Prefect's server {how}. {self._last_lines()}".strip()

    def _last_lines(self) -> str:
        self._log.seek(0)
        return " ".join(self._log.read().decode(errors="replace").strip().splitlines()[-3:])

    def stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(START_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()


def _free_port(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Port {port} can't be used ({error}). Choose another with --port."
        ) from None


def _serve(port: int, temporary: bool) -> None:
    # Held while the database is migrated, which must not be cut short.
    starting = threading.Lock()
    stop = threading.Event()

    def stop_with_parent() -> None:
        # The pipe closes when the parent stops this server or dies.
        os.read(sys.stdin.fileno(), 1)
        with starting:
            stop.set()
            time.sleep(0 if temporary else STOP_SECONDS)
            os._exit(0)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    # Starting builds hundreds of thousands of objects that all stay.
    gc.disable()
    let_prefect_read_dotenv(HostChanges())
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app

    app = retry_when_busy(create_app(ephemeral=temporary))
    server = uvicorn.Server(
        uvicorn.Config(app, HOST, port, log_level="error", timeout_graceful_shutdown=1)
    )
    # Two servers that migrate one database at the same time break each other.
    alone = FileLock(prefect_home() / "memtrial-start.lock", thread_local=False)
    alone.acquire()
    starting.acquire()

    def watch() -> None:
        while not server.started:
            time.sleep(0.05)
        alone.release()
        starting.release()
        gc.freeze()
        gc.enable()
        stop.wait()
        server.should_exit = True

    threading.Thread(target=watch, daemon=True).start()
    server.run()
    os._exit(0)


def retry_when_busy(app: ASGIApp) -> ASGIApp:
    """Repeat, inside the server, a request that found Prefect's SQLite database busy.

    Prefect answers such a request with 503, and its client then waits 2 s or more. Starting a
    tagged task makes one, so every task that met another's write would stand still for that long.
    """

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await app(scope, receive, send)
        request = {"type": "http.request", "body": await Request(scope, receive).body()}
        for _ in range(BUSY_TRIES):
            if (reply := await _reply(app, scope, request))[0]["status"] != 503:
                break
            await asyncio.sleep(BUSY_PAUSE)
        for message in reply:
            await send(message)
        return None

    return handle


async def _reply(app: ASGIApp, scope: Scope, request: Message) -> list[Message]:
    received, sent = asyncio.Queue[Message](), asyncio.Queue[Message]()
    received.put_nowait(request)
    # Starlette raises an error again once Prefect has logged and answered it.
    with suppress(Exception):
        await app(dict(scope), received.get, sent.put)
    return [sent.get_nowait() for _ in range(sent.qsize())]


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "1")
