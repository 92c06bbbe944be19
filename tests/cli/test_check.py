import json
import sys

import pytest

from memtrial.cli.app import main
from tests.servers.memory import Fault, RestServer
from tests.servers.models import ModelServer

FORGETFUL = """
from memtrial.adapters.memory.systems.baselines import Full

class Forgetful(Full):
    def search(self, query):
        print("noise")
        return self.turns[-2:]
"""
AGENT = """
from memtrial.adapters.memory.systems.baselines import Full

class Agent(Full):
    def answer(self, query):
        return "I forget."
"""
SPENDS = """
from memtrial.adapters.memory.systems.baselines import Full

class Spends(Full):
    @classmethod
    def inner_models(cls, options):
        return ("acme:big",)

    def open(self):
        print("spending")
"""


@pytest.fixture
def check(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["memtrial", "check", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def server(monkeypatch):
    with RestServer() as server:
        yield server.export(monkeypatch)


def verdicts(output):
    return [line.split() for line in output.splitlines() if not line.startswith(" ")]


def test_the_default_systems_pass_and_leave_no_file(check, tmp_path):
    status, output, _ = check()
    names = ("none", "window", "bm25", "bm25-context", "oracle")
    assert (status, verdicts(output)) == (0, [["PASS", "system", name] for name in names])
    assert not list(tmp_path.iterdir())


def test_partly_visible_facts_are_partial_in_clean_json(check, tmp_path):
    (tmp_path / "mine.py").write_text(FORGETFUL)
    status, output, _ = check("-s", "mine.py:Forgetful", "-s", "full", "--json")
    report = json.loads(output)
    assert (status, report["status"]) == (1, "PARTIAL")
    assert [(c["name"], c["status"]) for c in report["checks"]] == [
        ("Forgetful", "PARTIAL"),
        ("full", "PASS"),
    ]


def test_a_system_is_asked_or_searched_as_in_a_trial(check, tmp_path):
    (tmp_path / "mine.py").write_text(AGENT)
    entries = ["mine.py:Agent", {"name": "mine.py:Agent", "label": "searched", "own_reader": False}]
    (tmp_path / "trial.yaml").write_text(json.dumps({"systems": entries}))
    assert [verdict[0] for verdict in verdicts(check("trial.yaml")[1])] == ["FAIL", "PASS"]
    (tmp_path / "trial.yaml").write_text("systems: [{name: full, own_reader: true}]")
    status, _, errors = check("trial.yaml")
    assert status == 2 and "full has no answer(query)" in errors


def test_a_missing_key_fails_and_the_others_are_still_checked(check):
    status, output, _ = check("-s", "zep", "-s", "full")
    assert (status, [verdict[0] for verdict in verdicts(output)]) == (1, ["FAIL", "PASS"])
    assert "ZEP_API_KEY" in output


def test_a_failing_service_has_its_stores_dropped_and_cannot_steer_the_terminal(check, server):
    broken = Fault(400, body=f"\x1b[2J {server.key}".encode())
    server.fault = lambda request: broken if request.path.endswith("/search") else None
    status, output, _ = check("-s", "rest")
    assert status == 1 and "HTTP 400" in output
    assert "\x1b" not in output and server.key not in output
    assert server.sent("/documents") and not server.stores


def test_a_store_that_could_not_be_dropped_is_named(check, server):
    server.fault = lambda request: Fault(400) if request.method == "DELETE" else None
    status, output, _ = check("-s", "rest")
    assert status == 1 and server.stores
    assert all(name in output for name in server.stores)


@pytest.mark.parametrize("bad", [["-s", "zepp"], ["--judge", "nobody:x"], ["missing.yaml"]])
def test_a_bad_name_exits_2_before_anything_is_sent(check, server, bad):
    status, output, errors = check("-s", "rest", *bad)
    assert (status, output, server.requests) == (2, "", [])
    assert errors.startswith("memtrial: ")


def test_a_spec_files_options_are_used(check, server, tmp_path):
    spec = "systems: [{name: rest, label: ours, options: {max_limit: 7}}]"
    (tmp_path / "trial.yaml").write_text(spec)
    status, output, _ = check("trial.yaml")
    assert (status, verdicts(output)) == (0, [["PASS", "system", "ours"]])
    assert {request.json["limit"] for request in server.sent("/search")} == {7}


def test_an_entrys_roles_unit_and_stores_are_used(check, server, tmp_path):
    add = {"body": {"documents": "{documents}"}}
    document = {key: f"{{{key}}}" for key in ("id", "text", "speaker", "role")}
    entry = {"name": "rest", "options": {"add": add, "document": document}}
    entries = [
        entry | {"label": "a", "stores": "per-speaker", "unit": "turn"},
        entry | {"label": "b", "roles": "second-is-user"},
    ]
    (tmp_path / "trial.yaml").write_text(json.dumps({"systems": entries}))
    assert check("trial.yaml")[0] == 0
    users, sizes = {}, {}
    for request in server.sent("/documents"):
        documents = request.json["documents"]
        sizes[request.path] = len(documents)
        users.setdefault(request.path, set()).update(
            each["speaker"] for each in documents if each["role"] == "user"
        )
    assert list(users.values()) == [{"Nadia"}, {"Piet"}] * 2 + [{"Piet"}] * 2
    assert list(sizes.values()) == [1, 1, 1, 1, 2, 10]


@pytest.mark.parametrize(
    ("prices", "notice"),
    [
        (
            {"acme:big": {"input": 10, "output": 40}},
            "46 short turns in 6 writes, for roughly $2.76",
        ),
        ({"acme:big": {"input": 0.1, "output": 0.4}}, None),
        ({}, "The price of acme:big is not known."),
    ],
)
def test_a_cost_of_more_than_cents_is_told_before_anything_is_spent(
    check, tmp_path, prices, notice
):
    (tmp_path / "mine.py").write_text(SPENDS)
    spec = {"systems": ["full", "mine.py:Spends"], "prices": prices}
    (tmp_path / "trial.yaml").write_text(json.dumps(spec))
    status, _, errors = check("trial.yaml")
    before = errors.partition("spending")[0]
    assert status == 0 and (notice in before if notice else not before)


def test_each_step_is_told_as_it_ends_and_nobody_is_said_to_bill(check, tmp_path):
    local = FORGETFUL.replace("(Full):", "(Full):\n    instant = files_only = False")
    (tmp_path / "mine.py").write_text(local)
    errors = check("-s", "mine.py:Forgetful")[2]
    assert errors.index("Forgetful: write PASS") < errors.index("noise") and "bill" not in errors


def test_models_are_only_looked_up(check, monkeypatch):
    with ModelServer() as models:
        monkeypatch.setenv("OPENAI_BASE_URL", models.env["OPENAI_BASE_URL"])
        monkeypatch.setenv("OPENAI_API_KEY", models.env["OPENAI_API_KEY"])
        status, output, _ = check("--reader", "openai:reader", "--judge", "anthropic:judge")
    assert status == 1 and "ANTHROPIC_API_KEY" in output
    assert verdicts(output) == [
        ["PASS", "reader", "openai:reader"],
        ["FAIL", "judge", "anthropic:judge"],
    ]
    assert {call.kind for call in models.calls} <= {"models"}
