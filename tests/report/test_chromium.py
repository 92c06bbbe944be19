from datetime import datetime

import pytest
from playwright.sync_api import expect

from memtrial import open_trial
from memtrial.report import wording as w
from memtrial.report.history import Night, render_history
from tests.report.pages import MARKUP, hostile_trial
from tests.trials import build_trial, write_report

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    path = build_trial(tmp_path_factory.mktemp("t"), runs=2, budgets=[512, 2048])
    write_report(path)
    return open_trial(path)


def visit(page, path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((path / "report.html").as_uri())
    expect(page.locator(".question").first).to_be_visible()
    return requests


def test_the_slider_shows_where_ingest_pays_back(page, trial):
    visit(page, trial.path)
    summary = trial.summary()
    toy = next(cost for cost in summary.cost if cost.key == ("toy", 2048))
    even = next(e for e in summary.break_even if e.key == toy.key and e.baseline == "bm25")
    names = page.locator("#payback-rows th")
    finding = page.locator("#payback-findings li:visible", has_text="against bm25")
    expect(page.locator("#payback-rows tr", has_text="toy")).to_contain_text(
        w.money(toy.dollars_per_correct)
    )

    def paid_back():
        order = names.all_inner_texts()
        cheaper = order.index("toy") < order.index("bm25")
        assert cheaper == ("paid back" in finding.inner_text())
        return cheaper

    page.get_by_role("slider").press("Home")
    assert not paid_back()
    page.get_by_role("slider").press("End")
    expect(page.get_by_label("Exactly")).to_have_value("100000")
    assert paid_back()
    for unit, first in (("dollars", even.by_dollars_per_correct), ("tokens", even.by_tokens)):
        page.get_by_label("Cost in").select_option(unit)
        for questions in (first - 1, first):
            page.get_by_label("Exactly").fill(str(questions))
            assert paid_back() == (questions == first)


def test_the_filters_find_the_questions_that_sql_finds(page, trial):
    requests = visit(page, trial.path)

    def check(*conditions):
        queries = (f"SELECT DISTINCT question_id FROM rows WHERE {each}" for each in conditions)
        wanted = trial.sql(" INTERSECT ".join(queries))["question_id"].to_pylist()
        assert wanted
        expect(page.locator("#matches")).to_contain_text(f"{len(wanted)} of 60 questions")
        found = []
        while True:
            found += page.locator(".question summary small").all_inner_texts()
            if page.locator("#next").is_disabled():
                break
            page.click("#next")
        assert sorted(text.split()[0] for text in found) == sorted(wanted)

    check("true")
    page.select_option("#filter-category", label="multi-hop")
    check("category = 'multi_hop'")
    page.get_by_role("button", name="Clear").click()
    page.select_option("#filter-system", label="window")
    page.select_option("#filter-budget", label="512")
    page.select_option("#filter-run", label="2")
    page.select_option("#filter-blame", label="not retrieved")
    check("system = 'window' AND budget = 512 AND run = 2 AND blame = 'not_retrieved'")
    page.get_by_role("button", name="Clear").click()
    page.fill("#filter-text", "DAY 10")
    check("question LIKE '%day 10%'")
    page.fill("#filter-text", "")
    page.select_option("#filter-right", label="toy at 2048")
    page.select_option("#filter-wrong", label="bm25 at 512")
    check(
        "system = 'toy' AND budget = 2048 AND run = 1 AND score = 1",
        "system = 'bm25' AND budget = 512 AND run = 1 AND score = 0",
    )

    page.locator(".question summary").first.press("Enter")
    expect(page.locator(".card h3")).to_contain_text(
        ["Answer key", "toy at 2048 right", "bm25 at 512 wrong"]
    )
    id = page.locator(".question summary small").first.inner_text().split()[0]
    where = f"system = 'bm25' AND budget = 512 AND run = 1 AND question_id = '{id}'"
    [row] = trial.sql(f"FROM rows WHERE {where}").to_pylist()
    card = page.locator(".card").last
    assert card.locator(".lines > *").all_inner_texts() == row["context"].split("\n")
    assert {row["prediction"], row["judge_reply"]} <= set(card.locator("dd").all_inner_texts())
    place = f"{id}, run 1"
    [frame] = [f for f in trial.frames() if (f.system, f.place) == ("bm25 at 512", place)]
    ranked = card.locator("dt:text('Where the evidence ranked') + dd")
    expect(ranked).to_have_text(frame.details["evidence"])
    assert requests == [(trial.path / "report.html").as_uri()]


def test_hostile_text_is_shown_as_text_and_fits_a_phone(page, tmp_path):
    write_report(hostile_trial(tmp_path))
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, tmp_path)
    page.locator(".question summary").first.click()
    for letter in "QRECIAJXS":
        expect(page.locator(".question").first).to_contain_text(letter + MARKUP)
    expect(page.locator("#payback-rows")).to_contain_text(f"S{MARKUP}")
    expect(page.locator("mark").first).to_have_text(f"E{MARKUP}")
    assert page.locator("img, #hostile").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_history_leads_to_a_report_and_both_follow_the_colour_scheme(page, trial):
    night = Night(trial.path.name, datetime(2026, 3, 1), "verified", trial.summary())
    history = trial.path.with_name("history.html")
    history.write_text(render_history([night]), encoding="utf-8")
    page.emulate_media(color_scheme="dark")
    page.goto(history.as_uri())
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 27)")
    page.get_by_role("link", name=night.name).click()
    expect(page.locator("h1")).to_have_text(night.summary.verdict)
    page.emulate_media(color_scheme="light")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
