"""The real mem0 library and Qdrant, on the loopback model server."""

import logging
import os
import subprocess
import sys

import pytest

from memtrial import check_conformance
from memtrial.adapters.memory.systems.mem0_library import NO_ENTITIES, NO_KEYWORDS, Mem0
from memtrial.core.errors import CallFailed, InputError, OperatorError
from memtrial.core.records import Query
from tests.adapters.memory.driving import former, handicaps
from tests.adapters.memory.stores import CAT, LONG, MAY, QUICK, UNDATED, ScratchStore, many
from tests.commands import ROOT, python_path
from tests.servers.extraction import extract
from tests.servers.models import Fault

pytestmark = pytest.mark.slow


@pytest.fixture
def server(model_server, monkeypatch):
    # Where these are installed, mem0 downloads their models.
    monkeypatch.setitem(sys.modules, "fastembed", None)
    monkeypatch.setitem(sys.modules, "spacy", None)
    model_server.reply = extract
    return model_server


@pytest.fixture
def store(server, tmp_path):
    return ScratchStore("mem0", tmp_path, dimensions=256)


def chats(server):
    return [call for call in server.calls if call.kind == "chat"]


def test_it_keeps_the_contract_with_its_default_models(server):
    assert not handicaps(check_conformance("mem0", patience=QUICK))


def test_extraction_is_told_the_speakers_and_the_day(store, server):
    store.fill(CAT)
    prompt = chats(server)[0].body["messages"][-1]["content"]
    assert "user: [8 May 2023 13:56] Ann: I adopted" in prompt
    assert "assistant: Bob: I planted" in prompt
    assert "written on 8 May 2023" in prompt


def test_memories_carry_their_turns_and_never_today(store):
    store.fill(CAT, UNDATED)
    cat, bicycle = (store.search(Query(text))[0] for text in ("a cat Biscuit", "green bicycle"))
    assert (cat.source_ids, cat.date) == (("D1:1", "D1:2"), MAY)
    assert (bicycle.source_ids, bicycle.date) == (("D2:1",), None)


def test_every_call_is_metered_even_with_an_openrouter_key(store, server, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-for-something-else")
    monkeypatch.setenv("OPENROUTER_API_BASE", f"{server.url}/openrouter")
    store.fill(CAT).search(Query("cat"))
    assert [call.status for call in server.calls] == [200] * len(store.usage) == [200] * 4
    assert {usage.model for usage in store.usage} == set(Mem0.inner_models(store.options))
    assert store.about.metered
    assert store.about.warnings[:2] == (NO_KEYWORDS, NO_ENTITIES)
    assert "two turns to a write" in store.about.warnings[2]


def test_the_budget_sets_top_k_and_vendor_takes_the_benchmarks(store):
    store.fill(many(40))
    assert len(store.search(Query("Note number", budget=240))) == 30
    assert len(store.search(Query("Note number"))) == 40
    assert len(store.memories()) == 40


def test_a_turn_too_long_to_embed_is_split_and_kept_whole(store):
    words = {word for memory in store.fill(LONG).memories() for word in memory.text.split()}
    assert words == {"Ann:", *LONG.turns[0].text.split()}


def test_a_failed_embedding_does_not_repeat_the_extraction(store, server):
    server.fault = lambda call: Fault.drop() if len(server.calls) == 3 else None
    assert len(store.fill(CAT).memories()) == 2
    assert [call.kind for call in server.calls] == ["embeddings", "chat", *["embeddings"] * 2]


def test_embeddings_that_keep_failing_fail_the_write(store, server):
    server.fault = lambda call: Fault.status(500) if len(server.calls) >= 3 else None
    with pytest.raises(CallFailed, match="HTTP 500"):
        store.fill(CAT)
    assert len(server.calls) == 2 + QUICK.attempts


@pytest.mark.parametrize("reply", ["Sorry.", '{"memory": ["a cat"]}'])
def test_an_unusable_extraction_fails_the_write(store, server, reply):
    server.reply = lambda call: reply
    with pytest.raises(CallFailed, match="cannot read"):
        store.fill(CAT)


def test_a_cut_off_extraction_fails_at_once(store, server):
    server.fault = lambda call: Fault.capped() if call.kind == "chat" else None
    with pytest.raises(CallFailed, match="token cap"):
        store.fill(CAT)
    assert len(chats(server)) == 1


def test_finding_nothing_to_remember_is_no_failure(store, server):
    server.reply = lambda call: '```json\n{"memory": []}\n```'
    assert store.fill(CAT).memories() == []


def test_the_operators_mistake_stops_the_trial(store, server):
    server.fault = lambda call: Fault.empty_account() if call.kind == "chat" else None
    with pytest.raises(OperatorError, match=Mem0.inner_models(store.options)[0]):
        store.fill(CAT)


def test_two_instances_can_search_one_store_at_once(store):
    store.fill(CAT)
    with store.driver() as one, store.driver() as other:
        found = one.search(Query("a cat"))[0]
        assert found and other.search(Query("a cat"))[0] == found
        with pytest.raises(CallFailed, match="open elsewhere"):
            other.add(UNDATED)


def test_a_store_is_dropped_without_a_key(store, monkeypatch):
    store.fill(CAT)
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(OperatorError, match="OPENAI_API_KEY"):
        Mem0.check_setup(store.options)
    store.drop()
    assert not (store.path / "data").exists()


def test_an_embedder_without_a_provider_is_refused():
    with pytest.raises(InputError, match="embedder"):
        Mem0.Options.parse({"embedder": "no-provider"}, "mem0")


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("openai:gpt-5.4-mini", {"temperature": 0.3, "max_completion_tokens": 5000}),
        ("ollama:qwen3", {"temperature": 0.3, "max_tokens": 5000}),
    ],
)
def test_the_models_settings_are_sent_as_recorded(server, tmp_path, monkeypatch, model, sent):
    monkeypatch.setenv("OLLAMA_BASE_URL", os.environ["OPENAI_BASE_URL"])
    monkeypatch.setenv("OLLAMA_API_KEY", os.environ["OPENAI_API_KEY"])
    effort = {"reasoning_effort": "none"}
    asked = {"model": model, "temperature": 0.3, "max_tokens": 5000} | effort
    ScratchStore("mem0", tmp_path, model=asked).fill(CAT)
    body = chats(server)[0].body
    settings = ("temperature", "max_tokens", "max_completion_tokens", "reasoning_effort")
    assert {name: body[name] for name in settings if name in body} == sent | effort


def test_a_folder_of_format_1_goes_on_without_the_settings_that_mem0_drops(server, tmp_path):
    model = {"model": "openai:gpt-5-mini", "temperature": 0}
    ScratchStore("mem0", tmp_path, **former("mem0") | {"model": model}).fill(CAT)
    assert "temperature" not in chats(server)[0].body


def test_anthropics_models_extract_and_a_setting_that_cannot_reach_them_is_refused(
    server, tmp_path
):
    claude = "anthropic:claude-sonnet-4-6"
    server.reply = lambda call: '{"memory": [{"text": "Ann has a cat."}]}'
    assert len(ScratchStore("mem0", tmp_path, model=claude).fill(CAT).memories()) == 1
    with pytest.raises(OperatorError, match="temperature"):
        Mem0.check_setup(Mem0.Options.parse({"model": {"model": claude, "temperature": 0}}, ""))


def test_a_cut_prompt_stops_the_trial_even_if_the_reply_can_be_read(store, server):
    server.fault = lambda call: Fault.cut_prompt() if call.kind == "chat" else None
    with pytest.raises(OperatorError, match="only a part"):
        store.fill(UNDATED)


def test_a_lost_memory_is_noticed_though_mem0_logs_nothing(store, monkeypatch):
    store.fill(UNDATED)
    monkeypatch.setattr("mem0.vector_stores.qdrant.Qdrant.insert", lambda *_, **__: None)
    with pytest.raises(CallFailed, match=r"mem0 lost .*Biscuit"):
        store.fill(CAT)


def test_a_memory_that_the_store_holds_already_is_no_loss(store):
    assert len(store.fill(CAT, CAT).memories()) == 2


def test_a_loss_in_mem0s_log_is_noticed_whatever_its_words(store, monkeypatch):
    def complain(texts):
        logging.getLogger("mem0.memory.main").warning("Skipped the entities")
        return []

    store.fill(UNDATED)
    monkeypatch.setattr("mem0.memory.main.extract_entities_batch", complain)
    with pytest.raises(CallFailed, match="Skipped the entities"):
        store.fill(CAT)


def test_a_mem0_whose_extraction_cannot_be_watched_stops_the_trial(store, monkeypatch):
    store.fill(UNDATED)
    monkeypatch.setattr("mem0.llms.openai.OpenAILLM.generate_response", lambda *_, **__: "")
    with pytest.raises(OperatorError, match="cannot be checked"):
        store.fill(CAT)


def test_nothing_is_written_outside_the_store_or_changed_for_the_program(server, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    script = """
import logging, pathlib, sys, warnings
sys.modules.update(fastembed=None, spacy=None)
from tests.adapters.memory.stores import CAT, ScratchStore
assert ScratchStore("mem0", pathlib.Path("stores")).fill(CAT).memories()
assert not any(pathlib.Path.home().iterdir())
assert not logging.getLogger("urllib3").level
assert ("default", None, DeprecationWarning, None, 0) not in warnings.filters
from mem0.configs.base import MemoryConfig
assert pathlib.Path(MemoryConfig().history_db_path).parent == pathlib.Path.home() / ".mem0"
"""
    places = {"HOME": str(home), "TMPDIR": str(home), "PYTHONPATH": python_path(ROOT)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | places, check=True)
    assert {path.name for path in tmp_path.iterdir()} == {"home", "stores"}
