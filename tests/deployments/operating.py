"""An operator's view of a Prefect server: its command line and its REST API."""

import json
import os
import sys
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from uuid import uuid4

import httpx
import psutil

from tests.commands import ROOT, finish, start, until

PAID = {"reader": "openai:gpt-4o-mini", "judge": "openai:gpt-4o"}
NOTES = {
    "command": [sys.executable, str(ROOT / "tests/servers/mcp_notes.py")],
    "add": {"tool": "remember", "arguments": {"content": "{text}"}},
    "search": {"tool": "recall", "arguments": {"query": "{query}"}},
    "fields": {"results": "data.hits", "text": "content"},
}
FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")


def prefect(*arguments, **options):
    return finish(start("--no-prompt", *arguments, module="prefect", **options))


def own_server_environment(home):
    """For a command that must not use the suite's server."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    return kept | {"PREFECT_HOME": str(home)}


def kill_server_of(process):
    children = psutil.Process(process.pid).children()
    (server,) = (child for child in children if "memtrial.deployments.server" in child.cmdline())
    server.kill()


def open_ui(chromium, api):
    """A page of Prefect's default UI."""
    page = chromium.new_page(base_url=api.url.removesuffix("api") + "v2/")
    page.set_default_timeout(90_000)
    # Drawing a run's timeline without a graphics card takes longer than the trial.
    page.route("**/graph-v2*", lambda route: route.abort())
    page.add_init_script("requestAnimationFrame = draw => setTimeout(draw, 500, performance.now())")
    return page


class Api:
    def __init__(self, url):
        self.url = url
        self.client = httpx.Client(base_url=url, timeout=60, trust_env=False)

    def get(self, path):
        return self._request("GET", path)

    def post(self, path, body=None):
        return self._request("POST", path, json=body if body is not None else {})

    def _request(self, method, path, **content):
        # 503 is how the server says that its SQLite database is busy.
        for _ in range(20):
            if (reply := self.client.request(method, path, **content)).status_code != 503:
                break
            time.sleep(0.5)
        return json.loads(reply.raise_for_status().content or "null")

    def deployments(self):
        flows = {flow["id"]: flow["name"] for flow in self.post("/flows/filter")}
        return {f"{flows[d['flow_id']]}/{d['name']}": d for d in self.post("/deployments/filter")}

    def launch(self, deployment, **parameters):
        id = self.get(f"/deployments/name/{deployment}")["id"]
        return self.post(f"/deployments/{id}/create_flow_run", {"parameters": parameters})["id"]

    def ended(self, id, attempt=1):
        def state():
            run = self.get(f"/flow_runs/{id}")
            over = run["state_type"] in FINAL
            return over and (run["run_count"] >= attempt or attempt == 1) and run["state"]

        return until(state, 280, pause=0.3)

    def run(self, deployment, **parameters):
        return self.ended(self.launch(deployment, **parameters))

    def runs_of(self, deployment):
        id = self.get(f"/deployments/name/{deployment}")["id"]
        return self.post("/flow_runs/filter", {"deployments": {"id": {"any_": [id]}}})

    def tasks(self, id, count):
        """The flow run's task runs, once the server has recorded the end of that many."""

        def recorded():
            tasks = self.post("/task_runs/filter", {"flow_runs": {"id": {"any_": [id]}}})
            return sum(task["state_type"] in FINAL for task in tasks) >= count and tasks

        return until(recorded, pause=0.3)

    def patch(self, path, body):
        return self._request("PATCH", path, json=body)

    def automations(self):
        return {each["name"]: each for each in self.post("/automations/filter")}

    def artifacts(self, id):
        found = self.post("/artifacts/filter", {"flow_runs": {"id": {"any_": [id]}}})
        return {each["key"]: each for each in found}

    def log(self, id):
        """The lines of a flow run that has ended, once the last of them has arrived."""
        last = self.get(f"/flow_runs/{id}")["state"]["message"]

        def lines():
            query = {"logs": {"flow_run_id": {"any_": [id]}}, "sort": "TIMESTAMP_ASC"}
            found = [line["message"] for line in self.post("/logs/filter", query)]
            return last in found and found

        return until(lines, 30, pause=0.3)

    def set_state(self, id, force=True, **state):
        self.post(f"/flow_runs/{id}/set_state", {"state": state, "force": force})

    @contextmanager
    def secret(self, name, value):
        kind = self.get("/block_types/slug/secret")["id"]
        of_kind = {"block_schemas": {"block_type_id": {"any_": [kind]}}}
        schema = self.post("/block_schemas/filter", of_kind)[0]["id"]
        block = {"name": name, "data": {"value": value}, "block_type_id": kind}
        id = self.post("/block_documents/", block | {"block_schema_id": schema})["id"]
        try:
            yield
        finally:
            self._request("DELETE", f"/block_documents/{id}")

    def emit(self, event, payload):
        body = {"id": str(uuid4()), "occurred": datetime.now(UTC).isoformat(), "event": event}
        resource = {"prefect.resource.id": "a-vendors-ci"}
        self.post("/events", [body | {"resource": resource, "payload": payload}])

    def events(self, name):
        return self.post("/events/filter", {"filter": {"event": {"name": [name]}}})["events"]


def states_by_stage(tasks):
    return Counter((task["name"].split()[0], task["state_name"]) for task in tasks)
