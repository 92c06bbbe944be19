import httpx
import pytest

from memtrial import check_conformance
from memtrial.adapters.memory.systems.hindsight import NO_RERANKER
from memtrial.core.errors import CallFailed, OperatorError
from memtrial.core.records import Query
from tests.adapters.memory.stores import CAT, MAY, UNDATED, ScratchStore
from tests.live.trials import assert_metered_exactly, journalled, run_conv_26
from tests.servers.models import Fault

pytestmark = pytest.mark.live


@pytest.fixture
def store(hindsight, tmp_path):
    store = ScratchStore("hindsight", tmp_path)
    yield store
    store.drop()


def test_conv_26_runs_end_to_end_with_every_call_metered(
    hindsight, inner_model, memtrial, public_data, tmp_path
):
    folder = tmp_path / "trial"
    assert len(run_conv_26(memtrial, public_data, folder, "hindsight")) == 199
    assert_metered_exactly(folder, inner_model)
    assert sum(call["stage"] == "retrieve" for call in journalled(folder)) == 199
    assert httpx.get(f"{hindsight}/v1/default/banks").json()["banks"] == []


def test_it_keeps_the_contract(hindsight):
    check_conformance("hindsight")


def test_a_repeated_write_stores_nothing_twice_and_nothing_is_dated_today(store, inner_model):
    store.fill(CAT, CAT, UNDATED)
    memories = store.memories()
    assert sorted(m.source_ids[0] for m in memories if m.source_ids) == ["D1:1", "D1:1", "D2:1"]
    assert {memory.date and memory.date.date() for memory in memories} == {MAY.date(), None}
    assert "Biscuit" in store.search(Query("the cat called Biscuit"))[0].text
    assert "Source: Ann: I adopted" in " ".join(m.text for m in store.search(Query("Biscuit")))
    assert store.about.warnings[1:] == (NO_RERANKER,)
    assert len(store.usage) == len(inner_model.calls)


def test_an_extraction_that_cannot_be_read_fails_the_write(store, inner_model):
    inner_model.reply = lambda call: '{"facts": "none"}'
    with pytest.raises(CallFailed):
        store.fill(CAT)


def test_a_refusal_by_the_servers_model_provider_stops_the_trial(store, inner_model):
    inner_model.fault = lambda call: Fault.status(401)
    with pytest.raises(OperatorError, match="model provider"):
        store.fill(CAT)


def test_an_outage_of_the_servers_model_provider_is_not_the_servers_fault(store, inner_model):
    inner_model.fault = lambda call: Fault.status(429)
    with pytest.raises(CallFailed) as failure:
        store.fill(CAT)
    assert failure.value.sign == "provider"
