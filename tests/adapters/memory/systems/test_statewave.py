from importlib.metadata import version

import pytest

from memtrial import CallFailed, OperatorError, Query
from memtrial.adapters.memory.systems import statewave
from tests.adapters.memory.driving import DATE, chat, driven, former
from tests.servers.statewave import StatewaveServer

KITE = chat("My kite is orange.", "The soup was cold.")
ASK = Query("Which kite?", budget=512)


def test_statewave_does_not_return_the_question_as_a_memory(serve):
    serve(StatewaveServer)
    with driven("statewave", KITE, **former("statewave")) as store:
        found, _ = store.search(ASK)
        assert store.search(Query("kite", top_k=1))[0][0].date == DATE
    assert not any(ASK.text in memory.text for memory in found)
    assert found[-1].source_ids == ("S1",)


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ({}, []),
        ({"metadata": {}}, ["STATEWAVE_COMPILER_TYPE=llm."]),
        ({"hash_embeddings": True}, ["STATEWAVE_EMBEDDING_PROVIDER=litellm."]),
    ],
)
def test_a_server_without_its_models_is_measured_only_on_request(serve, setting, advice):
    vars(serve(StatewaveServer)).update(setting)
    facts = chat(*(f"fact n{n}" for n in range(20)))
    with driven("statewave", facts, without_models=bool(advice)) as store:
        assert [warning.split()[-1] for warning in store.about().warnings] == advice
    for text in advice:
        with pytest.raises(OperatorError, match=text), driven("statewave") as store:
            store.about()


def test_it_searches_as_its_benchmark_does_and_dates_the_results(serve):
    server = serve(StatewaveServer)
    with driven("statewave", KITE) as store:
        found = [store.search(Query("kite", budget=budget))[0] for budget in (None, 512, 8192)]
    assert [[memory.date for memory in each] for each in found] == [[DATE]] * 3
    sent = [request.params for request in server.requests[-3:]]
    assert [each["limit"] for each in sent] == ["200", "64", "500"]
    assert {(each["hybrid"], each["entity_weight"]) for each in sent} == {("true", "0.3")}


def test_an_undated_session_is_not_dated_today(serve):
    serve(StatewaveServer)
    with driven("statewave", chat("My kite is orange.", date=None)) as store:
        assert [memory.date for memory in store.search(ASK)[0] + store.memories()] == [None] * 2


@pytest.mark.parametrize(
    ("setting", "reason"),
    [({"version": "0.7.1"}, "0.7.1 is too old"), ({"embeds": False}, "embed")],
)
def test_a_server_that_cannot_be_measured_is_refused_before_any_write(serve, setting, reason):
    vars(server := serve(StatewaveServer)).update(setting)
    with pytest.raises(OperatorError, match=reason), driven("statewave", KITE):
        pass
    assert not server.episodes


def test_a_search_that_fell_back_to_text_is_the_providers_failure(serve):
    server = serve(StatewaveServer)
    with driven("statewave", KITE) as store:
        server.embeds = False
        with pytest.raises(CallFailed) as failure:
            store.search(ASK)
    assert failure.value.sign == "provider"


def test_a_compile_job_that_found_its_model_down_is_started_again(serve):
    server = serve(StatewaveServer)
    server.model_failures = 1
    with driven("statewave", KITE) as store:
        assert len(store.memories()) == len(server.sent("/compile")) == 2


def test_the_version_is_the_servers_unless_the_folder_recorded_the_sdks(serve):
    serve(StatewaveServer)
    with driven("statewave") as now, driven("statewave", **former("statewave")) as then:
        assert now.about().version == "Statewave server 1.4.0"
        assert then.about().version == f"statewave {version('statewave')}"


def test_the_ingest_ends_when_the_vectors_have_come(serve):
    serve(StatewaveServer).vector_lag = 3
    with driven("statewave", KITE) as store:
        assert "orange" in store.search(Query("kite", top_k=1))[0][0].text


def test_vectors_that_never_come_fail_the_ingest(serve, monkeypatch):
    monkeypatch.setattr(statewave, "VECTOR_SECONDS", 0)
    serve(StatewaveServer).vector_lag = 10**6
    with pytest.raises(CallFailed, match="without vectors"), driven("statewave", KITE):
        pass


def test_an_episode_that_no_memory_cites_gives_a_warning(serve):
    serve(StatewaveServer)
    with driven("statewave", KITE, chat("garbled", id="S2")) as store:
        assert store.about().warnings == (statewave.UNCITED,)
