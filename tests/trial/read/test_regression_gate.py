"""No real fall passes `compare --fail-on-regression` or the nightly."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from memtrial import compare_trials
from memtrial.trial.commands.nights import Tonight
from memtrial.trial.folder.folder import Folder
from tests.running import adapter, conversation, dataset, notebook, work
from tests.trials import build_trial, write_report

pytestmark = pytest.mark.slow

NO_MODELS = {"reader": None, "judge": None}


def trial(name, skills=None, conversations=2, **fields):
    return build_trial(Path(name), skills or {"bm25": 0.7}, conversations=conversations, **fields)


def right_on(counts):
    """An edit: each conversation has this many of its first questions right."""

    def edit(case):
        conversation, question = map(int, case.question.question_id[5:].split(":"))
        case.judge.score = float(question < counts[conversation])

    return edit


def night(day, **fields):
    write_report(folder := trial(f"nights/{day}", **fields))
    return Tonight(folder, datetime(2026, 1, day, tzinfo=UTC), None, 0.02).close()


@pytest.mark.parametrize("counts", [[12], [20, 1, 2, 20, 1]])
def test_a_collapse_on_few_conversations_is_a_regression(offline, counts):
    size = {"conversations": len(counts), "questions": 20}
    trial("old", edit=right_on(counts), **size)
    trial("new", edit=right_on([0] * 5), **size)
    found = offline("compare", "old", "new", "--fail-on-regression", "--json").ok(1).json
    assert len(found["regressions"]) == 1
    assert "for these conversations only" in found["verdict"]


def test_a_night_that_collapsed_or_could_not_be_told_does_not_become_the_baseline():
    size = {"conversations": 1, "questions": 20}
    both = {"skills": {"bm25": 1, "window": 1}, **size}
    assert night(1, edit=right_on([12]), **both).status == "verified"
    assert night(2, edit=right_on([0]), **both).status == "regressed"
    short = night(3, edit=right_on([12]), **size)
    assert short.status == "outage" and "Could not tell" in short.message
    Path("nights/1/report.json").unlink()
    assert night(4, edit=right_on([0]), **both).baseline == "nights/1"


def test_a_night_with_nothing_comparable_before_it_says_what_changed():
    night(1, conversations=1)
    assert "differs in protocol" in night(2, conversations=1, protocol="permissive").message


def unmeasured(case):
    if case.question.position % 2:
        case.retrieve.evidence_delivered = case.retrieve.evidence_delivered_estimate = None


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ({"skills": {"bm25": 1, "window": 1}}, {}, "window at 2048 has no figure in new"),
        ({"budgets": [512, 2048]}, {}, "bm25 at 512 has no figure in new"),
        (NO_MODELS, {"skills": {"toy": 0}, **NO_MODELS}, "is an estimate"),
        (NO_MODELS, {"edit": unmeasured, **NO_MODELS}, "no figure for 8 questions"),
        ({"edit": lambda case: case.fail("timeout")}, {"edit": right_on([0, 0])}, "failed on"),
        ({"edit": right_on([2, 2])}, {"edit": right_on([0, 0])}, "too few questions"),
        (NO_MODELS, {"judge": None}, "is ranked by"),
    ],
)
def test_what_could_not_be_told_does_not_pass(offline, old, new, why):
    trial("old", **old), trial("new", **new)
    found = offline("compare", "old", "new", "--fail-on-regression", "--force", "--json").ok(1).json
    assert "Could not tell" in found["verdict"] and why in found["verdict"]
    assert not found["regressions"]


def test_a_tiny_trial_that_gained_a_system_and_lost_nothing_passes(offline):
    trial("old", questions=2), trial("new", {"bm25": 0.7, "window": 0.2}, questions=2)
    offline("compare", "old", "new", "--fail-on-regression").ok()


def test_trials_begun_in_different_formats_are_compared_with_a_warning():
    old, new = trial("old"), Folder(trial("new"))
    new.save_metadata(new.metadata().model_copy(update={"begun_in_format": 1}))
    found = compare_trials([old, new.path])
    assert found.pairs and not found.undecided
    assert any("in format 1" in warning for warning in found.warnings)


def test_the_extractive_readers_score_sets_no_system_above_another():
    records = [conversation(f"c{n}") for n in range(8)]
    for question in (each for record in records for each in record["questions"]):
        question.pop("evidence", None)
    Path("data.json").write_text(json.dumps(records))
    work(systems=["bm25", "none"])
    found = compare_trials(["t"])
    assert found.pairs[0].p_adjusted < 0.05 and not found.pairs[0].significant
    assert not found.regressions and "ranks nothing" in found.undecided[0]


def test_a_system_that_begins_to_leak_does_not_pass():
    class Shared(notebook()):
        def search(self, query):
            return [memory for held in self.stores.values() for memory in held]

        def drop(self):
            pass

    work("old", dataset=dataset(3), systems=[adapter(notebook())])
    work("new", systems=[adapter(Shared)])
    assert "another conversation's turns" in compare_trials(["old", "new"]).undecided[0]


def test_a_collapse_in_half_of_the_conversations_does_not_pass(offline):
    trial("old", conversations=6, edit=right_on([10] * 6))
    trial("new", conversations=6, edit=right_on([0, 0, 0, 10, 10, 10]))
    found = offline("compare", "old", "new", "--fail-on-regression", "--json").ok(1).json
    assert "only in some conversations" in found["verdict"]


def test_a_trial_that_lacks_some_of_the_baselines_questions_does_not_pass(offline):
    trial("old", conversations=6), trial("new", conversations=1)
    found = offline("compare", "old", "new", "--fail-on-regression", "--json").ok(1).json
    assert "new lacks 50 of" in found["verdict"]
    offline("compare", "new", "old", "--fail-on-regression").ok()
