"""Graphiti, LangMem and MemU, from their packages, with the loopback model inside.

Under an older Python, test_memu.py runs MemU's share of this file in a newer one.
"""

import asyncio
import json
import re
from collections import Counter
from dataclasses import replace
from datetime import datetime
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from memtrial import ChatSession, Query, Turn, check_conformance
from memtrial.adapters.models.look_up import shutdown_of
from memtrial.core.context import render
from memtrial.core.errors import CallFailed
from memtrial.core.spec import ModelSpec
from tests.adapters.memory.stores import CAT, LONG, MAY, UNDATED, ScratchStore, many
from tests.commands import free_port
from tests.live.trials import assert_metered_exactly, journalled, run_conv_26
from tests.running import dataset, load_system, rows, work
from tests.servers.extraction import extract
from tests.servers.models import Fault, ToolCalls

pytestmark = pytest.mark.live
has_memu = pytest.mark.skipif(not find_spec("memu"), reason="test_memu.py runs it")
CHAT = ("chat", "messages")


@pytest.fixture(params=["graphiti", "langmem", pytest.param("memu", marks=has_memu)])
def name(request):
    return request.param


@pytest.fixture(autouse=True)
def model(model_server):
    model_server.reply = extract
    return model_server


@pytest.fixture
def store(name, tmp_path):
    return ScratchStore(name, tmp_path)


def texts(memories):
    return sorted(memory.text.removeprefix("(user: Ann) ") for memory in memories)


def chats(model):
    return [call for call in model.calls if call.kind in CHAT]


SAID = [f"{turn.speaker}: {turn.text}" for turn in CAT.turns]


def test_it_keeps_the_contract(name):
    check_conformance(name)


def test_its_default_models_have_no_announced_shutdown(name):
    system = load_system(name)
    assert not any(shutdown_of(ModelSpec(model=m)) for m in system.inner_models(system.Options()))


def test_a_short_trial_is_metered_exactly(name, model):
    work(systems=[name], dataset=dataset(1))
    assert all("March 2024" in row["context"] and not row["error_type"] for row in rows())
    assert_metered_exactly(Path("t"), model)


@pytest.mark.timeout(1200)
def test_conv_26_runs_end_to_end_with_every_call_metered(
    name, model, memtrial, public_data, tmp_path
):
    folder = tmp_path / "trial"
    found = run_conv_26(memtrial, public_data, folder, name)
    assert len(found) == 199
    assert all(row["context_tokens"] > 0.9 * row["budget"] for row in found)
    assert_metered_exactly(folder, model)
    calls = Counter((call["stage"], call["kind"]) for call in journalled(folder))
    assert calls["retrieve", "embedding"] >= 199 and not calls["retrieve", "chat"]


def test_a_store_outlives_its_instance_and_nothing_is_paid_for_twice(store, model):
    store.fill(CAT, CAT)
    paid = len(model.calls)
    with store.driver() as later:
        later.add(CAT)
        assert texts(later.memories()) == SAID
        assert len(model.calls) == paid
        later.add(UNDATED)
    with store.driver() as one, store.driver() as other:
        for reader in (one, other):
            best = reader.search(Query("Who planted a pear tree?", top_k=2))[0]
            assert len(best) <= 2 and best[0].text.endswith(SAID[1])
            assert render(best[0]).startswith("[8 May 2023 13:56]")
            assert best[0].source_ids in (("D1",), ("D1:2",))
        assert Counter(memory.date for memory in one.memories()) == {MAY: 2, None: 1}
    assert len(store.usage) == len(model.calls)


def test_a_failed_embedding_repeats_no_extraction_and_a_garbled_reply_is_asked_again(store, model):
    embeddings, replies = count(), count()
    model.fault = lambda call: (
        Fault.status(500) if call.kind == "embeddings" and next(embeddings) == 1 else None
    )
    model.reply = lambda call: extract(call) if next(replies) else ""
    assert texts(store.fill(CAT).memories()) == SAID
    first, *others = (call.prompt for call in chats(model))
    assert others[0] == first and len(set(others)) == len(others)


def test_a_failure_after_the_first_call_is_not_swallowed(store, model):
    fault = Fault.status(500)
    # The call that Graphiti and MemU would each do without is their third and second.
    fails = {"Graphiti": 2, "LangMem": 0, "MemU": 1}[store.system.__name__]
    model.fault = lambda call: fault if call.kind in CHAT and len(chats(model)) > fails else None
    with pytest.raises(CallFailed, match="500"):
        store.fill(replace(CAT, turns=CAT.turns[:1]))


def test_the_settings_of_the_spec_reach_another_providers_model(name, model, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", f"{model.url}/v1")
    model.key = None
    chosen = {"model": "ollama:small", "temperature": 0.3, "max_tokens": 999, "seed": 4}
    ScratchStore(name, tmp_path, model=chosen).fill(UNDATED)
    sent = {
        (c.model, *map(c.body.get, ("temperature", "max_tokens", "seed"))) for c in chats(model)
    }
    assert sent == {("small", 0.3, 999, 4)}


def test_langmem_writes_a_turn_that_is_too_long_to_embed(tmp_path):
    held = " ".join(texts(ScratchStore("langmem", tmp_path).fill(LONG).memories()))
    assert set(LONG.turns[0].text.split()) <= set(held.split())


def patching(path):
    """A model that moves Ann's cat to Lyon, and adds a memory."""

    def reply(call):
        id = re.search(r"id=(\w+)[^>]*>[^<]*Biscuit", call.prompt)[1]
        patch = {"op": "replace", "path": path, "value": "Biscuit lives in Lyon."}
        edit = {"json_doc_id": id, "planned_edits": "", "patches": [patch]}
        return ToolCalls([("PatchDoc", edit), ("Memory", {"content": "Ann moved."})])

    return reply


def test_langmem_dates_an_updated_memory_anew_and_a_lost_update_fails(model, tmp_path):
    store, june = ScratchStore("langmem", tmp_path).fill(CAT), datetime(2023, 6, 1)
    move = ChatSession("D5", june, (Turn("D5:1", "Ann", "We moved to Lyon."),))
    with store.driver() as driver:
        model.reply = patching("/no/such/field")
        with pytest.raises(CallFailed, match="lost a write"):
            driver.add(move)
        assert texts(driver.memories()) == SAID
        model.reply = patching("/content")
        driver.add(move)
    found = {m.text: (m.source_ids, m.date) for m in store.memories()}
    assert found == {
        "Biscuit lives in Lyon.": (("D1", "D5"), june),
        "Ann moved.": (("D5",), june),
        SAID[1]: (("D1",), MAY),
    }


@pytest.mark.parametrize("call", [("Memory", '{"content": "Ann'), ("Note", {"content": "Ann"})])
def test_langmem_does_not_take_a_broken_tool_call_for_nothing_to_keep(model, tmp_path, call):
    model.reply = lambda _: ToolCalls([call])
    with pytest.raises(CallFailed, match="cannot read"):
        ScratchStore("langmem", tmp_path).fill(CAT)


def test_langmem_works_with_a_model_that_reasons_by_default(tmp_path):
    store = ScratchStore("langmem", tmp_path, model="openai:gpt-5.6-luna")
    assert store.fill(CAT).memories()


def test_langmem_refuses_a_model_that_gets_no_tools():
    with pytest.raises(AssertionError, match="needs tool calls"):
        check_conformance("langmem", {"model": "anthropic:claude-haiku-4-5"})


def test_graphiti_sees_earlier_turns_in_order_and_dates_a_fact_by_when_it_held(model, tmp_path):
    held = {"valid_at": "2023-05-07T00:00:00Z", "invalid_at": "2023-05-09T00:00:00Z"}
    model.reply = lambda c: json.dumps(held) if "EdgeTimestamps" in str(c.body) else extract(c)
    store = ScratchStore("graphiti", tmp_path).fill(many(4))
    last = [call for call in chats(model) if "ExtractedEntities" in str(call.body)][-1]
    assert re.findall(r"number n(\d)", last.prompt) == list("0123")
    assert min(map(render, store.memories())) == (
        "[7 May 2023] Ann: Note number n0. (true until 2023-05-09)"
    )
    # A question that shares no word with them still fills a budget.
    assert len([m for m in store.search(Query("Why?", budget=512)) if m.source_ids]) == 4


@pytest.mark.parametrize(
    ("database", "variable", "scheme"),
    [("neo4j", "NEO4J_URI", "bolt"), ("falkordb", "FALKORDB_URL", "redis")],
)
def test_graphiti_names_a_database_that_is_missing(database, variable, scheme, monkeypatch):
    monkeypatch.setenv(variable, "127.0.0.1")
    with pytest.raises(AssertionError, match=f"{variable} must be an address such as {scheme}:"):
        check_conformance("graphiti", {"database": database})
    monkeypatch.setenv(variable, f"{scheme}://127.0.0.1:{free_port()}")
    with pytest.raises(AssertionError, match="database cannot be reached"):
        check_conformance("graphiti", {"database": database}, {"attempts": 1})


@has_memu
def test_memu_reports_what_it_discards_and_fails_on_broken_xml(model, tmp_path):
    model.reply = lambda call: extract(call).replace("<category>experiences</category>", "", 1)
    store = ScratchStore("memu", tmp_path).fill(CAT)
    assert texts(store.memories()) == SAID[1:]
    assert "discarded 1 " in store.about.warnings[-1]
    model.reply = lambda call: extract(call).replace("</content>", "")
    with pytest.raises(CallFailed, match="cannot read"):
        store.fill(UNDATED)


@has_memu
def test_memu_gives_its_summaries_room_in_a_budget_and_says_who_the_user_is(tmp_path):
    found = ScratchStore("memu", tmp_path).fill(many(40)).search(Query("Note", budget=256))
    assert all(memory.text.startswith("(user: Ann) ") for memory in found)
    assert [bool(memory.source_ids) for memory in found[:14]].count(False) == 2
    assert len(found) == 256 // 8 + 2


def test_kuzu_is_closed_only_once_its_queries_have_ended(tmp_path):
    from memtrial.adapters.memory.systems.graphiti import Kuzu

    async def close_under_a_query():
        database = Kuzu(SimpleNamespace(path=tmp_path))
        slow = "UNWIND range(1, 3000) AS a UNWIND range(1, 3000) AS b RETURN sum(a % b) AS total"
        query = asyncio.create_task(database.driver.execute_query(slow))
        await asyncio.sleep(0.02)
        await database.close()
        return await query

    with pytest.raises(RuntimeError, match="database is closed"):
        asyncio.run(close_under_a_query())
