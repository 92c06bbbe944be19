import io
from functools import cache

import pyarrow as pa
import pytest
from openpyxl import load_workbook

from memtrial import open_trial
from memtrial.report import row_export
from tests.trials import build_trial


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    skills = {"=1+1": 0.5, "toy": 0.8}
    return open_trial(build_trial(tmp_path_factory.mktemp("t"), skills, conversations=1))


@cache
def summary_of(trial):
    return trial.summary()


def workbook(trial, texts=None):
    rows = trial.stream_rows() if texts is None else pa.table({"text": texts}).to_reader(2)
    row_export.write_xlsx(summary_of(trial), rows, file := io.BytesIO())
    return load_workbook(file)


def records(sheet):
    header, *rows = sheet.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_the_workbook_has_the_summary_and_every_row_with_numbers_as_numbers(trial):
    book, summary = workbook(trial), trial.summary()
    assert dict(book["summary"].values)["verdict"] == summary.verdict
    board = [(row["system"], row["mean"]) for row in records(book["leaderboard"])]
    assert board == [(line.system, pytest.approx(line.mean)) for line in summary.leaderboard]
    assert [row["score"] for row in records(book["rows"])] == trial.rows()["score"].to_pylist()
    assert not [c for sheet in book for row in sheet for c in row if c.data_type == "f"]


def test_text_stays_text(trial):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "{=A1}", "http://localhost/", "007", "<r>a & <b</r>"]
    cells = workbook(trial, texts)["rows"]["A"][1:]
    assert [(c.value, c.data_type, c.hyperlink) for c in cells] == [(t, "s", None) for t in texts]


def test_a_cell_beyond_the_limit_is_cut_and_that_is_said(trial):
    book = workbook(trial, ["a" * 32_767, "a" * 32_768, "🙂" * 20_000])
    whole, *cut = (row["text"] for row in records(book["rows"]))
    assert whole == "a" * 32_767
    assert all(t.endswith("cut]") and len(t.encode("utf-16-le")) <= 2 * 32_767 for t in cut)
    assert dict(book["summary"].values)["cut"].startswith("2 cells cut")


@pytest.mark.parametrize(("count", "sheets"), [(0, 1), (6, 2), (7, 3)])
def test_rows_beyond_the_limit_continue_on_more_sheets(trial, monkeypatch, count, sheets):
    monkeypatch.setattr(row_export, "MOST_ROWS", 4)
    texts = [str(n) for n in range(count)]
    book = workbook(trial, texts)
    parts = [sheet for sheet in book if sheet.title.startswith("rows")]
    assert len(parts) == sheets
    assert [row["text"] for sheet in parts for row in records(sheet)] == texts
    assert ("rows" in dict(book["summary"].values)) == (sheets > 1)
