import pytest

from memtrial.adapters.memory.conformance import check_conformance
from memtrial.core.errors import OperatorError
from tests.adapters.memory.stores import CAT, ScratchStore
from tests.servers.models import Fault

pytestmark = pytest.mark.live


def test_it_keeps_the_contract(letta):
    check_conformance("letta")


def test_an_unknown_embedding_stops_the_trial(letta, tmp_path):
    with pytest.raises(OperatorError, match="openai/nope"):
        ScratchStore("letta", tmp_path, embedding="openai/nope").fill(CAT)


@pytest.mark.parametrize("fault", [Fault.status(401), Fault.empty_account()])
def test_a_refusal_by_the_servers_model_provider_stops_the_trial(
    letta, inner_model, tmp_path, fault
):
    inner_model.fault = lambda call: fault
    with pytest.raises(OperatorError):
        ScratchStore("letta", tmp_path).fill(CAT)
