import json
import shutil
from pathlib import Path

import pytest

from memtrial.trial.commands.clean import clean
from tests.running import adapter, dataset, errors, notebook, results, resume, rows, work
from tests.servers.memory import Fault


def filled(server):
    return {request.path.split("/")[2] for request in server.sent("/documents")}


def test_each_trial_run_and_conversation_has_a_store_that_is_dropped_afterwards(rest):
    work(systems=["rest", "bm25"], runs=2, budgets=[32, 64])
    work("other", systems=["rest"])
    assert len(filled(rest)) == 6 and not rest.stores
    assert not list(Path("t/stores").rglob("turns.jsonl"))


@pytest.mark.parametrize(("keep", "stores"), [(False, 4), (True, 2)])
def test_a_new_budget_ingests_again_unless_the_store_was_kept(rest, keep, stores):
    work(systems=["rest"], keep_stores=keep)
    before = results()
    resume(budgets=[4096])
    assert len(filled(rest)) == stores and results()[:6] == before
    assert [row["context"] for row in rows(budget=4096)] == [row["context"] for row in before]


def test_a_store_whose_drop_seemed_to_fail_is_never_searched_again():
    class Forgetful(notebook()):
        def drop(self):
            super().drop()
            raise ConnectionError("the reply was lost")

    name = adapter(Forgetful)
    work(systems=[name])
    work(systems=[name], budgets=[4096])
    assert {row["memories"] for row in rows()} == {6}


def test_a_finished_trial_with_leftover_stores_needs_no_key(rest, monkeypatch):
    rest.fault = lambda request: Fault(500) if request.method == "DELETE" else None
    work(systems=["rest"])
    monkeypatch.delenv("MEMTRIAL_REST_URL")
    assert resume().summary().verified and len(rest.stores) == 2


def test_clean_drops_this_trials_stores_and_no_others(rest, offline):
    work("other", systems=["rest"], keep_stores=True)
    others = set(rest.stores)
    work(systems=["rest"], keep_stores=True)
    before, record = results(), next(Path("t/stores").rglob("*.json"))
    edited = json.loads(record.read_text()) | {"parts": {min(others): {}}}
    record.with_name("edited.json").write_text(json.dumps(edited))

    rest.fault = lambda request: Fault(500)
    assert "could not be dropped" in offline("clean", "t").ok(1).err
    rest.fault = lambda request: None
    assert offline("clean", "t").ok().out == "Dropped 2 stores.\n"
    assert offline("clean", "t").ok().out == "Dropped 0 stores.\n"
    assert set(rest.stores) == others and results() == before


def test_clean_runs_an_adapter_file_only_if_it_is_named():
    name = adapter(system := notebook())
    work(systems=[name], keep_stores=True)
    assert all(failure for _, failure in clean(Path("t"))) and len(system.stores) == 2
    assert not any(failure for _, failure in clean(Path("t"), [name])) and not system.stores


def test_a_folder_passed_on_without_its_stores_keeps_its_ingest_records(rest):
    def fault(request):
        return Fault(400) if "of c1 " in str(request.json) else None

    rest.fault = fault
    work(dataset=dataset(40, 1), systems=["rest"])
    shutil.rmtree("t/stores")
    rest.fault = lambda request: None
    trial = resume(retry_failed=True)
    assert errors() == {None: 40}
    assert trial.sql("FROM ingests WHERE outcome = 'filled'").num_rows == 40
