import json
import shutil

import duckdb
import pytest

from memtrial import InputError, Summary, open_trial
from memtrial.trial.results import Selection, write_report
from tests.trials import build_trial

NAME = "it's\"; DROP VIEW rows; --\\"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    home = tmp_path_factory.mktemp("results")
    # What the name below would match as a pattern.
    build_trial(home / "run=9 'a' 1x", {NAME: 0}, conversations=2)
    skills = {NAME: 0.9, "toy": 0.5}
    return build_trial(home / "run=9 'a' [1]*", skills, conversations=2, runs=2, budgets=[9, 99])


def test_quotes_and_patterns_in_names_and_paths_are_only_text(path):
    summary = open_trial(path).summary()
    assert summary.verified
    assert {line.system for line in summary.coverage} == {NAME, "toy"}


def test_rows_come_in_the_order_of_the_spec_and_can_be_selected(path):
    trial = open_trial(path)
    ordered = trial.sql(
        "SELECT * EXCLUDE (entry, position) FROM rows ORDER BY entry, run, position"
    )
    assert trial.rows().equals(ordered)
    assert (len(ordered), len(trial.questions()), len(trial.calls())) == (160, 20, 324)
    some = trial.stream_rows(Selection("toy", 99, 2)).read_all().to_pylist()
    assert [(r["system"], r["budget"], r["run"]) for r in some] == [("toy", 99, 2)] * 20
    with pytest.raises(InputError, match=r'no budget "7". Choose from: 9, 99\.'):
        trial.stream_rows(Selection(budget=7))


@pytest.mark.parametrize("lost", [(), ("calls", "ingest", "retrieve")])
def test_plain_duckdb_gets_the_same_views_from_a_moved_folder(path, tmp_path, monkeypatch, lost):
    copy = shutil.copytree(path, tmp_path / "copy", ignore=shutil.ignore_patterns(*lost))
    summary = write_report(copy)
    assert Summary.model_validate_json((copy / "report.json").read_text()) == summary
    monkeypatch.chdir(copy.rename(tmp_path / "moved"))
    plain = duckdb.connect().execute((tmp_path / "moved/views.sql").read_text())
    for view in ("rows", "calls"):
        query = f"FROM {view} ORDER BY ALL"
        assert plain.sql(query).to_arrow_table().equals(open_trial(".").sql(query))


def test_sql_in_a_folder_is_never_run(path, tmp_path):
    copy = shutil.copytree(path, tmp_path / "copy")
    (copy / "views.sql").write_text("COPY (SELECT 1) TO 'ran.csv'")
    assert open_trial(copy).sql("SELECT count(*) AS n FROM rows").to_pylist() == [{"n": 160}]
    assert not list(tmp_path.rglob("ran.csv"))


def test_a_bad_query_names_the_views(path):
    with pytest.raises(InputError, match="The views are rows, calls"):
        open_trial(path).sql("FROM nowhere")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "lists no errata"),
        ('[{"id": 1}]', "question_id"),
        ("[{", "ends early"),
        (json.dumps([{"question_id": f"conv-{n % 2}:{n // 2}"} for n in range(20)]), "every"),
    ],
)
def test_a_bad_errata_file_is_refused(path, tmp_path, content, message):
    (tmp_path / "errata.json").write_text(content)
    with pytest.raises(InputError, match=message):
        open_trial(path).summary(errata=tmp_path / "errata.json")
