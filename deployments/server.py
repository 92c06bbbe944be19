"""A Prefect server on loopback, as a child process that never outlives its parent."""

import gc
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from ..core.errors import InputError
from ..core.settings import switch_telemetry_off

HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 5
SETTINGS = {
    # By default the server records 15 task runs a second, and falls minutes behind a trial.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()


def is_up(api_url: str) -> bool:
    with suppress(httpx.HTTPError, httpx.InvalidURL):
        return httpx.get(f"{api_url}/health", timeout=5, trust_env=False, verify=False).is_success
    return False


class Server:
    """Starts at once; `wait` returns when it answers. A `temporary` one has no UI or scheduler."""

    def __init__(self, port: int, temporary: bool) -> None:
        switch_telemetry_off()
        self.url = f"http://{HOST}:{_free(port)}"
        self.api_url = f"{self.url}/api"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        own = {"PREFECT_UI_API_URL": self.api_url, "PREFECT_SERVER_UI_ENABLED": str(not temporary)}
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                __name__,
                self.url.rpartition(":")[2],
                str(int(temporary)),
            ],
            env=SETTINGS | dict(os.environ) | own,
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


@contextmanager
def running_server(port: int = 0, temporary: bool = True) -> Iterator[Server]:
    server = Server(port, temporary)
    try:
        yield server
    finally:
        server.stop()


def _free(port: int) -> int:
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
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app

    from .busy import retry_when_busy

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


if __name__ == "__main__":
    _serve(int(sys.argv[1]), sys.argv[2] == "1")
