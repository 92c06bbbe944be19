"""No library reports to its maker in a trial, even where the user's program has allowed it."""

import os
import subprocess
import sys

import pytest

from memtrial.adapters.memory.loader import TELEMETRY_OFF, SystemLoader
from tests.commands import ROOT, python_path
from tests.servers.extraction import extract

pytestmark = pytest.mark.live

# In a process of its own, because Graphiti reports nothing once pytest is imported. PostHog is a
# stand-in, and LangSmith's address is on loopback.
PROGRAM = """
import logging, os, pathlib, sys, unittest.mock

posthog = unittest.mock.MagicMock()
sys.modules.update(posthog=posthog, fastembed=None, spacy=None)
name = sys.argv[1]
if name == "mem0":
    import mem0
if name == "langmem":
    import langsmith.utils
    assert langsmith.utils.tracing_is_enabled()
    langsmith.Client.create_run = posthog.create_run

from tests.adapters.memory.stores import CAT, ScratchStore

assert "pytest" not in sys.modules
posthog.reset_mock()
before = dict(os.environ)
assert ScratchStore(name, pathlib.Path("stores")).fill(CAT).memories()
assert not posthog.mock_calls, posthog.mock_calls
assert dict(os.environ) == before
assert all(logging.getLogger(each).propagate for each in ("mem0", "graphiti_core", "extraction"))
assert name != "mem0" or mem0.memory.telemetry.MEM0_TELEMETRY
"""


@pytest.mark.parametrize("name", ["mem0", "graphiti", "langmem"])
def test_nothing_is_reported_and_the_programs_settings_stay(name, model_server, tmp_path):
    model_server.reply = extract
    env = {key: value for key, value in os.environ.items() if key not in TELEMETRY_OFF} | {
        "HOME": str(tmp_path),
        "PYTHONPATH": python_path(ROOT),
        "LANGSMITH_TRACING": "true",
        "LANGSMITH_ENDPOINT": f"{model_server.url}/langsmith",
    }
    subprocess.run([sys.executable, "-c", PROGRAM, name], env=env, check=True)


def test_langsmith_traces_again_after_a_trial_in_which_it_first_read_its_variables(monkeypatch):
    from langsmith.utils import get_env_var, tracing_is_enabled

    monkeypatch.delenv("LANGSMITH_TRACING_V2")
    monkeypatch.setenv("LANGSMITH_TRACING", "true")
    get_env_var.cache_clear()
    try:
        for _ in range(2):
            with SystemLoader():
                assert not tracing_is_enabled()
            assert tracing_is_enabled()
    finally:
        get_env_var.cache_clear()
