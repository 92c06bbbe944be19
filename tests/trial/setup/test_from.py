"""`--from` gives what a fresh trial would, and pays only for what has changed."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from memtrial import About, InputError, Memory, MemtrialError, System, Usage, open_trial, run
from memtrial.core.errors import Stopped
from memtrial.trial.commands.nights import Tonight
from memtrial.trial.commands.plan import plan
from memtrial.trial.setup.request import read_request
from tests.running import (
    MODELS,
    PRICES,
    adapter,
    begin_from,
    dataset,
    files,
    notebook,
    paid,
    results,
    resume,
    rows,
    work,
)

pytestmark = pytest.mark.slow

MINE = """
import memtrial

class Mine(memtrial.System):
    def add(self, session): pass
    def drop(self): pass
    def search(self, query):
        return [memtrial.Memory("Lyon" if "trip0 of c1" in query.text else "Porto")]
"""


def mine(old="", new=""):
    Path("mine.py").write_text(MINE.replace(old, new))
    return "mine.py:Mine"


def planned(*sources, **options):
    return plan(read_request(None, options | {"from": list(sources)}), Path("new"))


def costs(summary):
    dumped = summary.model_dump_json(include={"cost"})
    return json.loads(dumped, parse_float=lambda text: round(float(text), 9))


def extracting():
    """A system that pays for a call with each chat session."""

    class Extracting(notebook()):
        def add(self, session):
            self.store.meter.record(Usage("openai:inner", input_tokens=10, output_tokens=1))
            super().add(session)

        def about(self):
            return About(metered=True)

    return Extracting


def test_an_edit_pays_only_for_the_prompts_that_it_changed(model_server):
    other = extracting()
    systems = [adapter(other), mine()]
    old = work(systems=systems, prices=PRICES, **MODELS).summary()
    before, calls, _ = files("t"), len(other.seen), paid(model_server)

    new = begin_from(systems=[mine("Lyon", "Graz")]).summary()
    assert paid(model_server) == {"reader": 1, "judge": 1} and len(other.seen) == calls
    assert files("t") == before and not Path("new/earlier").exists()
    assert (new.spent.calls, new.waste.calls) == (2, 0)
    assert new.carried.calls + new.shared.calls == 6 + 2 * 12 - 2
    assert new.cost[0] == old.cost[0] and new.cost[1].reader.calls == 6
    assert [each.systems for each in new.metadata.carried_from] == [["Extracting"]]

    work("fresh", systems=systems, prices=PRICES, **MODELS)
    shutil.rmtree("t")
    assert results("new") == results("fresh")


def test_an_edited_file_that_is_not_named_is_neither_run_nor_passed_off():
    work(systems=[mine(), "bm25"])
    mine("Lyon", "Graz")
    with pytest.raises(InputError, match="add it with -s"):
        begin_from()
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("change", "reader", "judge", "stores"),
    [
        ({"questions": 3}, 2, 2, 2),
        ({"questions": 1}, 0, 0, 0),
        ({"offset": 1}, 2, 2, 1),
        ({"runs": 2}, 4, 4, 2),
        ({"budgets": [2048, 12]}, 4, None, 2),
        ({"judge": "openai:other"}, 0, 0, 0),
        ({"panel": ["openai:other"]}, 0, 0, 0),
        ({"reader": "openai:other"}, 0, 0, 0),
    ],
    ids=str,
)
def test_a_change_costs_its_own_work_and_gives_what_a_fresh_trial_does(
    model_server, change, reader, judge, stores
):
    system, _ = extracting(), dataset(3)
    spec = {"systems": [adapter(system)], "limit": 2, "questions": 2, "prices": PRICES} | MODELS
    work(**spec)
    filled, _ = system.filled(), paid(model_server)
    options = change | {"systems": spec["systems"]}
    expected = planned("t", **options)
    assert not Path("new").exists()

    new = begin_from(**options).summary()
    calls = paid(model_server)
    assert calls["reader"] == reader and judge in (None, calls["judge"])
    assert calls["other"] == 4 * ("other" in str(change))
    assert len(system.filled() - filled) == stores == expected.systems[0].stores
    assert expected.systems[0].dollars == pytest.approx(stores * 3 * 11 / 1000)
    assert expected.calls == calls.total() or (
        expected.calls > calls.total() and not stores * judge
    )

    fresh = work("fresh", **spec | change).summary()
    assert results("new") == results("fresh") and costs(new) == costs(fresh)
    assert new.spent.calls == calls.total() + 3 * stores


def test_rows_follow_their_questions_into_other_groups(model_server):
    dataset(42, 2)
    work(limit=4, **MODELS)
    paid(model_server)
    trial = begin_from(limit=42)
    assert paid(model_server)["reader"] == 2 * 38 and trial.summary().verified
    assert len(set(trial.questions()["group_id"].to_pylist())) == 21


def test_a_dataset_that_has_grown_is_searched_anew_and_its_old_replies_hold(model_server):
    work(**MODELS)
    paid(model_server)
    dataset(3)
    summary = begin_from().summary()
    assert paid(model_server) == {"reader": 3, "judge": 3}
    assert summary.questions == 9 and summary.metadata.carried_from[0].systems == []


def test_a_trial_that_was_stopped_resumes_with_the_same_command(model_server):
    work(systems=[mine()], prices=PRICES, **MODELS)
    paid(model_server)
    options = {"systems": [mine('"Porto"', '"Cork" if "c1" in query.text else "Porto"')]}
    with pytest.raises(Stopped, match="cost cap"):
        begin_from(max_cost=0, **options)
    shutil.rmtree("t/calls")
    assert begin_from(max_cost=5, **options).summary().verified
    assert paid(model_server)["reader"] == 2


def test_what_was_carried_over_can_be_carried_on_and_is_outside_the_cap(model_server):
    old = work(prices=PRICES, **MODELS).summary()
    paid(model_server)
    begin_from(to="second")
    third = begin_from("second", max_cost=1e-6).summary()
    assert not paid(model_server) and third.cost == old.cost and third.carried == old.spent
    assert "Carried over and not paid for again: 12 calls" in open_trial("new").markdown(third)


def test_a_missing_key_leaves_no_folder(model_server, monkeypatch):
    work(**MODELS)
    with pytest.raises(MemtrialError, match="ANTHROPIC_API_KEY"):
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        begin_from(judge="anthropic:judge")
    assert not Path("new").exists()


def test_redo_measures_a_system_that_seems_unchanged(rest, caplog):
    work(systems=["rest", "bm25"])
    assert begin_from(to="kept").metadata.carried_from[0].systems == ["rest", "bm25"]
    assert "--redo rest" in caplog.text
    assert begin_from(redo=["rest"]).metadata.carried_from[0].systems == ["bm25"]
    with pytest.raises(InputError, match='Did you mean "rest"'):
        begin_from(to="third", redo=["rst"])


def test_a_name_stands_for_its_entries_and_a_label_for_one():
    work(systems=[{"name": "bm25", "sweep": {"top_k": [1, 2]}}, "window"])
    for to, name, labels in (
        ("both", "bm25", {"bm25 top_k=1", "bm25 top_k=2"}),
        ("one", "bm25 top_k=2", {"bm25 top_k=2"}),
    ):
        for _ in ("begin", "resume"):
            begin_from(to=to, systems=[name])
            assert {row["system"] for row in rows(to)} == labels


def test_a_spec_with_from_takes_the_rest_from_there_and_no_nightly_runs_it():
    work(budgets=[12])
    Path("next.yaml").write_text("from: t\nsystems: [window, bm25]")
    assert resume("new", "next.yaml").metadata.spec.budgets == (12,)
    night = Tonight(Path("night"), datetime.now(UTC))
    with (
        pytest.raises(InputError, match="afresh"),
        night.begin(read_request("next.yaml", {}), False),
    ):
        pass


def test_the_new_folder_is_no_other_trial_and_the_source_waits_for_no_batch():
    work(), shutil.copytree("t", "u")
    for to, message in (("t", "never writes"), ("t/in", "never writes"), ("u", "another trial")):
        with pytest.raises(InputError, match=message):
            begin_from(to=to)
    Path("t/batches").mkdir()
    Path("t/batches/one.json").write_text("{}")
    with pytest.raises(InputError, match="waits for a batch"):
        begin_from()


def test_several_trials_stand_on_one_leaderboard_with_no_key_dataset_or_adapter(
    model_server, monkeypatch
):
    common = {"budgets": [12, 2048], "prices": PRICES} | MODELS
    first = work("a", systems=["bm25", mine()], **common).summary()
    second = work("b", systems=[adapter(extracting()), "bm25"], **common).summary()
    mine("Lyon", "Graz")
    Path("data.json").unlink()
    for name in model_server.env:
        monkeypatch.delenv(name)
    merged = begin_from("a", "b").summary()
    assert merged.verified and len(merged.leaderboard) == 6 and merged.spent.calls == 0
    for part in ("cost", "blame", "scores", "context"):
        own = [*getattr(first, part), *(e for e in getattr(second, part) if e.system != "bm25")]
        assert sorted(getattr(merged, part), key=repr) == sorted(own, key=repr)
    assert resume("new").summary().verified


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"reader": "openai:other"}, "reader: .*openai:reader.* in a, .*openai:other.* in b"),
        ({"budgets": [12]}, r"budgets: \[2048\] in a, \[12\] in b"),
        ({"limit": 1}, 'selected questions: 6 .* in a, 3 \\({"limit": 1}'),
        ({"systems": [{"name": "bm25", "top_k": 1}]}, '"bm25" is one system in a .*top_k'),
    ],
    ids=str,
)
def test_trials_that_differ_are_refused_with_the_difference(model_server, other, message):
    work("a", **MODELS), work("b", **MODELS | other)
    with pytest.raises(InputError, match=message):
        begin_from("a", "b")
    assert not Path("new").exists()


def test_one_label_for_two_versions_of_the_code_is_refused():
    work("a", systems=[mine()]), work("b", systems=[mine("Lyon", "Graz")])
    with pytest.raises(InputError, match=r"they differ in code .*mine\.py"):
        begin_from("a", "b")


def test_an_option_settles_a_difference_and_only_the_rest_is_done(model_server):
    work("a", **MODELS), work("b", systems=["window"], **MODELS | {"judge": "openai:other"})
    paid(model_server)
    assert begin_from("a", "b", judge="openai:judge").summary().verified
    assert paid(model_server).keys() <= {"judge"}
    assert {row["judge"] for row in rows("new")} == {"openai:judge"}


def test_imported_answers_join_but_cannot_be_made_for_more(offline):
    work("a")
    answers = [{"question_id": row["question_id"], "prediction": "Lyon"} for row in rows("a")]
    Path("theirs.jsonl").write_text("\n".join(map(json.dumps, answers)))
    offline(
        "import", "theirs.jsonl", "--dataset", "data.json", "--system", "theirs", "-o", "b"
    ).ok()
    assert begin_from("b", "a").summary().verified
    assert results("new") == results("b") + results("a")
    dataset(3)
    with pytest.raises(InputError, match="theirs was imported"):
        begin_from("b", to="third", dataset="data.json")


def test_python_begins_from_a_trial_with_a_class_that_was_edited(prefect_server):
    def version(place):
        class Mine(System):
            add = drop = lambda *_: None

            def search(self, query):
                return [Memory(place)]

        return Mine

    old = run([version("Lyon"), "bm25"], "t", dataset=dataset(1))
    for name, place, kept in (("same", "Lyon", ["Mine", "bm25"]), ("new", "Graz", ["bm25"])):
        assert run(version(place), name, from_=old).metadata.carried_from[0].systems == kept
        assert {row["context"] for row in rows(name, system="Mine")} == {place}
