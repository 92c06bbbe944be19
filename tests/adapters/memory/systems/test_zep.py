import pytest

from memtrial import CallFailed, Query, check_conformance
from tests.adapters.memory.driving import DATE, QUICK, chat, driven
from tests.servers.memory import rate_limit
from tests.servers.zep import ZepServer

KITE = chat("My kite is orange.", "The soup was cold.")
ASK = Query("Which kite?", budget=512)


def kites(count):
    return chat(*(f"kite {n}" for n in range(count)))


def test_zep_cites_the_turn_behind_a_line_of_its_context(serve):
    server = serve(ZepServer)
    with driven("zep", KITE) as store:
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
    assert len(set(found)) == 60 and {memory.date for memory in found} == {DATE}


def test_zep_warns_of_partly_processed_episodes(serve):
    serve(ZepServer).outcome = "partial"
    with driven("zep") as store:
        store.add(KITE)
        store.settle()
        assert "only in part" in store.about().warnings[0]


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
