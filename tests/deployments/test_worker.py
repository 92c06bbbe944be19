"""`prefect deploy --all` and a process worker, as the manual sets them up."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.commands import ROOT, start, until
from tests.deployments.operating import Api, prefect
from tests.running import dataset

pytestmark = pytest.mark.slow


@pytest.fixture
def api(prefect_server):
    api = Api(prefect_server)
    command = ("worker", "start", "--pool", "memtrial", "--type", "process")
    env = os.environ | {"PREFECT_WORKER_QUERY_SECONDS": "0.5"}
    with Path("worker.log").open("w") as log:
        worker = start(*command, module="prefect", env=env, stdout=log, stderr=subprocess.STDOUT)
        try:
            until(lambda: api.client.get("/work_pools/memtrial").is_success)
            prefect("deploy", "--all", cwd=ROOT).ok()
            yield api
        finally:
            worker.terminate()
            worker.wait(60)


def test_a_worker_runs_the_documented_command_and_deploying_again_keeps_what_was_set(api):
    fields = ['systems=["bm25"]', "budgets=[20,40]", f"dataset={dataset(1)}", "output=results/x"]
    flags = [part for each in fields for part in ("-p", each)]
    prefect("deployment", "run", "benchmark/adhoc", *flags, "--watch", "--watch-interval", 1).ok()
    assert json.loads(Path("results/x/report.json").read_text())["verified"]

    (run,) = api.runs_of("benchmark/adhoc")
    assert run["name"] == "benchmark results/x"
    tasks = {task["name"]: task for task in api.tasks(run["id"], 6)}
    judge, answer = (tasks[f"{stage} bm25 c1 40 run 1"] for stage in ("judge", "answer"))
    assert set(judge["tags"]) == {"judge", "bm25"}
    assert [each["id"] for each in judge["task_inputs"]["wait_for"]] == [answer["id"]]
    artifacts = api.artifacts(run["id"])
    assert artifacts.keys() == {"leaderboard", "coverage", "report", None}
    assert artifacts[None]["data"] == 100
    log = api.log(run["id"])
    assert len(log) < 15 and "Finished in state" not in str(log)

    held = api.deployments()
    tiers, nightly = held["benchmark/tiers"], held["nightly/nightly"]
    assert nightly["schedules"][0]["schedule"]["cron"] == "0 2 * * *"
    ours = {"parameters": {"spec": "tiers", "max_cost": 7}, "description": "Ours.", "tags": ["a"]}
    ours |= {"job_variables": {"working_dir": "elsewhere"}, "paused": True}
    api.patch(f"/deployments/{tiers['id']}", ours)
    schedule = f"/deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}"
    api.patch(schedule, {"active": False, "schedule": {"cron": "0 5 * * *"}})
    triggers = api.automations()
    assert not triggers["Smoke-test a released system"]["enabled"]
    assert "Deployed benchmark/tiers" in prefect("deploy", "--all", cwd=ROOT).ok().out
    held = api.deployments()
    assert {name: held["benchmark/tiers"][name] for name in ours} == ours
    (kept,) = held["nightly/nightly"]["schedules"]
    assert (kept["active"], kept["schedule"]["cron"]) == (False, "0 5 * * *")
    assert held["nightly/nightly"]["work_pool_name"] == "memtrial"
    assert api.automations() == triggers
