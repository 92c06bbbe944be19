"""A Prefect server that dies or refuses in mid-trial."""

import json
import os
import time
from pathlib import Path

import psutil
import pytest

from tests.commands import finish, free_port, start, until
from tests.deployments.operating import Api, own_server_environment
from tests.running import MODELS, dataset, resume, spec_file
from tests.servers.proxy import RefusingProxy

pytestmark = pytest.mark.slow
MINUTE = 60


@pytest.fixture
def proxy(prefect_server):
    with RefusingProxy(prefect_server) as server:
        yield server


def run_behind(proxy):
    env = os.environ | {"PREFECT_API_URL": proxy.api_url}
    return start("run", spec_file(**MODELS), "-o", "t", env=env)


def long_trial(model_server):
    model_server.latency = 2
    return spec_file(dataset=dataset(2, 30), concurrency=1, **MODELS)


def kill_server_of(process):
    children = psutil.Process(process.pid).children()
    (server,) = (child for child in children if "memtrial.deployments.server" in child.cmdline())
    server.kill()


def assert_stops_and_resumes(process, model_server):
    err = finish(process, MINUTE).ok(1).err
    assert "Prefect" in err and "To resume: memtrial run -o" in err
    assert Path("t/report.html").exists()
    model_server.latency = 0
    assert resume().summary().verified


@pytest.mark.long
def test_refused_artifacts_cost_a_trial_nothing(proxy, model_server):
    proxy.refuses = lambda path: "/artifacts" in path
    process = run_behind(proxy)
    until(lambda: proxy.refused)
    finish(process, MINUTE).ok()
    assert json.loads(Path("t/report.json").read_text())["verified"]


@pytest.mark.parametrize(
    ("refused", "retry_after"),
    [
        ("lease", 1),
        pytest.param("lease", 300, marks=pytest.mark.long),
        pytest.param("set_state", None, marks=pytest.mark.long),
        pytest.param("/", None, marks=pytest.mark.long),
    ],
)
def test_a_server_that_keeps_refusing_stops_the_trial(proxy, model_server, refused, retry_after):
    proxy.refuses = lambda path: refused in path and (refused == "lease" or model_server.count)
    proxy.retry_after = retry_after
    process = run_behind(proxy)
    until(lambda: proxy.refused)
    assert_stops_and_resumes(process, model_server)
    assert model_server.count == 12


@pytest.mark.long
def test_a_killed_server_stops_the_trial_and_no_reply_is_paid_twice(tmp_path, model_server):
    env = own_server_environment(tmp_path / "home")
    process = start("run", long_trial(model_server), "-o", "t", env=env)
    until(lambda: model_server.count >= 2)
    kill_server_of(process)
    assert_stops_and_resumes(process, model_server)
    assert model_server.count == 120


@pytest.mark.long
def test_serve_ends_with_its_server_and_leaves_no_trial_running(tmp_path, model_server):
    port = free_port()
    serve = start("serve", "--port", port, env=own_server_environment(tmp_path / "home"))
    try:
        assert "serving" in serve.stdout.readline()
        api = Api(f"http://127.0.0.1:{port}/api")
        api.launch("benchmark/adhoc", spec=long_trial(model_server), output="t")
        until(lambda: model_server.count >= 2)
        kill_server_of(serve)
    finally:
        result = finish(serve, MINUTE)
    assert result.status == 1 and "killed by signal 9" in result.err.splitlines()[-1]
    assert not (tmp_path / "home" / "memtrial-serve.url").exists()
    asked = model_server.count
    time.sleep(2 * model_server.latency)
    assert model_server.count == asked
