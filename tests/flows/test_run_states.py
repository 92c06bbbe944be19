"""What an operator does to a run that is under way, of which Prefect tells the flow nothing."""

import time

import pytest

from tests.deployments.operating import PAID
from tests.running import dataset, paid
from tests.servers.models import default_reply

pytestmark = pytest.mark.slow
QUESTIONS = 12
# What the UI's Pause sends.
SUSPENDED = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}


@pytest.fixture
def interrupted(runs, model_server, monkeypatch):
    """Begins a run of slow calls, and does something to it during the second of them."""
    monkeypatch.setattr("memtrial.flows.server_watch.SECONDS_BETWEEN_PROBES", 0.2)
    fields = {"dataset": dataset(1, QUESTIONS), "systems": ["bm25"], "concurrency": 1}
    id = runs.create("adhoc", **fields, **PAID)

    def run(action):
        def reply(call):
            if model_server.count == 2:
                action(id)
            time.sleep(0.5)
            return default_reply(call)

        model_server.reply = reply
        said = runs.carry_out(id)
        model_server.reply = default_reply
        assert f"paid {model_server.count} calls" in said and model_server.count < QUESTIONS
        return id, said

    return run


@pytest.mark.parametrize("pause", [SUSPENDED, {"type": "PAUSED"}])
def test_pause_stops_new_calls_and_resume_pays_only_for_the_rest(
    runs, interrupted, model_server, pause
):
    id, said = interrupted(lambda id: runs.api.set_state(id, **pause))
    assert "Choose Resume" in said
    runs.api.post(f"/flow_runs/{id}/resume")
    runs.carry_out(id)
    assert runs.api.ended(id)["type"] == "COMPLETED"
    assert paid(model_server) == {"gpt-4o-mini": QUESTIONS, "gpt-4o": QUESTIONS}


def test_another_state_stops_new_calls_and_stays(runs, interrupted):
    id, said = interrupted(lambda id: runs.api.set_state(id, type="CANCELLED"))
    assert "Choose Retry" in said and runs.api.ended(id)["type"] == "CANCELLED"


def test_delete_stops_new_calls_and_a_copy_goes_on_in_the_folder(runs, interrupted, model_server):
    form = {}

    def delete(id):
        form.update(runs.api.get(f"/flow_runs/{id}")["parameters"])
        runs.api.client.delete(f"/flow_runs/{id}")

    interrupted(delete)
    pasted = {"output": f" {form['output']}\n", "systems": ["bm25\u200b "], "spec": " "}
    runs.carry_out(id := runs.create("adhoc", **form | pasted))
    assert runs.api.ended(id)["type"] == "COMPLETED"
    assert paid(model_server) == {"gpt-4o-mini": QUESTIONS, "gpt-4o": QUESTIONS}
