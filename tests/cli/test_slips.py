"""Slips of a user's that must not end in a wrong number or a traceback."""

import json
from pathlib import Path

import pytest

from tests.running import adapter, dataset, notebook, work

IDS = ("c1-q0", "c1-q1", "c1-trap")


def imported(memtrial, **fields):
    rows = [{"question_id": id, "hypothesis": "Lyon", "score": 1, **fields} for id in IDS]
    Path("answers.json").write_text(json.dumps(rows))
    options = ("--dataset", dataset(1), "--keep-scores", "-s", "theirs", "-o", "t", "--json")
    return memtrial("import", "answers.json", *options).ok().json


@pytest.mark.parametrize("empty", ["None", "nan", "N/A", False, None])
def test_an_error_column_that_says_no_error_keeps_the_score(memtrial, empty):
    assert imported(memtrial, error_type=empty)["leaderboard"][0]["mean"] == 1


def test_a_run_cannot_join_a_folder_of_kept_scores(memtrial):
    imported(memtrial)
    assert "kept from an import" in memtrial("run", "-s", "bm25", "-o", "t").ok(2).err


@pytest.mark.parametrize(
    "command",
    [("run", "--dataset", "~$turns.xlsx"), ("run", "-s", "~data/a.py:A"), ("report", "~data")],
)
def test_a_tilde_that_names_no_user_is_a_missing_file(memtrial, command):
    assert "~" in memtrial(*command).ok(2).err


def test_the_report_says_why_a_system_failed_and_how_to_ask_again(memtrial):
    def add(self, session):
        raise TypeError("no such route")

    broken = adapter(type("Broken", (notebook(),), {"add": add}))
    warnings = " ".join(work(systems=[broken]).summary().warnings)
    assert "no such route" in warnings and "--retry-failed" in warnings


def test_sql_as_json_writes_null_for_what_json_cannot_hold(memtrial):
    work()
    assert memtrial("sql", "t", "SELECT 'nan'::DOUBLE AS x", "--json").ok().rows == [{"x": None}]
