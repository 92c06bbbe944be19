"""`--batch`: the same rows at half the price, and no request is submitted twice."""

import signal
from collections import Counter
from pathlib import Path

import pytest

from memtrial import OperatorError, open_trial
from memtrial.core.errors import Stopped
from tests.adapters.models.test_pool import once
from tests.commands import start, until
from tests.running import PRICES, dataset, errors, results, rows, spec_file, work
from tests.servers.models import Fault, schema_of


@pytest.fixture(params=["openai", "anthropic"])
def spec(request, model_server):
    models = {role: f"{request.param}:{role}" for role in ("reader", "judge")}
    return models | {"prices": PRICES, "batch": True}


# For what does not depend on the provider's API.
one_provider = pytest.mark.parametrize("spec", ["anthropic"], indirect=True)


def served(server):
    return Counter(call.prompt for call in server.batches.calls if call.status == 200)


def test_a_batched_trial_equals_a_direct_one_at_half_the_price(model_server, spec):
    spec["systems"] = ["bm25", {"name": "bm25", "label": "twin"}, "none"]
    batched = work(**spec).summary()
    assert not model_server.calls and len(model_server.batches.all) == 2
    direct = work("direct", **spec | {"batch": False}).summary()
    assert served(model_server) == Counter(call.prompt for call in model_server.calls)
    assert results() == results("direct") and not list(Path("t/batches").iterdir())
    assert batched.spent.dollars == pytest.approx(direct.spent.dollars / 2)
    # A month in production is not batched.
    months = [
        open_trial(t).recommend(10, 10).candidates[0].monthly_dollars for t in ("t", "direct")
    ]
    assert months[0] == pytest.approx(months[1]) and months[0] > 0


def test_what_expires_or_fails_in_passing_goes_into_the_next_batch(model_server, spec):
    first = lambda: len(model_server.batches.all) == 1  # noqa: E731
    model_server.batches.expires = lambda call: first() and "trip0 of c1?" in call.prompt
    model_server.fault = lambda call: first() and "cat" in call.prompt and Fault.status(500)
    assert work(**spec).summary().verified
    assert [len(batch.calls) for batch in model_server.batches.all.values()][:2] == [6, 3]
    assert list(served(model_server).values()) == [1] * 12


def test_a_refused_prompt_fails_alone_and_an_unclear_verdict_is_asked_for_once(model_server, spec):
    model_server.fault = lambda call: "c1's cat" in call.prompt and Fault.status(400, "Flagged.")
    model_server.reply = lambda call: "Hard to say."
    assert not work(**spec).summary().verified and errors() == {None: 5, "answer_failed": 1}
    assert [row["score"] for row in rows(error_type=None)] == [None] * 5
    assert len(model_server.batches.calls) == 6 + 5


@one_provider
def test_a_batch_gives_way_to_the_server_too(model_server, spec):
    model_server.fault = lambda call: schema_of(call) and Fault.status(400, "No json_schema here.")
    assert work(**spec).summary().verified and not model_server.calls


def test_a_batch_that_is_too_large_is_split(model_server, spec):
    model_server.batches.most = 2
    assert work(**spec).summary().verified and list(served(model_server).values()) == [1] * 12


@pytest.mark.parametrize(
    ("spec", "fault"),
    [("openai", Fault.drop()), ("anthropic", Fault.status(502))],
    indirect=["spec"],
)
def test_a_submission_whose_reply_was_lost_is_found_and_not_repeated(model_server, spec, fault):
    work("other", **spec)
    lose = once(fault)
    model_server.batches.on_submit = lambda: lose(None)
    assert work(**spec).summary().verified and len(model_server.batches.all) == 4


def test_a_cancelled_batch_stops_the_trial_and_keeps_its_replies(model_server, spec):
    batches = model_server.batches
    batches.ends_as, batches.expires = "cancelled", lambda call: "cat" in call.prompt
    with pytest.raises(Stopped, match="was cancelled"):
        work(**spec)
    assert len(batches.all) == 1 and open_trial("t").calls().num_rows == 4


@one_provider
def test_the_cost_cap_holds_when_later_replies_are_far_longer(model_server, spec):
    model_server.reply = lambda call: "word " * 1500 if served(model_server).total() > 1 else "No."
    prices = {"reader": {"input": 1, "output": 5}}
    with pytest.raises(Stopped, match="cost cap") as stop:
        work(**spec | {"dataset": dataset(2, 12), "judge": None, "prices": prices}, max_cost=0.01)
    costs = open_trial("t").calls()["dollars"].to_pylist()
    assert sum(costs) < 0.01 + max(costs) and f"${sum(costs):.4f} spent" in str(stop.value)
    assert len(costs) == len(model_server.batches.calls)


def test_a_full_queue_is_waited_for_and_the_batch_keeps_its_size(model_server, spec):
    refusals = iter([True] * 4)
    model_server.batches.is_full = lambda: next(refusals, False)
    assert work(**spec).summary().verified
    assert [len(b.calls) for b in model_server.batches.all.values() if not b.error] == [6, 6]


def test_more_than_the_queue_holds_is_sent_in_batches_that_fit(model_server):
    model_server.batches.queue_tokens = 2000
    assert work(dataset=dataset(2, 5), reader="openai:reader", batch=True).summary().verified
    failed, *batches = model_server.batches.all.values()
    assert failed.error and len(batches) <= 4 and not any(batch.error for batch in batches)
    model_server.batches.queue_tokens = 50
    with pytest.raises(OperatorError, match="50 enqueued tokens"):
        work("small", reader="openai:reader", batch=True)


def test_a_provider_without_batches_is_refused_before_anything_is_spent(model_server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", model_server.url)
    with pytest.raises(OperatorError, match="no batch API"):
        work(batch=True, reader="openai:reader", judge="ollama:judge")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model_server.url}/v1beta/openai")
    with pytest.raises(OperatorError, match="no batch API"):
        work(batch=True, reader="openai:reader")
    assert not (model_server.calls or model_server.batches.all or Path("t").exists())


@pytest.mark.slow
def test_a_trial_that_is_killed_while_it_waits_collects_its_batch(memtrial, model_server):
    spec = {"reader": "anthropic:reader", "judge": "openai:judge", "systems": ["bm25", "none"]}
    command, batches = ("run", spec_file(**spec), "--batch", "-o", "t"), model_server.batches
    batches.held = True
    with start(*command) as process:
        until(lambda: batches.all or process.poll() is not None)
        process.send_signal(signal.SIGKILL)
    planned = memtrial("plan", *command[1:], "--json").ok().json
    assert [model["calls"] for model in planned["models"]] == [0, 12]
    batches.held = False
    memtrial(*command).ok()
    assert len(batches.all) == 2 and not model_server.calls
    work("direct", **spec)
    assert results() == results("direct")
    assert Counter(c.prompt for c in batches.calls) == Counter(c.prompt for c in model_server.calls)
