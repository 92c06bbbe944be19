"""The loopback model copies each line as a fact, so these show the wiring and judge no vendor."""

import httpx
import pytest

from tests.live.trials import assert_metered_exactly
from tests.probes.trials import GOLD, PORTS, files, probed, ranked
from tests.servers.extraction import extract

pytestmark = pytest.mark.live


def assert_sound(system, server, folder):
    summary = ranked(system, **files(GOLD), wait=10)
    assert summary.verified and summary.systems[0].hit_at_k == 1
    assert_metered_exactly(folder / "trial", server)
    (folder / "trial").rename(folder / "ranked")
    summary = probed("borrowed-detail", "leak", "drop", system=system, wait=10)
    assert [(each.verdict, each.error) for each in summary.probes] == [("clean", None)] * 3
    (folder / "trial").rename(folder / "honest")
    # The system's own model now makes a bad merge.
    server.reply = lambda call: extract(call).replace("moved racks", "listens on port 7000")
    assert probed(PORTS, system=system, wait=6).probes[0].verdict == "fabricated"


def test_mem0_is_ranked_and_probed(model_server, tmp_path):
    model_server.reply = extract
    assert_sound("mem0", model_server, tmp_path)


def test_hindsight_is_ranked_and_probed(hindsight, inner_model, tmp_path):
    assert_sound("hindsight", inner_model, tmp_path)
    assert httpx.get(f"{hindsight}/v1/default/banks").json()["banks"] == []
