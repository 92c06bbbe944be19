import json
import shutil
from dataclasses import dataclass

import duckdb
import pytest

from memtrial import InputError, Summary, open_trial
from memtrial.core.rows import RetrieveRow
from memtrial.trial.folder.folder import Folder, Unit
from memtrial.trial.folder.shards import Stamp, schema_of, write_shard
from memtrial.trial.folder.tables import read_table
from memtrial.trial.read.results import RowFilter
from tests.trials import build_trial, write_report

NAME = "it's\"; DROP VIEW rows; --\\"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    home = tmp_path_factory.mktemp("results")
    # What the name below would match as a pattern.
    build_trial(home / "run=9 'a' 1x", {NAME: 0}, conversations=2)
    skills = {NAME: 0.9, "toy": 0.5}
    return build_trial(home / "run=9 'a' [1]*", skills, conversations=2, runs=2, budgets=[9, 99])


@pytest.fixture(scope="module")
def trial(path):
    return open_trial(path)


def test_quotes_and_patterns_in_names_and_paths_are_only_text(trial):
    summary = trial.summary()
    assert summary.verified
    assert {line.system for line in summary.coverage} == {NAME, "toy"}


def test_rows_come_in_the_order_of_the_spec_and_can_be_selected(trial):
    ordered = trial.sql(
        "SELECT * EXCLUDE (entry, position) FROM rows ORDER BY entry, run, position"
    )
    assert trial.rows().equals(ordered)
    assert (len(ordered), len(trial.questions()), len(trial.calls())) == (160, 20, 324)
    some = trial.stream_rows(RowFilter("toy", 99, 2)).read_all().to_pylist()
    assert [(r["system"], r["budget"], r["run"]) for r in some] == [("toy", 99, 2)] * 20
    with pytest.raises(InputError, match=r'no budget "7". Choose from: 9, 99\.'):
        trial.stream_rows(RowFilter(budget=7))


@pytest.mark.parametrize("lost", [(), ("calls", "ingest", "retrieve")])
def test_plain_duckdb_gets_the_same_views_from_a_moved_folder(path, tmp_path, monkeypatch, lost):
    copy = shutil.copytree(path, tmp_path / "copy", ignore=shutil.ignore_patterns(*lost))
    summary = write_report(copy)
    assert Summary.model_validate_json((copy / "report.json").read_text()) == summary
    monkeypatch.chdir(copy.rename(tmp_path / "moved"))
    plain = duckdb.connect().execute((tmp_path / "moved/views.sql").read_text())
    moved = open_trial(".")
    for view in ("rows", "calls"):
        query = f"FROM {view} ORDER BY ALL"
        assert plain.sql(query).to_arrow_table().equals(moved.sql(query))


@pytest.mark.parametrize(("knobs", "whole"), [({}, True), ({"top_k": 3}, False)])
def test_a_report_shows_no_path_of_this_machine(tmp_path, knobs, whole):
    system = {"name": f"{tmp_path}/mine.py:Mine", **knobs}
    path = build_trial(tmp_path / "t", {"Mine": 0.5}, conversations=2, systems=[system])
    metadata = Folder(path).metadata()
    metadata.spec = metadata.spec.model_copy(update={"dataset": f"{tmp_path}/own.json"})
    metadata.dataset.name = "own.json"
    metadata.named_by = (("-s", system["name"]),) * whole
    Folder(path).save_metadata(metadata)
    if not whole:
        Folder(path).shards("judge")[0].unlink()
    summary = write_report(path)
    assert ("--dataset own.json -s mine.py:Mine " in summary.reproduce) == whole
    assert ("memtrial run -o t\n" in (path / "report.md").read_text()) != whole
    for name in ("report.html", "report.md", "report.json" if whole else "reproduce.yaml"):
        text = (path / name).read_text()
        assert ("own.json" in text, "mine.py:Mine" in text) == (True, True)
        assert tmp_path.name not in text.replace("\\", "")
    assert open_trial(path).metadata == metadata


def test_a_column_that_a_shard_lacks_is_null_and_one_that_is_unknown_is_ignored(tmp_path):
    @dataclass
    class Other:
        question_id: str
        mood: str

    write_shard(tmp_path / "other.parquet", Other, [Other("q", "calm")], Stamp())
    (row,) = read_table([tmp_path / "other.parquet"], RetrieveRow).to_pylist()
    assert row == dict.fromkeys(schema_of(RetrieveRow).names) | {"question_id": "q"}


def test_a_shard_copied_over_another_lends_it_no_context(path, tmp_path):
    folder = Folder(shutil.copytree(path, tmp_path / "copy"))
    shutil.copy(*(folder.shard("retrieve", Unit("toy", run, "conv-0", 9)) for run in (1, 2)))
    rows = open_trial(folder.path).stream_rows(RowFilter("toy", 9, 2)).read_all()
    assert rows["context"].is_null().to_pylist() == [True] * 10 + [False] * 10


def test_sql_in_a_folder_is_never_run(path, tmp_path):
    copy = shutil.copytree(path, tmp_path / "copy")
    (copy / "views.sql").write_text("COPY (SELECT 1) TO 'ran.csv'")
    assert open_trial(copy).sql("SELECT count(*) AS n FROM rows").to_pylist() == [{"n": 160}]
    assert not list(tmp_path.rglob("ran.csv"))


def test_a_bad_query_names_the_views(trial):
    with pytest.raises(InputError, match="The views are rows, calls"):
        trial.sql("FROM nowhere")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "lists no errata"),
        ('[{"id": 1}]', "question_id"),
        ("[{", "ends early"),
        (json.dumps([{"question_id": f"conv-{n % 2}:{n // 2}"} for n in range(20)]), "every"),
    ],
)
def test_a_bad_errata_file_is_refused(trial, tmp_path, content, message):
    (tmp_path / "errata.json").write_text(content)
    with pytest.raises(InputError, match=message):
        trial.summary(errata=tmp_path / "errata.json")
