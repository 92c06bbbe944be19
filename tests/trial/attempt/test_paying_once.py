"""Equal prompts, cached contexts, recorded prices and a pilot that grows: each is paid for once."""

from collections import Counter
from pathlib import Path

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memtrial import InputError, open_trial
from memtrial.core.spec.parts import ListPrice
from memtrial.scoring.prices import cost_of_call, dollars, price_of
from memtrial.trial.commands.plan import plan
from memtrial.trial.folder.journal import journalled
from memtrial.trial.setup.request import read_request
from tests.running import MODELS, PRICES, dataset, paid, results, resume, rows, spec_file, work
from tests.servers.models import KEY, Fault
from tests.tasks.test_whose_fault import thinking

TWINS = {"systems": ["bm25", {"name": "bm25", "label": "twin"}], "budgets": [1024, 2048]}


def test_an_equal_prompt_is_sent_once_in_each_run_and_counts_in_each_cost(model_server):
    alone = work("alone", prices=PRICES, **MODELS).summary()
    paid(model_server)
    trial = work(runs=2, prices=PRICES, **TWINS, **MODELS)
    summary = trial.summary()
    assert paid(model_server) == {"reader": 12, "judge": 12}
    assert (summary.spent.calls, summary.shared.calls, trial.calls().num_rows) == (24, 72, 24)
    assert {(cost.reader, cost.judge) for cost in summary.cost} == {
        (alone.cost[0].reader, alone.cost[0].judge)
    }


def test_tasks_that_run_side_by_side_do_not_both_ask(memtrial, model_server):
    model_server.latency = 0.3
    memtrial("run", spec_file(limit=1, **TWINS, **MODELS), "-o", "t").ok()
    assert set(Counter(call.prompt for call in model_server.calls).values()) == {1}


def test_a_failure_is_not_shared(model_server):
    model_server.fault = lambda call: Fault.status(400) if len(model_server.calls) < 4 else None
    work(limit=1, reader="openai:reader", **TWINS)
    assert {row["error_type"] for row in rows(system="twin")} == {None}


@pytest.mark.parametrize("reader", ["openai:gpt-5.6-luna", "anthropic:claude-haiku-4-5"])
def test_only_a_context_that_questions_share_is_written_to_the_cache(model_server, reader):
    systems = ["full", {"name": "bm25", "top_k": 300}]
    spec = {"dataset": dataset(1, 120), "questions": 4, "budgets": [1500], "reader": reader}
    calls = work(systems=systems, **spec).calls().to_pylist()
    uses = Counter(
        (c["system"], c["cache_write_tokens"] > 0, c["cached_tokens"] > 0) for c in calls
    )
    assert uses == {("full", True, False): 1, ("full", False, True): 3, ("bm25", False, False): 4}
    in_python = sum(cost_of_call(call, {}) for call in journalled(Path("t").rglob("*.jsonl")))
    assert sum(call["dollars"] for call in calls) == pytest.approx(in_python)


@given(
    st.sampled_from(["openai:gpt-5.6-luna", "anthropic:claude-sonnet-4-5", "openai:gpt-4o"]),
    st.tuples(*[st.integers(0, 150_000)] * 4),
    st.booleans(),
)
def test_dollars_equal_those_of_genai_prices(model, counts, batch):
    fresh, cached, written, output = counts
    provider, name = model.split(":")
    usage = genai_prices.Usage(
        input_tokens=(read := fresh + cached + written),
        cache_read_tokens=cached,
        cache_write_tokens=written,
        output_tokens=output,
    )
    context = {"processing": "batch"} if batch else None
    theirs = genai_prices.calc_price(usage, name, provider_id=provider, price_context=context)
    ours = dollars(price_of(model, {}), read, output, cached, written, batch)
    assert ours == pytest.approx(float(theirs.total_price))


def test_a_trials_dollars_do_not_drift_with_the_price_list(model_server, monkeypatch):
    before = work(**thinking(model_server), reader="openai:gpt-5.4-mini").summary().cost[0]
    monkeypatch.setattr("memtrial.scoring.prices.list_price", lambda *_: ListPrice(input=99))
    after = open_trial("t").summary().cost[0]
    assert after == before and before.reader.dollars > 0 and before.ingest.dollars is None


def test_what_openrouter_charged_wins_over_the_list_but_not_over_the_spec(
    model_server, monkeypatch
):
    monkeypatch.setenv("OPENROUTER_BASE_URL", f"{model_server.url}/v1")
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    usage = {"prompt_tokens": 250, "completion_tokens": 1, "cost": 0.5}
    body = {"choices": [{"message": {"content": "Lyon"}}], "usage": usage}
    model_server.fault = lambda call: Fault.status(200, body=body)
    assert work(reader="openrouter:new/model").summary().spent.dollars == 3
    assert resume(prices={"new/model": {"input": 4e3}}).summary().spent.dollars == 6


def test_a_pilot_grows_into_the_trial_and_prices_its_ingest(model_server):
    spec = thinking(model_server) | MODELS | {"dataset": dataset(3, 2), "prices": PRICES}
    pilot = work(limit=1, **spec).sql("SELECT sum(dollars) FROM calls WHERE stage = 'ingest'")
    paid(model_server)
    planned = plan(read_request(spec_file(**spec), {}), Path("t"))
    assert planned.systems[0].dollars == pytest.approx(2 * pilot[0][0].as_py())
    assert work(**spec).summary().verified
    assert paid(model_server) == {"inner": 4, "reader": 4, "judge": 4}
    work("whole", **spec)
    assert results() == results("whole")
    with pytest.raises(InputError, match="limit: null in the folder, 2 now"):
        work(limit=2, **spec)


def test_groups_survive_growth_and_the_loss_of_the_questions(model_server):
    spec = {"dataset": dataset(45, 1), "reader": "openai:reader"}
    work(limit=3, **spec), work(**spec)
    Path("t/questions.parquet").unlink()
    assert work(**spec).summary().verified and paid(model_server) == {"reader": 45}
