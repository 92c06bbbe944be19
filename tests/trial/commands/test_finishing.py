"""No trial is stuck for good, and whatever finished it is counted and named."""

from pathlib import Path

import duckdb
import pytest

from memtrial import InputError, open_trial
from memtrial.tasks.steps import run_inline
from memtrial.trial.commands.rescore import Finishing, prepare_rescore
from tests.running import (
    MODELS,
    dataset,
    failed_gates,
    paid,
    resume,
    rows,
    work,
)
from tests.servers.models import Fault

pytestmark = pytest.mark.slow

FILTERED = Fault.status(400, "The prompt was flagged by the content filter.", code="content_filter")


def stuck(server, role="judge", **spec):
    """The filter refuses one question, for ever."""
    server.fault = lambda c: FILTERED if c.model == role and "trip1 of c1?" in c.prompt else None
    trial = work(**MODELS | spec)
    paid(server)
    return trial


def finish(**ways):
    with prepare_rescore(Path("t"), {}, finishing=Finishing(**ways)) as attempt:
        run_inline(attempt)
    return open_trial("t")


def verdicts(*lines, header="system,question_id,score"):
    Path("own.csv").write_text("\n".join((header, *lines)))
    return Path("own.csv")


@pytest.mark.parametrize("role", ["judge", "reader"])
def test_the_gate_names_the_rows_and_the_ways_to_finish(model_server, role):
    [detail] = (g.detail for g in stuck(model_server, role).summary().gates if g.name == role)
    assert all(words in detail for words in ("c1-q1 of bm25", "--verdicts", "--set-aside c1-q1"))
    assert ("--fallback-judge" in detail) is (role == "judge") and "content filter" in detail


def test_a_fallback_judge_is_paid_only_for_the_rows_without_a_verdict(memtrial, model_server):
    stuck(model_server)
    report = memtrial("rescore", "t", "--fallback-judge", "openai:other-judge", "--json").ok().json
    assert paid(model_server) == {"other-judge": 1}
    assert "1 row judged by a fallback judge" in report["labels"]
    assert any("other-judge judged 1 row: c1-q1 of bm25" in each for each in report["warnings"])
    assert work(**MODELS).summary().verified and not paid(model_server)


@pytest.mark.parametrize("role", ["judge", "reader"])
def test_the_users_verdict_finishes_a_row_for_nothing(model_server, role):
    stuck(model_server, role)
    others = [row for row in rows() if row["question_id"] != "c1-q1"]
    summary = finish(verdicts=verdicts("bm25,c1-q1,0.5", "bm25,c1-q0,0.25")).summary()
    assert summary.verified and "1 row judged by the user" in summary.labels
    assert [(r["score"], r["metric"]) for r in rows(question_id="c1-q1")] == [(0.5, "user_verdict")]
    assert all(row in rows() for row in others)
    assert resume().summary().verified and not paid(model_server)


def test_a_verdict_that_fits_no_one_answer_is_refused(model_server):
    stuck(model_server, budgets=[20, 200])
    for line, message in [
        ("bm52,c1-q1,1", "row 2: .*no such system"),
        ("bm25,c1-q1,2", "Scores run from 0 to 1"),
        ("bm25,c1-q0,1", "fits different answers"),
        ("bm25,c1-q1,1", 'different answers. Add "budget"'),
    ]:
        with pytest.raises(InputError, match=message):
            finish(verdicts=verdicts(line))


@pytest.mark.parametrize("role", ["judge", "reader"])
def test_a_question_is_set_aside_for_every_system_and_can_be_put_back(model_server, role):
    stuck(model_server, role, systems=["bm25", "full"])
    summary = finish(set_aside=["c1-q1"]).summary()
    assert summary.verified and summary.questions == 5 and not rows(question_id="c1-q1")
    assert "1 question set aside" in summary.labels and any("c1-q1" in w for w in summary.warnings)
    assert work(systems=["bm25", "full"], **MODELS).summary().verified and not paid(model_server)

    assert failed_gates(finish(set_aside=["c2-q0"])) == {"set_aside"}
    model_server.fault = lambda call: None
    finish(put_back=["c1-q1", "c2-q0"])
    assert resume().summary().verified and len(rows()) == 12


def test_plain_duckdb_leaves_out_what_is_set_aside(monkeypatch):
    work(dataset=dataset(["it's"]))
    trial = finish(set_aside=["it's-q1"])
    trial.write_report(trial.summary())
    monkeypatch.chdir("t")
    plain = duckdb.connect().execute(Path("views.sql").read_text())
    assert plain.sql("SELECT question_id FROM rows ORDER BY 1").fetchall() == [
        ("it's-q0",),
        ("it's-trap",),
    ]


def test_one_question_in_a_hundred_may_be_set_aside():
    work(dataset=dataset(1, 200), systems=["none"])
    assert finish(set_aside=["c1-q1", "c1-q2"]).summary().verified
    assert failed_gates(finish(set_aside=["c1-q3"])) == {"set_aside"}


def test_no_readers_failure_stands_as_a_zero_in_a_verified_trial(model_server):
    trial = stuck(model_server, "reader", dataset=dataset(1, 120), systems=["none"], judge=None)
    assert failed_gates(trial) == {"reader"}
