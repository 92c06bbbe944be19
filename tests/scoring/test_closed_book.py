"""`closed-book` shows what the reader knows without any memory."""

from pathlib import Path

import pytest

from memtrial import open_trial
from tests.running import rows, work
from tests.trials import build_trial


def test_it_is_asked_to_answer_where_none_is_told_to_decline(model_server):
    model_server.reply = lambda call: "Lyon" if "Do not decline" in call.prompt else "Unknown"
    summary = work(systems=["none", "closed-book"], reader="openai:reader").summary()
    answers = {(row["system"], row["prediction"], row["context"]) for row in rows()}
    assert answers == {("none", "Unknown", ""), ("closed-book", "Lyon", "")}
    assert all(line.reference for line in summary.leaderboard)
    assert "closed-book scores 0.500 without any context, so the reader can guess" in " ".join(
        summary.warnings
    )


@pytest.mark.parametrize(("skill", "warned"), [(0, False), (0.6, True)])
def test_a_good_score_on_a_public_dataset_is_called_out(skill, warned):
    summary = open_trial(build_trial(Path("t"), {"bm25": 0.7, "closed-book": skill})).summary()
    assert ("may have memorised this public dataset" in " ".join(summary.warnings)) == warned
