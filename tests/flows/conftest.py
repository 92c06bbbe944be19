import logging
from contextlib import suppress
from pkgutil import resolve_name
from uuid import uuid4

import pytest

from tests.deployments.operating import Api


class Runs(logging.Handler):
    """Runs of real deployments, which this process carries out in place of a worker."""

    def __init__(self, url):
        from memtrial.deployments.registering import deployments

        super().__init__()
        self.api, self.lines = Api(url), []
        self._shipped, self._applied = {each.name: each for each in deployments()}, {}

    def emit(self, record):
        self.lines.append(record.getMessage())

    def create(self, name, **fields):
        if name not in self._applied:
            own = {"name": uuid4().hex, "triggers": [], "schedules": None}
            own |= {"concurrency_limit": None, "concurrency_options": None}
            self._applied[name] = self._shipped[name].model_copy(update=own).apply()
        return self._create(self._applied[name], fields)

    def copy(self, id, **changes):
        run = self.api.get(f"/flow_runs/{id}")
        return self._create(run["deployment_id"], run["parameters"] | changes)

    def retry(self, id):
        self.api.set_state(id, force=False, type="SCHEDULED", name="AwaitingRetry")
        return id

    def _create(self, deployment, fields):
        body = {"parameters": fields, "enforce_parameter_schema": False}
        return self.api.post(f"/deployments/{deployment}/create_flow_run", body)["id"]

    def carry_out(self, id):
        """Returns what the attempt wrote to the run's log."""
        from prefect.client.orchestration import get_client
        from prefect.exceptions import Abort, Pause
        from prefect.flow_engine import run_flow

        self.api.set_state(id, force=False, type="PENDING")
        with get_client(sync_client=True) as client:
            run = client.read_flow_run(id)
            flow = resolve_name(client.read_deployment(run.deployment_id).entrypoint)
        self.lines, log = [], logging.getLogger("prefect.flow_runs")
        log.addHandler(self)
        try:
            with suppress(Abort, Pause):
                run_flow(flow, flow_run=run, parameters=run.parameters, return_type="state")
        finally:
            log.removeHandler(self)
            # A deployment's run counts on a process of its own.
            log.filters = [each for each in log.filters if isinstance(each, logging.Filter)]
        return "\n".join(self.lines)


@pytest.fixture(scope="session")
def session_runs(prefect_server):
    return Runs(prefect_server)


@pytest.fixture
def runs(session_runs, monkeypatch):
    monkeypatch.setattr("memtrial.flows.trial_flow.collect_garbage_seldom", lambda: None)
    return session_runs
