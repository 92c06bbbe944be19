from collections import Counter

import pytest

from tests.live.trials import assert_metered_exactly, journalled, run_conv_26
from tests.servers.extraction import extract

pytestmark = pytest.mark.live


def test_conv_26_runs_end_to_end_with_every_call_metered(
    model_server, memtrial, public_data, tmp_path
):
    model_server.reply = extract
    folder = tmp_path / "trial"
    assert len(run_conv_26(memtrial, public_data, folder, "mem0")) == 199
    assert_metered_exactly(folder, model_server)
    calls = Counter((call["stage"], call["kind"]) for call in journalled(folder))
    # 419 turns in 19 sessions make 214 pairs.
    assert (calls["ingest", "chat"], calls["retrieve", "embedding"]) == (214, 199)
    assert not list(folder.rglob("qdrant"))
