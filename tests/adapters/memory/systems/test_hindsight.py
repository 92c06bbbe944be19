from datetime import datetime

import pytest

from memtrial import check_conformance
from memtrial.adapters.memory.systems import hindsight
from memtrial.core.context import fit
from memtrial.core.errors import OperatorError
from memtrial.core.records import Query, Usage
from tests.adapters.memory.driving import former, handicaps
from tests.adapters.memory.stores import CAT, LONG, MAY, QUICK, UNDATED, ScratchStore, many
from tests.servers.hindsight import HindsightServer
from tests.servers.memory import DROP, MALFORMED, Fault, first

pytestmark = pytest.mark.slow


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(hindsight, "LOG_DELAY", 0)
    with HindsightServer() as server:
        yield server.export(monkeypatch)


@pytest.fixture
def store(server, tmp_path):
    return ScratchStore("hindsight", tmp_path)


def test_it_keeps_the_contract(server):
    assert not handicaps(check_conformance("hindsight", patience=QUICK))
    assert server.stores == {}


def test_ingest_waits_for_consolidation(store, server):
    server.lag = 3
    [observation] = store.fill(CAT).search(Query("Observed"))
    assert observation.date == MAY


def test_facts_cite_their_turns_and_nothing_is_dated_today(store):
    assert [(m.source_ids, m.date) for m in store.fill(UNDATED).memories()] == [
        (("D2:1",), None),
        ((), None),
    ]


def test_a_search_is_made_from_the_questions_day_or_the_last_one(store, server):
    store.fill(CAT)
    store.search(Query("cat"))
    store.search(Query("cat", datetime(2023, 6, 1), budget=512))
    sent = [(r.json["query_timestamp"], r.json["max_tokens"]) for r in server.sent("/recall")[-2:]]
    assert sent == [("2023-05-08T13:56:00Z", 4096), ("2023-06-01T00:00:00Z", 1024)]


def test_every_chunk_of_a_long_turn_names_its_speaker(store):
    parts = [memory.text for memory in store.fill(LONG).memories()[:-1]]
    assert all(part.startswith("Ann: ") and len(part) < 3000 for part in parts)
    assert "".join(part.removeprefix("Ann: ") for part in parts) == LONG.turns[0].text


def test_a_listing_takes_every_page(store):
    assert len({memory.text for memory in store.fill(many(250)).memories()}) == 251


def test_each_call_is_counted_once_and_for_the_instance_that_made_it(store, server):
    store.fill(CAT, UNDATED)
    assert len(store.usage) == server.billed
    assert Usage("openai:gpt-4o-mini", 100, 25, seconds=0.25) in store.usage
    assert store.about.metered
    few, many_pages = [], []
    for usage, searches in ((few, 3), (many_pages, 60)):
        with store.driver(usage) as driver:
            for _ in range(searches):
                driver.search(Query("cat"))
    store.drop()
    assert (len(few), len(many_pages)) == (3, 60)
    assert len(store.usage) + 63 == server.billed


def test_dropping_counts_what_a_killed_instance_left_in_the_log(store, server):
    server.fault = lambda request: Fault(500) if "llm-requests" in request.path else None
    with store.driver() as driver:
        driver.open()
        driver.add(CAT)
    server.fault = lambda request: None
    store.drop()
    assert len(store.usage) == server.billed == 2


@pytest.mark.parametrize("hidden", ["switched off", "forbidden"])
def test_a_server_that_hides_its_log_is_not_metered(store, server, hidden):
    server.logs = hidden != "switched off"
    server.fault = first(99 * server.logs, Fault(403), "llm-requests")
    assert not store.fill(CAT).about.metered


def test_handicaps_are_named(store, server):
    assert store.fill(CAT).about.warnings[1:] == ()
    server.reranks, server.failed_consolidation = False, 2
    assert store.fill(CAT).about.warnings[1:] == (hindsight.NO_RERANKER, hindsight.UNCONSOLIDATED)


@pytest.mark.parametrize(
    "fault", [Fault(429, retry_after=0), Fault(503, applied=True), DROP, MALFORMED]
)
@pytest.mark.parametrize("path", ["/memories", "/stats", "/recall", "/llm-requests"])
def test_a_passing_fault_loses_nothing_and_counts_nothing_twice(store, server, fault, path):
    server.fault = first(2, fault, path)
    assert len(store.fill(CAT).search(Query("Ann Bob"))) == 2
    assert len(store.usage) == server.billed


def test_a_wrong_key_stops_the_trial(store, monkeypatch):
    monkeypatch.setenv("HINDSIGHT_API_KEY", "another-key")
    with pytest.raises(OperatorError, match="401"):
        store.fill(CAT)


@pytest.mark.parametrize("reason", ["insufficient_quota", "model_not_found"])
def test_a_refusal_by_the_servers_model_provider_stops_the_trial(store, server, reason):
    server.fault = first(1, Fault(500, body={"detail": f"Extraction: {reason}"}), "/memories")
    with pytest.raises(OperatorError, match=reason):
        store.fill(CAT)


def test_a_fact_comes_with_the_day_it_occurred_and_once_with_its_chunk(store, server):
    cat, tree = store.fill(CAT).search(Query("Ann Biscuit Bob"))
    assert cat.text.startswith(
        "Ann: I adopted a cat called Biscuit yesterday. (occurred 7 May 2023)"
    )
    assert cat.text.endswith("Bob: I planted a pear tree.")
    assert (tree.text, tree.date) == ("Bob: I planted a pear tree.", MAY)
    assert server.sent("/recall")[-1].json["budget"] == "high"
    assert "observations" in store.about.warnings[0]


def test_chunks_leave_half_of_the_budget_to_facts(store):
    context = fit(store.fill(many(200)).search(Query("Note", budget=512)), 512)
    assert context.tokens > 500 and 250 < len(context.whole[0].text) / 4 < 275


def test_a_folder_of_format_1_recalls_bare_facts_with_middling_effort(server, tmp_path):
    store = ScratchStore("hindsight", tmp_path, **former("hindsight")).fill(CAT)
    assert [m.text for m in store.search(Query("Biscuit"))] == [f"Ann: {CAT.turns[0].text}"]
    assert server.sent("/recall")[-1].json["budget"] == "mid"


def test_a_question_that_the_server_refuses_as_too_long_is_cut(store, server):
    server.refuses_long_queries = True
    assert store.fill(CAT).search(Query("Biscuit? " + "la " * 2000))


def test_asking_for_the_version_after_searches_costs_no_further_recall(store, server):
    server.reranks = False
    with store.fill(CAT).driver() as driver:
        driver.search(Query("cat"))
        billed = server.billed
        assert hindsight.NO_RERANKER in driver.about().warnings
    assert server.billed == billed
