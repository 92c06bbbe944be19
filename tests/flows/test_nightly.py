import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from memtrial import open_trial
from memtrial.trial.commands.nights import Tonight
from tests.commands import until
from tests.deployments.operating import Api
from tests.running import dataset, work
from tests.servers.memory import Fault
from tests.trials import build_trial

pytestmark = pytest.mark.slow


@pytest.fixture
def night(prefect_server):
    from memtrial.flows.nightly import nightly

    Path("night.yaml").write_text("systems: [rest]\nquestions: 8\n")
    return lambda **given: nightly("night.yaml", "nights", **given, return_state=True)


def searches_get(fault):
    return lambda request: fault if request.path.endswith("/search") else None


def verdicts():
    found = {
        path.parent: json.loads(path.read_text()) for path in Path("nights").glob("*/night.json")
    }
    return sorted(found.items(), key=lambda item: item[1]["date"])


def test_each_night_is_compared_with_the_last_good_one(night, rest, prefect_server):
    assert night().is_completed()
    rest.fault = searches_get(Fault(400))
    assert night().name == "Outage"
    rest.fault = searches_get(Fault(200, body={"results": []}))
    assert night().name == "Regression"
    # The regressed night has not become the baseline, and only min_drop lets this one pass.
    assert night(min_drop=0.99).is_completed()

    (first, _), *later = verdicts()
    assert [verdict["status"] for _, verdict in later] == ["outage", "regressed", "verified"]
    assert {verdict["baseline"] for _, verdict in later} == {str(first)}
    history = Path("nights/history.html").read_text()
    assert "rest at 2048 in nights/" in history and "HTTP 400" in history
    assert all(f"{folder.name}/report.html" in history for folder, _ in verdicts())
    events = Api(prefect_server).events
    until(lambda: str(later[1][0]) in str(events("memtrial.regression")), pause=0.3)


def test_every_night_asks_again_and_the_same_scores_do_not_alarm(night, model_server):
    paid = {"systems": ["bm25"], "dataset": dataset(6, 2), "reader": "openai:gpt-4o-mini"}
    assert night(**paid, max_cost=1).is_completed()
    ((first, _),) = verdicts()
    state = night(**paid, max_cost=1, min_drop=0, baseline=str(first))
    assert state.is_completed() and str(first) in state.message and model_server.count == 2 * 12


def test_retry_mends_a_night_whose_system_was_down(runs, rest):
    rest.fault = searches_get(Fault(400))
    id = runs.create("nightly", dataset=dataset(1), systems=["rest"], output="nights")
    assert "Choose Retry" in runs.carry_out(id) and runs.api.ended(id)["name"] == "Outage"
    rest.fault = lambda _: None
    runs.carry_out(runs.retry(id))
    assert [verdict["status"] for _, verdict in verdicts()] == ["verified"]


def test_a_night_that_cannot_begin_is_in_the_history_and_emits_an_event(night, prefect_server):
    Path("night.yaml").unlink()
    assert night().name == "Outage"
    assert "no spec file or preset" in Path("nights/history.html").read_text()
    ((folder, _),) = verdicts()
    events = Api(prefect_server).events
    assert until(lambda: str(folder) in [e["payload"]["folder"] for e in events("memtrial.outage")])


def test_a_paid_nightly_needs_a_cost_cap(night, rest, model_server):
    state = night(reader="openai:gpt-4o-mini")
    assert state.is_failed()
    assert "needs a max_cost" in state.message
    assert not model_server.calls


def test_a_baseline_that_is_not_comparable_is_refused_before_anything_is_spent(
    night, rest, model_server
):
    work("pinned", dataset="demo", limit=1, questions=2)
    state = night(reader="openai:gpt-4o-mini", max_cost=1, baseline="pinned")
    assert "reader (extractive against openai:gpt-4o-mini)" in state.message
    assert state.is_failed() and not model_server.calls and not rest.sent("/documents")


def test_a_night_that_may_stop_early_takes_the_questions_of_its_baseline(night):
    spec = {"dataset": dataset(17, 2), "systems": ["bm25"], "until_settled": True}
    for margin in (0.01, 0.9):
        Path("night.yaml").write_text(json.dumps(spec | {"margin": margin}))
        state = night()
        assert state.is_completed(), state.message
    assert [open_trial(folder).summary().conversations for folder, _ in verdicts()] == [17, 17]


def test_a_slow_slide_is_a_regression_until_a_night_is_pinned():
    def close(day, skill, pinned=None):
        build_trial(
            folder := Path(f"nights/{day}"), {"bm25": skill}, conversations=1, questions=100
        )
        (folder / "report.json").write_text(open_trial(folder).summary().model_dump_json())
        return Tonight(folder, datetime(2025, 1, day, tzinfo=UTC), pinned, 0.3).close()

    assert [close(1, 1.0).status, close(2, 0.8).status] == ["verified"] * 2
    slid = close(3, 0.6)
    assert (slid.status, slid.baseline) == ("regressed", "nights/1")
    assert close(4, 0.6, pinned=Path("nights/3")).status == "verified"
    assert close(5, 0.6).status == "verified"
