import httpx
import pytest

from memtrial import check_conformance
from memtrial.core.errors import CallFailed, OperatorError
from tests.adapters.memory.stores import CAT, ScratchStore
from tests.running import dataset, rows, work
from tests.servers.models import Fault

pytestmark = pytest.mark.live


def test_a_short_trial_finds_the_evidence_and_leaves_no_archive(letta):
    assert work(systems=["letta"], dataset=dataset(1)).summary().verified
    assert "[1 March 2024 10:30] Ann: On trip0 of c1 I visited Lyon." in rows()[0]["context"]
    assert httpx.get(f"{letta}/v1/archives/").json() == []


def test_it_keeps_the_contract(letta):
    check_conformance("letta")


def test_a_failing_embedder_is_not_the_servers_fault(letta, inner_model, tmp_path):
    store = ScratchStore("letta", tmp_path)
    inner_model.fault = lambda call: Fault.status(401)
    with pytest.raises(CallFailed) as failure:
        store.fill(CAT)
    store.drop()
    assert failure.value.sign == "provider"


def test_an_unknown_embedding_stops_the_trial(letta, tmp_path):
    with pytest.raises(OperatorError, match="openai/nope"):
        ScratchStore("letta", tmp_path, embedding="openai/nope").fill(CAT)
