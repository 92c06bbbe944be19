import json
import re
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

import pytest
from typer.testing import CliRunner

from memtrial.cli.app import app
from memtrial.core.errors import InputError, Stopped
from memtrial.data.audit_cases import load_cases
from tests.servers.models import Fault

BUNDLED = load_cases("bundled").cases
RIGHT = {case.answer for case in BUNDLED if case.kind == "right"}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("MEMTRIAL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MEMTRIAL_MIRROR_URL", "http://127.0.0.1:1")


def audit(*arguments, judge="openai:gpt-4o-mini"):
    command = ["audit-judge", "--judge", judge, "-o", "out", *map(str, arguments)]
    return CliRunner().invoke(app, command, catch_exceptions=False)


def rates(result):
    return {rate["answers"]: rate for rate in json.loads(result.stdout)["rates"]}


def tagged(call, tag):
    return re.search(f"<{tag}>(.*)</{tag}>", call.prompt, re.DOTALL)[1]


def perfect(call):
    return "CORRECT" if tagged(call, "answer") in RIGHT else "INCORRECT"


def test_offline_the_bundled_set_is_used_and_named(model_server):
    model_server.reply = perfect
    result = audit("--repeat", 1)
    assert result.exit_code == 0
    assert "model-written and model-labelled" in result.stdout
    assert "could not download" in result.stdout
    # No mistake in 44 answers does not show that there are none: 3.84 / 47.84 by Wilson.
    assert len(re.findall(r"0\.00% +0\.00% to 8\.03% +44 +0 +-", result.stdout)) == 3


@pytest.mark.parametrize(("reply", "expected"), [("CORRECT", [1, 1, 0]), ("INCORRECT", [0, 0, 1])])
def test_a_judge_with_one_verdict_is_wrong_on_one_side(model_server, reply, expected):
    model_server.reply = lambda call: reply
    found = rates(audit("--json", "--limit", 3))
    assert [found[kind]["rate"] for kind in ("vague", "specific", "right")] == expected


def test_repeats_show_how_often_the_judge_agrees_with_itself(model_server):
    passes = defaultdict(count)
    model_server.reply = lambda call: "INCORRECT" if next(passes[call.prompt]) else "CORRECT"
    result = audit("--json", "--limit", 4)
    assert json.loads(result.stdout)["self_agreement"] == pytest.approx(1 / 3)
    assert rates(result)["vague"]["rate"] == pytest.approx(1 / 3)


def test_failed_verdicts_are_in_no_rate_and_only_they_are_asked_again(model_server):
    vague = {case.answer for case in BUNDLED if case.kind == "vague"}
    model_server.reply = lambda call: "Hmm." if tagged(call, "answer") in vague else perfect(call)
    model_server.fault = lambda call: tagged(call, "answer") in RIGHT and Fault.status(400)
    result = audit("--json", "--limit", 4, "--repeat", 2)
    assert result.exit_code == 1
    found = [(rate["n"], rate["failed"], rate["rate"]) for rate in rates(result).values()]
    assert found == [(0, 8, None), (4, 0, 0), (0, 8, None)]

    model_server.reset()
    model_server.reply, model_server.fault = perfect, lambda call: None
    assert audit("--limit", 4, "--repeat", 2).exit_code == 0
    assert model_server.count == 16


def test_the_cost_cap_stops_an_audit_and_resuming_pays_for_nothing_twice(model_server):
    model_server.reply = perfect
    with pytest.raises(Stopped, match="cost cap"):
        audit("--limit", 3, "--repeat", 1, "--concurrency", 1, "--max-cost", 0.0002)
    assert 0 < model_server.count < 9
    for _ in range(2):
        assert audit("--limit", 5, "--repeat", 2).exit_code == 0
    assert list(Counter(call.prompt for call in model_server.calls).values()) == [2] * 15
    assert len(Path("out/verdicts.jsonl").read_text().splitlines()) == 15


@pytest.mark.parametrize(
    ("arguments", "judge", "message"),
    [
        (["--protocol", "locomo"], "openai:gpt-4o", "judges none"),
        (["--protocol", "mem0"], "openai:gpt-4o", "Fetch https://"),
        (["--max-cost", 1], "openai:unlisted", "needs a price"),
        (["--data", "nowhere"], "openai:gpt-4o", "does not exist"),
        ([], "gpt-4o", "PROVIDER:MODEL"),
    ],
)
def test_bad_input_spends_nothing(model_server, arguments, judge, message):
    with pytest.raises(InputError, match=message):
        audit(*arguments, judge=judge)
    assert not model_server.count and not Path("out").exists()


@pytest.mark.slow
def test_replaying_the_published_verdicts_gives_the_published_rates(model_server, public_data):
    folder = public_data / "locomo-audit"
    rows = defaultdict(list)
    for path in folder.glob("wrong-*.json"):
        for conversation in json.loads(path.read_bytes())["detailed_results"].values():
            for row in conversation:
                texts = row["question"], str(row["golden_answer"]), row["generated_answer"]
                key = tuple(text.strip() for text in texts)
                rows[key].append(list(row["llm_judgments"].values()))
    # A question that LoCoMo repeats is asked once for each of its rows in every pass.
    verdicts = {key: iter([row[n] for n in range(3) for row in same]) for key, same in rows.items()}

    def replay(call):
        key = tuple(tagged(call, tag) for tag in ("question", "reference", "answer"))
        return "CORRECT" if key not in verdicts or next(verdicts[key]) else "INCORRECT"

    model_server.reply, model_server.keep_calls = replay, False
    result = audit("--json", "--data", folder, "--concurrency", 64)
    found = rates(result)
    assert json.loads(result.stdout)["data"] == "locomo-audit"
    assert [f"{rate['rate']:.2%}" for rate in found.values()] == ["62.81%", "10.61%", "0.00%"]
    assert [rate["n"] for rate in found.values()] == [1540] * 3
    assert found["vague"]["interval"] == "clustered"
    assert found["vague"]["ci_low"] < 0.6281 < found["vague"]["ci_high"]
