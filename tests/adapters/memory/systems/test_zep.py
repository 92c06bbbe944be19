import pytest

from memtrial import CallFailed, ChatSession, Memory, Query, Turn, check_conformance
from tests.adapters.memory.driving import DATE, QUICK, chat, driven, former
from tests.servers.memory import rate_limit
from tests.servers.zep import ZepServer

KITE = chat("My kite is orange.", "The soup was cold.")
ASK = Query("Which kite?", budget=512)


def kites(count):
    return chat(*(f"kite {n}" for n in range(count)))


def test_zep_cites_the_turn_behind_a_line_of_its_context(serve):
    server = serve(ZepServer)
    with driven("zep", KITE, **former("zep")) as store:
        assert [memory.source_ids for memory in store.search(ASK)[0]] == [(), ("D1:1",), ()]
    assert server.sent("/episodes")[0].json == {
        "type": "message",
        "data": "Ada: My kite is orange.",
        "reference_time": "2023-05-08T13:56:00Z",
    }


def test_zep_user_graph_conforms(serve):
    server = serve(ZepServer)
    check_conformance("zep", {"graph": "user", "grace_seconds": 0}, QUICK)
    assert server.sent("/messages") and not server.stores


def test_zep_top_k_pages_through_ranked_facts(serve):
    serve(ZepServer)
    with driven("zep", chat(*(f"kite {n}" for n in range(70))), graph="user") as store:
        found, _ = store.search(Query("kite", top_k=60))
    assert len(set(found)) == 60 and sum(memory.date == DATE for memory in found) == 59


def test_zep_warns_of_partly_processed_episodes(serve):
    serve(ZepServer).outcome = "partial"
    with driven("zep") as store:
        store.add(KITE)
        store.settle()
        assert "only in part" in store.about().warnings[-1]


def test_a_long_conversation_settles_in_few_polls_under_200_requests_a_minute(serve):
    server = serve(ZepServer)
    server.fault, server.speed = rate_limit(), 20
    with driven("zep", kites(663)):
        assert [len(facts) for facts in server.stores.values()] == [663]
    assert sum(request.method == "GET" for request in server.requests) < 50


@pytest.mark.parametrize("fate", ["failed", "partial", "processing"])
def test_one_task_in_the_middle_is_not_overlooked(serve, fate):
    server = serve(ZepServer)
    # Another store's failures come first in the project's list.
    server.statuses = {f"other-{n}": "failed" for n in range(60)}
    with driven("zep", patience=QUICK.model_copy(update={"settle_timeout": 0.2})) as store:
        store.add(kites(30))
        server.fates = {(task := list(server.tasks)[7]): fate}
        if fate == "failed":
            with pytest.raises(CallFailed, match="extraction broke"):
                store.settle()
            return
        if fate == "processing":
            with pytest.raises(CallFailed, match="not settled"):
                store.settle()
            server.finish(task, "succeeded")
        store.settle()
        assert ("only in part" in str(store.about().warnings)) == (fate == "partial")


def test_a_chat_session_is_one_document_whatever_the_unit(serve):
    server = serve(ZepServer)
    with driven("zep", *(chat("Hi.", id=id) for id in ("D1.1", "D1.2", "D2"))):
        assert [each.json["document_id"] for each in server.sent("/episodes")] == ["D1", "D1", "D2"]


@pytest.mark.parametrize(
    ("query", "sizes"),
    [
        (Query("kite"), ["15", "5"]),
        (Query("kite", budget=128), ["16", "5"]),
        (Query("kite", budget=4096), ["50", "50"]),
    ],
)
def test_facts_and_entities_are_reranked_and_share_the_budget_three_to_one(serve, query, sizes):
    server = serve(ZepServer)
    turns = tuple(Turn(f"D1:{n}", f"P{n}", "kite") for n in range(60))
    with driven("zep", ChatSession("D1", DATE, turns), graph="user") as store:
        found, _ = store.search(query)
        assert "custom ontology" in store.about().warnings[0]
    sent = server.sent("/search/edges") + server.sent("/search/nodes")
    assert [request.params["page_size"] for request in sent] == sizes
    assert {request.json["reranker"] for request in sent} == {"cross_encoder"}
    assert [bool(memory.source_ids) for memory in found[:8]] == [True, True, True, False] * 2
    assert found[3] == Memory("P0: Talks.")


def test_a_folder_of_format_1_ranks_facts_alone_by_zeps_default(serve):
    server = serve(ZepServer)
    with driven("zep", KITE, **former("zep")) as store:
        store.search(Query("kite", top_k=4))
    assert [request.json for request in server.requests if "/search" in request.path] == [
        {"query": "kite"}
    ]
