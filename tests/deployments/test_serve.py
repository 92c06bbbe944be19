import os
import socket
import subprocess
import sys

import psutil
import pytest

from tests.commands import finish, free_port, start, until
from tests.deployments.operating import own_server_environment

pytestmark = pytest.mark.slow

SMALL = ("-s", "bm25", "--limit", 1, "--questions", 3)


def test_a_server_does_not_outlive_a_killed_parent(tmp_path):
    program = (
        "from memtrial.deployments.server import Server; s = Server(0, False); print(); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = own_server_environment(tmp_path)
    with subprocess.Popen([sys.executable, "-u", "-c", program], env=env, **pipes) as parent:
        parent.stdout.readline()
        (server,) = psutil.Process(parent.pid).children()
        parent.kill()
    until(lambda: not server.is_running() or server.status() == "zombie", 60)


def test_serve_on_a_port_in_use_says_so(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = finish(start("serve", "--port", port, env=own_server_environment(tmp_path)))
    assert "Choose another with --port" in result.ok(2).err


def test_a_configured_server_that_is_down_is_named(tmp_path):
    url = f"http://127.0.0.1:{free_port()}/api"
    result = finish(start("run", *SMALL, env=os.environ | {"PREFECT_API_URL": url})).ok(2)
    assert f"No Prefect server answers at {url}" in result.err


def test_a_run_works_beside_an_env_file_that_prefect_cannot_read(tmp_path, prefect_server):
    (tmp_path / ".env").write_text("OPENAI_API_KEY=sk-unused-key\r\n", encoding="utf-16")
    assert "VERIFIED" in finish(start("run", *SMALL, "-o", "trial")).ok().out
    assert (tmp_path / "trial" / "report.html").exists()


HOST_PROGRAM = """
import logging, os
from contextlib import ExitStack
from memtrial.core.host import HostChanges
from memtrial.deployments.connection import connected, note_root_logger

def state():
    return dict(os.environ), os.getcwd(), logging.root.handlers[:], logging.root.level

before = state()
with HostChanges() as host, ExitStack() as stack:
    host.hold('root', note_root_logger)
    stack.enter_context(connected())
    from prefect import flow
    from prefect.settings import get_current_settings, sources

    assert os.getcwd() == before[1] and os.environ["DO_NOT_TRACK"] == "1"
    assert not get_current_settings().cloud.enable_orchestration_telemetry
assert state() == before
assert sources._read_dotenv_file.__module__ == sources.__name__
"""


def test_connecting_leaves_the_host_as_it_was(tmp_path, prefect_server):
    (tmp_path / ".env").write_text(f"PREFECT_API_URL={prefect_server}\r\n", encoding="utf-16")
    (tmp_path / "host.py").write_text(HOST_PROGRAM)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "DO_NOT_TRACK"))}
    env["PREFECT_HOME"] = os.environ["PREFECT_HOME"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    result = finish(subprocess.Popen([sys.executable, "host.py"], env=env, text=True, **pipes))
    assert result.ok().err == ""
