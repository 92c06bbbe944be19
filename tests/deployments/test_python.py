"""`memtrial.run` where people call it: in a notebook's kernel, and in their own tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from tests.commands import ROOT, finish, until
from tests.running import MODELS, dataset

pytestmark = pytest.mark.slow

MANUAL = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/python.md").read_text(), re.DOTALL)
SERVERS = """
import psutil
servers = psutil.Process().children()
print([each.pid for each in servers if "memtrial.deployments.server" in each.cmdline()])
"""


@pytest.fixture(scope="module")
def prefect_home(tmp_path_factory):
    return tmp_path_factory.mktemp("prefect")


@pytest.fixture
def cell(tmp_path, prefect_home):
    """Runs a cell in a real kernel that knows no Prefect server. Returns its outputs by kind."""
    own = {"PREFECT_HOME": str(prefect_home), "IPYTHONDIR": str(tmp_path / "ipython")}
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    manager, client = start_new_kernel(env=env | own)

    def run(code):
        shown = {}

        def note(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                shown[content["name"]] = shown.get(content["name"], "") + content["text"]
            elif message["msg_type"] == "error":
                shown["error"] = f"{content['ename']}: {content['evalue']}"
            elif message["msg_type"] in ("execute_result", "display_data"):
                shown.update(content["data"])

        client.execute_interactive(code, output_hook=note, timeout=200)
        return shown

    run.end = manager.shutdown_kernel
    yield run
    client.stop_channels()
    if manager.has_kernel:
        manager.shutdown_kernel()


def test_the_manuals_notebook_runs_in_a_kernel_on_one_server(model_server, cell):
    define, trial, again = MANUAL[:3]
    assert cell(define) == {}
    shown = cell(trial)
    assert shown.keys() == {"text/html", "text/plain"}, shown
    assert ">Overlap</td>" in shown["text/html"] and "Overlap, bm25" in shown["text/plain"]
    [server] = eval(cell(SERVERS)["stdout"])

    assert cell(define) == {}
    kept = cell(trial)
    assert "--redo Overlap" in kept.pop("stderr") and kept == shown
    cell(define.replace("reverse=True", "reverse=False"))
    assert "the class Overlap was edited" in cell(trial)["error"]
    assert cell(again) == {}
    assert "-0." in cell("print(min(p.difference for p in moved.pairs))")["stdout"]
    edited = cell(f"print(memtrial.run(Overlap, 'other', dataset={dataset()!r}, **{MODELS}))")
    assert edited.keys() == {"stdout"} and "Leaderboard" in edited["stdout"], edited
    assert eval(cell(SERVERS)["stdout"]) == [server]

    process = psutil.Process(server)
    cell.end()
    until(lambda: not process.is_running() or process.status() == "zombie", 30)


def test_the_manuals_test_passes_with_warnings_as_errors(model_server, prefect_home):
    define, _, _, test = MANUAL[:4]
    with_models = f"""
def test_a_class_of_its_own(tmp_path):
    class Mine(Overlap):
        async def search(self, query):
            return super().search(query)[:3]

    trial = memtrial.run([Mine, "bm25"], tmp_path, dataset={dataset()!r}, **{MODELS})
    assert trial.summary().verified
"""
    Path("test_mine.py").write_text(define + test + with_models)
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "PYTEST_"))}
    env["PREFECT_HOME"] = str(prefect_home)
    command = [sys.executable, "-W", "error", "-m", "pytest", "-q", "-s", "-W", "error"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    result = finish(subprocess.Popen(command, env=env, text=True, **pipes)).ok()
    assert re.fullmatch(r"\.\.\n2 passed in .*\n", result.out) and result.err == ""
