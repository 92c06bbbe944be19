import re
from dataclasses import replace
from pathlib import Path

import pytest

from memtrial import (
    About,
    InputError,
    OperatorError,
    Spec,
    System,
    Usage,
    compare_trials,
    open_trial,
)
from memtrial.adapters.memory.loader import SystemLoader
from memtrial.tasks.steps import run_inline
from memtrial.trial.commands.plan import plan
from memtrial.trial.commands.rescore import prepare_rescore
from memtrial.trial.folder.folder import Folder
from memtrial.trial.setup.entries import fill_in_entries
from memtrial.trial.setup.request import read_request
from tests.running import (
    MODELS,
    PRICES,
    adapter,
    errors,
    notebook,
    paid,
    resume,
    rows,
    spec_file,
    work,
)


def agent():
    class Agent(System):
        asked, stops_at = [], None

        def add(self, session):
            with (self.store.path / "notes").open("a") as file:
                file.writelines(f"{turn.text}\n" for turn in session.turns)

        def answer(self, query):
            if len(self.asked) == self.stops_at:
                raise OperatorError("the key was revoked")
            self.asked.append(query)
            self.store.meter.record(Usage("openai:inner", 10, 1))
            trip = re.search(r"trip\d+", query.text)
            notes = (self.store.path / "notes").read_text()
            return re.search(rf"{trip[0]} .* (\w+)\.", notes)[1] if trip else "I don't know."

        def drop(self):
            pass

        def about(self):
            return About(metered=True)

    return Agent


def test_its_answers_are_judged_costed_labelled_and_paired_at_every_budget(model_server):
    system = agent()
    fields = {"systems": [adapter(system), "bm25"], "budgets": [64, 512], "prices": PRICES}
    planned = plan(read_request(spec_file(**fields, **MODELS), {}), Path("t"))
    assert planned.models[0].calls == 2 * 6
    trial = work(**fields, **MODELS)
    summary = trial.summary()
    trial.write_report(summary)
    own = rows(system="Agent")
    assert [row["prediction"] for row in own[:2]] == ["Lyon", "Porto"]
    assert {(r["reader"], r["budget"], r["evidence_recall"]) for r in own} == {("own", None, None)}
    assert all(row["judge"] == "openai:judge" for row in own if not row["unanswerable"])
    assert {(query.budget, query.top_k) for query in system.asked} == {(None, None)}
    assert paid(model_server)["reader"] <= 2 * 6 and len(system.asked) == 6

    cost = next(each for each in summary.cost if each.system == "Agent")
    assert (cost.retrieve.calls, cost.retrieve.input_tokens, cost.reader.calls) == (6, 60, 0)
    assert any(each.system == "Agent" and each.retrieve_p50 for each in summary.latency)
    assert "own reader, no budget: Agent" in summary.labels
    assert [(p.a, p.b, p.budget) for p in summary.pairs] == [
        ("bm25", "Agent", n) for n in (64, 512)
    ]
    assert "With its own reader and no budget, Agent" in summary.verdict
    assert not any(warning.startswith("Agent") for warning in summary.warnings)
    assert "Agent" not in {size.system for size in summary.context}
    assert len(compare_trials([Path("t")]).pairs) == 2


def test_an_answer_is_paid_for_once_across_a_stop():
    system = agent()
    system.stops_at = 2
    with pytest.raises(OperatorError):
        work(systems=[adapter(system)])
    system.stops_at = None
    assert resume(source="spec.yaml").summary().verified
    assert len(system.asked) == 6 and errors() == {None: 6}


def test_what_is_not_text_is_a_failure_and_no_evidence_figure():
    class Mute(agent()):
        def answer(self, query):
            return None

    summary = work(systems=[adapter(Mute)]).summary()
    assert errors() == {"retrieval_failed": 6} and "not text" in rows()[0]["error_message"]
    assert not [score for score in summary.scores if "recall" in score.metric]


def test_a_new_reader_leaves_its_answers_alone(model_server):
    work(systems=[adapter(agent())], **MODELS)
    paid(model_server)
    with prepare_rescore(Path("t"), {"reader": "openai:gpt-4o-mini"}, Path("new")) as attempt:
        run_inline(attempt)
    assert "gpt-4o-mini" not in paid(model_server) and open_trial("new").summary().verified
    assert [row["prediction"] for row in rows("new")] == [row["prediction"] for row in rows()]


def test_an_entry_can_ask_for_its_search_instead():
    class Both(notebook()):
        def answer(self, query):
            return "Lyon"

    name = adapter(Both)
    work(systems=[name, {"name": name, "label": "searched", "own_reader": False}])
    assert {(r["system"], r["reader"]) for r in rows()} == {
        ("Both", "own"),
        ("searched", "extractive"),
    }


def test_an_older_adapters_own_use_of_these_names_changes_nothing():
    class Older(notebook()):
        in_memory = ()

        def answer(self, request, reply):
            raise AssertionError

    assert isinstance(Older.stores, dict)
    work(systems=[adapter(Older)])
    assert {row["reader"] for row in rows()} == {"extractive"} and len(Older.filled()) == 2


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"stores": "per-speaker"}, "has one store"), ({"own_reader": False}, "has no search")],
)
def test_an_entry_that_cannot_work_is_refused(entry, message):
    with pytest.raises(InputError, match=message):
        work(systems=[{"name": adapter(agent()), **entry}])


def test_it_is_not_scored_on_choices_that_it_may_not_see():
    metadata = work().metadata
    question = replace(Folder(Path("t")).questions()[0], choices=["Lyon", "Rome"])
    metadata.spec = Spec(systems=[name := adapter(agent())])
    with pytest.raises(InputError, match="choices"):
        fill_in_entries(metadata, {}, [question], SystemLoader([name]))
