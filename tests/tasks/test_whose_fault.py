"""A zero needs proof that the system was at fault."""

import json
import os
import sqlite3
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import openai
import pytest

from memtrial import About, InputError, OperatorError
from memtrial.core.errors import Stopped
from tests.commands import free_port
from tests.running import (
    MODELS,
    adapter,
    dataset,
    errors,
    load_system,
    notebook,
    resume,
    rows,
    spec_file,
    work,
)
from tests.servers import memory
from tests.servers.models import KEY, Fault

pytestmark = pytest.mark.slow

WAITS = {"outage_timeout": 5}


def no_zeros():
    return all(row["score"] != 0 and not row["error_type"] for row in rows())


def for_a_while(seconds, fault, when=lambda request: True):
    """The fault, for every request from the first one for which `when` holds."""
    began = []

    def during(request):
        if not began and when(request):
            began.append(time.monotonic())
        return fault if began and time.monotonic() - began[0] < seconds else None

    return during


def thinking(model_server, swallows=False, metered=True, **settings):
    """A system that asks the operator's provider before each write, and loses it on a failure."""

    class Thinking(notebook()):
        def add(self, session):
            url = f"{model_server.url}/v1"
            url = self.store.meter.route(url) if metered else url
            messages = [{"role": "user", "content": session.turns[0].text}]
            with (
                openai.OpenAI(base_url=url, api_key=KEY, max_retries=0) as client,
                suppress(Exception if swallows else ()),
            ):
                client.chat.completions.create(model="inner", messages=messages, **settings)
                super().add(session)

    return {"systems": [adapter(Thinking)], "dataset": dataset(1, 2)}


PROVIDER_FAULTS = [Fault.status(503), Fault.status(429), Fault.drop(), Fault.malformed()]


@pytest.mark.parametrize("fault", PROVIDER_FAULTS)
def test_a_providers_outage_is_waited_out_even_if_the_system_would_swallow_it(model_server, fault):
    model_server.fault = for_a_while(0.2, fault, lambda call: "trip1" in call.prompt)
    work(patience=WAITS | {"add_timeout": 2}, **thinking(model_server, swallows=True))
    assert [row["memories"] for row in rows()] == [4, 4]


@pytest.mark.parametrize(
    ("how", "status"),
    [({}, 503), ({"swallows": True}, 429), ({"metered": False}, 503), ({"metered": False}, 429)],
)
def test_a_provider_that_stays_down_stops_the_trial_without_zeros(model_server, how, status):
    model_server.fault = lambda call: Fault.status(status)
    spec = thinking(model_server, **how)
    with pytest.raises(Stopped, match="model provider"):
        work(**spec)
    assert no_zeros()
    model_server.fault = lambda call: None
    assert work(**spec).summary().verified and errors() == {None: 2}


@pytest.mark.parametrize("swallows", [False, True])
def test_a_setting_that_the_operators_model_refuses_is_not_the_systems(model_server, swallows):
    with pytest.raises(OperatorError, match="a setting was refused"):
        work(**thinking(model_server, swallows, temperature=3))
    assert no_zeros()


def test_a_timeout_spent_waiting_for_the_provider_is_not_the_systems(model_server):
    model_server.fault = lambda call: Fault.hang()
    with pytest.raises(Stopped, match="held up by its model provider"):
        work(patience={"add_timeout": 1}, **thinking(model_server))
    assert no_zeros()


@pytest.mark.parametrize("latency", [0.4, 30])
def test_a_call_that_the_system_gave_up_waiting_for_loses_no_write(model_server, latency):
    model_server.latency = latency
    spec = thinking(model_server, swallows=True, timeout=0.1)
    with pytest.raises(Stopped, match="gave up waiting"):
        work(**spec)
    assert no_zeros()


def test_a_setting_that_is_refused_without_the_meter_is_not_the_systems(model_server):
    with pytest.raises(OperatorError, match="a setting was refused"):
        work(**thinking(model_server, metered=False, temperature=3))


def test_an_address_that_only_searches_need_is_a_set_up_error():
    search = {"search": lambda *_: httpx.get(f"http://127.0.0.1:{free_port()}")}
    with pytest.raises(OperatorError, match="has not accepted any search"):
        work(systems=[adapter(type("Mine", (notebook(),), search))])


def test_a_store_that_has_vanished_since_the_last_attempt_is_filled_again():
    system = notebook()
    spec = {"systems": [adapter(system)], "keep_stores": True}
    work(**spec)
    work(budgets=[512], **spec)
    assert len(system.filled()) == 2
    system.stores.clear()
    work(budgets=[256], **spec)
    assert len(system.filled()) == 4 and {row["memories"] for row in rows()} == {6}


def test_mem0_is_not_scored_for_its_providers_outage(model_server):
    model_server.fault = for_a_while(0.3, Fault.status(503))
    model_server.reply = lambda call: json.dumps({"memory": [{"id": "0", "text": "Ann saw Lyon."}]})
    work(systems=["mem0"], dataset=dataset(1, 1), patience=WAITS)
    assert errors() == {None: 1}


@pytest.mark.parametrize("mistake", ["port", "path", "site"])
def test_a_wrong_address_is_a_set_up_error_and_a_resume_carries_on(rest, monkeypatch, mistake):
    right = os.environ["MEMTRIAL_REST_URL"]
    wrong = {"port": f"http://127.0.0.1:{free_port()}", "path": f"{right}/v2", "site": right}[
        mistake
    ]
    rest.fault = lambda request: memory.Fault(400) if mistake == "site" else None
    monkeypatch.setenv("MEMTRIAL_REST_URL", wrong)
    with pytest.raises(OperatorError, match=f"at {wrong}: .*Check MEMTRIAL_REST_URL"):
        work(systems=["rest"])
    assert no_zeros()
    rest.fault = lambda request: None
    monkeypatch.setenv("MEMTRIAL_REST_URL", right)
    assert resume().summary().verified and errors() == {None: 6}


# One on plain HTTP, and those whose SDKs have errors of their own.
SERVICES = ["memos", "mem0-cloud", "hindsight", "letta", "zep", "statewave", "supermemory"]


@pytest.mark.parametrize("name", SERVICES)
def test_every_service_names_an_address_that_does_not_answer(rest, monkeypatch, name):
    access = load_system(name).access
    monkeypatch.setenv(access.key_variable, "some-key")
    rest.fault = lambda request: memory.Fault(404)
    for folder, url in enumerate(
        (f"http://127.0.0.1:{free_port()}", os.environ["MEMTRIAL_REST_URL"])
    ):
        monkeypatch.setenv(access.url_variable, url)
        with pytest.raises(OperatorError, match=url):
            work(f"t{folder}", systems=[name], dataset=dataset(1, 1), patience={"attempts": 1})


def test_a_wrong_search_route_is_a_set_up_error(rest):
    options = {"search": "/stores/{store}/serch"}
    with pytest.raises(OperatorError, match="has not accepted any search"):
        work(systems=[{"name": "rest", "options": options}])
    assert no_zeros()


def test_nothing_is_spent_until_every_service_has_answered(memtrial, model_server, monkeypatch):
    monkeypatch.setenv("MEMTRIAL_REST_URL", url := f"http://127.0.0.1:{free_port()}")
    source = spec_file(systems=["bm25", "rest"], patience={"first_wait": 1}, **MODELS)
    assert url in memtrial("run", source, "-o", "t").ok(2).err and not model_server.calls


def test_a_service_that_refuses_only_the_first_conversation_is_scored_for_it(rest):
    rest.fault = lambda request: "of c1" in str(request.json) and memory.Fault(422)
    assert work(systems=["rest"]).summary().verified
    assert errors() == {"ingest_failed": 3, None: 3}


@pytest.mark.parametrize(
    ("route", "fault"),
    [
        ("documents", memory.Fault(503)),
        ("documents", memory.Fault(429)),
        ("search", memory.Fault(500)),
        ("search", memory.DROP),
    ],
)
def test_an_outage_in_mid_trial_is_waited_out_and_announced(
    rest, caplog, monkeypatch, route, fault
):
    monkeypatch.setattr("logging.Logger.warning", lambda _, *words: caplog.records.append(words))
    hit = []

    def until_announced(request):
        if hit or (route in request.path and "of c2" in str(request.json)):
            hit.append(request)
        return hit and not any("is unavailable" in words[0] for words in caplog.records) and fault

    rest.fault = until_announced
    work(systems=["rest"], patience=WAITS)
    assert errors() == {None: 6}
    assert sum("is unavailable" in words[0] for words in caplog.records) == 1


def test_a_services_rate_limit_is_never_its_zero(rest):
    rest.fault = lambda request: "cat" in str(request.json) and memory.Fault(429)
    with pytest.raises(Stopped, match="held up by a rate limit"):
        work(systems=["rest"])
    assert no_zeros()


def test_zeros_that_remain_stand_on_the_stamps_line_and_in_the_last(rest, offline):
    rest.fault = lambda request: "c2" in str(request.json) and memory.Fault(503)
    summary = work(systems=["rest"], patience={"outage_timeout": 0.05}).summary()
    lines = offline("report", "t").ok().out.splitlines()
    assert lines[0].startswith("VERIFIED") and summary.labels[0] in lines[0]
    for line in (lines[0], lines[-1]):
        assert "failed on 3 of 6 rows and is unranked" in line and "--retry-failed" in line


def full_database(self, session):
    database = sqlite3.connect(self.store.path / "db")
    database.execute("PRAGMA max_page_count = 2")
    database.execute("CREATE TABLE turns AS SELECT zeroblob(100000)")


def wrapped_import(self, session):
    try:
        import no_such_package  # noqa: F401
    except ImportError as error:
        raise RuntimeError("the index is broken") from error


@pytest.mark.parametrize(
    ("add", "stop"),
    [
        (full_database, Stopped),
        (wrapped_import, OperatorError),
        (lambda self, session: os.environ["NO_SUCH_KEY"], OperatorError),
        (lambda self, session: httpx.get(f"http://127.0.0.1:{free_port()}"), OperatorError),
    ],
)
def test_the_operators_disk_packages_and_settings_stop_the_trial(add, stop):
    system = type("Mine", (notebook(),), {"add": add})
    spec = {"systems": [adapter(system)]}
    with pytest.raises(stop):
        work(**spec)
    assert no_zeros()
    del system.add
    assert work(**spec).summary().verified and errors() == {None: 6}


def falling_back(first, fallback):
    def add(self, session):
        try:
            first()
        except (ImportError, KeyError, PermissionError):
            fallback()

    return {"systems": [adapter(type("Mine", (notebook(),), {"add": add}))], "dataset": dataset(1)}


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("first", "fallback"),
    [
        (lambda: __import__("no_such_package"), lambda: None.text),
        (lambda: __import__("no_such_package"), lambda: throw(RuntimeError("a bug"))),
        (lambda: os.environ["NO_SUCH_KEY"], lambda: int("x")),
        (lambda: throw(PermissionError(13, "denied")), lambda: 1 / 0),
    ],
)
def test_a_bug_in_an_adapters_fallback_is_the_systems(first, fallback):
    work(**falling_back(first, fallback))
    assert errors() == {"ingest_failed": 3}


@pytest.mark.parametrize("first", [lambda: __import__("acme_db"), lambda: os.environ["ACME_DB"]])
def test_an_error_that_names_what_was_missing_is_the_operators(first):
    with pytest.raises(OperatorError, match="lacks a package or a variable"):
        work(**falling_back(first, lambda: throw(RuntimeError("This needs acme_db."))))


@pytest.mark.parametrize(
    ("method", "error"),
    [("search", ConnectionRefusedError), ("search", EOFError), ("add", BrokenPipeError)],
)
def test_an_instance_whose_server_has_died_is_replaced_without_a_wait(method, error, caplog):
    base, calls = notebook(), []

    def dying(self, given):
        calls.append(self)
        if len(calls) > 1 and self is calls[1]:
            raise error
        return getattr(base, method)(self, given)

    system = type("Mine", (base,), {method: dying, "files_only": True})
    work(systems=[adapter(system)], dataset=dataset(1), patience=WAITS | {"attempts": 3})
    assert errors() == {None: 3} and len(set(calls)) == 2 and len(system.filled()) == 1
    assert "is unavailable" not in caplog.text


CRASHING = """
import memtrial

class Mine(memtrial.System):
    def add(self, session): pass
    def drop(self): pass
    def search(self, query):
        import os
        raise ValueError(os.environ["MINE_API_KEY"], len("sk-written-in-the-source-1234"))
"""


def test_a_crash_scores_0_and_is_shown_once_with_its_line_and_kept_without_keys(
    monkeypatch, offline
):
    monkeypatch.setenv("MINE_API_KEY", "a-secret-of-mine")
    Path("mine.py").write_text(CRASHING)
    assert work(systems=["mine.py:Mine"]).summary().verified
    assert {(row["score"], row["error_type"]) for row in rows()} == {(0, "retrieval_failed")}
    assert " ".join(offline("report", "t").ok().out.split()).count("(mine.py, line 9)") == 1
    [kept] = (path.read_text() for path in Path("t/errors").iterdir())
    assert 'mine.py", line 9, in search' in kept and "<MINE_API_KEY>" in kept
    assert "a-secret" not in kept and "sk-written" not in kept


@pytest.mark.parametrize("instant", [False, True])
def test_an_adapter_that_exits_gets_a_failure_row(instant):
    system = type("Mine", (notebook(),), {"add": lambda *_: sys.exit(0), "instant": instant})
    work(systems=[adapter(system)])
    assert errors() == {"ingest_failed": 6} and "SystemExit" in rows()[0]["error_message"]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"about": lambda self: About(version=2.1)}, "version: Input should be a valid string"),
        ({"about": lambda self: About(warnings="slow")}, "warnings"),
        ({"about": lambda self: "2.1"}, "must return a memtrial.About"),
        ({"check_setup": classmethod(lambda *_: sys.exit(0))}, "check_setup.. of Mine failed"),
    ],
)
def test_a_mistake_in_an_adapters_description_is_a_clear_error(members, message):
    with pytest.raises(InputError, match=message):
        work(systems=[adapter(type("Mine", (notebook(),), members))])


def test_a_description_that_fails_costs_no_score():
    trial = work(systems=[adapter(type("Mine", (notebook(),), {"about": lambda self: 1 / 0}))])
    assert errors() == {None: 6} and "about() failed" in " ".join(trial.summary().warnings)
