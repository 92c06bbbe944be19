"""The choice is the cheapest system that is not shown to be worse than the best."""

import re
from pathlib import Path

import pytest

from memtrial import InputError, open_trial
from memtrial.core.rows import IngestRow
from memtrial.trial.folder.folder import Folder
from memtrial.trial.folder.shards import Stamp, read_shard, write_shard
from tests.running import work
from tests.trials import build_trial, write_report

# `toy` pays $0.01437 to ingest, and then reads a third of what `bm25` reads at $1 a million.
TOY_INGEST, TOY_QUESTION, BM25_QUESTION = 0.01437, 802e-6 + 40e-6, 2168e-6 + 40e-6
LOAD = ("--conversations", 1000, "--questions")


def alike(case):
    """`toy` and `bm25` differ on a few questions, and `window` is always wrong."""
    system, position = case.unit.system, case.question.position
    case.judge.score = float(system != "window" and position % (7 if system == "toy" else 6) > 0)


def trial(hosted=False, **fields):
    path = build_trial(Path("t"), {"window": 0.2, "bm25": 0.7, "toy": 0.8}, edit=alike, **fields)
    for shard in Folder(path).shards("ingest") if hosted else ():
        rows = read_shard(shard, IngestRow)
        for row in rows:
            row.metered = row.system != "toy"
        write_shard(shard, IngestRow, rows, Stamp())
    return open_trial(path)


def test_the_choice_flips_at_the_volume_that_it_names(offline):
    trial()
    few = offline("recommend", "t", *LOAD, 4, "--json").ok().json
    monthly = {each["system"]: each["monthly_dollars"] for each in few["candidates"]}
    assert monthly["toy"] == pytest.approx(1000 * (TOY_INGEST + 4 * TOY_QUESTION))
    assert monthly["bm25"] == pytest.approx(1000 * 4 * BM25_QUESTION)
    assert (few["choice"], few["budget"]) == ("bm25", 2048)
    assert "toy at 2048 would be cheaper from 11 questions a conversation" in few["reason"]
    assert len(re.findall(r"\.(?: |$)", few["reason"])) == 2
    for questions, choice in ((10, "bm25"), (11, "toy")):
        assert open_trial("t").recommend(1000, questions).choice == choice
    assert "cheaper up to 10 questions" in open_trial("t").recommend(1000, 50).reason


def test_a_system_that_is_worse_or_too_slow_is_not_taken_however_cheap():
    advice = trial().recommend(1000, 50, max_latency=0.05)
    why = {each.system: each.excluded for each in advice.candidates}
    assert advice.choice == "bm25" and "latency is over" in why["toy"] and "worse" in why["window"]


def test_an_unknown_cost_is_never_the_cheapest_until_the_fees_are_stated():
    advice = trial(hosted=True).recommend(1000, 50)
    assert advice.choice == "bm25" and "never the cheapest: toy" in advice.notes[0]
    advice = trial(hosted=True, fees={"toy": {"per_month": 50}}).recommend(1000, 50)
    (toy,) = (each for each in advice.candidates if each.system == advice.choice == "toy")
    assert toy.monthly_dollars == pytest.approx(50 + 50_000 * TOY_QUESTION)


@pytest.mark.parametrize(
    ("fields", "limits", "remedy"),
    [
        ({}, ("--max-monthly", 1), "--max-monthly 9 would admit"),
        ({"reader": "openai:unpriced"}, (), "or a model's price, in the spec"),
    ],
)
def test_a_trial_that_cannot_decide_says_what_would(offline, fields, limits, remedy):
    trial(**fields)
    advice = offline("recommend", "t", *LOAD, 4, *limits, "--json").ok(1).json
    assert advice["choice"] is None and remedy in advice["reason"]


def test_an_unverified_trial_recommends_nothing():
    build_trial(
        Path("t"), {"bm25": 1}, edit=lambda case: case.question.position or case.fail_judge()
    )
    advice = open_trial("t").recommend(10, 1)
    assert advice.choice is None and "memtrial rescore" in advice.reason


def test_a_missing_or_senseless_workload_is_refused(offline):
    build_trial(Path("t"), {"bm25": 1}, conversations=1)
    for options in ((), ("--conversations", 0, "--questions", 1), (*LOAD, "nan")):
        offline("recommend", "t", *options).ok(2)


def test_a_workload_in_the_spec_gives_a_section_of_the_report(offline):
    summary = write_report(trial(workload={"conversations": 9, "questions": 2}).path)
    assert summary.recommendation.choice == "bm25"
    for name in ("report.html", "report.md"):
        assert "Which to take" in Path("t", name).read_text()
    assert "Take toy at 2048" in offline("recommend", "t", "--questions", 99).ok().out


def test_fees_of_an_unknown_system_are_refused():
    with pytest.raises(InputError, match='no system is labelled "bm52"'):
        work(fees={"bm52": {"per_month": 1}})


@pytest.mark.slow
def test_the_recommendation_prints_on_one_page(offline, page):
    trial(budgets=[512, 2048])
    offline("recommend", "t", *LOAD, 4).ok()
    page.goto(Path("t/recommendation.html").resolve().as_uri())
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) == 1
