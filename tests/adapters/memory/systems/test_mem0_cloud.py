import pytest

from memtrial import check_conformance
from memtrial.core.errors import CallFailed, OperatorError
from memtrial.core.records import ChatSession, Query, Turn
from tests.adapters.memory.driving import handicaps
from tests.adapters.memory.stores import CAT, LONG, MAY, QUICK, UNDATED, ScratchStore, many
from tests.servers.mem0 import Mem0Platform
from tests.servers.memory import DROP, MALFORMED, Fault, first, rate_limit


@pytest.fixture
def server(monkeypatch):
    with Mem0Platform() as server:
        yield server.export(monkeypatch)


@pytest.fixture
def store(server, tmp_path):
    return ScratchStore("mem0-cloud", tmp_path, grace_seconds=0)


def test_it_keeps_the_contract_while_indexing_is_slow(server):
    server.lag = 1
    assert not handicaps(check_conformance("mem0-cloud", {"grace_seconds": 0}, QUICK))


def test_writes_are_backdated_and_memories_never_dated_today(store, server):
    store.fill(CAT, UNDATED)
    dated, undated = (request.json for request in server.sent("/add/"))
    assert (dated["timestamp"], undated.get("timestamp")) == (1683554160, None)
    assert dated["messages"][1] == {"role": "assistant", "content": "Bob: I planted a pear tree."}
    assert [(m.source_ids[0], m.date) for m in store.memories()[1:]] == [
        ("D1:1", MAY),
        ("D2:1", None),
    ]


def test_a_search_is_made_from_the_last_day_and_sets_top_k(store, server):
    store.fill(CAT)
    for budget in (None, 512, 100_000):
        store.search(Query("cat", budget=budget))
    sent = [request.json for request in server.sent("/search/")]
    assert [body.get("top_k") for body in sent] == [200, 64, 1000]
    assert {body["reference_date"] for body in sent} == {"2023-05-08T13:56:00Z"}


def test_a_listing_takes_every_page(store, server):
    store.fill(many(450))
    server.requests.clear()
    assert len({memory.text for memory in store.memories()}) == 450
    assert len(server.sent("/v3/memories/")) == 3


@pytest.mark.parametrize("fault", [Fault(429, retry_after=0), Fault(502), DROP, MALFORMED])
@pytest.mark.parametrize("path", ["/ping/", "/add/", "/event/", "/search/"])
def test_a_passing_fault_loses_nothing_and_stores_nothing_twice(store, server, fault, path):
    server.fault = first(2, fault, path)
    assert len(store.fill(CAT).search(Query("Ann Bob"))) == 2


def test_only_the_failed_part_of_a_long_turn_is_sent_again(store, server):
    server.fault = lambda request: Fault(503) if len(server.requests) == 4 else None
    texts = [memory.text.removeprefix("Ann: ") for memory in store.fill(LONG).memories()]
    assert len(texts) > 3 and "".join(texts) == LONG.turns[0].text


def test_a_failed_event_fails_the_ingest(store, server):
    server.failing = True
    with pytest.raises(CallFailed, match="FAILED: extraction failed"):
        store.fill(CAT)


def test_a_wrong_key_stops_the_trial(store, monkeypatch):
    monkeypatch.setenv("MEM0_API_KEY", "another-key")
    with pytest.raises(OperatorError, match="401"):
        store.fill(CAT)


def one_write_each(texts):
    return [
        ChatSession(f"D1.{n}", MAY, (Turn(f"D1:{n}", "Ann", text),)) for n, text in enumerate(texts)
    ]


def test_a_long_conversation_settles_in_few_polls_under_200_requests_a_minute(store, server):
    server.fault, server.lag = rate_limit(), 2
    store.fill(*one_write_each(f"Note {n}" if n % 20 else "Hello" for n in range(340)))
    assert len(server.stores[store.name]) == 323
    assert sum("/event/" in request.path for request in server.requests) < 40


def test_one_failed_write_in_the_middle_fails_the_ingest(store):
    with pytest.raises(CallFailed, match="FAILED"):
        store.fill(*one_write_each("broken" if n == 7 else f"Note {n}" for n in range(30)))


def test_a_failed_part_of_a_long_turn_is_not_hidden_by_its_other_parts(store):
    with pytest.raises(CallFailed, match="FAILED"):
        store.fill(*one_write_each(["broken " + "word " * 3000]))
