"""The four real MCP servers, on a tiny history. basic-memory has the stand-in for its model."""

import pytest

from memtrial import OperatorError, check_conformance
from tests.probes.trials import probed
from tests.running import dataset, rows, work

pytestmark = pytest.mark.live


@pytest.mark.parametrize(
    ("name", "options"),
    [("mempalace", {}), ("mcp-memory-service", {}), ("basic-memory", {"stand_in": True})],
)
def test_a_preset_finds_the_evidence_with_its_date(name, options):
    trial = work(systems=[{"name": name, "options": options}], dataset=dataset(1))
    first, second, _ = (row["context"].splitlines() for row in rows())
    assert "[1 March 2024 10:30] Ann: On trip0 of c1 I visited Lyon." in first
    assert "[2 March 2024 10:30] Ann: On trip1 of c1 I visited Porto." in second
    summary = trial.summary()
    assert summary.verified and bool(summary.leaderboard[0].unranked) == bool(options)
    assert summary.systems[0].version.startswith(name) and summary.systems[0].tool_tokens > 1000


def test_the_reference_server_keeps_the_contract_and_its_stores_apart():
    check_conformance("mcp-memory")
    summary = probed("leak", "drop", system="mcp-memory", wait=1)
    assert [(each.verdict, each.error) for each in summary.probes] == [("clean", None)] * 2


def test_a_server_without_its_model_is_not_scored():
    entry = {"name": "mcp-memory-service", "options": {"install": {"model": None}}}
    with pytest.raises(OperatorError, match="is not ready"):
        work(systems=[entry], dataset=dataset(1))
