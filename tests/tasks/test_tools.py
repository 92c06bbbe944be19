"""A reader that searches by itself, a model that writes, and the baselines that need them."""

import asyncio
import json
import re
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from memtrial import InputError, Memory
from memtrial.adapters.memory.kit import tools
from memtrial.adapters.memory.systems import agent_baselines
from memtrial.core.context import count_tokens
from memtrial.core.errors import BadCall, Stopped
from memtrial.tasks.steps import lay_out, run_inline
from memtrial.trial.commands.plan import plan
from memtrial.trial.commands.rescore import prepare_rescore
from memtrial.trial.setup.prepare import prepare
from memtrial.trial.setup.request import read_request
from tests.adapters.memory.driving import chat, driven
from tests.running import (
    PRICES,
    adapter,
    begin_from,
    dataset,
    errors,
    failed_gates,
    notebook,
    paid,
    resume,
    rows,
    spec_file,
    work,
)
from tests.servers.model_rules import Fault
from tests.servers.models import ToolCalls, tool_results

READER = {"reader": "openai:reader", "prices": PRICES}
AGENT = READER | {"tools": True}
NOTES = {
    "command": [sys.executable, "-S", str(Path(__file__).parents[1] / "servers" / "mcp_faulty.py")],
    "add": {"tool": "add_note", "arguments": {"text": "{line}"}},
    "search": {"tool": "search_notes", "arguments": {"query": "{query}", "top_k": "{limit}"}},
}


@pytest.fixture
def two_hops():
    texts = ["My sister is called Odile.", *(f"My sister likes song {n}." for n in range(8))]
    texts.append("Odile moved to Ghent.")
    turns = [{"id": f"t{n}", "speaker": "Ann", "text": text} for n, text in enumerate(texts)]
    question = {"id": "q", "question": "Which town has the sister?", "answer": "Ghent"}
    question |= {"category": "multi_hop", "evidence": ["t0", "t9"]}
    sessions = [{"id": "s", "date": "2024-03-01 10:30", "turns": turns}]
    Path("data.json").write_text(
        json.dumps([{"id": "c", "sessions": sessions, "questions": [question]}])
    )


def detective(call):
    """Looks for the sister's name, and then for that name."""
    if "moved to Ghent" in call.prompt:
        return "Ghent"
    if "tools" not in call.body or "tool_choice" in call.body:
        return "No information available."
    word = "moved" if "Odile" in call.prompt else "called"
    if "grep" in json.dumps(call.body["tools"]):
        return ToolCalls([("grep", {"pattern": word})])
    return ToolCalls([("search", {"query": word, "limit": 1})])


def planned(**fields):
    return plan(read_request(spec_file(**fields), {}), Path("t")).calls


def script(*steps):
    """Each step's calls while it may, and then an answer."""

    def reply(call):
        done = sum(message["role"] == "assistant" for message in call.body["messages"])
        is_over = done >= len(steps) or "tool_choice" in call.body
        return "Ghent" if is_over else ToolCalls(steps[done])

    return reply


@pytest.mark.parametrize("reader", ["openai:gpt-5.6", "anthropic:claude-opus-5"])
def test_tools_answer_two_hops_that_one_search_misses(two_hops, model_server, reader):
    model_server.reply = detective
    systems = [{"name": "bm25", "label": "once", "tools": False}, "bm25", "files", "none"]
    trial = work(systems=systems, budgets=[60], tools=True, reader=reader)
    found = {r["system"]: (r["prediction"], r["evidence_recall"], r["tool_calls"]) for r in rows()}
    assert found["bm25"] == found["files"] == ("Ghent", 1, 2)
    assert found["once"][::2] == found["none"][::2] == ("No information available.", None)
    assert not failed_gates(trial) and errors() == {None: 4}
    assert {cost.system: cost.reader.calls for cost in trial.summary().cost}["bm25"] == 3
    assert json.loads(rows(system="files")[0]["tool_log"])[1] == ['grep {"pattern": "moved"}', 1]
    efforts = {call.body.get("reasoning_effort") for call in model_server.calls}
    assert efforts == {trial.summary().metadata.models["reader"].get("reasoning_effort")}


def test_progress_counts_a_question_once_however_many_steps_it_takes(two_hops, model_server):
    model_server.reply = detective
    with prepare(read_request(spec_file(**AGENT), {}), Path("t")) as attempt:
        run_inline(attempt)
        activity = attempt.models.activity()
    assert (activity.calls, list(activity.replies.values())) == (3, [1])


def test_a_reader_that_calls_no_tool_is_named_in_place_of_the_system(two_hops, model_server):
    model_server.reply = script()
    [warning] = (each for each in work(**AGENT).summary().warnings if "nothing" in each)
    assert warning.endswith("Check that the reader can call tools.")


def test_one_budget_covers_all_results_and_then_the_reader_must_answer(two_hops, model_server):
    search = ("search", {"query": "sister", "limit": 2})
    model_server.reply = script([search], [search] * 3, [search])
    work(budgets=[60], **AGENT)
    (row,), last = rows(), model_server.calls[-1]
    results = [text.partition("\n\n[")[0] for text in tool_results(last)]
    assert results[2:] == ["Not run."] * 2 and last.body["tool_choice"] == "none"
    assert row["context"] == "\n".join(results[:2]) and row["tool_calls"] == 2
    assert row["context_tokens"] == count_tokens(row["context"]) == 60
    left = 60 - count_tokens(results[0])
    assert tool_results(last)[0].endswith(f"calls left: 7. Tokens of results left: {left}.]")


def test_a_malformed_call_goes_back_to_the_reader(two_hops, model_server):
    class Picky(notebook()):
        def search(self, query):
            assert query.text != "(((", "unbalanced"
            return super().search(query)

    bad = ['{"query": ', "[1]", '{"query": NaN}', {}, {"query": " "}, {"query": "((("}]
    model_server.reply = script([("forget", {}), *(("search", each) for each in bad)], [("a", {})])
    trial = work(systems=[adapter(Picky)], max_tool_calls=7, **AGENT)
    assert "no dates" not in " ".join(trial.summary().warnings)
    assert [text[:6] for text in tool_results(model_server.calls[-1])] == ["Error:"] * 7
    assert errors() == {None: 1} and model_server.count == 2


def test_a_system_that_fails_every_search_is_to_blame(two_hops, model_server):
    class Broken(notebook()):
        def search(self, query):
            raise KeyError("index")

    model_server.reply = detective
    work(systems=[adapter(Broken)], **AGENT)
    assert errors() == {"retrieval_failed": 1} and model_server.count == 1
    assert [plan(read_request("spec.yaml", {}), Path("t"), n).calls for n in (0, 1)] == [0, 3]


@pytest.mark.parametrize(
    "fault", [Fault.status(500), Fault.empty_account()], ids=["fails", "stops"]
)
def test_a_resume_goes_on_from_the_step_whatever_the_store_says_now(two_hops, model_server, fault):
    class Fickle(notebook()):
        def search(self, query):
            return [*super().search(query)[:1], Memory(f"Search {len(self.seen)}.")]

    fields = AGENT | {"systems": [adapter(Fickle)]}
    model_server.reply = script(*[[("search", {"query": "sister?"})]] * 3)
    model_server.fault = lambda call: fault if len(tool_results(call)) == 2 else None
    if fault.kind == "status":
        assert failed_gates(work(**fields)) and errors() == {"answer_failed": 1}
        assert rows()[0]["evidence_recall"] is None
    else:
        with pytest.raises(InputError, match="credit"):
            work(**fields)
    model_server.fault = lambda call: None
    model_server.reset()
    assert planned(**fields) == 2
    work(**fields)
    assert paid(model_server) == {"reader": 2} and errors() == {None: 1}
    assert len(Fickle.asked()) == 3 and len(Fickle.filled()) == 1 and not Fickle.stores
    context = rows()[0]["context"]
    shutil.rmtree("t/retrieve")
    assert planned(**fields) == 0
    work(**fields)
    assert not paid(model_server) and rows()[0]["context"] == context


def test_no_question_waits_for_another_and_none_is_batched(model_server, caplog):
    class Slowly:
        """The first call is answered only after all those of the other questions."""

        async def __aenter__(self):
            is_first = model_server.count == 1
            while is_first and model_server.count < 1 + 5 * 2:
                await asyncio.sleep(0.01)

        async def __aexit__(self, *_):
            pass

    model_server.reply, model_server.parallel = script([("search", {"query": "trip"})]), Slowly()
    fields = AGENT | {"dataset": dataset(1, 6), "batch": True, "patience": {"model_timeout": 30}}
    assert planned(**fields) == 6 * 4
    work(**fields)
    assert model_server.count == 6 * 2 and "can't be batched" in caplog.text


def test_a_baseline_has_as_many_stores_open_as_keep_the_reader_busy(model_server):
    systems = ["files", "summary", "window", adapter(notebook())]
    request = read_request(spec_file(systems=systems, dataset=dataset(2, 1), **AGENT), {})
    with prepare(request, Path("t")) as attempt:
        widths = {node.step.unit.system: node.lane.width for node in lay_out(attempt)}
    assert widths == {"files": 16 + 3, "summary": 16 + 3, "window": 4, "Notebook": 4}


def test_tools_at_a_cut_off_see_only_what_came_before_also_on_a_resume(two_hops, model_server):
    (record,) = json.loads(Path("data.json").read_text())
    early = {"id": "early", "question": "Who is it?", "after": "t0", "evidence": ["t0"]}
    record["questions"].append(record["questions"][0] | early)
    Path("data.json").write_text(json.dumps([record]))
    model_server.reply = script(*[[("grep", {"pattern": "Odile"})]] * 2)
    is_early = lambda call: "Who is it?" in call.prompt  # noqa: E731
    model_server.fault = lambda call: is_early(call) and tool_results(call) and Fault.status(400)
    work(systems=["files"], **AGENT)
    assert errors() == {None: 1, "answer_failed": 1}
    model_server.fault = lambda call: None
    model_server.reset()
    resume()
    assert paid(model_server) == {"reader": 2} and errors() == {None: 2}
    found = {row["question_id"]: row["context"].count("Ghent") for row in rows()}
    assert found == {"q": 2, "early": 0}


def test_rows_hold_only_for_their_reader_and_number_of_calls(two_hops, model_server):
    model_server.reply = detective
    work(**AGENT)
    for change in ({"tools": False}, {"max_tool_calls": 1}, {"reader": "openai:inner"}):
        with pytest.raises(InputError, match=next(iter(change))):
            resume(**change)
    with pytest.raises(InputError, match="its own searching"):
        prepare_rescore(Path("t"), {"reader": "openai:inner"}, Path("r")).__enter__()
    model_server.reset()
    begin_from(to="same")
    assert not paid(model_server) and rows("same")[0]["tool_calls"] == 2
    begin_from(to="other", reader="openai:inner")
    assert paid(model_server) == {"inner": 3}
    begin_from(to="plain", tools=False)
    assert paid(model_server) == {"reader": 1} and rows("plain")[0]["tool_calls"] is None


def test_a_changed_template_is_a_change_to_the_entries_that_use_it(
    two_hops, model_server, monkeypatch
):
    model_server.reply = detective
    work(systems=["bm25", "window", "summary"], **AGENT)
    source = tools._source
    monkeypatch.setattr(tools, "_source", lambda name: source(name) + "." * (name == "summary"))
    model_server.reset()
    resume()
    with pytest.raises(InputError, match="summary prompt of summary"):
        resume(runs=2)
    assert not paid(model_server)
    begin_from()
    written = [call for call in model_server.calls if "<new_messages>" in call.prompt]
    assert len(written) == 1 and not any("tools" in call.body for call in model_server.calls)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (READER | {"systems": ["files"]}, "--tools"),
        ({"tools": True}, "--reader"),
        ({"systems": ["summary"]}, "--reader"),
        (READER | {"systems": ["summary"], "budgets": [50, 60]}, "one budget"),
        (READER | {"systems": [{"name": "oracle", "tools": True}]}, "not searched"),
        (READER | {"systems": [{"name": "bm25", "model_writes": True}]}, "no writing tools"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(fields, reason):
    with pytest.raises(InputError, match=reason):
        work(**fields)
    assert not Path("t/trial.json").exists()


def test_a_summary_fits_the_budget_and_is_paid_once_as_ingest(model_server):
    def reply(call):
        return "\n".join(re.findall(r"visited \w+", call.prompt)) + "\nand so on" * 50

    fields = READER | {"systems": ["summary"], "budgets": [40], "dataset": dataset(1)}
    model_server.reply = reply
    model_server.fault = lambda call: Fault.status(500) if "trip2" in call.prompt else None
    with pytest.raises(Stopped, match="writes summary"):
        work(**fields)
    model_server.fault = lambda call: None
    model_server.reset()
    (cost,) = work(**fields).summary().cost
    assert paid(model_server) == {"reader": 1 + 3} and cost.ingest.calls == 3
    assert rows()[0]["context"].startswith("visited Lyon\nvisited Porto\nvisited Turin")
    assert rows()[0]["context_tokens"] <= 40


def test_a_model_writes_an_mcp_store_and_reads_it_with_the_servers_tools(two_hops, model_server):
    write = script([("add_note", {"text": "Ann's sister {Odile} lives in Ghent."})])
    read = script([("add_note", {"text": "x"}), ("search_notes", {"query": "sister"})])
    model_server.reply = lambda call: (write if "<new_messages>" in call.prompt else read)(call)
    trial = work(systems=[{"name": "mcp", "options": NOTES, "model_writes": True}], **AGENT)
    refusal, found = tool_results(model_server.calls[-1])
    assert "no such tool" in refusal and found.startswith("Ann's sister {Odile} lives in Ghent.")
    (cost,) = trial.summary().cost
    assert (cost.ingest.calls, cost.reader.calls) == (2, 2)


def test_a_raw_reply_hides_the_day_of_the_ingest_and_no_other():
    now = datetime.now(UTC)
    own = [now.isoformat(), f"{now:%Y-%m-%d %H:%M:%S}", f"{now:%Y/%m/%d}", f"{now:%b %d, %Y}"]
    own += [f"{now:%Y-%m-%dT%H:%M:%S}Z", f"{now.timestamp():.3f}", f"{now.timestamp() * 1e3:.0f}"]
    planned = f"{now:%d %B %Y}"
    others = [planned, "2023-05-08T13:56:00", f"{now + timedelta(30):%Y-%m-%d}", "2024-13-45"]
    others += ["4155550123", "12 Angry 1957"]
    with driven("mcp", chat(f"The wedding is on {planned}."), **NOTES) as store:
        reply = {"content": [{"type": "text", "text": f"at {each}."} for each in own + others]}
        found, _ = store.call_tool("add_note", {"text": f"REPLY {json.dumps(reply)}"}, writes=True)
    assert [each.text[3:-1] for each in found] == ["(no date)"] * len(own) + others


def test_files_are_listed_grepped_and_read_and_nothing_else_is(monkeypatch):
    monkeypatch.setattr(agent_baselines, "GREP_SECONDS", 0.05)
    Path("secret.md").write_text("secret")
    with driven("files", chat("My kite\nis orange.", "a" * 60 + "!")) as store:

        def call(name, **arguments):
            found = store.call_tool(name, arguments)[0]
            return str(found) if isinstance(found, BadCall) else [each.text for each in found]

        (listed,) = call("list")
        name = listed.split()[0]
        line = f"{name}:1: [8 May 2023 13:56] Ada: My kite is orange."
        assert listed == f"{name} [8 May 2023 13:56] 2 lines"
        assert call("grep", pattern="KITE|boat") == [line]
        assert call("read", file=name, limit="1") == [line, "(1 more, from start=2)"]
        for path in ("../secret.md", str(Path("secret.md").resolve()), "", "*"):
            assert call("read", file=path) == "there is no such file"
        for pattern in ("(a|aa)+$", "((a{999}){999}){999}"):
            assert "too costly" in call("grep", pattern=pattern)
        assert "not a regular expression" in call("grep", pattern="(")
