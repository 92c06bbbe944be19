"""Computing in other processes changes no row, and a reranker holds up no other system."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from memtrial.adapters.models import encoders
from memtrial.core.errors import Stopped
from memtrial.flows.executors import stage_executor
from memtrial.tasks import side_processes
from memtrial.tasks.ingest import ingest
from memtrial.tasks.retrieve import retrieve
from memtrial.tasks.steps import lay_out
from memtrial.trial.setup.prepare import prepare
from memtrial.trial.setup.request import read_request
from tests.commands import until
from tests.running import MODELS, adapter, load_system, notebook, results, rows, spec_file, work

SCRIPT = """
import contextlib, pathlib, time
from memtrial.tasks import side_processes, steps
from memtrial.trial.setup.prepare import prepare
from memtrial.trial.setup.request import read_request

print("begun", flush=True)
side_processes.FEWEST_ROWS = side_processes.MOST_PROCESSES = 1
begun = prepare(read_request("spec.yaml", {}), pathlib.Path("t"))
with contextlib.suppress(KeyboardInterrupt), begun as attempt:
    side_processes.start(attempt)
    for step in steps.lay_out(attempt)[0].steps():
        side_processes.perform(step, attempt, False)
    attempt.side_processes.submit(exec, "print('busy', file=open('busy', 'w'))\\nwhile True: pass")
    while not pathlib.Path("busy").exists():
        time.sleep(0.05)
    print("judged", flush=True)
    time.sleep(60)
"""


@pytest.fixture(autouse=True)
def for_any_size(monkeypatch):
    monkeypatch.setattr(side_processes, "FEWEST_ROWS", 1)
    monkeypatch.setattr(side_processes, "MOST_PROCESSES", 1)


def started():
    return [p for p in psutil.Process().children() if "popen_loky" in " ".join(p.cmdline())]


def begun(**spec):
    return prepare(read_request(spec_file(**spec), {}), Path("t"))


@pytest.mark.slow
def test_baselines_run_elsewhere_with_the_same_rows_and_a_users_system_stays(
    memtrial, model_server, monkeypatch
):
    spec = {"systems": ["bm25", adapter(notebook())], "reader": MODELS["reader"]}
    work("here", **spec)
    monkeypatch.setattr(load_system("bm25"), "search", lambda *_: 1 / 0)
    memtrial("run", "spec.yaml", "-o", "t").ok()
    assert results() == results("here") and not started()


def test_a_process_that_dies_stops_the_trial_and_writes_no_zero(monkeypatch):
    # Users add a Path there, which Python passes over.
    monkeypatch.setattr(sys, "path", [*sys.path, Path("mine")])
    with begun() as attempt:
        side_processes.start(attempt)
        [process] = started()
        process.kill()
        with pytest.raises(Stopped, match="died"):
            side_processes.perform(lay_out(attempt)[0].step, attempt, False)
    assert {row["error_type"] for row in rows()} == {None}


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_script_is_not_run_again_and_leaves_no_busy_process_when_it_is_stopped(stop):
    spec_file()
    Path("elsewhere").mkdir()
    Path("elsewhere/script.py").write_text(SCRIPT)
    Path("random.py").write_text("raise SystemExit('a file in the working folder was run')")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "elsewhere/script.py"]
    script = subprocess.Popen(command, text=True, process_group=0, **pipes)
    assert [script.stdout.readline() for _ in range(2)] == ["begun\n", "judged\n"]
    children = psutil.Process(script.pid).children(recursive=True)
    # To the group, as a terminal sends Ctrl-C.
    os.killpg(script.pid, stop) if stop == signal.SIGINT else script.kill()
    # The pipes close only when every process that shares them has ended.
    out, err = script.communicate(timeout=60)
    assert children and not out and (stop == signal.SIGKILL or not err)
    until(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))


def test_the_processes_end_with_the_tasks_and_leave_their_memory_to_aggregation():
    with begun() as attempt:
        with stage_executor(attempt):
            assert started()
        assert not started()


def test_another_system_is_searched_while_a_reranker_works(monkeypatch):
    reranking, searched = threading.Event(), threading.Event()

    def waiting(model, query, memories):
        reranking.set()
        assert searched.wait(20)
        return memories

    monkeypatch.setattr(encoders, "check_reranker", lambda model: None)
    monkeypatch.setattr(encoders, "reranked", waiting)
    with begun(systems=[{"name": "bm25", "rerank": "slow"}, "window"], limit=1) as attempt:
        reranked, other = attempt.checklist.units()
        ingest(attempt, reranked, False), ingest(attempt, other, False)
        with ThreadPoolExecutor() as pool:
            outcome = pool.submit(retrieve, attempt, reranked, False)
            assert reranking.wait(20)
            retrieve(attempt, other, False)
            searched.set()
            assert outcome.result().failure is None


def test_searches_that_only_compute_take_turns_so_that_none_is_timed_for_another():
    class Slow(notebook()):
        instant, inside, most = True, [], []

        def search(self, query):
            self.inside.append(query)
            time.sleep(0.01)
            self.most.append(len(self.inside))
            self.inside.pop()
            return []

    with begun(systems=[adapter(Slow)]) as attempt:
        units = list(attempt.checklist.units())
        for unit in units:
            ingest(attempt, unit, False)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda unit: retrieve(attempt, unit, False), units))
    assert set(Slow.most) == {1}
