import pytest

from memtrial import check_conformance
from memtrial.core.errors import CallFailed, OperatorError
from memtrial.core.records import Query
from tests.adapters.memory.driving import handicaps
from tests.adapters.memory.stores import CAT, MAY, QUICK, UNDATED, ScratchStore, many
from tests.running import dataset, work
from tests.servers.mem0 import Mem0SelfHosted
from tests.servers.memory import DROP, MALFORMED, Fault, first


@pytest.fixture
def server(monkeypatch):
    with Mem0SelfHosted() as server:
        yield server.export(monkeypatch)


@pytest.fixture
def store(server, tmp_path):
    return ScratchStore("mem0-server", tmp_path)


def test_it_keeps_the_contract(server):
    assert not handicaps(check_conformance("mem0-server", patience=QUICK))


def test_it_passes_the_day_and_records_the_servers_models(store, server):
    store.fill(CAT, UNDATED)
    assert "8 May 2023" in server.sent("/memories", "POST")[0].json["prompt"]
    assert [memory.date for memory in store.memories()] == [MAY, MAY, None]
    assert store.about.mode == "openai:gpt-5.4-mini, openai:text-embedding-3-small"
    assert not store.about.metered


def test_the_budget_sets_top_k_and_vendor_takes_the_benchmarks(store):
    store.fill(many(210))
    assert [len(store.search(Query("Note", budget=b))) for b in (None, 512)] == [200, 64]


def test_a_listing_that_may_be_partial_is_withheld(store):
    assert store.fill(many(1001)).memories() is None


@pytest.mark.parametrize("fault", [Fault(429, retry_after=0), Fault(502), DROP, MALFORMED])
@pytest.mark.parametrize("path", ["/memories", "/search"])
def test_a_passing_fault_is_retried(store, server, fault, path):
    server.fault = first(2, fault, path)
    assert len(store.fill(CAT).search(Query("Ann Bob"))) == 2


def test_many_writes_that_store_nothing_are_a_failure_and_a_few_a_warning(store, server):
    server.failing = True
    assert "extracted nothing" in store.fill(CAT).about.warnings[0]
    with pytest.raises(CallFailed, match="extracted nothing"):
        store.fill(*[CAT] * 10)


def test_a_bad_model_key_on_the_server_stops_the_trial(store, server):
    server.fault = first(1, Fault(502, body={"code": "provider_auth_failed"}), "/memories")
    with pytest.raises(OperatorError, match="refused the key"):
        store.fill(CAT)


def test_the_servers_retired_default_model_stops_the_trial(server):
    server.model = "gpt-5-mini"
    with pytest.raises(OperatorError, match="MEM0_DEFAULT_LLM_MODEL does not exist"):
        work(systems=["mem0-server"], dataset=dataset(1))


def test_the_report_says_what_the_server_hides(store):
    warnings = " ".join(store.fill(CAT).about.warnings)
    assert "spaCy" in warnings and "ten raw messages" in warnings
