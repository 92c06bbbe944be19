"""What is particular to one service."""

import pytest

from memtrial import CallFailed, Memory, OperatorError, Query
from memtrial.core.context import fit
from memtrial.core.spec.system_spec import SystemSpec
from memtrial.trial.attempt.adapter import Adapter
from memtrial.trial.commands.conformance import examine
from tests.adapters.memory.driving import DATE, QUICK, chat, driven, former
from tests.running import dataset, load_system, work
from tests.servers.memobase import MemobaseServer
from tests.servers.memory import Fault, first
from tests.servers.memorybear import MemoryBearServer
from tests.servers.memos import MemOSServer
from tests.servers.mirix import MirixServer
from tests.servers.statewave import StatewaveServer
from tests.servers.supermemory import SupermemoryServer

KITE = chat("My kite is orange.", "The soup was cold.")
ASK = Query("Which kite?", budget=512)


@pytest.mark.parametrize(
    ("name", "fake"),
    [("statewave", StatewaveServer), ("memos", MemOSServer), ("memorybear", MemoryBearServer)],
)
def test_an_ingest_that_stored_nothing_fails(serve, name, fake):
    serve(fake).outcome = "empty"
    with pytest.raises(CallFailed, match="no memories"), driven(name, KITE):
        pass


def test_supermemory_returns_chunks_with_their_session(serve):
    server = serve(SupermemoryServer)
    with driven("supermemory", KITE, search_mode="chunks") as store:
        found, _ = store.search(Query("kite", budget=4096))
    assert found == [Memory("Ada: My kite is orange.", ("S1",), DATE)]
    assert server.sent("/document")[0].json["date"] == "2023-05-08T13:56:00Z"


def test_memos_passes_the_questions_date_and_cites_turns(serve):
    server = serve(MemOSServer)
    with driven("memos", KITE) as store:
        assert store.search(Query("kite", DATE))[0][0].source_ids == ("D1:1", "D1:2")
    assert server.requests[-1].json["reference_time"] == "2023-05-08T13:56:00"


@pytest.mark.parametrize(
    ("options", "sizes", "cited"), [({}, [2, 1], ("D1:3",)), (former("memos"), [3], ("S1",))]
)
def test_memos_writes_pairs_and_a_longer_write_is_cited_as_its_session(
    serve, options, sizes, cited
):
    server = serve(MemOSServer)
    with driven("memos", chat("Hello.", "Tea?", "My kite is orange."), **options) as store:
        assert store.search(ASK)[0][0].source_ids == cited
        assert ("turns_per_write: null" in store.about().warnings[0]) == bool(options)
    assert [len(request.json["messages"]) for request in server.sent("/add")] == sizes


def test_memos_fills_a_budget_without_its_threshold_and_lists_each_memory_once(serve):
    serve(MemOSServer)
    with driven("memos", KITE) as store:
        assert [len(store.search(query)[0]) for query in (ASK, Query("kite"))] == [2, 1]
        assert len(store.memories()) == 2
        assert store.about().version is None
    with driven("memos", **former("memos")) as store:
        assert len(store.search(ASK)[0]) == 1


def test_memos_has_dropped_a_store_only_if_it_lists_nothing(serve):
    serve(MemOSServer).delete_breaks = True
    with driven("memos", KITE) as store, pytest.raises(CallFailed, match="could not delete"):
        store.drop()


@pytest.mark.parametrize("query", [ASK, Query("kite")], ids=["budget", "vendor"])
def test_memos_hiding_a_failed_search_is_a_failure_and_a_miss_is_not(serve, query):
    server = serve(MemOSServer)
    with driven("memos", KITE) as store:
        assert store.search(Query("zebra"))[0] == []
        server.search_breaks = True
        with pytest.raises(CallFailed, match="holds memories"):
            store.search(query)


def test_memos_on_postgresql_stops_the_trial_and_names_the_option_that_it_needs(serve):
    serve(MemOSServer).on_postgres = True
    with pytest.raises(OperatorError, match="dedup: false"), driven("memos", KITE):
        pass
    with driven("memos", KITE, dedup=False) as store:
        assert "orange" in store.search(ASK)[0][0].text


def test_memos_never_passes_off_the_raw_turns_of_a_failed_extraction_as_memories(serve):
    server = serve(MemOSServer)
    server.model_failures = 1
    with driven("memos", KITE) as store:
        assert [memory.text[:7] for memory in store.memories()] == ["Ada: My", "Ada: Th"]
        server.model_failures = 99
        with pytest.raises(CallFailed) as failure:
            store.add(KITE)
    assert failure.value.sign == "provider"


@pytest.mark.parametrize(("status", "is_the_providers"), [(429, True), (400, False)])
def test_memobase_blames_its_model_and_does_not_repeat_a_flush_which_would_seem_to_succeed(
    serve, status, is_the_providers
):
    refusal = {"errno": 503, "errmsg": f"Error in llm_complete: Error code: {status}"}
    serve(MemobaseServer).fault = first(1, Fault(200, body=refusal), "/buffer/")
    with pytest.raises(CallFailed, match="llm_complete") as failure, driven("memobase", KITE):
        pass
    assert (failure.value.sign == "provider") == is_the_providers


def test_memobase_events_that_got_no_vectors_stop_the_trial_and_a_resume_fills_a_new_store(serve):
    server = serve(MemobaseServer)
    server.embeds = False
    with pytest.raises(OperatorError, match="embedder failed"):
        work(systems=["memobase"], dataset=dataset(1))
    damaged, server.embeds = set(server.stores), True
    assert work(systems=["memobase"], dataset=dataset(1)).summary().verified
    searched = {r.path.rpartition("/")[2] for r in server.requests if "/context/" in r.path}
    assert damaged and searched and searched.isdisjoint(damaged)


def test_memobase_says_that_its_events_are_capped(serve):
    serve(MemobaseServer)
    with driven("memobase", chat(*(f"kite {n}" for n in range(70)))) as store:
        assert len(store.search(Query("kite", budget=8192))[0]) == 60
        assert "at most 60 events" in store.about().warnings[0]


def test_memobase_keeps_events_in_the_half_of_a_budget_that_one_of_two_stores_gets(serve):
    serve(MemobaseServer).profile = [f"hobbies::number {n}: knitting" for n in range(99)]
    with driven("memobase", KITE) as store:
        half = fit(store.search(ASK)[0], 256).text
    assert "orange" in half and "Ada's memory: - hobbies::number 0" in half
    with driven("memobase", **former("memobase")) as store:
        found = store.search(Query("kite"))[0]
    assert found[0] == Memory("- hobbies::number 0: knitting") and "orange" in found[-1].text


@pytest.mark.parametrize(
    ("name", "fake", "loss"),
    [
        ("memos", MemOSServer, "nothing that the second speaker said"),
        ("memobase", MemobaseServer, "nothing that the second speaker said"),
        ("memorybear", MemoryBearServer, "do not name their speaker"),
    ],
)
def test_one_store_loses_or_merges_the_second_speaker(serve, name, fake, loss):
    serve(fake)
    system = load_system(name)
    adapter = Adapter(SystemSpec(name=name, stores="one"), system, system.Options())
    assert any(loss in finding.detail for finding in examine(adapter, QUICK))


def test_supermemory_searches_with_its_benchmarks_threshold_but_not_in_format_1(serve):
    server = serve(SupermemoryServer)
    for options in ({}, former("supermemory")):
        with driven("supermemory", KITE, **options) as store:
            store.search(Query("kite"))
            departs = "threshold" in store.about().warnings[0]
        sent = server.sent("/search")[-1].json
        expected = (None, None, True) if options else (0.3, 10, False)
        assert (sent.get("threshold"), sent.get("limit"), departs) == expected


def test_memobase_out_of_tokens_stops_the_trial(serve):
    refusal = {"errno": 503, "errmsg": "Your project reaches Memobase token limit"}
    serve(MemobaseServer).fault = first(1, Fault(200, body=refusal), "/insert/")
    with pytest.raises(OperatorError), driven("memobase", KITE):
        pass


def test_mirix_without_a_meta_agent_stops_the_trial(serve):
    serve(MirixServer).agents = []
    with pytest.raises(OperatorError, match="initialize_meta_agent"), driven("mirix"):
        pass


def test_mirix_searches_by_embedding_and_its_kinds_take_turns(serve):
    server = serve(MirixServer)
    server.semantic = ["Kites fly."]
    with driven("mirix", KITE) as store:
        found, _ = store.search(Query("Which kite?"))
        assert store.store.handle == {"agent": "agent-1", "model": "loopback"}
        assert "agent" in store.about().warnings[0]
    assert [(memory.text.split()[-1], memory.date) for memory in found] == [
        *(("orange.", DATE), ("fly.", None), ("cold.", DATE), ("tea.", None))
    ]
    sent = server.sent("/memory/search")[-1]
    assert (sent.params["search_method"], sent.params["limit"]) == ("embedding", "15")
    assert server.sent("/add_sync")[0].json["chaining"] is False


def test_mirix_does_not_date_an_undated_session_by_the_day_of_the_ingest(serve):
    serve(MirixServer)
    with driven("mirix", KITE, chat("Which bicycle?", date=None, id="S2")) as store:
        assert {memory.date for memory in store.search(ASK)[0]} == {DATE, None}


def test_mirix_hiding_a_failed_search_is_a_failure_and_an_empty_store_is_not(serve):
    serve(MirixServer).search_breaks = True
    with driven("mirix") as store:
        store.search(ASK)
        store.add(KITE)
        with pytest.raises(CallFailed, match="holds memories"):
            store.search(ASK)


def test_mirix_in_format_1_keeps_the_conversation_route(serve):
    server = serve(MirixServer)
    with driven("mirix", KITE, **former("mirix")) as store:
        with pytest.raises(CallFailed, match="no topics"):
            store.search(ASK)
        server.reads_parts = True
        assert ["orange" in memory.text for memory in store.search(ASK)[0]] == [True, False]
    assert server.sent("/add_sync")[0].json["chaining"] is True


def test_memorybear_never_hands_the_reader_its_own_answer(serve):
    serve(MemoryBearServer)
    with driven("memorybear", KITE, search="deep") as store:
        [memory] = store.search(ASK)[0]
    assert "orange" in memory.text and "own answer" not in memory.text


def test_memorybear_may_find_nothing_to_keep_in_one_chat_session(serve):
    server = serve(MemoryBearServer)
    with driven("memorybear") as store:
        store.add(KITE)
        server.outcome = "empty"
        store.add(chat("Goodbye for now, and take good care!", id="S2"))
        store.close()
        store.settle()
