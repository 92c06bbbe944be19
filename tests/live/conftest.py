"""Real memory servers on free loopback ports, started once and stopped at the end of the session.

A test asks for `hindsight` or `letta`, which sets the variables that reach that server.
`inner_model` is the loopback model server behind both, so their scores mean nothing.
"""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.commands import free_port
from tests.servers.extraction import extract
from tests.servers.models import ModelServer

SERVICES = Path(__file__).parent / "services"


@contextmanager
def service(name, tmp_path_factory, **variables):
    """Run services/NAME.sh, installing it first if need be, and give its port."""
    port = str(free_port())
    script = ["bash", str(SERVICES / f"{name}.sh")]
    env = os.environ | variables | {"PORT": port, "STATE": str(tmp_path_factory.mktemp(name))}
    try:
        subprocess.run([*script, "start"], env=env, cwd=SERVICES, check=True)
        yield port
    finally:
        subprocess.run([*script, "stop"], env=env, cwd=SERVICES, check=True)


@pytest.fixture(scope="session")
def shared_model():
    with ModelServer() as server:
        server.key, server.reply = None, extract
        yield server


@pytest.fixture
def inner_model(shared_model):
    """With an empty log, and without this test's faults afterwards."""
    shared_model.reset()
    yield shared_model
    shared_model.reply, shared_model.fault = extract, lambda call: None


@pytest.fixture(scope="session")
def backing(tmp_path_factory, shared_model):
    with service("postgres", tmp_path_factory) as port:
        yield {"POSTGRES_PORT": port, "MODEL_URL": f"{shared_model.url}/v1"}


@pytest.fixture(scope="session")
def hindsight_url(tmp_path_factory, backing):
    with service("hindsight", tmp_path_factory, **backing) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def letta_url(tmp_path_factory, backing):
    with service("letta", tmp_path_factory, **backing) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def hindsight(hindsight_url, inner_model, monkeypatch):
    monkeypatch.setenv("HINDSIGHT_API_URL", hindsight_url)
    return hindsight_url


@pytest.fixture
def letta(letta_url, inner_model, monkeypatch):
    monkeypatch.setenv("LETTA_BASE_URL", letta_url)
    return letta_url
