"""Timing a command, and the servers that it needs."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
MEMTRIAL = (sys.executable, "-P", "-m", "memtrial")
# In the command line of loky's processes and of their resource trackers.
SIDE_PROCESS = re.compile("loky|resource_tracker")


@dataclass(frozen=True)
class Measured:
    """`megabytes` is the peak memory of the command and its side processes together.

    `cpu_seconds` includes every process that the command started and waited for.
    """

    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(*command: object) -> Measured:
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        with ThreadPoolExecutor(1) as pool:
            together = pool.submit(_peak_together, psutil.Process(process.pid))
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - started
        if status:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read().decode()[-3000:]}")
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 2**10)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Measured(seconds, cpu_seconds, max(largest, together.result()) / 2**20)


def _peak_together(process: psutil.Process) -> int:
    """In resident bytes, sampled twice a second. Prefect's server is left out."""
    peak = 0
    while process.is_running():
        with suppress(psutil.Error):
            side = [p for p in process.children() if SIDE_PROCESS.search(" ".join(p.cmdline()))]
            peak = max(peak, sum(each.memory_info().rss for each in (process, *side)))
        time.sleep(0.5)
    return peak


@contextmanager
def scratch() -> Iterator[Path]:
    """A working folder with its own Prefect database, and Python's bytecode cache on."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("PREFECT_API_URL", "PYTHONDONTWRITEBYTECODE"):
            os.environ.pop(name, None)
        os.environ["PREFECT_HOME"] = f"{folder}/prefect"
        yield Path(folder)


@contextmanager
def background(*command: object, cwd: Path = ROOT) -> Iterator[str]:
    """Runs a server and gives the first line that it prints."""
    process = subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    try:
        assert process.stdout
        yield process.stdout.readline().strip()
    finally:
        process.terminate()
        process.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
