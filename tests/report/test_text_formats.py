import csv
import io
import re
from dataclasses import replace

import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from memtrial import open_trial
from memtrial.report import wording
from memtrial.report.benchmark_page import benchmark_page
from memtrial.report.benchmark_tables import Scores
from memtrial.report.markdown import artifacts, escape, render_markdown
from memtrial.report.row_export import write_csv
from memtrial.report.terminal import print_page
from tests.trials import build_trial

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
LONG = "a-vendor-with-a-very-long-name-and-version-2.10.1"
MARKED_UP = "[red]<b>x|*y*\x1b[2J"


def shown(summary):
    console = Console(file=io.StringIO(), width=80)
    print_page(benchmark_page(summary), console)
    return console.file.getvalue()


def test_the_terminal_report_fits_80_columns_and_cuts_no_name_or_number(tmp_path):
    skills = {"bm25-context": 0.7, LONG[:32]: 0.5, "toy": 0.8, "full": 1}
    summary = open_trial(build_trial(tmp_path, skills, conversations=3, runs=2)).summary()
    text = shown(summary)
    assert max(map(len, text.splitlines())) <= 80
    for standing in summary.leaderboard:
        figures = f"{standing.mean:.3f} +{wording.interval(standing.ci_low, standing.ci_high)}"
        assert re.search(f"{re.escape(standing.system)} .* {figures}", text)
    assert "18,000" in text


def test_names_stay_text_in_the_terminal_markdown_and_artifacts(tmp_path):
    build_trial(tmp_path, {MARKED_UP: 0.9, LONG: 0.1}, conversations=2, reader=None, judge=None)
    summary = open_trial(tmp_path).summary()
    text = shown(summary)
    assert "[red]<b>x|*y*\\x1b[2J" in text
    assert LONG in text
    assert "\x1b" not in text
    page = MARKDOWN.render(render_markdown(benchmark_page(summary)))
    assert "<td>[red]&lt;b&gt;x|*y*\\x1b[2J</td>" in page
    assert "<b>" not in page
    tables = artifacts(benchmark_page(summary))
    assert tables["leaderboard"][0]["system"] == escape(MARKED_UP)
    assert tables["coverage"][0]["scored"] == "20"
    assert Scores(summary).text(summary.leaderboard[0], "score", "adversarial") == "n/a"


def test_a_field_that_a_remedy_names_is_code_in_the_artifact(tmp_path):
    summary = open_trial(build_trial(tmp_path, {"a": 1}, conversations=1, questions=1)).summary()
    page = replace(benchmark_page(summary), setting="Run it with `retry_failed` on, not `<b>`.")
    shown = MARKDOWN.render(artifacts(page)["report"])
    assert "with <code>retry_failed</code> on, not `&lt;b&gt;`." in shown


@given(st.text("ab1 .)_*~`#+-=<>&;![](:/|\\$\n"))
@example("1. a")
@example("1.")
@example("---")
@example("~~a~~1")
@example("__a__ snake_case")
def test_escaped_text_renders_as_itself(text):
    plain = wording.printable(text).strip()
    for entity in ("&amp;", "&lt;", "&gt;"):
        plain = plain.replace({"a": "&", "l": "<", "g": ">"}[entity[1]], entity)
    assert MARKDOWN.render(escape(text)) == (f"<p>{plain}</p>\n" if plain else "")


def test_a_csv_cell_is_never_a_formula():
    texts = ["=1+1", "+1", "-1", "@A1", "\t=1", "a=b", 'line\n"two"', "日本語"]
    table = pa.table({"text": texts, "number": [-1] * 8, "list": [["=x", "y"]] * 8})
    file = io.BytesIO()
    write_csv(table.to_reader(), file)
    rows = list(csv.DictReader(io.StringIO(file.getvalue().decode(), newline="")))
    assert [row["text"] for row in rows] == [f"'{text}" for text in texts[:5]] + texts[5:]
    assert (rows[0]["number"], rows[0]["list"]) == ("-1", "'=x\ny")


@pytest.mark.parametrize(
    ("dollars", "text"),
    [
        (None, "unknown"),
        (0, "$0"),
        (0.0000453, "$0.0000453"),
        (0.5, "$0.500"),
        (1234.5, "$1,234.50"),
    ],
)
def test_no_cost_reads_as_zero(dollars, text):
    assert wording.money(dollars) == text


def test_a_figure_is_kept_to_the_right_of_an_arabic_label_and_a_sentence_is_left_alone():
    assert (
        wording.in_reading_order("ذاكرة: 0.5, שני   2048") == "ذاكرة\u200e: 0.5, שני\u200e   2048"
    )
    assert wording.in_reading_order("بعد 5 أيام") == "بعد 5 أيام"
