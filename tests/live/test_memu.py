"""MemU and the demo under Python 3.13, which services/memu.sh installs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import ROOT, Result, python_path

pytestmark = pytest.mark.live


@pytest.fixture
def python(tmp_path):
    """Runs a module under that Python, by default outside the checkout."""
    home = os.environ.get("MEMTRIAL_LIVE_HOME") or Path.home() / ".cache" / "memtrial-live"
    (path := tmp_path / "path").mkdir()
    (path / "memtrial").symlink_to(ROOT)

    def run(*arguments, cwd=None):
        command = [Path(home) / "memu" / "bin" / "python", "-P", "-m", *arguments]
        env = os.environ | {"PYTHONPATH": python_path(path)}
        done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)
        return Result(done.returncode, done.stdout, done.stderr)

    return run


@pytest.mark.parametrize("tests", ["not conv_26", "conv_26"])
def test_memu_passes_the_tests_of_a_library(python, tests, request):
    if tests == "conv_26":
        request.getfixturevalue("public_data")
    chosen = ("-m", "live", "-k", f"memu and {tests}", "-p", "no:cacheprovider")
    result = python("pytest", "-q", *chosen, "tests/live/test_libraries.py", cwd=ROOT).ok()
    assert " passed" in result.out and "skipped" not in result.out


def test_the_demo_runs(python, prefect_server):
    assert "VERIFIED" in python("memtrial", "run").ok().out


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="this Python is new enough")
def test_an_older_python_is_told_what_memu_needs(offline):
    result = offline("plan", "-s", "memu").ok(2)
    assert "memu needs Python 3.13 or later" in result.err
