from datetime import datetime

import pytest

from memtrial import CallFailed, InputError, Memory, OperatorError, Query, check_conformance
from memtrial.adapters.memory.systems.rest import Rest, RestOptions
from tests.adapters.memory.driving import DATE, QUICK, chat, driven
from tests.servers.memory import HANG, Fault, RestServer, first

KITE = chat("My kite is orange.", "The soup was cold.")
ASK = Query("kite", budget=512)


@pytest.fixture
def server(monkeypatch):
    with RestServer() as server:
        yield server.export(monkeypatch)


def searched(server, results, session=KITE):
    with driven("rest", session) as store:
        server.fault = lambda request: Fault(200, body={"results": results})
        return store.search(ASK)[0]


def test_speaks_the_three_standard_routes(server):
    with driven("rest", chat("Hello.")) as store:
        store.search(Query("Hello?", budget=2048))
        store.drop()
    document = {"id": "D1:1", "text": "Hello.", "speaker": "Ada", "timestamp": DATE.isoformat()}
    assert [(r.method, r.path, r.json) for r in server.requests] == [
        ("POST", "/stores/store-1/documents", {"documents": [document]}),
        ("POST", "/stores/store-1/search", {"query": "Hello?", "limit": 256}),
        ("DELETE", "/stores/store-1", None),
    ]


def test_a_session_is_sent_in_batches(server):
    with driven("rest", chat(*"abcde"), batch_size=2):
        assert [len(r.json["documents"]) for r in server.requests] == [2, 2, 1]


@pytest.mark.parametrize(
    ("result", "date", "speaker"),
    [
        ({"text": "My kite is orange.", "source_ids": ["D1:1"]}, DATE, "Ada"),
        ({"text": "My kite is orange."}, DATE, "Ada"),
        ({"text": "Ada owns a kite.", "source_ids": ["D1:1"]}, DATE, None),
        ({"text": "Kite and soup.", "source_ids": ["D1:1", "D1:2"]}, DATE, None),
        ({"text": "A kite.", "source_ids": ["D1:1", "theirs"]}, None, None),
        ({"text": "A kite."}, None, None),
        ({"text": "x", "timestamp": "2020-01-02T03:00+02:00"}, datetime(2020, 1, 2, 1), None),
        ({"text": "x", "timestamp": 86400, "speaker": "Bo"}, datetime(1970, 1, 2), "Bo"),
    ],
)
def test_date_and_speaker_come_from_the_result_or_from_its_source(server, result, date, speaker):
    [memory] = searched(server, [result])
    assert (memory.date, memory.speaker) == (date, speaker)


@pytest.mark.parametrize(
    "results",
    [
        None,
        {"text": "x"},
        ["bare text"],
        [{"content": "x"}],
        [{"text": None}],
        [{"text": "x", "source_ids": [{}]}],
        [{"text": "x", "timestamp": "last week"}],
    ],
)
def test_malformed_results_are_a_failure(server, results):
    with pytest.raises(CallFailed):
        searched(server, results)


def test_numbers_serve_as_source_ids(server):
    assert searched(server, [{"text": "x", "source_ids": [7]}])[0].source_ids == ("7",)


def test_routes_bodies_and_fields_can_be_mapped(server):
    hits = {"data": {"hits": [{"doc": {"body": "A kite.", "ref": "D1:1"}}]}}
    server.fault = lambda request: Fault(200, body=hits)
    options = {
        "open": {"method": "PUT", "path": "/v2/{store}"},
        "add": {"path": "/v2/notes", "body": {"in": "{store}", "note": "{speaker}: {text}"}},
        "search": {
            "method": "GET",
            "path": "/v2/{store}/find",
            "params": {"q": "{query}", "k": "{limit}", "at": "{timestamp}"},
        },
        "drop": "/v2/{store}",
        "fields": {"results": "data.hits", "text": "doc.body", "source_ids": "doc.ref"},
        "max_limit": 20,
        "token_header": "X-Key",
    }
    with driven("rest", chat("Say {store}."), **options) as store:
        found, _ = store.search(Query("a&b {limit}", budget=512))
        store.drop()
    assert found == [Memory("A kite.", ("D1:1",), DATE)]
    assert [(r.method, r.path, r.json or r.params) for r in server.requests] == [
        ("PUT", "/v2/store-1", {}),
        ("POST", "/v2/notes", {"in": "store-1", "note": "Ada: Say {store}."}),
        ("GET", "/v2/store-1/find", {"q": "a&b {limit}", "k": "20"}),
        ("DELETE", "/v2/store-1", {}),
    ]
    assert {r.headers["X-Key"] for r in server.requests} == {server.key}


def test_a_mapped_status_route_waits_for_slow_indexing(server):
    server.lag = 1
    options = {"settled": {"path": "/stores/{store}/status", "field": "ready"}}
    check_conformance("rest", options, QUICK)
    with pytest.raises(AssertionError, match="0 of 3"):
        check_conformance("rest", {}, QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "http://127.0.0.1/{store}"}, "stays under"),
        ({"drop": "//127.0.0.1/{store}"}, "stays under"),
        ({"drop": "@127.0.0.1/{store}"}, "stays under"),
        ({"drop": "/a/%2e%2e/../{store}"}, "stays under"),
        ({"url": "http://127.0.0.1"}, 'unknown key "url"'),
        ({"token_header": "Host"}, "token_header"),
        ({"drop": "/everything"}, "drop must use {store}"),
        ({"search": {"body": {"q": "{qeury}"}}}, 'Did you mean "query"'),
        ({"document": {"id": "{id}"}}, "add must use {text}"),
    ],
)
def test_a_bad_mapping_is_refused(options, message):
    with pytest.raises(InputError) as refusal:
        RestOptions.parse(options, "rest")
    assert message in str(refusal.value)


@pytest.mark.parametrize("text", ["..", ".", "../x", "/x?y#z", ""])
def test_a_value_in_a_path_cannot_leave_the_base_address(server, monkeypatch, text):
    monkeypatch.setenv("MEMTRIAL_REST_URL", f"{server.url}/base/")
    server.fault = lambda request: Fault(200, body={"results": []})
    with driven("rest", search="/{query}/{store}") as store:
        store.search(Query(text))
    [request] = server.requests
    assert request.path.startswith("/base/") and request.path.endswith("/store-1")


def test_a_redirect_is_a_failure(server):
    server.fault = lambda request: Fault(307)
    with pytest.raises(CallFailed, match="HTTP 307"), driven("rest", KITE):
        pass


def test_a_search_that_hangs_is_tried_again(server):
    patience = QUICK.model_copy(update={"search_timeout": 0.5})
    server.fault = first(1, HANG, "/search")
    with driven("rest", KITE, patience=patience) as store:
        assert store.search(ASK)[0][0].text == "My kite is orange."


@pytest.mark.parametrize("url", ["localhost:8000", "ftp://127.0.0.1", "http://", "http://[1"])
def test_an_address_that_is_none_is_the_operators_mistake(monkeypatch, url):
    monkeypatch.setenv("MEMTRIAL_REST_URL", url)
    with pytest.raises(OperatorError, match="MEMTRIAL_REST_URL must be"):
        Rest.check_setup(RestOptions())


def test_a_token_that_no_header_can_carry_is_the_operators_mistake(server, monkeypatch):
    monkeypatch.setenv("MEMTRIAL_REST_TOKEN", "“pasted-with-quotes”")
    with pytest.raises(OperatorError, match="MEMTRIAL_REST_TOKEN"):
        Rest.check_setup(RestOptions())
