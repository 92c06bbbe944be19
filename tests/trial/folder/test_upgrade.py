"""An older folder goes on where today's code can, and is otherwise finished with `--from`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from memtrial import InputError, compare_trials, open_trial
from memtrial.core.rows import RetrieveRow
from memtrial.trial.folder.folder import Folder
from memtrial.trial.folder.shards import read_shard, read_stamp, write_shard
from tests.running import MODELS, begin_from, dataset, paid, results, resume, rows, work
from tests.test_compatibility import RELEASED
from tests.trial.commands.test_rescore import rescore

DEMO = {"dataset": "demo", "limit": 2, "questions": 2, "budgets": [128]}
ESTIMATED = "an estimate from characters"


def as_format(number, folder="t"):
    """Its contexts stay as they are, and are counted as four characters to a token."""
    file = Path(folder, "trial.json")
    content = json.loads(file.read_text()) | {"format_version": number, "begun_in_format": number}
    del content["token_count"], content["dataset"]["has_zones"]
    file.write_text(json.dumps(content))
    for path in Path(folder, "retrieve").iterdir():
        own = read_shard(path, RetrieveRow)
        own = [replace(row, context_tokens=len(row.context) // 4) for row in own]
        write_shard(path, RetrieveRow, own, read_stamp(path))


def with_other_answers():
    folder = Folder(Path("t"))
    folder.save_questions([replace(row, alternatives=["Oslo"]) for row in folder.questions()])


@pytest.mark.parametrize(
    ("format", "data", "otherwise"),
    [(1, DEMO, with_other_answers), (1, {}, list), (2, {}, list)],
)
def test_it_is_not_mixed_with_todays_rows_and_from_pays_for_no_reply_again(
    model_server, format, data, otherwise
):
    work(**MODELS, **data)
    as_format(format), otherwise(), paid(model_server)
    assert resume().summary().verified
    with pytest.raises(InputError, match=f"(?s)token count: {ESTIMATED} in the.*--from t -o NEW"):
        resume(systems=["window"])
    new = begin_from()
    assert (new.metadata.begun_in_format, new.metadata.token_count) == (3, "o200k_base")
    assert not paid(model_server)
    assert new.metadata.carried_from[0].systems == (["bm25"] if data or format > 1 else [])
    work("fresh", **MODELS, **data)
    assert results("new") == results("fresh")


def test_rows_of_a_history_that_was_read_without_its_time_zones_are_not_carried_or_paired():
    conversations = json.loads(Path(dataset()).read_text())
    conversations[0]["sessions"][0]["date"] = "2020-01-01T10:00+09:00"
    Path("data.json").write_text(json.dumps(conversations))
    work(systems=["full"]), as_format(2)
    assert resume(dataset="data.json").summary().verified
    assert begin_from().metadata.carried_from[0].systems == []
    with pytest.raises(InputError, match="with time zones"):
        compare_trials(["t", "new"])


def test_from_searches_again_only_where_a_budget_binds():
    work(systems=["bm25", "full"], budgets=[32, 4096])
    as_format(2)
    begin_from()
    for system, budget, is_kept in (
        ("bm25", 32, False),
        ("bm25", 4096, True),
        ("full", None, True),
    ):
        old, new = (rows(each, system=system, budget=budget)[0] for each in ("t", "new"))
        assert (old["retrieve_seconds"] == new["retrieve_seconds"]) == is_kept
        assert old["context_tokens"] != new["context_tokens"]


@pytest.mark.slow
def test_a_replay_keeps_the_count_of_its_contexts_and_from_cuts_them_anew(model_server):
    work(budgets=[32])
    as_format(2)
    replay = rescore("replay", reader="openai:reader")
    metadata = replay.metadata
    assert (metadata.format_version, metadata.token_count) == (3, ESTIMATED)
    assert f"Token count: {ESTIMATED}" in replay.markdown(replay.summary())
    with pytest.raises(InputError, match="token count"):
        resume("replay", systems=["window"])
    assert begin_from("replay").metadata.token_count == "o200k_base"
    work("fresh", budgets=[32], reader="openai:reader")
    assert results("new") == results("fresh")


def test_imported_contexts_keep_their_count_and_get_none_of_another_beside_them(offline):
    dataset(1, 2)
    lines = ({"question_id": id, "context": "Lyon, 1 2 3 4"} for id in ("c1-q0", "c1-trap"))
    Path("c.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command = ("import", "c.jsonl", "--dataset", "data.json", "-o", "t", "--system")
    offline(*command, "one").ok()
    as_format(2)
    offline(*command, "one").ok()
    assert [row["context_tokens"] for row in rows()] == [3, 3]
    assert "token count" in offline(*command, "two").ok(2).err


@pytest.mark.parametrize("system", ["bm25", "full"])
def test_two_counts_are_paired_only_if_no_budget_was_cut_by_them(system):
    work(systems=[system]), work("new", systems=[system]), as_format(2)
    assert compare_trials(["t", "new"], force=system == "bm25").pairs
    if system == "bm25":
        with pytest.raises(InputError, match=f"token count .{ESTIMATED} against o200k_base"):
            compare_trials(["t", "new"])


def test_it_keeps_its_prices_and_a_model_that_had_none_gets_none():
    shutil.copytree(RELEASED / "format-1" / "benchmark", "t")
    for journal in Path("t/calls").glob("*/*.jsonl"):
        text = journal.read_text().replace("loopback-reader", "gpt-4o")
        journal.write_text(text.replace("loopback-judge", "gpt-3.5-turbo"))
    for _ in ("as it was written", "once it is saved in today's format"):
        prices = open_trial("t").metadata.prices
        assert (prices["openai:gpt-4o"].input, prices["openai:gpt-3.5-turbo"]) == (2.5, None)
        assert open_trial("t").summary().prices_dated == "2026-12-25"
        resume()


def test_a_received_folder_cannot_state_what_only_an_upgrade_may():
    work()
    file = Path("t/trial.json")
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"unrecorded": {"reader_failures": 1}})
    )
    assert open_trial("t").metadata.unrecorded.reader_failures == 0
