"""Running memtrial's commands as a user would, against one Prefect server for the whole suite."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from memtrial.cli.app import main
from memtrial.deployments.server import Server, is_up

ROOT = Path(__file__).parents[1]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.split("\n") if line]

    def ok(self, status=0):
        assert self.status == status, self.err + self.out
        assert "Traceback" not in self.err
        return self


def run_command(arguments, capfd):
    capfd.readouterr()
    status = 0
    with patch.object(sys, "argv", ["memtrial", *map(str, arguments)]):
        try:
            main()
        except SystemExit as exit:
            status = exit.code or 0
    return Result(status, *capfd.readouterr())


def start(*arguments, module="memtrial", **options):
    """A command in a process of its own."""
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, text=True, **(pipes | options))


def finish(process, timeout=200):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return Result(process.returncode, out, err)


def until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(pause)
    return value


def python_path(*folders):
    """A PYTHONPATH that begins with these folders."""
    return os.pathsep.join(map(str, filter(None, [*folders, os.environ.get("PYTHONPATH")])))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class SuiteServer:
    """pytest's first process owns it; xdist's workers inherit its address."""

    def __init__(self, owned):
        self.owned, self.server = owned, None
        if owned:
            os.environ["SUITE_PREFECT_HOME"] = tempfile.mkdtemp(prefix="memtrial-tests-")
            os.environ["SUITE_PREFECT_PORT"] = str(free_port())
        self.port = int(os.environ["SUITE_PREFECT_PORT"])
        self.api_url = f"http://127.0.0.1:{self.port}/api"
        os.environ.update(
            PREFECT_HOME=os.environ["SUITE_PREFECT_HOME"],
            PREFECT_API_URL=self.api_url,
            PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
        )

    def start(self):
        self.server = self.server or Server(self.port, temporary=False)

    def wait(self):
        if self.owned:
            self.start()
        until(lambda: is_up(self.api_url), 240)
        return self.api_url

    def stop(self):
        if "prefect" in sys.modules and is_up(self.api_url):
            from memtrial.deployments.connection import flush

            flush()
        if self.server:
            self.server.stop()
        if self.owned:
            shutil.rmtree(os.environ["SUITE_PREFECT_HOME"], ignore_errors=True)
