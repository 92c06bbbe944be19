"""`rank` and `probe` as commands, and the other commands on their folders."""

from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest

from memtrial import open_trial
from memtrial.trial.setup.prepare import prepare
from memtrial.trial.setup.request import read_request
from tests.probes.trials import GOLD, PORTS, files, probed, ranked, write
from tests.servers.memory import Fault


def test_rank_prints_its_json_and_exits_1_on_a_lost_write(memtrial, faulty):
    faulty.loses = lambda document: document["id"] == "a"
    given = (f"--{name}={path}" for name, path in files().items())
    result = memtrial("rank", "-s", "rest", *given, "--wait", 0, "-o", "results/a", "--json").ok(1)
    figures = {"system": "rest", "queries": 2, "errors": 0, "lost_writes": ["a"]}
    figures |= dict.fromkeys(("hit_at_1", "hit_at_3", "hit_at_k", "mrr"), 1)
    assert figures.items() <= result.json["systems"][0].items()
    assert memtrial("report", "results/a", "--json").ok(1).json == result.json
    assert "| rest | a |" in Path("results/a/report.md").read_text()
    assert "failed  rank on corpus.jsonl: rest" in memtrial("list", "trials").out


def test_the_probe_flow_fails_on_a_fabrication(memtrial, faulty):
    from memtrial.flows.probe import probe

    faulty.invents()
    probes = [str(write("ports.json", PORTS))]
    state = probe(systems=["rest"], probes=probes, output="trial", return_state=True)
    assert state.is_failed() and "did not take it back: ports" in state.message
    assert "Search listens on port 7000." in memtrial("report", "trial").ok(1).out


def test_an_a_b_is_reported_drawn_queried_and_exported(offline):
    query = "<script>anchors</script> | *x*"
    ranked("window", "bm25", **files([*GOLD, {"query": query, "answer": "Roasters|4417"}]))
    shown = offline("report", "trial", "--dashboard", "a.png").ok().out
    assert "can't be told apart" in shown and "Who sells us coffee?" in shown
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert "query by query" in "".join(ElementTree.parse("trial/chart.svg").getroot().itertext())
    assert "<script>a" not in Path("trial/report.html").read_text()
    counted = offline("sql", "trial", "SELECT count(*) AS n FROM writes", "--json").ok()
    assert counted.rows == [{"n": 8}]
    assert [row["rank"] for row in offline("export", "trial", "-s", "window").rows] == [1, 2, 2]
    assert "jsonl or csv" in offline("export", "trial", "-o", "a.xlsx").ok(2).err
    assert "needs a terminal" in offline("replay", "trial").ok(2).err


def test_clean_drops_what_a_probe_left(offline, faulty):
    faulty.fault = lambda request: Fault(500) if request.method == "DELETE" else None
    probed("leak")
    faulty.fault = lambda request: None
    assert offline("clean", "trial").ok().out == "Dropped 2 stores.\n" and not faulty.stores


@pytest.mark.parametrize("command", ["run -o", "plan -o", "probe -o", "rescore"])
def test_other_commands_refuse_the_folder_of_a_rank(offline, command):
    ranked("bm25", **files())
    assert "was made by memtrial rank" in offline(*command.split(), "trial").ok(2).err


def test_rank_refuses_the_folder_of_a_benchmark(offline):
    with prepare(read_request(None, {"systems": ["none"]}), Path("trial")):
        pass
    assert "was made by memtrial run" in offline("rank", "-o", "trial").ok(2).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rank -k 0", "-k must be between"),
        ("rank --wait nan", "--wait"),
        ("rank --corpus facts.jsonl", "needs --gold"),
        ("rank --chart a.gif", ".png"),
        ("rank -s bm52", "unknown system"),
        ("probe --probe leek", 'Did you mean "leak"'),
    ],
)
def test_bad_input_writes_nothing(offline, command, message):
    assert message in offline(*command.split()).ok(2).err
    assert not list(Path().iterdir())


def test_a_command_runs_its_deployments_flow_and_open_trial_opens_its_folder(
    memtrial, prefect_server
):
    files()
    memtrial("rank", "--corpus", "corpus.jsonl", "--gold", "gold.jsonl", "-k", 3, "-o", "ab").ok()
    named = {"flow_runs": {"name": {"any_": ["rank ab"]}}}
    [run] = httpx.post(f"{prefect_server}/flow_runs/filter", json=named, trust_env=False).json()
    assert (run["parameters"]["k"], run["parameters"]["corpus"]) == (3, "corpus.jsonl")
    trial = open_trial("ab")
    assert trial.summary().k == 3 and trial.rows().num_rows == 2
    assert trial.sql("FROM writes").num_rows == 4
