"""What every adapter for a remote service must do, each against its loopback fake."""

import json
import sys
from dataclasses import dataclass

import pytest

from memtrial import CallFailed, OperatorError, Query, check_conformance
from memtrial.core.context import fit
from tests.adapters.memory.driving import QUICK, chat, driven, handicaps
from tests.running import load_system
from tests.servers.memobase import MemobaseServer
from tests.servers.memory import DROP, MALFORMED, Fault, RestServer, first
from tests.servers.memorybear import MemoryBearServer
from tests.servers.memos import MemOSServer
from tests.servers.mirix import MirixServer
from tests.servers.neoagent import NeoAgentServer
from tests.servers.statewave import StatewaveServer
from tests.servers.supermemory import SupermemoryServer
from tests.servers.zep import ZepServer


@dataclass
class Service:
    """`write` and `search` are parts of a path. `knob` is the field that a budget sets."""

    name: str
    fake: type
    write: str
    search: str
    knob: str | None
    at_512: object
    shipped: object = None


SERVICES = [
    Service("rest", RestServer, "/documents", "/search", "limit", 64, 10),
    Service("zep", ZepServer, "/episodes", "/search", None, None),
    Service("statewave", StatewaveServer, "/batch", "/search", "limit", "64", "200"),
    Service("supermemory", SupermemoryServer, "/document", "/search", "limit", 64, 10),
    Service("memos", MemOSServer, "/add", "/search", "top_k", 64, 20),
    Service("memobase", MemobaseServer, "/insert", "/context", "max_token_size", "512", "3000"),
    Service("mirix", MirixServer, "/add_sync", "/search", "limit", "64", "15"),
    Service("memorybear", MemoryBearServer, "/write", "/read", None, None),
    Service("neoagent", NeoAgentServer, "/documents", "/recall", "limit", 50, 20),
]
KITE = chat("My kite is orange.", "The soup was cold.")
ASK = Query("Which kite?", budget=512)


def every(but=()):
    chosen = [service for service in SERVICES if service.name not in but]
    return pytest.mark.parametrize("service", chosen, ids=lambda service: service.name)


@pytest.fixture
def server(service, monkeypatch):
    with service.fake() as server:
        yield server.export(monkeypatch)


@every()
def test_conforms_despite_slow_indexing_and_leaves_no_store(service, server):
    server.lag = 0 if service.name in ("rest", "neoagent") else 1
    waits = "grace_seconds" in load_system(service.name).Options.model_fields
    found = check_conformance(service.name, {"grace_seconds": 0} if waits else {}, QUICK)
    findings = {finding.name: finding.detail for finding in found}
    assert not handicaps(found)
    assert findings["dates"] == "the conversation's dates reach the reader"
    assert not server.stores or "cannot delete" in findings["drop"]


@every()
def test_date_and_speaker_reach_the_reader_and_today_does_not(service, server):
    with driven(service.name, KITE) as store:
        context = fit(store.search(ASK)[0], 512).text
    assert "Ada" in context and "My kite is orange." in context
    assert "2023" in context and "2099" not in context


@every()
def test_an_undated_session_is_stored(service, server):
    with driven(service.name, chat("My kite is orange.", date=None)) as store:
        assert "orange" in fit(store.search(ASK)[0], 512).text


@every(but=["zep", "memorybear"])
def test_budget_sets_the_services_knob_and_vendor_leaves_it_to_the_vendor(service, server):
    with driven(service.name, KITE) as store:
        store.search(ASK)
        store.search(Query("Which kite?"))
    budgeted, shipped = ((r.json or r.params).get(service.knob) for r in server.requests[-2:])
    assert (budgeted, shipped) == (service.at_512, service.shipped)


@every()
def test_rides_out_rate_limits_outages_and_dropped_connections(service, server):
    with driven(service.name) as store:
        faults = iter([Fault(429, 0.001), DROP, None])
        server.fault = lambda request: next(faults, None)
        store.add(KITE)
        faults = iter([Fault(503), DROP])
        store.settle()
        faults = iter([Fault(500), Fault(429, 0.001)])
        found, _ = store.search(ASK)
    assert sum("orange" in memory.text for memory in found) == 1


@every()
def test_retry_after_reaches_the_harness_and_the_sdk_never_retries(service, server):
    with driven(service.name, KITE) as store:
        server.requests.clear()
        server.fault = lambda request: Fault(429, retry_after=999)
        with pytest.raises(CallFailed) as failure:
            store.search(ASK)
    paths = [request.path for request in server.requests]
    assert failure.value.wait == 999 and len(paths) == len(set(paths))


@every()
@pytest.mark.parametrize("fault", [MALFORMED, Fault(200, body={})], ids=["html", "empty"])
def test_a_malformed_reply_is_a_failure_not_an_empty_result(service, server, fault):
    with driven(service.name, KITE) as store:
        server.fault = lambda request: fault
        with pytest.raises(CallFailed):
            store.search(ASK)


@every()
def test_a_wrong_key_stops_the_trial_without_being_shown(service, server):
    sent = server.key
    server.fault = lambda request: Fault(401, body={"error": {"message": f"bad key {sent}"}})
    with pytest.raises(OperatorError) as stop, driven(service.name, KITE):
        pass
    assert sent not in str(stop.value)


@every()
def test_a_missing_variable_is_named_before_anything_is_sent(service):
    system = load_system(service.name)
    with pytest.raises(OperatorError, match=f"{service.name.upper()}_(URL|API_KEY)"):
        system.check_setup(system.Options())


def test_a_missing_sdk_is_named_as_an_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "statewave", None)
    monkeypatch.delitem(sys.modules, "memtrial.adapters.memory.systems.statewave", raising=False)
    with pytest.raises(OperatorError, match='needs the extra "statewave"'):
        load_system("statewave")


def test_a_key_with_a_stray_character_is_named_before_anything_is_sent(monkeypatch):
    monkeypatch.setenv("ZEP_API_KEY", "“key”")
    system = load_system("zep")
    with pytest.raises(OperatorError, match="ZEP_API_KEY is blank or holds a stray character"):
        system.check_setup(system.Options())


@every(but=["neoagent"])
def test_a_long_turn_and_a_long_question_lose_nothing(service, server):
    words = [f"w{number}x" for number in range(4000)]
    with driven(service.name, chat(" ".join(words))) as store:
        assert set(words) <= set(json.dumps(server.stores).replace('"', " ").split())
        store.add(chat("My kite is orange.", id="S2"))
        store.settle()
        found, _ = store.search(Query("la " * 1400 + "& #which kite?", budget=4096))
    assert any("orange" in memory.text for memory in found)


@every(but=["rest", "neoagent"])
def test_an_extraction_that_failed_behind_a_200_fails_the_ingest(service, server):
    server.outcome = "failed"
    with pytest.raises(CallFailed) as failure, driven(service.name, KITE):
        pass
    assert not failure.value.retry


@every(but=["rest", "mirix", "memorybear", "neoagent"])
def test_a_new_instance_still_waits_for_what_the_old_one_wrote(service, server):
    server.lag = 2
    with driven(service.name) as store:
        store.add(KITE)
        store.close()
        store.settle()
        assert "orange" in fit(store.search(ASK)[0], 512).text


@every(but=["rest", "mirix", "memorybear", "neoagent"])
def test_a_queue_is_reported_as_a_backlog_until_it_is_empty(service, server):
    server.lag, seen = 2, []
    with driven(service.name) as store:
        store.add(KITE)
        store.health.note_backlog = lambda part, jobs: seen.append(jobs)
        store.settle()
    assert any(seen) and seen[-1] == 0


@every(but=["memos", "memobase", "mirix", "memorybear"])
def test_a_write_whose_reply_was_lost_is_stored_once(service, server):
    server.fault = first(1, Fault(drop=True, applied=True), service.write)
    with driven(service.name, KITE) as store:
        assert sum("orange" in memory.text for memory in store.search(ASK)[0]) == 1
    assert service.name != "zep" or len(server.tasks) == 2


@every(but=["rest", "memobase", "mirix", "memorybear", "neoagent"])
def test_listing_reads_every_page(service, server):
    options = {"graph": "user"} if service.name == "zep" else {}
    with driven(service.name, chat(*(f"fact {n}" for n in range(205))), **options) as store:
        assert len({memory.text for memory in store.memories()}) == 205
