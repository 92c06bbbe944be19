"""Replaying a trial with other models needs no memory system, and leaves the original alone."""

from pathlib import Path

import pytest

from memtrial import InputError, open_trial
from memtrial.tasks.steps import run_inline
from memtrial.trial.commands.rescore import prepare_rescore
from tests.running import (
    MODELS,
    PRICES,
    adapter,
    files,
    notebook,
    paid,
    resume,
    rows,
    work,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def original(model_server):
    name = adapter(notebook())
    work(systems=[name], prices=PRICES, **MODELS)
    Path(name.rpartition(":")[0]).unlink()
    Path("data.json").unlink()
    paid(model_server)
    before = files("t")
    yield
    assert files("t") == before


def rescore(output="new", **options):
    with prepare_rescore(Path("t"), options, output and Path(output)) as attempt:
        run_inline(attempt)
    return open_trial(output)


def column(name, folder):
    return [row[name] for row in rows(folder)]


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({"judge": "openai:judge-2"}, {"judge-2": 6}),
        ({"protocol": "mixed"}, {"judge": 2}),
        ({"protocol": "locomo"}, {}),
        ({"reader": "openai:reader-2"}, {"reader-2": 6, "judge": 6}),
    ],
)
def test_a_replay_pays_once_for_what_changed(original, model_server, options, calls):
    model_server.reply = lambda call: "REFUSAL" if "REFUSAL" in call.prompt else "CORRECT"
    with pytest.raises(InputError, match="Add -o NEW"):
        rescore(None, **options)
    trial = rescore(**options)
    assert trial.summary().verified and paid(model_server) == calls
    assert trial.metadata.replay_of == open_trial("t").metadata.id
    assert column("context", "new") == column("context", "t")
    answers = ["CORRECT"] * 6 if "reader" in options else column("prediction", "t")
    assert column("prediction", "new") == answers
    assert column("score", "new") != column("score", "t")
    assert rescore(**options).metadata.protocol == resume("new").metadata.protocol
    assert not paid(model_server)


def test_a_replay_shows_what_the_original_paid_but_its_cap_does_not_count_that(original):
    [before] = open_trial("t").summary().cost
    summary = rescore(judge="openai:judge", max_cost=before.judge.dollars * 1.01).summary()
    assert summary.verified and summary.cost[0].reader.dollars
    for part in ("ingest", "retrieve", "reader"):
        assert getattr(summary.cost[0], part) == getattr(before, part)


def test_a_replay_gets_no_more_runs_or_budgets_nor_other_settings_for_its_answers(original):
    rescore(protocol="locomo")
    for more in ({"runs": 2}, {"budgets": [64]}):
        with pytest.raises(InputError, match="replayed for Notebook"):
            resume("new", **more)
    with pytest.raises(InputError, match=r"reader: .*0\.7"):
        resume("new", reader={"model": MODELS["reader"], "temperature": 0.7})
    assert open_trial("new").summary().verified


def test_a_replay_goes_only_into_its_own_folder(original):
    rescore(judge="openai:judge-2")
    for options in ({"judge": "openai:judge-3"}, {"reader": "openai:reader"}):
        with pytest.raises(InputError, match="new folder"):
            rescore(**options)


def test_an_unfinished_trial_is_not_replayed():
    work()
    next(Path("t/answer").iterdir()).unlink()
    with pytest.raises(InputError, match="lacks the answers of bm25"):
        rescore(protocol="locomo")
    assert not Path("new").exists()


def test_a_resumed_replay_still_records_how_its_answers_were_made(model_server):
    work(reader="openai:gpt-4o-mini", categories=["single_hop"])
    first = rescore(protocol="mem0-2026").metadata
    again = resume("new").metadata
    assert (again.models, again.protocol) == (first.models, first.protocol)
    assert again.models["reader"] == open_trial("t").metadata.models["reader"]


def test_a_copy_follows_rows_that_were_retried_in_its_source(model_server):
    system = type("Mine", (notebook(),), {"search": lambda *_: 1 / 0})
    spec = {"systems": [adapter(system)], **MODELS}
    work(**spec)
    rescore(judge="openai:other-judge")
    del system.search
    work(retry_failed=True, **spec)
    assert rescore(judge="openai:other-judge").summary().verified
    assert column("prediction", "new") == column("prediction", "t")
    assert not any(column("error_type", "new"))
