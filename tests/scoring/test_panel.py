"""Several judges: the majority decides, and the report says how far they agree."""

import json
from pathlib import Path

import numpy as np
import pytest

from memtrial import InputError, open_trial
from memtrial.scoring.estimates import kappa
from memtrial.tasks.steps import run_inline
from memtrial.trial.commands.plan import plan
from memtrial.trial.commands.rescore import Finishing, prepare_rescore
from memtrial.trial.setup.request import read_request
from tests.running import dataset, paid, rows, spec_file, work
from tests.servers.models import Fault
from tests.trials import write_report

pytestmark = pytest.mark.slow

SPEC = {"reader": "openai:reader", "judge": "openai:judge-kind", "systems": ["bm25", "window"]}
PANEL = ["openai:judge-harsh", "anthropic:judge-picky"]


@pytest.fixture(autouse=True)
def judges(model_server):
    """One accepts all, one nothing, and one only what is about the first conversation."""

    def reply(call):
        accepts = "kind" in call.model or ("picky" in call.model and "c1" in call.prompt)
        words = ("FABRICATION", "REFUSAL") if "FABRICATION" in call.prompt else ("WRONG", "CORRECT")
        return words[accepts] if "judge" in call.model else "Lyon"

    model_server.reply = reply


def rescore(options=None, output=None, **finishing):
    with prepare_rescore(Path("t"), options or {}, output, Finishing(**finishing)) as attempt:
        run_inline(attempt)
    return open_trial(output or "t").summary()


def scores(folder="t"):
    return {(row["conversation_id"], row["score"]) for row in rows(folder)}


def test_kappa_has_the_textbook_values():
    pairs = [(1, 1)] * 20 + [(1, 0)] * 5 + [(0, 1)] * 10 + [(0, 0)] * 15
    assert kappa(np.array(pairs, bool)) == pytest.approx(0.4)
    # Pairs agree 2 times in 3, and half of the time by chance.
    assert kappa(np.array([(1, 1, 1), (0, 0, 0), (1, 1, 0), (0, 0, 1)], bool)) == pytest.approx(
        1 / 3
    )
    assert kappa(np.ones((4, 2), bool)) is None


@pytest.mark.parametrize("batch", [False, True])
def test_the_majority_decides_and_each_judges_own_ranking_is_shown(model_server, batch):
    source = spec_file(panel=PANEL, **SPEC)
    assert [model.calls for model in plan(read_request(source, {}), Path("t")).models] == [12] * 4
    summary = write_report(work(panel=PANEL, batch=batch, **SPEC).path)
    assert scores() == {("c1", 1), ("c2", 0)} and summary.waste.calls == 0
    assert (summary.panel.rows, summary.panel.split, summary.panel.kappa) == (
        12,
        12,
        -0.333333333333,
    )
    assert [each.leaderboard[0].mean for each in summary.panel.judges] == [1, 0, 0.5]
    assert (
        summary.cost[0].judge.calls == 18 and "--panel anthropic:judge-picky" in summary.reproduce
    )
    assert "Fleiss" in Path("t/report.md").read_text()


def test_an_even_panel_gives_its_mean_also_in_a_replay():
    work(**SPEC)
    with pytest.raises(InputError, match="panel or protocol would change"):
        rescore({"panel": PANEL[1:]})
    summary = rescore({"panel": PANEL[1:]}, Path("new"))
    assert scores("new") == {("c1", 1), ("c2", 0.5)} and summary.panel.split == 6
    assert {row["conversation_id"] for row in rows("new", judges_split=True)} == {"c2"}


def test_one_judges_failure_is_no_score_and_only_that_judge_is_replaced(model_server):
    model_server.fault = lambda c: (
        "picky" in c.model and "c2" in c.prompt and Fault.status(400, "Flagged.")
    )
    assert not work(panel=PANEL, **SPEC).summary().verified
    assert scores() == {("c1", 1), ("c2", None)}
    paid(model_server)
    summary = rescore(fallback_judge="openai:judge-kinder")
    assert summary.verified and scores() == {("c1", 1), ("c2", 1)}
    assert paid(model_server).keys() == {"judge-picky", "judge-kinder"}
    assert "The fallback judge openai:judge-kinder judged 6 rows" in " ".join(summary.warnings)


def test_the_users_verdicts_measure_each_judge_and_move_no_score(model_server):
    work(panel=PANEL, **SPEC)
    own = {"c1-q0": 1, "c1-q1": 1, "c2-q0": 0, "c2-q1": 1}
    lines = (json.dumps({"system": "bm25", "question_id": q, "score": s}) for q, s in own.items())
    Path("own.jsonl").write_text("\n".join(lines))
    paid(model_server)
    judges = rescore(verdicts=Path("own.jsonl")).panel.judges
    assert [(each.user_agreement, each.user_kappa) for each in judges] == [
        (0.75, 0),
        (0.25, 0),
        (0.75, 0.5),
    ]
    assert scores() == {("c1", 1), ("c2", 0)} and not paid(model_server)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"judge": None}, "Name that with --judge"), ({}, "each judge has one vote")],
)
def test_a_panel_without_a_first_judge_or_with_one_twice_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        work(**SPEC | {"panel": [SPEC["judge"]]} | fields)


def test_a_repeated_judge_keeps_the_last_and_says_so(offline):
    result = offline("plan", "--judge", "openai:a", "--judge", "openai:b", "--limit", 1, "--json")
    assert [model["model"] for model in result.ok().json["models"]] == ["openai:b"]
    assert "Add more with --panel" in result.err


def test_the_question_browser_finds_the_rows_on_which_they_split(page):
    write_report(work(panel=PANEL[1:], **SPEC).path)
    page.goto(Path("t/report.html").resolve().as_uri())
    page.get_by_text("6 of 6 questions").wait_for()
    page.select_option("#filter-blame", "split")
    assert "3 of 6 questions" in page.inner_text("#matches")


def test_import_and_rescore_take_a_panel(memtrial):
    Path("mine.jsonl").write_text(json.dumps({"question_id": "c1-q0", "hypothesis": "Lyon"}))
    first = ("--dataset", dataset(1, 2), "--category", "single_hop", "--judge", SPEC["judge"])
    memtrial("import", "mine.jsonl", "-s", "mine", *first, "--panel", PANEL[0], "-o", "t").ok()
    memtrial("rescore", "t", "--panel", PANEL[0], "--panel", PANEL[1], "-o", "new").ok()
    assert (scores(), scores("new")) == ({("c1", 0.5)}, {("c1", 1)})
