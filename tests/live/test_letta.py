import pytest

from memtrial.adapters.memory.conformance import check_conformance
from memtrial.core.errors import OperatorError
from tests.adapters.memory.stores import CAT, ScratchStore

pytestmark = pytest.mark.live


def test_it_keeps_the_contract(letta):
    check_conformance("letta")


def test_an_unknown_embedding_stops_the_trial(letta, tmp_path):
    with pytest.raises(OperatorError, match="openai/nope"):
        ScratchStore("letta", tmp_path, embedding="openai/nope").fill(CAT)
