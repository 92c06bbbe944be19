"""Stopping a real process in every way, and finishing its trial afterwards."""

import resource
import shlex
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from memtrial import open_trial
from tests.commands import finish, run_command, start, until
from tests.running import MODELS, dataset, paid, results, resume, rows, spec_file, work
from tests.servers.models import Fault, default_reply

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect_server")]
CONCURRENCY = 2
# It pays for each chat session, and hangs after the first while a file named "stall" exists.
STALLING = """
import time
from pathlib import Path
from memtrial import About, Memory, System, Usage

class Stalling(System):
    def add(self, session):
        self.store.meter.record(Usage("openai:gpt-4o-mini", 1000, 0))
        (self.store.path / session.id).touch()
        while Path("stall").exists():
            Path("stalled").touch()
            time.sleep(0.05)
    def search(self, query):
        return [Memory(path.name) for path in self.store.path.iterdir()]
    def drop(self):
        pass
    def about(self):
        return About(metered=True)
"""


@pytest.fixture
def clean_run(model_server):
    """The rows and calls of spec.yaml when nothing goes wrong. Answers are long."""
    model_server.reply = lambda call: default_reply(call) + " so" * 400 * (call.model == "reader")
    work("clean", dataset=dataset(2, 30), concurrency=CONCURRENCY, **MODELS)
    return results("clean"), paid(model_server).total()


def test_a_signal_stops_new_calls_and_the_printed_command_goes_on(clean_run, model_server):
    model_server.latency, words = 0.3, ["run", "spec.yaml", "-o", "it's mine"]
    for stop in (signal.SIGINT, signal.SIGTERM):
        process, enough = start(*words), model_server.count + 4
        until(lambda: model_server.count >= enough)  # noqa: B023
        process.send_signal(stop)
        sent = time.time()
        words = shlex.split(finish(process).ok(1).err.rpartition("To resume: memtrial")[2])
        assert model_server.calls[-1].time < sent + 2
    model_server.latency = 0
    assert resume("it's mine").summary().verified
    assert (results("it's mine"), model_server.count) == clean_run


def test_after_a_kill_a_moved_folder_resumes_without_its_server(clean_run, model_server, capfd):
    model_server.fault = lambda call: Fault.hang() if model_server.count > 45 else None
    process = start("run", "spec.yaml", "-o", "t")
    until(lambda: model_server.count == 45 + CONCURRENCY)
    assert "another memtrial process" in run_command(["run", "-o", "t"], capfd).ok(2).err
    process.kill()
    finish(process)
    model_server.fault = lambda call: None
    Path("t").rename("moved")
    resume("moved", "spec.yaml")
    assert (results("moved"), model_server.count - CONCURRENCY) == clean_run


def test_a_half_filled_store_is_never_searched_and_shows_as_waste():
    Path("stalling.py").write_text(STALLING)
    Path("stall").touch()
    process = start(
        "run", spec_file(dataset=dataset(1), systems=["stalling.py:Stalling"]), "-o", "t"
    )
    until(Path("stalled").exists)
    process.kill()
    finish(process)
    Path("stall").unlink()
    trial = resume(source="spec.yaml")
    summary = trial.summary()
    assert summary.verified and {row["memories"] for row in rows()} == {3}
    assert (summary.waste.calls, summary.cost[0].ingest.calls) == (1, 3)
    outcomes = Counter(trial.sql("FROM ingests")["outcome"].to_pylist())
    assert outcomes == {"interrupted": 1, "filled": 1}
    assert not list(Path("t/stores").rglob("D1"))


@pytest.fixture
def small_disk():
    """How to start a process that finds disk/ full. Mounting takes root; a limit does not."""
    Path("disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=140k", "tmpfs", disk := Path("disk").resolve()]
    if shutil.which("mount") and not subprocess.run(mount, capture_output=True).returncode:
        yield {}
        subprocess.run(["umount", disk], check=True)
    else:
        yield {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000))}


def test_a_full_disk_stops_the_trial_and_loses_nothing_written(clean_run, model_server, small_disk):
    stopped = finish(start("run", "spec.yaml", "-o", "disk/t", **small_disk)).ok(1)
    assert "What is written is safe" in stopped.err and model_server.count
    assert set(open_trial("disk/t").rows()["error_type"].to_pylist()) == {None}
    shutil.copytree("disk/t", "t")
    assert resume().summary().verified
    assert results() == clean_run[0]
    assert model_server.count <= clean_run[1] + CONCURRENCY
