import os
import re
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from memtrial.adapters.memory.loader import TELEMETRY_OFF
from memtrial.core import host
from memtrial.deployments.server import PREFECT_TELEMETRY_OFF
from tests.browser import chromium, page  # noqa: F401
from tests.commands import SuiteServer, python_path, run_command
from tests.loopback import sitecustomize as loopback

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
os.environ.update(TELEMETRY_OFF | PREFECT_TELEMETRY_OFF)
# A shell's background job ignores SIGINT, and so would the processes that tests stop with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may reach a real service with the developer's own keys.
OUTSIDE = re.compile(
    "(OPENAI|ANTHROPIC|OPENROUTER|OLLAMA|ZEP|STATEWAVE|HINDSIGHT|LETTA|SUPERMEMORY|MEMOS|MEMOBASE"
    "|MIRIX|MEMORYBEAR|NEOAGENT|NEO4J|FALKORDB|AZURE|GEMINI|AWS)_"
    "|MEM0_(?!TELEMETRY)|MEMTRIAL_(?!TEST_|LIVE_)|PREFECT_(API|HOME|PROFILE)"
)
for name in filter(OUTSIDE.match, list(os.environ)):
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["PYTHONPATH"] = python_path(Path(loopback.__file__).parent)
PUBLIC_DATA = (
    os.environ.get("MEMTRIAL_TEST_DATA") and Path(os.environ["MEMTRIAL_TEST_DATA"]).resolve()
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    # A test may load a system outside a trial, and so leave its loader open.
    for changes in list(host._in_force):
        changes.undo()


@pytest.fixture(autouse=True)
def on_loopback_only(pytestconfig):
    """Fails a test that has tried to reach another host, itself or in a Python that it started."""
    yield
    tried = pytestconfig.stash[TRIED].read()
    assert not tried, f"The test tried to leave loopback:\n{tried}"


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA:
        pytest.skip("MEMTRIAL_TEST_DATA does not name a folder with the public datasets")
    return PUBLIC_DATA


@pytest.fixture
def model_server(monkeypatch):
    from tests.servers.models import ModelServer

    with ModelServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


SERVER = pytest.StashKey[SuiteServer]()
TRIED = pytest.StashKey()


def pytest_configure(config):
    tried = config.stash[TRIED] = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
    os.environ[loopback.NOTES] = tried.name
    config.add_cleanup(tried.close)
    server = config.stash[SERVER] = SuiteServer(owned=not hasattr(config, "workerinput"))
    config.add_cleanup(server.stop)
    if server.owned and config.getoption("numprocesses", None):
        server.start()


@pytest.fixture(scope="session")
def prefect_server(pytestconfig):
    """The address of the one Prefect server that the whole suite shares."""
    return pytestconfig.stash[SERVER].wait()


@pytest.fixture
def offline(capfd):
    """`offline("report", "trial")` runs a command in this process and returns its Result."""
    return lambda *arguments: run_command(arguments, capfd)


@pytest.fixture
def memtrial(prefect_server, offline):
    """The same, for commands that need Prefect."""
    return offline


@pytest.fixture
def rest(monkeypatch):
    from tests.servers.memory import RestServer

    with RestServer() as server:
        yield server.export(monkeypatch)


@pytest.fixture
def faulty(monkeypatch):
    """A `rest` service that is honest until the test gives it a fault."""
    from tests.probes.trials import Faulty

    with Faulty() as server:
        yield server.export(monkeypatch)
