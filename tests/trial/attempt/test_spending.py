"""The cost cap on every way to spend, abandoned calls, and refusals that are the account's."""

import signal
import socket
from collections import Counter
from pathlib import Path

import pytest

from memtrial import OperatorError, open_trial
from memtrial.core.context import count_tokens
from memtrial.core.errors import CapReached
from memtrial.report.wording import spending
from memtrial.tasks.steps import run_inline
from memtrial.trial.commands.plan import plan
from memtrial.trial.commands.rescore import prepare_rescore
from memtrial.trial.setup.request import read_request
from tests.adapters.models.test_pool import once
from tests.commands import start, until
from tests.running import MODELS, PRICES, begin_from, dataset, errors, resume, spec_file, work
from tests.servers.models import Fault
from tests.tasks.test_whose_fault import thinking

DISABLED = Fault.status(400, "This organization has been disabled.")


def test_the_message_at_the_cap_includes_the_calls_that_were_in_flight(model_server):
    model_server.latency = 0.02
    with pytest.raises(CapReached) as stop:
        work(dataset=dataset(2, 8), prices=PRICES, max_cost=0.1, concurrency=4, **MODELS)
    assert f"${open_trial('t').summary().spent.dollars:.4f} spent" in str(stop.value)


def test_a_new_folder_keeps_the_cap_unless_it_is_changed(model_server):
    work("free", prices=PRICES, **MODELS)
    work(prices=PRICES, max_cost=100, tokens_per_minute=10**8, **MODELS)
    resume(max_cost=0.1, concurrency=1)
    model_server.reset()
    with pytest.raises(CapReached), prepare_rescore(Path("t"), {}, Path("again")) as attempt:
        assert attempt.spec.tokens_per_minute == 10**8
        run_inline(attempt)
    with pytest.raises(CapReached):
        begin_from("free", "t", runs=2, concurrency=1, systems=["none"])
    assert model_server.count == 2
    lifted = {"max_cost": float("inf"), "judge": "openai:unpriced-judge"}
    with prepare_rescore(Path("t"), lifted, Path("lifted")) as attempt:
        assert attempt.spec.max_cost is None


def test_a_cap_of_zero_lets_no_paid_call_of_a_system_through(model_server):
    with pytest.raises(CapReached):
        work(max_cost=0, prices=PRICES, **thinking(model_server))
    assert not model_server.calls


def test_a_systems_lost_call_is_perhaps_billed(model_server):
    model_server.fault = once(Fault.drop())
    summary = work(prices=PRICES, **thinking(model_server, max_tokens=500)).summary()
    assert summary.abandoned.calls == 1 and 0.5 < summary.abandoned.dollars < 0.7


@pytest.mark.parametrize("swallows", [False, True])
def test_a_disabled_account_is_no_zero_for_a_system_that_calls_it(model_server, swallows):
    model_server.fault = lambda call: DISABLED
    with pytest.raises(OperatorError, match="has been disabled"):
        work(**thinking(model_server, swallows))


def test_a_cap_holds_for_embeddings_that_report_no_usage(model_server):
    model_server.fault = lambda call: call.kind == "embeddings" and Fault.no_usage()
    dense = {"name": "dense", "options": {"embedder": "openai:text-embedding-3-small"}}
    spent = work(systems=[dense], max_cost=1).summary().spent
    sent = sum(count_tokens(text) for call in model_server.calls for text in call.body["input"])
    assert spent.input_tokens == sent and spent.dollars > 0


@pytest.mark.parametrize(
    ("reader", "batch"), [("openai:gpt-5.6-luna", True), ("anthropic:claude-haiku-4-5", False)]
)
def test_a_shared_context_is_planned_and_paid_at_the_caches_price(model_server, reader, batch):
    spec = {"dataset": dataset(1, 200), "questions": 12, "reader": reader, "batch": batch}
    source = spec_file(systems=["full", "none"], **spec)
    planned = plan(read_request(source, {}), Path("t")).models[0]
    calls = resume("t", source).calls().to_pylist()
    ways = Counter((c["system"], bool(c["batch"]), c["cached_tokens"] > 0) for c in calls)
    assert ways == {
        ("full", False, False): 1,
        ("full", False, True): 11,
        ("none", batch, False): 12,
    }
    # For a token, since the server has a count of its own.
    dollars, tokens = (sum(call[name] for call in calls) for name in ("dollars", "input_tokens"))
    assert planned.dollars / planned.input_tokens == pytest.approx(dollars / tokens, rel=0.15)


def test_the_command_that_reproduces_a_trial_has_its_cap(model_server):
    assert "--max-cost 5" in work(reader="openai:gpt-5.4-mini", max_cost=5).summary().reproduce
    trial = work("priced", prices=PRICES, max_cost=50, **MODELS)
    trial.write_report(trial.summary())
    assert "max_cost: 50" in Path("priced/reproduce.yaml").read_text()


@pytest.mark.parametrize(
    ("fault", "abandoned"),
    [(Fault.hang(), 1), (Fault.drop(), 1), (Fault.malformed(), 1), (Fault.status(503), 0)],
)
def test_a_call_without_a_reply_is_perhaps_billed(model_server, fault, abandoned):
    model_server.fault = lambda call: model_server.count == 3 and call.prompt and fault
    spec = {"reader": "openai:reader", "prices": PRICES, "concurrency": 1}
    summary = work(limit=1, patience={"model_timeout": 0.3}, **spec).summary()
    assert (summary.spent.calls, summary.abandoned.calls) == (3, abandoned)
    assert ("1 more call got no reply and may be billed" in spending(summary)) == abandoned


def test_a_call_that_found_no_server_is_not_billed(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "any")
        summary = work(limit=1, reader="openai:reader").summary()
    assert errors() == {"answer_failed": 3} and summary.abandoned.calls == 0


def test_abandoned_calls_count_against_the_cap_also_on_a_resume(model_server):
    model_server.fault = lambda call: Fault.drop()
    reader = {"model": "openai:reader", "max_tokens": 1000}
    for _ in range(2):
        with pytest.raises(CapReached, match=r"\$0.0000 spent of \$2; 2 more calls got no reply"):
            work(reader=reader, prices=PRICES, max_cost=2, concurrency=1)
    assert model_server.count == 2


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_report_accounts_for_the_calls_that_a_stop_abandoned(memtrial, model_server, stop):
    model_server.fault = lambda call: call.prompt and Fault.hang()
    with start("run", spec_file(concurrency=4, prices=PRICES, **MODELS), "-o", "t") as process:
        until(lambda: model_server.count == 4 or process.poll() is not None)
        process.send_signal(stop)
        process.communicate()
    model_server.fault = lambda call: None
    summary = resume().summary()
    assert (summary.spent.calls, summary.abandoned.calls, model_server.count) == (12, 4, 16)


@pytest.mark.parametrize("batch", [False, True])
def test_a_refusal_of_every_call_stops_the_trial_as_the_operators(model_server, batch):
    model_server.fault = lambda call: call.prompt and DISABLED
    with pytest.raises(OperatorError, match=r"Every call is refused.*has been disabled"):
        work(reader="anthropic:reader", batch=batch)
    model_server.fault = lambda call: None
    assert resume().summary().verified


def test_a_refusal_of_one_conversations_prompts_fails_only_those(model_server):
    model_server.fault = lambda call: "of c1" in call.prompt and Fault.status(400, "No.")
    summary = work(reader="openai:reader", systems=["full"]).summary()
    assert errors() == {None: 3, "answer_failed": 3}
    assert (summary.spent.calls, summary.waste.calls) == (4, 1)


def test_a_reply_that_missed_its_schema_is_no_verdict(model_server):
    text, usage = [{"type": "text", "text": "CORRECT"}], {"input_tokens": 900, "output_tokens": 1}
    body = {"content": text, "stop_reason": "schema_enforcement_failed", "usage": usage}
    first = once(Fault.status(200, body=body))
    model_server.fault = lambda call: call.kind == "messages" and first(call)
    calls = work(reader="openai:reader", judge="anthropic:judge").calls()
    assert sum("schema_enforcement_failed" in (e or "") for e in calls["error"].to_pylist()) == 1
