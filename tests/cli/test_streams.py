"""Commands in processes of their own, with awkward terminals, pipes and adapters."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.commands import finish, start
from tests.running import dataset, spec_file, work
from tests.trials import build_trial

pytestmark = pytest.mark.slow
NAME = "Zoë 記憶"
ADAPTER = """
import atexit, ctypes, os, subprocess
from memtrial import System

def noise():
    print("noise from Python")
    os.write(1, b"noise from a descriptor\\n")
    ctypes.CDLL(None).puts(b"noise from C")
    subprocess.run(["echo", "noise from a child"], check=True)

noise()
atexit.register(noise)

class Own(System):
    def add(self, session):
        {}
    def search(self, query):
        return []
    def drop(self):
        pass
"""


def own(statement="noise()"):
    Path("own.py").write_text(ADAPTER.format(statement))
    return "own.py:Own"


def importing():
    rows = [{"question_id": id, "hypothesis": NAME} for id in ("c1-q0", "c1-q1", "c1-trap")]
    Path("answers.json").write_text(json.dumps(rows))
    return "import", "answers.json", "--dataset", dataset(1), "-s", NAME, "-o", "t"


def into_closed_pipe(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        return finish(start(*arguments, stdout=pipe, stderr=pipe)).status


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_text_is_printed_in_any_encoding_and_data_stays_utf_8(encoding):
    env = os.environ | {"PYTHONIOENCODING": encoding}
    shown = finish(start(*importing(), env=env, encoding=encoding)).ok().out
    assert "VERIFIED" in shown and "\\u8a18" in shown
    spec = spec_file(systems=[{"name": "bm25", "label": NAME}])
    for command in (("report", "t", "--json"), ("plan", spec, "--json")):
        assert NAME in finish(start(*command, env=env, encoding="utf-8")).ok().out


def test_a_closed_pipe_loses_no_report():
    assert into_closed_pipe(*importing()) == 0
    assert Path("t/report.html").exists()


def test_a_closed_pipe_does_not_hide_a_failed_gate():
    build_trial(Path("t"), {"bm25": 1}, conversations=1, edit=lambda case: case.fail_judge())
    assert into_closed_pipe("report", "t", "--json") == 1
    assert Path("t/report.html").exists()


def test_a_closed_pipe_stops_no_trial_and_fails_no_adapter(prefect_server):
    assert into_closed_pipe("run", spec_file(systems=[own()]), "-o", "t") == 0
    assert json.loads(Path("t/report.json").read_text())["leaderboard"][0]["rank"] == 1


def test_a_full_standard_output_is_an_error_and_the_report_is_written_first():
    work()
    with Path("/dev/full").open("w") as full:
        assert "No space left" in finish(start("report", "t", stdout=full)).ok(2).err
    assert Path("t/report.html").exists()


@pytest.mark.parametrize("command", ["run", "plan", "check", "probe"])
def test_whatever_an_adapter_prints_goes_to_standard_error(prefect_server, command):
    more = ("--probe", "drop", "--wait", 0) if command == "probe" else ()
    spec = ("-s", own()) if more else (spec_file(systems=[own()]),)
    result = finish(start(command, *spec, *more, "--json"))
    assert result.json
    for source in ("Python", "a descriptor", "C", "a child"):
        assert f"noise from {source}" in result.err


@pytest.mark.parametrize("death", ["os._exit(0)", "ctypes.string_at(0)"])
def test_an_adapter_that_ends_the_process_is_named(prefect_server, death):
    result = finish(start("run", spec_file(systems=[own(death)]), stdout=subprocess.DEVNULL))
    assert result.status and 'own.py", line 16' in result.err
