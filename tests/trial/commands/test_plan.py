"""Knowing the cost beforehand, and keeping to a cap."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from memtrial import About, InputError, open_trial
from memtrial.core.errors import Stopped
from memtrial.trial.commands.plan import plan
from memtrial.trial.setup.request import read_request
from tests.running import (
    MODELS,
    PRICES,
    adapter,
    dataset,
    errors,
    files,
    notebook,
    paid,
    resume,
    spec_file,
    work,
)
from tests.servers.models import KEY, Fault, tokens


def assert_as_planned(server, retry_failed=False, **spec):
    source = spec_file(**MODELS | spec)
    before, _ = files("."), paid(server)
    planned = plan(read_request(source, {}), Path("t"), retry_failed)
    assert files(".") == before and not server.calls
    resume("t", source, retry_failed)
    sent = Counter()
    for call in server.calls:
        sent[call.model] += tokens(call.prompt)
    assert +Counter({model.role: model.calls for model in planned.models}) == paid(server)
    for model in planned.models:
        assert model.input_tokens == pytest.approx(sent[model.role], rel=0.25)
    return planned


@pytest.mark.parametrize("system", ["none", "bm25", "full", "oracle"])
def test_plan_predicts_the_calls_and_tokens_of_a_baseline(model_server, system):
    selection = {"dataset": "demo", "limit": 1, "questions": 5, "budgets": [512, "vendor"]}
    planned = assert_as_planned(model_server, systems=[system], protocol="mixed", **selection)
    assert planned.calls and planned.dollars is None


@pytest.mark.parametrize("role", ["reader", "judge"])
def test_plan_counts_only_what_is_left(model_server, role):
    model_server.fault = lambda c: Fault.drop() if c.model == role and "cat" in c.prompt else None
    work(**MODELS)
    model_server.fault = lambda call: None
    assert assert_as_planned(model_server).calls == (4 if role == "reader" else 2)
    assert assert_as_planned(model_server).calls == 0
    assert assert_as_planned(model_server, budgets=[64]).systems[0].stores == 2


def test_plan_counts_a_systems_failures_only_when_they_are_retried(model_server):
    class Flaky(notebook()):
        broken = True

        def search(self, query):
            assert not (self.broken and "cat" in query.text)
            return super().search(query)

    spec = {"systems": [adapter(Flaky)], "budgets": ["vendor"]}
    model_server.fault = lambda call: Fault.overflow() if "go on trip0" in call.prompt else None
    work(**spec, **MODELS)
    Flaky.broken, model_server.fault = False, lambda call: None
    assert assert_as_planned(model_server, **spec).calls == 0
    assert assert_as_planned(model_server, True, **spec).calls == 8


def test_the_cap_is_overshot_by_the_calls_in_flight_and_a_higher_one_resumes(model_server):
    with pytest.raises(Stopped, match="cost cap"):
        work(dataset=dataset(2, 8), prices=PRICES, max_cost=1, concurrency=2, **MODELS)
    dollars = open_trial("t").calls()["dollars"].to_pylist()
    assert 1 <= sum(dollars) < 1 + 2 * max(dollars) and len(dollars) == model_server.count
    with pytest.raises(Stopped, match="cost cap"):
        resume()
    assert len(dollars) == model_server.count and errors() == {None: 16}
    assert resume(max_cost=100).summary().verified and model_server.count == 32


def test_a_cap_with_an_unpriced_model_is_refused(model_server):
    class Thinking(notebook()):
        inner_models = classmethod(lambda cls, options: ("openai:mystery",))

    for spec in ({"reader": "openai:mystery"}, {"systems": [adapter(Thinking)]}):
        with pytest.raises(InputError, match="needs a price for openai:mystery"):
            work(max_cost=1, **spec)
    assert not Path("t").exists() and not model_server.calls


def test_a_cap_stops_a_model_that_reports_no_tokens(model_server):
    model_server.fault = lambda call: Fault.no_usage()
    with pytest.raises(Stopped, match="reports no tokens"):
        work(prices=PRICES, max_cost=1, concurrency=1, **MODELS)
    assert model_server.count == 1


def test_the_cap_stops_a_systems_own_calls_even_if_it_swallows_the_refusal(model_server):
    class Thinking(notebook()):
        def add(self, session):
            url = self.store.meter.route(f"{model_server.url}/v1") + "/chat/completions"
            body = {"model": "inner", "messages": [{"role": "user", "content": "word " * 200}]}
            for _ in range(2):
                with suppress(httpx.HTTPError):
                    httpx.post(url, json=body, headers={"Authorization": KEY}, verify=False)
            super().add(session)

        def about(self):
            return About(metered=True)

    spec = {"dataset": dataset(1, 2), "systems": [adapter(Thinking)], "prices": PRICES}
    with pytest.raises(Stopped, match="cost cap"):
        work(max_cost=0.7, **spec)
    assert model_server.count == 3 and not Thinking.given("search")
    summary = work(max_cost=10, **spec).summary()
    assert (summary.spent.calls, summary.waste.calls, summary.cost[0].ingest.calls) == (7, 3, 4)
    assert errors() == {None: 2} and not Thinking.stores
