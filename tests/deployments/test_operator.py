"""An operator with only a browser, on a server that an earlier release has been serving from."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml

from memtrial import InputError
from memtrial.deployments.connection import using
from memtrial.deployments.registering import DEFINITION, deployments, register, skip_missed_runs
from memtrial.deployments.server import Server
from tests.commands import finish, start, until
from tests.deployments.operating import MODELS, Api, open_ui, own_server_environment
from tests.servers.memory import Fault, RestServer
from tests.servers.models import ModelServer
from tests.servers.proxy import RefusingProxy

pytestmark = pytest.mark.slow
SMOKE, AGGREGATE = "Smoke-test a released system", "Aggregate a changed trial"


@dataclass
class Site:
    api: Api
    folder: Path
    models: ModelServer
    rest: RestServer
    serve: object = None

    def start(self):
        environment = own_server_environment(self.folder / "home") | self.models.env | self.rest.env
        environment["PREFECT_API_URL"] = self.api.url
        environment["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
        self.serve = start("serve", env=environment, cwd=self.folder)
        assert "serving" in self.serve.stdout.readline(), finish(self.serve).err

    def stop(self):
        self.serve.terminate()
        finish(self.serve).ok()

    def retry(self, id):
        retry = {"type": "SCHEDULED", "name": "AwaitingRetry"}
        self.api.post(f"/flow_runs/{id}/set_state", {"state": retry})
        return self.api.ended(id, attempt=2)


def serve_an_earlier_release(api, folder):
    """What an earlier release put on a server, and what its operator then changed."""
    entries = {each["name"]: each for each in yaml.safe_load(DEFINITION.read_text())["deployments"]}
    del entries["generate"], entries["public"]["parameters"]["max_cost"]
    entries["public"]["description"] = "Plan it first."
    entries["smoke"]["triggers"][0]["parameters"] = {"systems": ["{{ event.payload.system }}"]}
    del entries["smoke"]["triggers"][0]["enabled"]
    (earlier := folder / "earlier.yaml").write_text(
        json.dumps({"deployments": [*entries.values()]})
    )
    shipped = deployments(earlier)
    for each in shipped:
        form = each._parameter_openapi_schema
        form.properties = {k: v for k, v in form.properties.items() if k != "from_folders"}
    with using(api.url):
        tiers = {each.name: each.id for each in register(shipped)}["tiers"]
    api.patch(f"/deployments/{tiers}", {"parameters": {"spec": "tiers", "max_cost": 7}})
    api.patch(f"/deployments/{tiers}", {"paused": True, "description": "Ours."})
    assert api.automations()[SMOKE]["enabled"]


@pytest.fixture(scope="module")
def running_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    environment = own_server_environment(folder / "home")
    environment["PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL"] = "0.5"
    with ModelServer() as models, RestServer() as rest, own_server(environment) as api:
        serve_an_earlier_release(api, folder)
        site = Site(api, folder, models, rest)
        site.start()
        try:
            yield site
        finally:
            site.stop()


@pytest.fixture
def site(running_site):
    running_site.rest.fault = lambda _: None
    return running_site


@contextmanager
def own_server(environment):
    with ExitStack() as stack:
        with patch.dict("os.environ", environment, clear=True):
            server = Server(0, temporary=False)
        stack.callback(server.stop)
        server.wait()
        yield Api(server.api_url)


@pytest.fixture
def ui(site, chromium):
    page = open_ui(chromium, site.api)
    yield page
    page.close()


def follow(ui, link):
    with ui.expect_popup() as opened:
        link.click()
    return opened.value


def test_an_upgrade_brings_what_is_new_and_keeps_what_the_operator_set(site):
    held, automations = site.api.deployments(), site.api.automations()
    tiers, public = held["benchmark/tiers"], held["benchmark/public"]
    assert (tiers["parameters"]["max_cost"], tiers["description"]) == (7, "Ours.")
    assert [name for name, each in held.items() if each["paused"]] == ["benchmark/tiers"]
    assert public["parameters"]["max_cost"] and "Plan it first" not in public["description"]
    assert "from_folders" in tiers["parameter_openapi_schema"]["properties"]
    assert "generate/generate" in held
    assert {name: each["enabled"] for name, each in automations.items()} == {
        SMOKE: False,
        AGGREGATE: True,
    }
    assert "default" in automations[SMOKE]["actions"][0]["parameters"]["systems"][0]


def test_at_a_limit_on_deployments_the_rest_are_registered_and_the_others_named(site, caplog):
    entry = {"entrypoint": "memtrial.flows.rank.rank"}
    Path("three.yaml").write_text(json.dumps({"deployments": [entry | {"name": n} for n in "abc"]}))

    def registered():
        with using(proxy.api_url), ThreadPoolExecutor(1) as thread:
            shipped = deployments(Path("three.yaml"))
            return thread.submit(copy_context().run, register, shipped).result()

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


def test_edits_in_the_ui_survive_a_restart(site, ui):
    def nightly():
        return site.api.deployments()["nightly/nightly"]

    ui.goto(f"/deployments/deployment/{nightly()['id']}/edit")
    ui.get_by_text("min_drop").wait_for()
    ui.get_by_role("spinbutton").last.fill("0.07")
    ui.get_by_role("button", name="Save").click()
    ui.get_by_role("button", name="Schedule", exact=True).wait_for()
    ui.get_by_role("switch").click()
    until(lambda: not nightly()["schedules"][0]["active"])
    public = site.api.deployments()["benchmark/public"]["id"]
    site.api.patch(f"/deployments/{public}", {"parameters": {"spec": "public", "max_cost": None}})

    site.stop()
    site.start()
    assert nightly()["parameters"]["min_drop"] == 0.07
    assert [each["active"] for each in nightly()["schedules"]] == [False]
    assert not nightly()["paused"]
    assert site.api.deployments()["benchmark/public"]["parameters"]["max_cost"] is None
    ui.goto("/automations")
    ui.get_by_role("link", name=SMOKE).wait_for()
    assert [each.is_checked() for each in ui.get_by_role("switch").all()] == [True, False]


def test_a_later_definition_changes_only_what_was_left_as_shipped(site):
    entries = yaml.safe_load(DEFINITION.read_text())["deployments"]
    entry = deepcopy(next(each for each in entries if each["name"] == "nightly"))
    entry |= {"name": "ours", "parameters": {"spec": "a", "output": "a"}}
    entry["triggers"] = [{"type": "event", "name": "Ours", "expect": ["ours"]}]

    def start_serving(shipped):
        skip_missed_runs([each.id for each in register(deployments(shipped))])

    def ship():
        (shipped := Path("shipped.yaml")).write_text(json.dumps({"deployments": [entry]}))
        # Playwright runs an event loop on this thread, where Prefect's calls become coroutines.
        with using(site.api.url), ThreadPoolExecutor(1) as thread:
            thread.submit(copy_context().run, start_serving, shipped).result()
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
    assert not site.api.automations()["Ours"]["enabled"]


def test_the_advice_at_the_cap_finishes_the_trial_and_its_page_leads_to_the_report(site, ui):
    form = {"systems": ["bm25"], "limit": 1, "questions": 4, "concurrency": 1, **MODELS}
    id = site.api.launch("benchmark/adhoc", **form, max_cost=0.001)
    output = re.search(r"`output` set to (\S+)", site.api.ended(id)["message"])[1]
    log = site.api.log(id)
    assert log[1].startswith("Plan:") and f"reader {MODELS['reader']}, 4 calls" in log[1]
    assert "Traceback" not in str(log) and sum("cost cap" in line for line in log) == 1

    id = site.api.launch("benchmark/adhoc", **form, max_cost=1, output=output)
    assert site.api.ended(id)["type"] == "COMPLETED"
    assert len(site.models.calls) == 8
    site.api.log(id)
    ui.goto(f"/runs/flow-run/{id}")
    assert re.search(r"\n1 +bm25 +2048", ui.get_by_text("VERIFIED: Leaderboard").inner_text())
    report = follow(ui, ui.get_by_role("link", name="report.html"))
    assert "bm25" in report.get_by_role("heading", level=1).inner_text()
    ui.get_by_role("tablist").get_by_text("Artifacts").click()
    card = ui.get_by_role("link", name="Open the report", exact=True).first
    assert card.get_attribute("href") == report.url


def test_retry_mends_a_night_whose_system_was_down(site, ui):
    (site.folder / "night.yaml").write_text("systems: [rest]\nlimit: 1\nquestions: 3\n")
    site.rest.fault = lambda request: Fault(400) if request.path.endswith("/search") else None
    id = site.api.launch("nightly/nightly", spec="night.yaml")
    outage = site.api.ended(id)
    assert outage["name"] == "Outage" and "Press Retry" in outage["message"]
    site.api.log(id)
    ui.goto(f"/runs/flow-run/{id}")
    history = follow(ui, ui.get_by_role("link", name="history.html"))
    ui.goto("about:blank")
    assert "HTTP 400" in history.locator("#nights").inner_text()

    site.rest.fault = lambda _: None
    assert site.retry(id)["type"] == "COMPLETED"
    history.reload()
    assert "0 outages" in history.get_by_role("heading", level=1).inner_text()
    history.get_by_role("link", name="Latest report").click()
    assert "rest" in history.get_by_role("heading", level=1).inner_text()


def test_an_event_that_lacks_its_value_starts_a_run_that_says_so(site):
    site.api.patch(f"/automations/{site.api.automations()[SMOKE]['id']}", {"enabled": True})
    with using(site.api.url), ThreadPoolExecutor(1) as thread:
        thread.submit(copy_context().run, lambda: register(deployments())).result()
    assert site.api.automations()[SMOKE]["enabled"]
    asked = len(site.models.calls)

    def started():
        # The server takes a moment to notice that the automation is on.
        site.api.emit("memtrial.system.released", {})
        time.sleep(2)
        return site.api.runs_of("benchmark/smoke")

    for run in until(started, 30):
        assert '{"system": "mem0"}' in site.api.ended(run["id"])["message"]
    assert len(site.models.calls) == asked


@pytest.mark.long
def test_a_schedule_fires_and_a_night_that_dies_is_an_outage(site):
    (site.folder / "dies.py").write_text(
        "import os\nfrom memtrial import System\n\n\nclass Dies(System):\n"
        "    def add(self, session):\n        os.kill(os.getpid(), 9)\n\n"
        "    def search(self, query):\n        return []\n\n    def drop(self):\n        pass\n"
    )
    path = f"/deployments/{site.api.deployments()['nightly/nightly']['id']}"
    soon = (datetime.now(UTC) + timedelta(seconds=20)).isoformat()
    daily = {"schedule": {"interval": 86400, "anchor_date": soon}, "slug": "soon"}
    site.api.post(f"{path}/schedules", [daily | {"parameters": {"output": "fired"}}])
    # The scheduler looks soonest at a deployment that has just changed.
    site.api.patch(path, {"tags": ["changed"]})

    def fired():
        runs = site.api.runs_of("nightly/nightly")
        return [run for run in runs if run["auto_scheduled"] and run["start_time"]]

    (run,) = until(fired, pause=1)
    assert site.api.ended(run["id"])["type"] == "COMPLETED"

    state = site.api.run("nightly/nightly", output="fired", systems=["dies.py:Dies"])
    assert state["type"] == "CRASHED"
    events = site.api.events
    assert until(lambda: "ended as Crashed" in str(events("memtrial.outage")), 30, pause=1)
    history = (site.folder / "fired/history.html").read_text()
    assert "2 nights" in history and "ended as Crashed" in history


@pytest.mark.long
def test_a_run_from_one_trial_shows_what_moved(site):
    form = {"systems": ["rest"], "questions": 6}
    assert site.api.run("benchmark/adhoc", **form, output="before")["type"] == "COMPLETED"
    site.rest.fault = lambda request: (
        Fault(200, body={"results": []}) if request.path.endswith("/search") else None
    )
    id = site.api.launch("benchmark/adhoc", from_folders=["before"], redo=["rest"])
    assert site.api.ended(id)["type"] == "COMPLETED"
    assert "1 regression" in site.api.artifacts(id)["comparison"]["data"]
    assert any(line.startswith("What moved against before") for line in site.api.log(id))
