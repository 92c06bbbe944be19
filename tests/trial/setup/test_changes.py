"""Running a folder again pays only for what is new, and never mixes two trials."""

import shutil
from pathlib import Path

import pytest

from memtrial import InputError, OperatorError, Options, open_trial
from memtrial.tasks.steps import run_inline
from memtrial.trial.commands.importing import FileToImport, prepare_import
from tests.data.samples import as_jsonl, save
from tests.running import (
    MODELS,
    PRICES,
    adapter,
    dataset,
    errors,
    files,
    notebook,
    paid,
    results,
    resume,
    work,
)
from tests.servers.models import Fault


def each(calls):
    return {"reader": calls, "judge": calls}


def test_a_second_run_or_trial_asks_again_and_a_repeat_asks_nothing(model_server, monkeypatch):
    work("one", **MODELS)
    assert paid(model_server) == each(6)
    work(runs=2, **MODELS)
    assert paid(model_server) == each(12)
    monkeypatch.delenv("OPENAI_API_KEY")
    Path("data.json").unlink()
    assert resume().summary().verified and not paid(model_server)


@pytest.mark.parametrize(
    ("more", "calls"),
    [({"runs": 2}, 6), ({"systems": ["none"]}, 6), ({"budgets": [32]}, 6)],
)
def test_more_runs_systems_or_budgets_pay_only_for_what_is_new(model_server, more, calls):
    work(**MODELS)
    before, _ = results(), paid(model_server)
    assert resume(**more).summary().verified
    assert paid(model_server) == each(calls)
    after = results()
    assert len(after) == 6 + calls and all(row in after for row in before)


def test_a_change_that_moves_a_score_is_refused_with_the_difference(model_server):
    work(**MODELS)
    before, _ = files("t"), paid(model_server)
    for change, difference in [
        ({"limit": 1}, "limit: null in the folder, 1 now"),
        ({"questions": 2}, "questions: null"),
        ({"seed": 1}, "seed: 0"),
        ({"categories": ["single_hop"]}, "categories"),
        ({"protocol": "mixed"}, 'protocol: "strict" in the folder, "mixed" now'),
        ({"metrics": {"single_hop": "f1"}}, "metrics"),
        ({"prompts": {"judge": "{{ prediction }}"}}, "prompts"),
        ({"reader": "openai:other"}, "reader: .*openai:reader.*openai:other"),
        ({"judge": {"model": "openai:judge", "temperature": 1}}, "judge: .*temperature"),
        ({"judge": None}, "judge: .*null now"),
        ({"systems": [{"name": "bm25", "top_k": 3}]}, "system bm25: .*top_k"),
        ({"systems": [{"name": "window", "label": "bm25"}]}, "system bm25: .*window"),
        ({"dataset": dataset(3, path="other.json")}, "dataset: .*SHA-256"),
    ]:
        with pytest.raises(InputError, match=difference):
            work(**MODELS | change)
    dataset(questions=4)
    with pytest.raises(InputError, match="dataset"):
        resume(runs=2)
    assert files("t") == before and not paid(model_server)


def test_a_new_default_setting_is_refused_rather_than_paid_for(model_server, monkeypatch):
    work(**MODELS)
    recorded, _ = open_trial("t").metadata.models, paid(model_server)
    monkeypatch.setattr("memtrial.adapters.models.client.TOKEN_CAP", 99)
    finished = resume()
    assert finished.summary().verified and finished.metadata.models == recorded
    with pytest.raises(InputError, match=r"(?s)reader: .*99.*--from t"):
        resume(runs=2)
    assert not paid(model_server)


def test_a_reader_cannot_join_answers_that_were_extracted(model_server):
    work()
    with pytest.raises(InputError, match="reader: null in the folder"):
        resume(reader="openai:reader")


def test_what_moves_no_score_may_change_and_the_dataset_may_move(model_server):
    work(**MODELS)
    paid(model_server)
    Path("data.json").rename("moved.json")
    free = {"concurrency": 2, "max_cost": 9, "prices": PRICES, "keep_stores": True}
    spec = resume(dataset="moved.json", **free).metadata.spec
    assert (spec.concurrency, spec.max_cost, spec.keep_stores) == (2, 9, True)
    assert not paid(model_server)


@pytest.mark.parametrize(("role", "calls"), [("reader", each(6)), ("judge", {"judge": 6})])
def test_a_model_that_has_not_replied_may_change(model_server, role, calls):
    model_server.fault = lambda call: Fault.status(500) if call.model == "typo" else None
    assert not work(**MODELS | {role: "openai:typo"}).summary().verified
    paid(model_server)
    trial = resume(**{role: MODELS[role]})
    assert trial.summary().verified and paid(model_server) == calls
    assert trial.metadata.models[role]["model"] == MODELS[role]


def test_options_may_be_corrected_until_their_system_has_stored_anything():
    class Picky(notebook()):
        class Options(Options):
            address: str

        def open(self):
            if self.store.options.address == "wrong":
                raise OperatorError("Check the address.")

    def attempt(address):
        return work(systems=[{"name": name, "options": {"address": address}}])

    name, _ = adapter(Picky), dataset(1)
    with pytest.raises(InputError, match="Check the address"):
        attempt("wrong")
    assert attempt("right").summary().verified
    with pytest.raises(InputError, match=r"system Picky: .*right.*other"):
        attempt("other")


def test_imported_answers_are_no_readers_replies(model_server):
    def take(label, field, **options):
        file = save("rows.jsonl", as_jsonl([{"question_id": "c1-trap", field: "No idea."}]))
        with prepare_import(
            [FileToImport(file, label)], Path("t"), {"dataset": "data.json"} | options
        ) as attempt:
            run_inline(attempt)

    dataset(1, 1)
    take("answers", "hypothesis")
    take("contexts", "context", reader="openai:reader")
    assert open_trial("t").summary().verified and paid(model_server) == {"reader": 1}


def test_more_imported_rows_are_not_judged_under_a_new_default_setting(model_server, monkeypatch):
    def take(*ids):
        file = save("rows.jsonl", as_jsonl([{"question_id": id, "hypothesis": "A"} for id in ids]))
        options = {"dataset": "data.json", "judge": MODELS["judge"]}
        with prepare_import([FileToImport(file, "theirs")], Path("t"), options) as attempt:
            run_inline(attempt)

    dataset(1)
    take("c1-q0"), paid(model_server)
    monkeypatch.setattr("memtrial.adapters.models.client.TOKEN_CAP", 99)
    with pytest.raises(InputError, match=r"judge: .*99"):
        take("c1-q0", "c1-q1")
    assert not paid(model_server)


@pytest.mark.parametrize("stage", ["ingest", "retrieve", "answer", "judge", "."])
def test_a_deleted_and_a_corrupt_shard_are_redone_for_nothing(model_server, stage):
    system = notebook()
    spec = MODELS | {"systems": [adapter(system)]}
    before = work(**spec).summary().cost, results()
    paid(model_server)
    corrupt, *deleted = Path("t", stage).glob("*.parquet")
    content = bytearray(corrupt.read_bytes())
    content[40] ^= 1
    corrupt.write_bytes(content)
    for path in deleted:
        path.unlink()
    assert (work(**spec).summary().cost, results()) == before
    assert not paid(model_server)
    assert len(system.filled()) == (4 if stage == "retrieve" else 2)


@pytest.mark.parametrize(("role", "calls"), [("reader", each(1)), ("judge", {"judge": 1})])
def test_a_folder_without_its_journals_asks_only_for_what_failed(model_server, role, calls):
    def fault(call):
        return Fault.status(500) if call.model == role and "c1's cat" in call.prompt else None

    model_server.fault = fault
    work(dataset=dataset(1, 1 if role == "reader" else 3), **MODELS)
    shutil.rmtree("t/calls", ignore_errors=True)
    model_server.fault = lambda call: None
    paid(model_server)
    assert resume(retry_failed=True).summary().verified and paid(model_server) == calls


def test_a_journal_line_that_was_cut_costs_only_its_own_call(model_server):
    work(dataset=dataset(1), **MODELS)
    before, _ = results(), paid(model_server)
    [journal] = Path("t/calls/answer").iterdir()
    journal.write_bytes(journal.read_bytes()[:-20])
    for calls in ({"reader": 1}, {}):
        shutil.rmtree("t/answer")
        resume()
        assert paid(model_server) == calls and results() == before


def test_a_systems_zeros_stand_until_retry_failed_which_is_counted(model_server):
    class Flaky(notebook()):
        broken = True

        def add(self, session):
            assert not (self.broken and "of c1" in session.turns[0].text)
            super().add(session)

        def search(self, query):
            assert not (self.broken and "cat" in query.text)
            return super().search(query)

    spec = MODELS | {"systems": [adapter(Flaky)], "dataset": dataset(3)}
    work(**spec)
    assert paid(model_server) == each(4)
    Flaky.broken = False
    assert work(**spec).summary().retried == 0 and not paid(model_server)
    assert errors() == {None: 4, "ingest_failed": 3, "retrieval_failed": 2}
    summary = work(retry_failed=True, **spec).summary()
    assert errors() == {None: 9} and paid(model_server) == each(5)
    assert summary.retried == 5 and any("5 rows were retried" in w for w in summary.warnings)
