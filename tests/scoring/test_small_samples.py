"""A verdict is as sure as its evidence: no surer, and no blinder."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from memtrial import InputError, compare_trials, open_trial
from memtrial.scoring.estimates import estimate, paired
from tests.trials import build_trial


def trial(right, path="t", conversations=1, questions=20, former=False):
    """`right` says on how many of each conversation's questions each system is right."""

    def edit(case):
        case.judge.score = float(case.question.position % questions < right[case.unit.system])

    skills = dict.fromkeys(right, 0.5)
    build_trial(Path(path), skills, conversations=conversations, questions=questions, edit=edit)
    if former:
        content = json.loads((file := Path(path, "trial.json")).read_text())
        del content["protocol"]["rules"]
        file.write_text(json.dumps(content))
    return open_trial(path)


@pytest.mark.parametrize("n", [4, 10, 300])
@pytest.mark.parametrize("score", [0, 1])
def test_equal_scores_get_the_exact_binomial_interval(n, score):
    found = estimate(np.full(n, float(score)), np.arange(n) % 2).interval()
    assert found == pytest.approx(tuple(binomtest(score * n, n).proportion_ci()), abs=1e-9)


@pytest.mark.parametrize(("truth", "n"), [(0.97, 12), (0.9, 12), (0.95, 30), (0.03, 30)])
def test_a_small_trial_near_an_end_holds_the_truth_19_times_in_20(truth, n):
    samples = (np.random.default_rng(0).random((500, n)) < truth).astype(float)
    ends = np.array([estimate(each, np.arange(n) % 6).interval() for each in samples])
    assert np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) > 0.94


@pytest.mark.parametrize(("n", "trials"), [(20, 400), (300, 1000)])
def test_over_questions_equal_systems_rarely_differ_and_the_interval_holds(n, trials):
    a, b = (np.random.default_rng(1).random((2, trials, n)) < 0.5).astype(float)
    found = [paired(gaps, np.zeros(n, int)) for gaps in b - a]
    assert np.mean([each.p < 0.05 for each in found]) < 0.065
    assert np.mean([low <= 0 <= high for low, high in (e.interval(-1) for e in found)]) > 0.925


def test_few_conversations_are_tested_over_questions_and_say_so():
    opened = trial({"window": 0, "bm25": 9, "toy": 18}, conversations=2)
    summary, advice = opened.summary(), opened.recommend(1000, 1)
    assert [line.rank for line in summary.leaderboard] == [1, 2, 3] and advice.choice == "toy"
    assert all(pair.over_questions and pair.ci_low < pair.ci_high for pair in summary.pairs)
    for text in (summary.verdict, advice.reason, compare_trials(["t"]).verdict):
        assert "for these conversations only" in text


def test_a_large_gap_on_too_few_questions_recommends_nothing():
    advice = trial({"bm25": 0, "toy": 4}, questions=4).recommend(1000, 1)
    assert advice.choice is None and "Could not tell" in advice.reason


def test_equal_systems_tie():
    opened = trial({"bm25": 12, "toy": 12})
    summary, reason = opened.summary(), opened.recommend(1000, 1).reason
    assert " tie on " in summary.verdict and summary.pairs[0].ci_low < 0 < summary.pairs[0].ci_high
    assert "ties with" in reason and "-0.000" not in reason


def test_an_older_folder_keeps_its_figures_and_is_not_paired_with_a_new_one():
    old = trial({"bm25": 0, "toy": 18}, "old", conversations=2, former=True).summary()
    assert (old.leaderboard[1].ci_low, old.leaderboard[1].ci_high) == (0, 0)
    assert not old.pairs[0].over_questions
    trial({"bm25": 0, "toy": 18}, "new", conversations=2)
    with pytest.raises(InputError, match="scoring rules"):
        compare_trials(["old", "new"])
