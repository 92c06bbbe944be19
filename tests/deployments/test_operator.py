"""An operator with a browser and `memtrial serve`. One server serves all cases, in their order."""

import json
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
import yaml

from memtrial import InputError
from memtrial.deployments.connection import using
from memtrial.deployments.registering import (
    DEFINITION,
    RECORD,
    deployments,
    register,
    skip_missed_runs,
)
from memtrial.deployments.server import is_up
from tests.commands import finish, free_port, start, until
from tests.deployments.operating import (
    NOTES,
    PAID,
    Api,
    kill_server_of,
    open_ui,
    own_server_environment,
    states_by_stage,
)
from tests.generating import writer
from tests.running import MODELS, dataset, paid
from tests.servers.models import KEY, Fault, ModelServer, default_reply
from tests.servers.proxy import RefusingProxy

pytestmark = pytest.mark.slow
SMOKE, AGGREGATE = "Smoke-test a released system", "Aggregate a changed trial"
SMALL = {"systems": ["bm25"], "dataset": "data.json"}
QUICK = {
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.5",
    "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "2",
    "PREFECT_LOGGING_TO_API_BATCH_INTERVAL": "0.3",
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
}
# It waits for a file, and then kills its process.
DIES = """
import os, time
from memtrial import System

class Dies(System):
    def add(self, session):
        while not os.path.exists("die"):
            time.sleep(0.1)
        os.kill(os.getpid(), 9)
    def search(self, query):
        return []
    def drop(self):
        pass
"""


@dataclass
class Site:
    folder: Path
    models: ModelServer
    port: int

    def __post_init__(self):
        self.api = Api(f"http://127.0.0.1:{self.port}/api")
        self.address_file = self.folder / "home" / "memtrial-serve.url"
        self.env = own_server_environment(self.folder / "home") | self.models.env | QUICK
        # This key reaches the flows through a Secret block only.
        del self.env["OPENAI_API_KEY"]

    def start(self):
        where = {"env": self.env, "cwd": self.folder, "start_new_session": True}
        self.serve = start("serve", "--port", self.port, **where)
        assert f":{self.port}" in self.serve.stdout.readline(), finish(self.serve).err

    def stop(self):
        """As Ctrl-C does."""
        os.killpg(self.serve.pid, signal.SIGINT)
        finish(self.serve).ok()
        assert not is_up(self.api.url) and not self.address_file.exists()

    def begin_slow_calls(self, **fields):
        self.models.latency = 3
        many = dataset(1, 60, self.folder / "many.json").name
        id = self.api.launch("benchmark/adhoc", **fields, **PAID, dataset=many, concurrency=1)
        until(lambda: self.models.count >= 2, 200)
        return id


@pytest.fixture(scope="module")
def running_site(tmp_path_factory):
    with ModelServer() as models:
        site = Site(tmp_path_factory.mktemp("site"), models, free_port())
        dataset(2, path=site.folder / "data.json")
        site.start()
        yield site
        if site.serve.poll() is None:
            site.stop()


@pytest.fixture
def site(running_site):
    models = running_site.models
    models.reset()
    models.fault, models.reply, models.latency = lambda _: None, default_reply, 0
    return running_site


@pytest.fixture
def key(site):
    with site.api.secret("openai-api-key", KEY):
        yield


@pytest.fixture
def ui(site, chromium):
    page = open_ui(chromium, site.api)
    yield page
    page.close()


def at(url, function, *arguments):
    """Playwright runs an event loop on this thread, where Prefect's calls become coroutines."""
    with using(url), ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, function, *arguments).result()


def choose(ui, id, item):
    """Choose an item of a run's menu."""
    ui.goto(f"runs/flow-run/{id}")
    ui.get_by_role("button", name="Open menu").click()
    ui.get_by_role("menuitem", name=item, exact=True).click()


def confirm(ui):
    with ui.expect_response("**/set_state"):
        ui.get_by_role("alertdialog").get_by_role("button").last.click()
    ui.goto("about:blank")


def open_link(ui, id, name):
    """Follow the link on an artifact's card."""
    ui.goto(f"runs/flow-run/{id}?tab=Artifacts")
    ui.goto(ui.get_by_role("link", name=name, exact=True).first.get_attribute("href"))
    return ui.locator("body").inner_text()


def test_retry_asks_only_for_what_is_missing_and_leaves_only_the_new_report(site, ui, key):
    site.models.fault = lambda call: (
        Fault.status(400) if call.model == "judge" and " c2" in call.prompt else None
    )
    id = site.api.launch("benchmark/adhoc", **SMALL, **MODELS)
    failed = site.api.ended(id)["message"]
    assert "Choose Retry in the ⋮ menu" in failed and "HTTP 400" in failed
    assert states_by_stage(site.api.tasks(id, 8))["judge", "Failed"] == 1
    log = site.api.log(id)
    assert log[1].startswith("Plan:") and "Traceback" not in str(log)
    assert sum("of its verdicts failed" in line for line in log) == 1

    site.models.fault = lambda _: None
    site.models.reset()
    choose(ui, id, "Retry")
    confirm(ui)
    assert site.api.ended(id, attempt=2)["type"] == "COMPLETED"
    assert paid(site.models) == {"judge": 3}
    second = [task for task in site.api.tasks(id, 16) if task["flow_run_run_count"] == 2]
    assert states_by_stage(second) == {
        **{(stage, "Cached"): 2 for stage in ("ingest", "retrieve", "answer")},
        ("judge", "Cached"): 1,
        ("judge", "Completed"): 1,
    }
    shown = site.api.post("/artifacts/filter", {"flow_runs": {"id": {"any_": [id]}}})
    assert len(shown) == 4 and "UNVERIFIED" not in str(shown)
    assert any(line.startswith("Attempt 2 begins") for line in site.api.log(id))
    assert "UNVERIFIED" not in open_link(ui, id, "Open the report")


def test_a_commands_trial_is_taken_in_and_the_form_goes_on_from_it_as_advised(site, ui, key):
    words = ("run", "--dataset", "data.json", "-s", "bm25", "--reader", "openai:first")
    env = site.env | site.models.env
    assert "temporary" not in finish(start(*words, "-o", "old", env=env, cwd=site.folder)).ok().err
    assert "benchmark old" in {run["name"] for run in site.api.post("/flow_runs/filter")}

    id = site.api.launch("benchmark/adhoc", reader="openai:second", output="old")
    advice = 'new run" in the ⋮ menu, with `from_folders` set to “old” and `output` empty'
    assert advice in site.api.ended(id)["message"]

    def field(name):
        label = ui.get_by_text(re.compile(rf"^{name}\b")).first
        return label.locator("xpath=ancestor::*[.//*[@role='tablist']][1]")

    choose(ui, id, "Copy to new run")
    field("output").get_by_role("textbox").fill("")
    field("from_folders").get_by_role("tab", name="list").click()
    field("from_folders").get_by_role("button", name="Add item").click()
    field("from_folders").get_by_role("textbox").fill("old")
    with ui.expect_response("**/create_flow_run") as created:
        ui.get_by_role("button", name="Submit").click()
    id = created.value.json()["id"]
    ui.goto("about:blank")
    assert site.api.ended(id)["type"] == "COMPLETED"
    assert "comparison" in site.api.artifacts(id)
    assert paid(site.models) == {"first": 6, "second": 6}


def test_a_generation_links_to_its_questions_and_names_the_next_step(site, ui, key):
    site.models.reply = writer.reply
    form = {"logs": [str(writer.EXAMPLE)], "writer": "openai:writer", "output": "our own.jsonl"}
    id = site.api.launch("generate/generate", **form, users=1, questions=2)
    assert "run benchmark/adhoc (`dataset` set to “our own.jsonl”)" in site.api.ended(id)["message"]
    saved = json.loads((site.folder / "our own.jsonl").read_text().splitlines()[0])
    question = saved["questions"][0]["question"]
    assert question in open_link(ui, id, "Open the questions")
    assert question not in str(site.api.artifacts(id)) + str(site.api.log(id))


def test_cancel_stops_new_calls_and_the_mcp_server_and_says_what_was_spent(site, ui, key):
    def servers():
        return [p for p in psutil.process_iter(["cmdline"]) if script in (p.info["cmdline"] or ())]

    # A reader with tools answers while the store is open.
    script = shutil.copy(NOTES["command"][1], site.folder)
    options = NOTES | {"command": [NOTES["command"][0], script]}
    spec = {"systems": [{"name": "mcp", "options": options}], "tools": True}
    (site.folder / "notes.yaml").write_text(json.dumps(spec))
    id = site.begin_slow_calls(spec="notes.yaml")
    choose(ui, id, "Cancel")
    assert servers()
    confirm(ui)
    before = site.models.count
    assert site.api.ended(id)["type"] == "CANCELLED"
    of_run = {"logs": {"flow_run_id": {"any_": [id]}}}
    said = f"paid {site.models.count} calls"
    until(lambda: re.search(f"{said}.*Choose Retry", str(site.api.post("/logs/filter", of_run))))
    assert site.models.count <= before + 4 and not servers()


def test_events_start_a_smoke_trial_and_an_aggregation(site, key):
    trigger, smoke = site.api.automations()[SMOKE], site.api.deployments()["benchmark/smoke"]
    assert not trigger["enabled"]
    small = {"spec": "smoke", "dataset": "data.json"} | MODELS
    site.api.patch(f"/deployments/{smoke['id']}", {"parameters": small})
    site.api.patch(f"/automations/{trigger['id']}", {"enabled": True})
    at(site.api.url, lambda: register(deployments()))

    def started():
        # The server takes a moment to notice that the automation is on.
        site.api.emit("memtrial.system.released", {})
        time.sleep(2)
        return site.api.runs_of("benchmark/smoke")

    def with_a_system():
        runs = site.api.runs_of("benchmark/smoke")
        return [run for run in runs if run["parameters"]["systems"] == ["window"]]

    lacking, *_ = until(started, 60)
    site.api.emit("memtrial.system.released", {"system": "window"})
    assert '{"system": "mem0"}' in site.api.ended(lacking["id"])["message"]
    (run,) = until(with_a_system, pause=0.3)
    assert site.api.ended(run["id"])["type"] == "COMPLETED"
    folder = site.api.get(f"/flow_runs/{run['id']}")["parameters"]["output"]
    assert paid(site.models) == {"reader": 3, "judge": 3}

    (report := site.folder / folder / "report.json").unlink()
    site.api.emit("memtrial.trial.changed", {"folder": folder})
    (run,) = until(lambda: site.api.runs_of("aggregate/aggregate"), pause=0.3)
    assert site.api.ended(run["id"])["type"] == "COMPLETED" and report.exists()


def test_a_schedule_fires_no_night_overlaps_it_and_one_that_dies_is_an_outage(site):
    (site.folder / "dies.py").write_text(DIES)
    path = f"/deployments/{site.api.deployments()['nightly/nightly']['id']}"
    fields = {"output": "nights", "dataset": "data.json", "systems": ["dies.py:Dies"]}
    often = {"schedule": {"interval": 10}, "slug": "often", "parameters": fields}
    (schedule,) = site.api.post(f"{path}/schedules", [often])
    # The scheduler looks soonest at a deployment that has just changed.
    site.api.patch(path, {"tags": ["changed"]})

    def fired(state):
        runs = site.api.runs_of("nightly/nightly")
        return [run["id"] for run in runs if run["auto_scheduled"] and run["state_type"] == state]

    (id,) = until(lambda: fired("RUNNING"), pause=0.5)
    until(lambda: fired("CANCELLED"), pause=0.5)
    site.api.client.delete(f"{path}/schedules/{schedule['id']}")
    (site.folder / "die").touch()
    assert site.api.ended(id)["type"] == "CRASHED"
    until(lambda: "ended as Crashed" in str(site.api.events("memtrial.outage")), pause=0.5)
    assert "ended as Crashed" in (site.folder / "nights/history.html").read_text()


def test_at_a_limit_on_deployments_the_rest_are_registered_and_the_others_named(site, caplog):
    entry = {"entrypoint": "memtrial.flows.rank.rank"}
    Path("three.yaml").write_text(json.dumps({"deployments": [entry | {"name": n} for n in "abc"]}))

    def registered():
        return at(proxy.api_url, lambda: register(deployments(Path("three.yaml"))))

    with RefusingProxy(site.api.url) as proxy:
        proxy.most_deployments = len(site.api.deployments())
        with pytest.raises(InputError, match="no room for rank/a, rank/b, rank/c"):
            registered()
        proxy.most_deployments += 2
        first, second = registered()
        assert (first.name, second.name) == ("a", "b") and "no room for rank/c." in caplog.text
        site.api.client.delete(f"/deployments/{first.id}")
        assert {each.name for each in registered()} == {"b", "c"}


def test_no_other_web_site_may_call_the_server(site):
    def is_allowed(origin):
        reply = site.api.client.get("/health", headers={"Origin": origin})
        return "access-control-allow-origin" in reply.headers

    own = site.api.url.removesuffix("/api")
    assert is_allowed(own) and is_allowed(own.replace("127.0.0.1", "localhost"))
    assert not is_allowed("https://example.com")


def test_a_later_definition_changes_only_what_was_left_as_shipped(site):
    entries = yaml.safe_load(DEFINITION.read_text())["deployments"]
    entry = deepcopy(next(each for each in entries if each["name"] == "nightly"))
    entry |= {"name": "ours", "parameters": {"spec": "a", "output": "a"}}
    entry["triggers"] = [{"type": "event", "name": "Ours", "expect": ["ours"]}]

    def start_serving(shipped):
        skip_missed_runs([each.id for each in register(deployments(shipped))])

    def ship():
        (shipped := Path("shipped.yaml")).write_text(json.dumps({"deployments": [entry]}))
        at(site.api.url, start_serving, shipped)
        return site.api.deployments()["nightly/ours"]

    def crons(held):
        return [(each["schedule"]["cron"], each["active"]) for each in held["schedules"]]

    held = ship()
    path = f"/deployments/{held['id']}"
    schedule = f"{path}/schedules/{held['schedules'][0]['id']}"
    site.api.patch(path, {"parameters": {"spec": "a", "output": "mine", "min_drop": 0.02}})
    site.api.patch(schedule, {"active": False})
    site.api.client.delete(f"/automations/{site.api.automations()['Ours']['id']}")
    entry["parameters"] = {"spec": "b", "output": "b", "min_drop": 0.05}
    entry["schedules"][0]["cron"], entry["concurrency_limit"]["limit"] = "0 3 * * *", 2
    held = ship()
    assert held["parameters"] == {"spec": "b", "output": "mine", "min_drop": 0.05}
    assert (crons(held), held["global_concurrency_limit"]["limit"]) == ([("0 3 * * *", False)], 2)
    assert "Ours" not in site.api.automations()

    site.api.patch(schedule, {"schedule": {"cron": "0 5 * * *"}})
    entry["schedules"][0]["cron"] = "0 4 * * *"
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    due = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": yesterday}}}
    runs = [
        site.api.post(f"{path}/create_flow_run", due | {"tags": tags})["id"]
        for tags in (["auto-scheduled"], [])
    ]
    assert crons(ship()) == [("0 5 * * *", False)]
    missed = [site.api.get(f"/flow_runs/{id}")["state_name"] == "Missed" for id in runs]
    assert missed == [True, False]

    site.api.client.delete(path)
    assert crons(ship()) == [("0 4 * * *", False)]
    ours = site.api.automations()["Ours"]
    site.api.client.delete(f"/automations/{ours['id']}")
    assert not ours["enabled"]


def serve_an_earlier_release(api, folder):
    """What an earlier release put on a server, and what its operator then changed."""
    for each in api.deployments().values():
        api.client.delete(f"/deployments/{each['id']}")
    api.client.delete(f"/variables/name/{RECORD}")
    entries = {each["name"]: each for each in yaml.safe_load(DEFINITION.read_text())["deployments"]}
    del entries["generate"], entries["public"]["parameters"]["max_cost"]
    entries["public"]["description"] = "Plan it first."
    entries["smoke"]["triggers"][0]["parameters"] = {"systems": ["{{ event.payload.system }}"]}
    del entries["smoke"]["triggers"][0]["enabled"]
    (earlier := folder / "earlier.yaml").write_text(
        json.dumps({"deployments": [*entries.values()]})
    )
    shipped = at(api.url, deployments, earlier)
    for each in shipped:
        form = each._parameter_openapi_schema
        form.properties = {k: v for k, v in form.properties.items() if k != "from_folders"}
    tiers = {each.name: each.id for each in at(api.url, register, shipped)}["tiers"]
    api.patch(f"/deployments/{tiers}", {"parameters": {"spec": "tiers", "max_cost": 7}})
    api.patch(f"/deployments/{tiers}", {"paused": True, "description": "Ours."})
    assert api.automations()[SMOKE]["enabled"]


def test_a_restart_brings_what_is_new_and_keeps_what_the_operator_set(site):
    serve_an_earlier_release(site.api, site.folder)
    nightly = site.api.deployments()["nightly/nightly"]
    path = f"/deployments/{nightly['id']}"
    # Saving a form in the UI stores its defaults too.
    saved = {"spec": "nightly", "output": "results/nightly", "min_drop": 0.07}
    site.api.patch(path, {"parameters": saved})
    site.api.patch(f"{path}/schedules/{nightly['schedules'][0]['id']}", {"active": False})
    site.stop()
    site.start()

    held, automations = site.api.deployments(), site.api.automations()
    tiers, public = held["benchmark/tiers"], held["benchmark/public"]
    assert (tiers["parameters"]["max_cost"], tiers["description"]) == (7, "Ours.")
    assert [name for name, each in held.items() if each["paused"]] == ["benchmark/tiers"]
    assert public["parameters"]["max_cost"] and "Plan it first" not in public["description"]
    assert "from_folders" in tiers["parameter_openapi_schema"]["properties"]
    assert "generate/generate" in held and held["nightly/nightly"]["parameters"] == saved
    assert [each["active"] for each in held["nightly/nightly"]["schedules"]] == [False]
    enabled = {name: each["enabled"] for name, each in automations.items()}
    assert enabled == {SMOKE: False, AGGREGATE: True}
    assert "default" in automations[SMOKE]["actions"][0]["parameters"]["systems"][0]


def test_serve_ends_with_its_server_and_leaves_no_trial_running(site):
    (site.folder / ".env").write_text(f"OPENAI_API_KEY={KEY}\n")
    site.begin_slow_calls(systems=["bm25"])
    kill_server_of(site.serve)
    result = finish(site.serve, 90)
    assert result.status == 1 and "killed by signal 9" in result.err.splitlines()[-1]
    assert not site.address_file.exists()
    asked = site.models.count
    time.sleep(1.5 * site.models.latency)
    assert site.models.count == asked
