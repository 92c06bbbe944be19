import json
from dataclasses import replace
from statistics import mean, pstdev

import numpy as np
import pytest

from memtrial import Spec, open_trial
from memtrial.core.rows import IngestRow
from memtrial.scoring.estimates import estimate
from memtrial.scoring.summarising import spec_fields
from memtrial.trial.folder.folder import Folder
from memtrial.trial.folder.shards import Stamp, read_shard, write_shard
from tests.trials import JUDGE, build_trial, make_questions

OFFLINE = {"reader": None, "judge": None}


def edit_ingests(path, **fields):
    for shard in Folder(path).shards("ingest"):
        rows = [replace(row, **fields) for row in read_shard(shard, IngestRow)]
        write_shard(shard, IngestRow, rows, Stamp())


def test_scores_equal_those_worked_out_from_the_rows(tmp_path):
    questions = [q for q in make_questions() if q.position % 7]
    trial = open_trial(build_trial(tmp_path, {"bm25": 0.7}, runs=3, questions=questions))
    rows = [row for row in trial.rows().to_pylist() if row["category"] != "adversarial"]
    clusters = np.array([int(row["conversation_id"][-1]) for row in rows if row["run"] == 1])
    summary = trial.summary()
    for metric in ("score", "f1", "exact", "bleu1", "evidence_recall"):
        runs = [[row[metric] for row in rows if row["run"] == run] for run in (1, 2, 3)]
        by_run = [mean(run) for run in runs]
        found = summary.score(("bm25", 2048), metric, "non_adversarial")
        assert (found.n, found.runs, found.by_run) == (len(clusters), 3, pytest.approx(by_run))
        assert (found.mean, found.stddev) == pytest.approx((mean(by_run), pstdev(by_run)))
        interval = estimate(np.mean(runs, axis=0), clusters).interval()
        assert (found.ci_low, found.ci_high) == pytest.approx(interval)


@pytest.mark.parametrize("scores", [(0.0, 1.0), (0.3, 0.3)])
def test_conversations_that_agree_by_chance_give_no_certainty(tmp_path, scores):
    def edit(case):
        case.judge.score = scores[case.question.position % 2]

    summary = open_trial(build_trial(tmp_path, {"bm25": 1}, edit=edit)).summary()
    found = summary.score(("bm25", 2048), "score", "overall")
    expected = estimate(np.tile(scores, 30), np.arange(60) // 10).interval()
    assert (found.ci_low, found.ci_high) == pytest.approx(expected, abs=1e-10)
    assert found.ci_low < found.ci_high


def test_systems_that_cannot_be_told_apart_share_a_rank_and_references_have_none(tmp_path):
    skills = {"oracle": 1, "weak": 0.1, "a": 0.8, "b": 0.8, "none": 0}

    def edit(case):
        # Each of the two misses a fifth of the questions, but not the same ones.
        if missed := {"a": range(8), "b": range(8, 16)}.get(case.unit.system):
            case.judge.score = float(case.question.position % 41 not in missed)

    summary = open_trial(build_trial(tmp_path, skills, questions=40, edit=edit)).summary()
    ranks = {standing.system: standing.rank for standing in summary.leaderboard}
    assert ranks == {"a": 1, "b": 1, "weak": 3, "oracle": None, "none": None}
    assert [each.system for each in summary.leaderboard][2:] == ["weak", "oracle", "none"]
    assert "share the lead" in summary.verdict
    assert "oracle" not in summary.verdict
    assert "a second run" in summary.detectable[0].advice


def test_ranks_count_within_each_budget(tmp_path):
    build_trial(tmp_path, {"weak": 0.1, "good": 0.9}, questions=30, budgets=["vendor", 2048, 512])
    summary = open_trial(tmp_path).summary()
    assert [(s.budget, s.system, s.rank) for s in summary.leaderboard] == [
        (budget, *place) for budget in (512, 2048, None) for place in (("good", 1), ("weak", 2))
    ]
    assert summary.verdict.startswith("At 2,048 tokens, good leads")
    assert "vendor budgets: not an equal-cost comparison" in summary.labels


@pytest.mark.parametrize("steady", [True, False])
def test_more_runs_are_advised_only_when_runs_differ(tmp_path, steady):
    def edit(case):
        lucky = case.unit.system == "a" and case.question.position % 13 < 4
        case.judge.score = float(lucky) if steady else case.judge.score

    build_trial(tmp_path, {"a": 0.5, "b": 0.5}, runs=3, edit=edit)
    (found,) = open_trial(tmp_path).summary().detectable
    assert ("only more conversations" in found.advice) == steady
    assert (found.with_endless_runs == found.difference) == steady


def test_one_conversation_has_a_winner_for_itself_only(tmp_path):
    summary = open_trial(build_trial(tmp_path, {"a": 1, "b": 0}, conversations=1)).summary()
    assert {(s.rank, s.ci_low) for s in summary.leaderboard} == {(1, None), (2, None)}
    assert "no interval across conversations exists" in summary.warnings[0]
    assert "for these conversations only" in summary.verdict


def test_a_system_that_rewrites_has_an_estimate_that_is_not_ranked_against_recall(tmp_path):
    build_trial(tmp_path, {"bm25": 0.5, "toy": 0.9}, **OFFLINE)
    edit_ingests(tmp_path, verbatim=None)
    summary = open_trial(tmp_path).summary()
    assert summary.headline.metric == "evidence_recall"
    assert summary.score(("toy", 2048), "evidence_recall", "overall").mean is None
    assert summary.score(("toy", 2048), "evidence_recall_estimate", "overall").mean > 0.7
    board = [(s.system, s.rank, s.estimate) for s in summary.leaderboard]
    assert board == [("bm25", 1, False), ("toy", None, True)]
    assert summary.agreement.rows == 60


def test_a_failure_has_no_recall_and_a_question_without_evidence_is_left_out(tmp_path):
    questions = make_questions()
    questions[0].evidence_ids = []

    def edit(case):
        if case.question.position < 2:
            case.fail("ingest_failed")

    build_trial(tmp_path, {"bm25": 1}, questions=questions, edit=edit)
    found = open_trial(tmp_path).summary().score(("bm25", 2048), "evidence_recall", "overall")
    assert (found.n, found.mean) == (59, pytest.approx(58 / 59))


def test_without_any_evidence_the_extractive_reader_ranks_nothing(tmp_path):
    questions = [replace(q, evidence_ids=[], category="overall") for q in make_questions()]
    summary = open_trial(build_trial(tmp_path, {"a": 1}, questions=questions, **OFFLINE)).summary()
    assert (summary.headline.metric, summary.leaderboard[0].rank) == ("score", None)
    assert summary.verified and "no evidence" in summary.verdict and "--reader" in summary.verdict
    assert summary.score(("a", 2048), "score", "overall").n == 60


def test_each_wrong_answer_is_blamed_on_the_first_step_that_lost_it(tmp_path):
    # Evidence stored, returned and delivered.
    steps = {
        0: ("not_stored", 0.5, 0.5, 0.5),
        1: ("not_retrieved", 1.0, 0.0, 0.0),
        2: ("cut_by_budget", 1.0, 1.0, 0.5),
        3: ("reader_missed", None, 1.0, 1.0),
        4: ("not_declined", 1.0, 0.0, 0.0),
        5: ("unknown", None, None, None),
        6: ("system_failed", None, None, None),
        7: ("wrong_key", 1.0, 1.0, 1.0),
    }

    def edit(case):
        case.judge.score = float(case.question.position not in steps)
        if step := steps.get(case.question.position):
            row = case.retrieve
            row.evidence_stored, row.evidence_returned, row.evidence_delivered = step[1:]
        if case.question.position == 6:
            case.fail("retrieval_failed")

    trial = open_trial(build_trial(tmp_path, {"bm25": 1}, edit=edit))
    (tmp_path / "errata.json").write_text(json.dumps([{"question_id": "conv-0:7"}]))
    (blame,) = trial.summary(errata=tmp_path / "errata.json").blame
    assert (blame.wrong, blame.causes) == (8, {step[0]: 1 for step in steps.values()})
    causes = trial.sql("SELECT blame FROM rows ORDER BY position LIMIT 7")["blame"].to_pylist()
    assert causes == [step[0] for step in steps.values()][:7]


def test_what_could_mislead_is_warned_of(tmp_path):
    def edit(case):
        case.retrieve.memories_returned = case.retrieve.context_tokens = 0
        case.retrieve.retried = case.answer.prompt_cut = case.question.position < 3
        case.answer.reply_cut = case.question.position < 2

    folder = Folder(build_trial(tmp_path, {"zep": 0}, reader=JUDGE, limit=6, edit=edit))
    edit_ingests(tmp_path, warnings=["no keyword search"])
    metadata = folder.metadata()
    metadata.dataset.conversations, metadata.dataset.questions = 10, 100
    folder.save_metadata(metadata)
    summary = open_trial(tmp_path).summary()
    for phrase in (
        "same model",
        "returned nothing",
        "no keyword",
        "cut the",
        "2 rows the reader reached its token cap",
        "3 rows were retried",
    ):
        assert sum(phrase in warning for warning in summary.warnings) == 1
    assert summary.labels == ["directional: one run", "smoke: 60 of 100 questions"]
    assert summary.reproduce == (
        f"memtrial run --dataset demo -s zep --budget 2048 --runs 1 --limit 6 --reader {JUDGE} "
        f"--judge {JUDGE} -o NEW"
    )


@pytest.mark.parametrize(
    ("categories", "label"),
    [
        (["non_adversarial"], []),
        (["single_hop", "multi_hop", "temporal", "open_domain"], ["subset: 120 of 150 questions"]),
    ],
)
def test_a_large_part_of_a_dataset_is_no_smoke_test(tmp_path, categories, label):
    asked = [question for question in make_questions(3, 50) if not question.unanswerable]
    folder = Folder(build_trial(tmp_path, {"a": 0.5}, questions=asked, categories=categories))
    metadata = folder.metadata()
    metadata.dataset.questions = 150
    folder.save_metadata(metadata)
    assert open_trial(tmp_path).summary().labels == ["directional: one run", *label]


def test_a_spec_that_options_cannot_say_is_reproduced_from_a_file(tmp_path):
    system = {"name": "bm25", "label": "short", "top_k": 3}
    trial = open_trial(build_trial(tmp_path, {"short": 0.5}, systems=[system], conversations=2))
    summary = trial.summary()
    assert summary.reproduce == "memtrial run reproduce.yaml -o NEW"
    assert summary.systems[0].knobs == {"top_k": 3}
    assert Spec.model_validate(spec_fields(trial.metadata.spec)) == trial.metadata.spec
