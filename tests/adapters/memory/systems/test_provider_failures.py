"""A self-hosted server whose model provider fails it. The replies have the real servers' shapes."""

import pytest

from memtrial import CallFailed, OperatorError, Query
from tests.adapters.memory.driving import chat, driven
from tests.servers.hindsight import HindsightServer
from tests.servers.letta import LettaServer
from tests.servers.mem0 import Mem0SelfHosted
from tests.servers.memobase import MemobaseServer
from tests.servers.memory import HANG, Fault, RestServer, first, sdk_error
from tests.servers.memos import MemOSServer
from tests.servers.mirix import MirixServer
from tests.servers.supermemory import SupermemoryServer

KITE = chat("My kite is orange.")
SOUP = chat("The soup was cold.", id="S2")
ASK = Query("kite soup", budget=512)
# Each fake, and a part of the path of its write.
WRITES = {
    "hindsight": (HindsightServer, "/memories"),
    "letta": (LettaServer, "/batch"),
    "mem0-server": (Mem0SelfHosted, "/memories"),
    "memobase": (MemobaseServer, "/buffer/"),
    "memos": (MemOSServer, "/add"),
    "mirix": (MirixServer, "/add_sync"),
    "rest": (RestServer, "/documents"),
    "supermemory": (SupermemoryServer, "/document"),
}


def detail(text, status=500):
    return Fault(status, body={"detail": text})


def fail_a_write(serve, name, fault):
    fake, path = WRITES[name]
    serve(fake).fault = first(99, fault, path)
    with pytest.raises((CallFailed, OperatorError)) as failure, driven(name, KITE):
        pass
    return failure.value


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("hindsight", detail(f"Fact extraction failed: RateLimitError: {sdk_error(429)}")),
        ("hindsight", detail("Failed to generate batch embeddings: Connection error.")),
        ("mem0-server", Fault(502, body={"code": "provider_rate_limited"})),
        ("mem0-server", Fault(502, body={"code": "provider_timeout"})),
        ("mem0-server", Fault(502, body={"code": "provider_unavailable"})),
        ("mirix", detail("Retries exhausted. Final error: LLMServerError")),
        ("mirix", detail("Retries exhausted. Final error: LLMConnectionError")),
        ("rest", detail(sdk_error(529))),
    ],
)
def test_an_outage_that_the_server_passes_on_is_the_providers(serve, name, fault):
    assert fail_a_write(serve, name, fault).sign == "provider"


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("memobase", Fault(200, body={"errno": 503, "errmsg": f"llm_complete: {sdk_error(401)}"})),
        ("mirix", detail("Retries exhausted. Final error: LLMAuthenticationError")),
        ("mirix", detail("Retries exhausted. Final error: LLMNotFoundError")),
        ("rest", detail(sdk_error(401))),
    ],
)
def test_a_refused_key_or_model_stops_the_trial_at_once(serve, name, fault):
    assert isinstance(fail_a_write(serve, name, fault), OperatorError)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        pytest.param("mirix", detail(f"LLMBadRequestError: {sdk_error(400)}"), id="one text"),
        pytest.param("rest", detail(f"Bad turn: {sdk_error(500)}", 422), id="a quoted turn"),
        pytest.param("letta", detail("An unknown error occurred"), id="a plain search works"),
        pytest.param("supermemory", detail(sdk_error(429)), id="a hosted service"),
    ],
)
def test_other_failures_stay_the_systems(serve, name, fault):
    assert fail_a_write(serve, name, fault).sign in ("error", "refused")


def test_a_letta_that_is_unavailable_is_not_taken_for_its_embedder(serve):
    server = serve(LettaServer)
    with driven("letta", KITE) as store:
        server.fault = first(99, Fault(503))
        with pytest.raises(CallFailed) as failure:
            store.search(ASK)
    assert failure.value.sign == "unavailable"


@pytest.mark.parametrize("name", ["letta", "memos", "mirix"])
def test_an_embedder_that_is_down_is_found_behind_a_write_and_a_search(serve, name):
    server = serve(WRITES[name][0])
    with driven(name, KITE) as store:
        server.embedder_failures = 99
        for step in (lambda: store.search(ASK), lambda: store.add(SOUP)):
            with pytest.raises(CallFailed) as failure:
                step()
            assert failure.value.sign == "provider"


def test_a_search_of_mirix_that_waits_for_the_embedder_is_not_slow(serve, monkeypatch):
    server = serve(MirixServer)
    with driven("mirix", KITE) as store:
        monkeypatch.setattr("memtrial.adapters.memory.systems.mirix.MAX_WAIT", 0.05)
        server.fault = first(99, HANG, "/search")
        with pytest.raises(CallFailed) as failure:
            store.search(ASK)
    assert failure.value.sign == "provider"


@pytest.mark.parametrize("name", ["memos", "mirix"])
def test_a_write_that_the_embedder_lost_is_sent_again_once_that_is_back(serve, name):
    fake, path = WRITES[name]
    server = serve(fake)

    def begin_outage(request):
        if request.path.endswith(path) and len(server.sent(path)) == 2:
            server.embedder_failures = 3

    server.fault = begin_outage
    with driven(name, KITE, SOUP) as store:
        assert sum("soup" in memory.text for memory in store.search(ASK)[0]) == 1
    assert len(server.sent(path)) == 3
