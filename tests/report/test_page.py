from dataclasses import replace

from memtrial import open_trial
from memtrial.report.html import render_html
from memtrial.report.markdown import render_markdown
from memtrial.report.page import Format, Page, Section, Table
from memtrial.report.terminal import log_text
from tests.report.pages import Parsed
from tests.trials import build_trial


def test_a_new_section_is_in_the_files_and_the_formats_that_it_names_unless_it_is_empty(tmp_path):
    summary = open_trial(build_trial(tmp_path, {"a": 1}, conversations=1, questions=1)).summary()
    table = Table("Sizes", ["system", "tokens"], [["<b>a", "512"]], keys=1)
    sections = [
        Section("Sizes", [table], "sizes", "Sizes"),
        Section("Empty", [replace(table, title="Empty", rows=[])], "empty", "Empty"),
        Section("Logged", [replace(table, title="Logged")], "logged", also_in=Format.LOG),
    ]
    page = Page("report", summary, "", sections)
    html = Parsed(render_html(page))
    assert (
        list(html.sections) == ["top", "sizes", "logged"] and "<b>a 512" in html.sections["sizes"]
    )
    assert [a["href"] for tag, a in html.tags if tag == "a"] == ["#main", "#sizes", "#logged"]
    assert render_markdown(page).partition("## ")[2].startswith("Sizes")
    assert render_markdown(page).endswith("| &lt;b&gt;a | 512 |\n")
    assert log_text(page, 80).split() == ["Logged", "system", "tokens", "<b>a", "512"]
