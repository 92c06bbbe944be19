"""A score is accounted for as its grader says, in the replay and the exports too."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from memtrial import open_trial
from memtrial.core.records import Question
from memtrial.core.spec import Spec
from memtrial.data.datasets.benchmark import load_benchmark
from memtrial.report.searches import reasons_for
from memtrial.scoring.graders import GRADERS, Answer
from memtrial.scoring.protocols.protocol import load_protocol
from tests.report.pages import graded_trial
from tests.trials import build_trial, make_questions

ASKED = Question("q", "Where and when?", "Lyon", "any")


def reasons(name, answer, reply="", votes=None, **question):
    grader = GRADERS[name](name, load_protocol(Spec(), load_benchmark("locomo")))
    found = reasons_for(grader, replace(ASKED, **question), Answer(answer), reply, votes or {})
    return [(each.subject, each.outcome, each.why) for each in found]


def test_the_export_and_the_replay_give_the_same_account(offline):
    frames = open_trial(graded_trial(Path("t"))).frames()
    exported = [row["score_reasons"].split("\n") for row in offline("export", "t").ok().rows]
    assert exported[0] == [
        "0, for the choice that was made",
        *("[chosen] (a) Tea", "[right] (b) Coffee", "(c) Milk"),
    ]
    assert exported[1][1:] == ["[1] Names Lyon — It says so.", "[0.5] Gives the year — Only May."]
    assert exported[2][2:5] == [
        '[place 2] Sowed — Matched to "I sowed"',
        '[place 1] Picked — Matched to "I picked"',
        "[missing] Sold",
    ]
    for frame, (rule, *lines) in zip(frames, exported, strict=True):
        assert rule in frame.verdict and frame.details["reasons"] == "\n".join(lines)
    assert [hit.mark for hit in frames[4].hits()] == ["call", "evidence", "", "call"]


def test_each_judge_of_a_panel_has_its_own_checks():
    def said(judge, *answers):
        replies = (json.dumps({"answer": each, "explanation": f"{judge} saw"}) for each in answers)
        return "{}: presence 1: {}\nforgetting 1: {}".format(judge, *replies)

    reply, votes = f"{said('x', 'yes', 'no')}\n{said('y', 'yes', 'yes')}", {"x": 1, "y": 0.5}
    checks = {"rubric": ("Porto?",), "forgetting_checks": ("Lyon?",)}
    assert reasons("fama", "Porto", reply, votes, **checks)[3:] == [
        ("Judge y", "0.5", ""),
        ("Presence, to be yes: Porto?", "passed", "y saw"),
        ("Forgetting, to be no: Lyon?", "failed", "y saw"),
    ]


@pytest.mark.parametrize(
    ("name", "answer", "question", "said"),
    [
        ("choice", "I can't say.", {"choices": ("Lyon", "Graz")}, "makes no single choice"),
        (
            "typed",
            "Lyon or Graz",
            {"graded_as": "name"},
            'gives: graz, lyon. It hedges or denies ("or")',
        ),
        ("typed", "On 2 May 2024", {"graded_as": "date"}, "a date, it gives: 2024-05-02."),
        ("typed", "It was 12", {"graded_as": "number"}, "a number, it gives: 12."),
        ("typed", "In Graz", {"unanswerable": True}, "does not decline, and names: graz"),
        ("f1", "No idea", {"unanswerable": True}, '"not mentioned" counts'),
    ],
)
def test_a_grader_without_a_judge_says_what_it_read(name, answer, question, said):
    assert said in " ".join(subject for subject, *_ in reasons(name, answer, **question))


def test_a_trial_without_a_judge_names_what_scored_it(tmp_path):
    questions = [replace(q, choices=[q.reference, "Graz"]) for q in make_questions(1, 2)]

    def edit(case):
        case.judge.metric = "choice"

    spec = {"judge": None, "protocol": "personamem"}
    build_trial(tmp_path, {"a": 1}, questions=questions, edit=edit, **spec)
    assert open_trial(tmp_path).summary().judge == "none (choice)"
