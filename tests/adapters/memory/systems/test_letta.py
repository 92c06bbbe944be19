import pytest

from memtrial import check_conformance
from memtrial.core.errors import OperatorError
from memtrial.core.records import Memory, Query
from tests.adapters.memory.driving import handicaps
from tests.adapters.memory.stores import CAT, LONG, MAY, QUICK, UNDATED, ScratchStore, many
from tests.servers.letta import LettaServer
from tests.servers.memory import DROP, MALFORMED, Fault, first


@pytest.fixture
def server(monkeypatch):
    with LettaServer() as server:
        yield server.export(monkeypatch)


@pytest.fixture
def store(server, tmp_path):
    return ScratchStore("letta", tmp_path)


def test_it_keeps_the_contract(server):
    assert not handicaps(check_conformance("letta", patience=QUICK))
    assert server.stores == {}


def test_a_passage_keeps_its_turn_speaker_and_date_and_never_gets_today(store):
    store.fill(CAT, UNDATED)
    assert store.search(Query("pear bicycle")) == [
        Memory("Bob: I planted a pear tree.", ("D1:2",), MAY, "Bob"),
        Memory("Ann: My bicycle is green.", ("D2:1",), None, "Ann"),
    ]


def test_the_budget_sets_the_limit_within_lettas_own(store):
    store.fill(many(120))
    assert [len(store.search(Query("Note", budget=b))) for b in (None, 512, 4096)] == [50, 64, 100]


def test_a_long_turn_is_split_and_kept_whole(store):
    parts = [memory.text.removeprefix("Ann: ") for memory in store.fill(LONG).search(Query("Ann"))]
    assert "".join(parts) == LONG.turns[0].text


@pytest.mark.parametrize("fault", [Fault(429, retry_after=0), Fault(503, applied=True), DROP])
@pytest.mark.parametrize("path", ["/batch", "/search"])
def test_a_retry_returns_no_turn_twice(store, server, fault, path):
    server.fault = first(2, fault, path)
    assert len(store.fill(CAT).search(Query("Ann Bob"))) == 2
    assert len(server.sent(path)) == 3


@pytest.mark.parametrize("path", ["/batch", "/search"])
def test_a_reply_that_is_not_json_is_not_taken_for_success(store, server, path):
    server.fault = first(1, MALFORMED, path)
    assert len(store.fill(CAT).search(Query("Ann Bob"))) == 2


def test_a_lost_reply_leaves_no_archive_behind(store, server):
    lost = first(1, Fault(503, applied=True))
    server.fault = lambda request: lost(request) if request.method == "POST" else None
    store.fill(CAT)
    assert len(server.stores) == 1
    store.handle = {}
    store.drop()
    assert server.stores == {}


def test_an_unknown_embedding_stops_the_trial(server, tmp_path):
    with pytest.raises(OperatorError, match="openai/nope"):
        ScratchStore("letta", tmp_path, embedding="openai/nope").fill(CAT)


def test_a_key_alone_does_not_select_lettas_cloud(store, monkeypatch):
    monkeypatch.delenv("LETTA_BASE_URL")
    with pytest.raises(OperatorError, match="LETTA_BASE_URL"):
        store.system.check_setup(store.options)


def test_the_report_says_that_the_server_is_retired(store):
    assert "retired" in store.fill(CAT).about.warnings[-1]
