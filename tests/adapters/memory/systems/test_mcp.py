import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from memtrial import CallFailed, InputError, Memory, OperatorError, Query, check_conformance
from memtrial.adapters.memory.registry import BUILT_IN, read_preset
from memtrial.adapters.memory.systems.mcp import Mcp
from memtrial.core.context import render
from memtrial.core.errors import TimedOut
from memtrial.report.benchmark_tables import latency, systems
from memtrial.trial.commands.clean import clean
from tests.adapters.memory.driving import DATE, QUICK, chat, driven
from tests.commands import free_port
from tests.running import dataset, errors, load_system, resume, rows, spec_file, work
from tests.tasks.test_tools import script

SERVERS = Path(__file__).parents[3] / "servers"
ADD = {"tool": "add_note", "arguments": {"text": "{line}"}}
SEARCH = {"tool": "search_notes", "arguments": {"query": "{query}", "top_k": "{limit}"}}
COMMAND = [sys.executable, "-S", str(SERVERS / "mcp_faulty.py")]
FAULTY = {"command": COMMAND, "add": ADD, "search": SEARCH}
KITE = chat("My kite is orange.")
LINE = "[8 May 2023 13:56] Ada: My kite is orange."


def faulty(*sessions, **options):
    return driven("mcp", *sessions, **FAULTY | options)


def found(store, text):
    return store.search(Query(text))[0]


def entry(**options):
    return {"name": "mcp", "options": FAULTY | options}


def set_up(**options):
    Mcp.check_setup(Mcp.Options.parse(FAULTY | options, "mcp"))
    with faulty(**options) as store:
        store.about()


def reply(*texts, **more):
    blocks = [{"type": "text", "text": text} for text in texts]
    return f"REPLY {json.dumps({'content': blocks, **more})}"


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise AssertionError("it never happened")


def survivors():
    alive = []
    for pid in Path("pids").read_text().split():
        with suppress(psutil.NoSuchProcess):
            alive += [pid] * (psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE)
    return alive


def test_a_trial_records_the_start_apart_and_shows_what_the_server_is():
    options = {"note": "built for an agent to drive", "env": {"START_SECONDS": 0.2}}
    trial = work(systems=[entry(**options)], dataset=dataset(1))
    summary, [ingest] = trial.summary(), trial.sql("FROM ingests").to_pylist()
    assert summary.verified and errors() == {None: 3}
    assert summary.leaderboard[0].mean == 1
    assert ingest["start_seconds"] >= 0.2 and ingest["version"].startswith("server faulty 1; scr")
    assert latency(summary).header[-1] == "start-up"
    assert 50 < int(systems(summary).rows[0][-1]) == ingest["tool_tokens"] < 150
    assert "mcp: built for an agent to drive" in summary.warnings


@pytest.mark.slow
def test_a_slow_start_is_no_timeout_and_no_latency():
    patience = QUICK.model_copy(update={"attempts": 1, "search_timeout": 0.5})
    with faulty(patience=patience, env={"START_SECONDS": 0.8}) as store:
        assert store.search(Query("kite"))[1] < store.store.starting.seconds


HITS = [{"text": "a"}, {"text": "b"}]


@pytest.mark.parametrize(
    ("fields", "asked"),
    [
        (None, reply("a", "b")),
        ({"results": "hits"}, reply("prose", structuredContent={"hits": HITS})),
        ({"results": "hits"}, reply(json.dumps({"hits": HITS}))),
        ({"results": "hits"}, reply(json.dumps({"hits": HITS}), structuredContent={"result": ""})),
        ({"results": ""}, reply(*map(json.dumps, HITS))),
        (r"(?m)^\d\. (?P<text>.*)", reply("Found 2:\n1. a\n2. b")),
    ],
)
def test_every_form_of_reply_is_read(fields, asked):
    with faulty(fields=fields) as store:
        assert found(store, asked) == [Memory("a"), Memory("b")]


def test_the_day_of_the_ingest_is_not_shown():
    hits = [{"text": "a", "timestamp": date} for date in (time.time(), DATE.isoformat())]
    with faulty(KITE, fields={"results": ""}) as store:
        assert [each.date for each in found(store, reply(json.dumps(hits)))] == [None, DATE]


def test_a_date_that_is_in_the_text_is_shown_once():
    hits = [{"text": text, "source_ids": "D1:1"} for text in (LINE, "My kite is orange.")]
    with faulty(KITE, fields={"results": ""}) as store:
        assert list(map(render, found(store, reply(json.dumps(hits))))) == [LINE, LINE]


def test_a_reply_without_blocks_holds_no_memory():
    with faulty() as store:
        assert found(store, reply(structuredContent={"result": []})) == []


@pytest.mark.slow
def test_an_error_is_a_failure_and_never_an_empty_search():
    search = SEARCH | {"expect": "^Found", "accept": "^Nothing"}
    with faulty(search=search, fields={"results": "hits"}) as store:
        assert found(store, "an empty store's error") == []
        store.add(KITE)
        assert found(store, reply("Nothing matches", isError=True)) == []
        for asked, message in [
            ("REFUSE", "search_notes: no thanks"),
            (reply("Error: index is gone"), "search_notes: Error: index is gone"),
            (reply("Found some"), 'no list at "hits".*Found some'),
            ("REPLY null", "unknown"),
        ]:
            with pytest.raises(CallFailed, match=message):
                found(store, asked)
        with pytest.raises(CallFailed, match="add_note: no thanks"):
            store.add(chat("REFUSE"))


def test_a_server_has_its_own_home_and_only_the_keys_that_are_named(monkeypatch):
    for name in ("OPENAI_API_KEY", "ACME_LOGIN", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, f"value-of-{name}")
    with faulty(env={"DB": "{path}/db", "ON": True}, pass_env="ACME_LOGIN") as store:
        seen = json.loads(found(store, "ENV")[0].text)
    home = Path(seen["HOME"])
    assert seen["cwd"] == str(home) and home.is_relative_to(Path("store-1").resolve())
    assert (seen["DB"], seen["ON"], seen["ORT_DISABLE_TELEMETRY"]) == (f"{home}/db", "true", "1")
    assert [name for name, value in seen.items() if "value-of" in value] == ["ACME_LOGIN"]
    assert (home / ".env").read_text() == ""


@pytest.mark.slow
def test_a_dead_server_is_started_again_and_its_last_words_are_shown(monkeypatch, caplog):
    monkeypatch.setenv("ACME_LOGIN", "ada:long-password")
    with faulty(KITE, pass_env=["ACME_LOGIN"]) as store:
        assert found(store, "DIE ONCE") == [Memory(LINE)]
        assert "out of luck with <ACME_LOGIN>" in caplog.text
        with pytest.raises(CallFailed, match=r"died in search_notes.*out of luck"):
            found(store, "DIE")


@pytest.mark.slow
def test_a_failed_start_is_the_systems_only_if_an_empty_store_starts():
    patience = QUICK.model_copy(update={"attempts": 1})
    with faulty(KITE, patience=patience, env={"MISSING_IF": str(Path("gone").resolve())}) as store:
        Path("store-1/server/locked").touch()
        with pytest.raises(CallFailed, match=r"did not start.*cannot open"):
            found(store, "kite")
        Path("gone").touch()
        with pytest.raises(OperatorError, match="cannot open"):
            found(store, "kite")


def starts():
    return len(Path("pids").read_text().splitlines())


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"keep_stores": True, "budgets": [64, 128]}], ids=str)
def test_a_trial_starts_one_server_for_each_conversation_and_leaves_none(more):
    drop = {"tool": "wipe", "arguments": {"sure": True}}
    counted = entry(env={"PIDS": str(Path("pids").resolve())}, drop=drop)
    work(systems=[counted | {"sweep": {"top_k": [1, 2]}}], **more)
    assert starts() == 2
    wait_until(lambda: not survivors())


@pytest.mark.slow
def test_a_check_starts_four_servers():
    with suppress(AssertionError):
        check_conformance("mcp", FAULTY | {"env": {"PIDS": str(Path("pids").resolve())}})
    assert starts() == 4, "one for each conversation, one after the write and one after the drop"


@pytest.mark.slow
def test_a_wrong_mapping_costs_nothing_and_may_be_corrected(model_server):
    wrong = entry(search=SEARCH | {"tool": "find"})
    with pytest.raises(OperatorError, match='no tool "find"'):
        work(systems=["bm25", wrong], dataset=dataset(1), reader="openai:reader")
    assert not model_server.calls
    assert work(systems=["bm25", entry()], reader="openai:reader").summary().verified


@pytest.mark.slow
def test_only_a_reader_without_tools_is_warned_of_a_literal_search(model_server):
    literal = entry(literal_search=True)
    entries = [literal, literal | {"label": "agent", "tools": True}]
    summary = work(systems=entries, dataset=dataset(1), reader="openai:reader").summary()
    assert ["needs --tools" in str(each.handicaps) for each in summary.systems] == [True, False]


@pytest.mark.slow
def test_a_server_that_saves_nothing_in_its_folder_is_not_scored_as_forgetful():
    with faulty(KITE) as store:
        Path("store-1/server/notes.txt").unlink()
        with pytest.raises(OperatorError, match="has saved nothing"):
            found(store, "kite")
    with faulty(in_memory=True) as store, pytest.raises(CallFailed, match="memories with it"):
        found(store, "DIE ONCE")


@pytest.mark.slow
def test_a_weaker_mode_is_not_scored():
    with pytest.raises(OperatorError, match="fallen back to a weaker mode"):
        work(systems=[entry(fallback="^ok")], dataset=dataset(1))
    assert not list(Path("t").glob("retrieve/*"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "no-such-program --flag"}, 'no program "no-such-program"'),
        ({"command": [sys.executable, "-S", "-c", "import absent"]}, "No module named 'absent'"),
        ({"pass_env": "NOT_SET_ANYWHERE"}, "NOT_SET_ANYWHERE, which is not set"),
        ({"ready": {"tool": "search_notes", "arguments": {"query": "x"}}}, "not ready.*empty"),
        ({"add": ADD | {"tool": "add_notes"}}, 'no tool "add_notes". Did you mean "add_note"'),
        ({"add": ADD | {"arguments": {"txt": "{text}"}}}, 'takes no "txt".*needs "text"'),
        ({"tools": ["wipe", "grep"]}, 'wipe does not only read.*no tool "grep"'),
    ],
)
def test_a_wrong_set_up_is_the_operators(options, message):
    with pytest.raises(OperatorError, match=message):
        set_up(**options)


def test_a_missing_mapping_lists_the_tools_and_suggests_one():
    with pytest.raises(OperatorError) as refusal:
        set_up(add=None, search=None)
    lines = str(refusal.value).splitlines()
    assert "  search_notes(query*, top_k)" in lines and "  wipe(sure*)" in lines
    assert lines[-3:-1] == [
        '  add: {tool: add_note, arguments: {text: "{line}"}}',
        '  search: {tool: search_notes, arguments: {query: "{query}", top_k: "{limit}"}}',
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url_env": "ACME_URL"}, "either command"),
        ({"command": ""}, "either command"),
        ({"command": [], "url_env": "ACME_URL"}, "add must use {store}"),
        ({"command": [], "url_env": "http://localhost"}, "url_env: "),
        ({"env": {"ACME_API_KEY": "sk-123456789"}}, "Name ACME_API_KEY in pass_env"),
        ({"env": {"DB": "{pth}"}}, 'Did you mean "path"'),
        ({"fields": "(.*)"}, "needs the group"),
        ({"fields": "(?P<text>"}, "regular expression"),
        ({"tools": "add_note"}, "must only read"),
        ({"stand_in": True}, "no stand-in"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Mcp.Options.parse(FAULTY | options, "mcp")


@pytest.mark.parametrize("name", [n for n in BUILT_IN if n[:3] == "mcp" or read_preset(n)])
def test_a_preset_pins_its_product_and_keeps_what_an_entry_leaves_out(name):
    if (preset := read_preset(name)) and preset.name == "mcp":
        options = load_system(name).Options.parse({"search": {"arguments": {"x": 1}}}, name)
        assert options.install.packages[0].rpartition("==" if options.install.pypi else "@")[0]
        assert options.search.arguments == preset.options["search"]["arguments"] | {"x": 1}


@pytest.mark.slow
def test_a_stand_in_model_is_named_and_not_ranked(monkeypatch):
    weights = Path("snapshots/0123456789/model.onnx").resolve()
    weights.parent.mkdir(parents=True)
    weights.touch()
    install = "memtrial.adapters.memory.systems.mcp_install"
    monkeypatch.setattr(f"{install}.try_to_load_from_cache", lambda *_, **__: str(weights))
    model = {"name": "acme/small", "files": ["model.onnx"], "folder": "models"}
    stood_in = entry(stand_in=True, install={"stand_in": model})
    summary = work(systems=[stood_in, "bm25"], dataset=dataset(1)).summary()
    assert [each.unranked for each in summary.leaderboard] == [
        None,
        "it ran with a stand-in for its own model",
    ]
    assert summary.systems[0].version.endswith("model acme/small@0123456")


@pytest.mark.slow
def test_a_command_runs_only_if_the_user_names_it():
    Path("specs").mkdir()
    shutil.copy(COMMAND[-1], "specs/server.py")
    own = entry(command=f"{sys.executable} -S server.py")
    spec = Path(spec_file(systems=[own], dataset=f"../{dataset(1)}", keep_stores=True))
    resume("t", str(spec.rename("specs/spec.yaml")))
    with pytest.raises(InputError, match="only when a spec file"):
        resume("t", runs=2)
    assert "only when a spec file" in str(next(iter(dict(clean(Path("t"))).values())))
    assert list(dict(clean(Path("t"), ["mcp"])).values()) == [None]
    with Path("specs/server.py").open("a") as file:
        file.write("# edited\n")
    with pytest.raises(InputError, match="has changed since"):
        resume("t", "specs/spec.yaml")


@pytest.mark.slow
def test_a_call_that_hangs_ends_its_server():
    patience = QUICK.model_copy(update={"attempts": 1, "search_timeout": 0.5})
    with faulty(patience=patience, env={"PIDS": str(Path("pids").resolve())}) as store:
        with pytest.raises(TimedOut):
            found(store, "HANG")
        wait_until(lambda: not survivors())
        assert found(store, "kite") == []


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_server_outlives_memtrial(how):
    add = ADD | {"arguments": {"text": "HANG {text}"}}
    spec = spec_file(systems=[entry(add=add, env={"PIDS": str(Path("pids").resolve())})])
    command = [sys.executable, "-m", "memtrial", "check", spec]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        wait_until(Path("pids.hanging").exists)
        assert survivors()
        process.send_signal(how)
    wait_until(lambda: not survivors())


NOTES = {
    "add": {"tool": "remember", "arguments": {"content": "{speaker}: {text}", "at": "{timestamp}"}},
    "search": {"tool": "recall", "arguments": {"query": "{query}", "k": "{limit}"}},
    "fields": {"results": "data.hits", "text": "content", "timestamp": "at"},
}


@pytest.mark.slow
def test_a_server_of_the_sdks_is_mapped():
    with driven("mcp", KITE, command=[sys.executable, str(SERVERS / "mcp_notes.py")], **NOTES) as s:
        assert found(s, "kite") == [Memory("Ada: My kite is orange.", date=DATE)]
        assert s.about().version.startswith("server notes 1.2")


@pytest.mark.slow
def test_a_server_at_an_address_is_parted_by_an_argument(monkeypatch, model_server):
    port, store = free_port(), {"namespace": "{store}"}
    options = NOTES | {"url_env": "NOTES_URL", "token_env": "NOTES_TOKEN"}
    for name in ("add", "search"):
        options[name] = NOTES[name] | {"arguments": NOTES[name]["arguments"] | store}
    options["drop"] = {"tool": "forget_all", "arguments": store}
    monkeypatch.setenv("NOTES_URL", f"http://127.0.0.1:{port}/mcp")
    monkeypatch.setenv("NOTES_TOKEN", "a-token-for-the-notes")

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, SERVERS / "mcp_notes.py", str(port)]
    server = subprocess.Popen(command, env=os.environ | {"HOME": str(Path.cwd())})
    try:
        wait_until(is_listening)
        check_conformance("mcp", options)
        # A reader can't choose the argument that parts the stores.
        model_server.reply = script([("recall", {"query": "visited", "namespace": "notes"})])
        work(systems=[{"name": "mcp", "options": options}], tools=True, reader="openai:reader")
        assert "namespace" not in str(model_server.calls[0].body["tools"])
        assert all(f"of {row['conversation_id']} I visited" in row["context"] for row in rows())
        with monkeypatch.context() as patch, driven("mcp", **options) as wrong_token:
            patch.setenv("NOTES_TOKEN", "another")
            with pytest.raises(OperatorError, match="401"):
                wrong_token.add(KITE)
        with driven("mcp", **options) as connected:
            connected.add(KITE)
            server.kill()
            server.wait()
            with pytest.raises(CallFailed) as outage:
                found(connected, "kite")
            assert outage.value.sign == "unreachable"
    finally:
        server.kill()
        server.wait()
