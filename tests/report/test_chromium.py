import io
import re
from collections import Counter
from datetime import datetime
from unicodedata import normalize

import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

from memtrial import open_trial
from memtrial.report import wording as w
from memtrial.report.history import Night, render_history
from tests.report.pages import JAPANESE, LONG, MARKUP, crowded_trial, graded_trial, hostile_trial
from tests.trials import JUDGE, build_trial, write_report

pytestmark = pytest.mark.slow
A4_POINTS = 595


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    path = build_trial(tmp_path_factory.mktemp("t"), runs=2, budgets=[512, 2048])
    write_report(path)
    return open_trial(path)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    write_report(path := crowded_trial(tmp_path_factory.mktemp("crowded")))
    return path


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
        cheaper = order.index("toy at 2048") < order.index("bm25 at 2048")
        assert cheaper == ("paid back" in finding.inner_text())
        return cheaper

    page.get_by_role("slider").press("Home")
    assert not paid_back()
    page.get_by_role("slider").press("End")
    expect(page.get_by_label("Questions, exactly")).to_have_value("100000")
    assert paid_back()
    for unit, first in (("dollars", even.by_dollars_per_correct), ("tokens", even.by_tokens)):
        page.get_by_label("Cost in").select_option(unit)
        for questions in (first - 1, first):
            page.get_by_label("Questions, exactly").fill(str(questions))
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
    page.fill("#filter-text", "10 ÀNA  where")
    check("question LIKE '%day 10%'")
    page.fill("#filter-text", 'lisbon "day 1"')
    check("question LIKE '%day 1%' AND reference = 'Lisbon'")
    page.fill("#filter-text", '"1 day"')
    expect(page.locator("#matches")).to_contain_text("0 of 60")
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


def test_a_printed_page_holds_every_column_and_every_folded_table(page, crowded):
    visit(page, crowded)
    cells = page.locator(
        "th, td:not(.drawn), summary:not(.question *), details pre"
    ).all_text_contents()
    printed = []

    def keep(text, place, line, font, size):
        """A PDF also holds text that lies beyond the edge of the paper."""
        if line[4] * place[0] + place[4] < A4_POINTS:
            printed.append(text)

    for sheet in PdfReader(io.BytesIO(page.pdf(format="A4"))).pages:
        sheet.extract_text(visitor_text=keep)
    text = normalize("NFKC", "".join("".join(printed).split()))
    wanted = Counter(word for word in " ".join(cells).split() if not set(word) & set(JAPANESE))
    assert {"Tokens", "completed", "category-number-13", '"dataset":', LONG} <= set(wanted)
    assert not [word for word, times in wanted.items() if text.count(word) < times]


def test_a_recommendation_among_many_long_names_prints_on_one_page(page, crowded):
    trial = open_trial(crowded)
    page.goto(trial.write_recommendation(trial.recommend()).as_uri())
    expect(page.locator("td.chosen")).to_have_count(1)
    expect(page.locator("main")).to_contain_text("These are 12 of 18.")
    assert len(PdfReader(io.BytesIO(page.pdf(format="Letter"))).pages) == 1


def test_on_a_phone_a_long_label_is_whole_and_leaves_room_for_figures(page, crowded):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, crowded)
    labels = page.locator("tbody :is(th, td):visible", has_text=LONG).evaluate_all(
        "all => all.map((cell) => [cell.offsetWidth, cell.scrollWidth - cell.clientWidth])"
    )
    assert len(labels) > 10
    assert all(width < 390 / 2 and not beyond for width, beyond in labels)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_payback_names_each_entry_once_with_its_budget(page, crowded):
    visit(page, crowded)
    for choice, name in (("512", "512"), ("vendor", "vendor budget")):
        page.select_option("#payback-budget", choice)
        names = page.locator("#payback-rows th").all_inner_texts()
        assert len(set(names)) == len(names) == 10
        assert all(each == "full" or each.endswith(f" at {name}") for each in names)
        findings = page.locator("#payback-findings li:visible").all_inner_texts()
        assert all(each.startswith(f"toy at {name} against ") for each in findings)
        assert any(f"against window at {name}:" in each for each in findings)


def test_after_back_the_controls_and_what_they_show_agree(page, trial):
    visit(page, trial.path)
    page.fill("#payback-questions", "5000")
    page.select_option("#payback-unit", "tokens")
    page.select_option("#payback-budget", "512")
    page.fill("#filter-text", "day 10")
    shown = page.locator("#payback-rows, #payback-findings, #matches")
    before = shown.all_inner_texts()
    page.goto(trial.path.joinpath("report.json").as_uri())
    page.go_back()
    expect(page.locator("#payback-questions")).to_have_value("5000")
    expect(shown).to_have_text(before, use_inner_text=True)


def test_next_leads_to_the_top_of_the_new_page(page, trial):
    page.set_viewport_size({"width": 390, "height": 600})
    visit(page, trial.path)
    for button in ("Next", "Next", "Next", "Previous"):
        page.get_by_role("button", name=button).press("Enter")
        first = page.locator(".question summary").first
        expect(first).to_be_in_viewport()
        page.keyboard.press("Tab")
        expect(first).to_be_focused()


def test_ranked_by_recall_the_browser_compares_evidence_and_not_answers(page, tmp_path):
    def edit(case):
        case.judge.score = float(case.unit.system == "none")

    models = {"reader": None, "judge": None}
    write_report(build_trial(tmp_path, {"none": 0, "bm25": 0.7}, edit=edit, **models))
    visit(page, tmp_path)
    page.get_by_label("A found the evidence").select_option(label="bm25 at 2048")
    page.get_by_label("B missed it").select_option(label="none")
    page.select_option("#filter-blame", label="not retrieved")
    found = len(open_trial(tmp_path).sql("FROM rows WHERE evidence_recall = 1"))
    expect(page.locator("#matches b")).to_have_text(f"{found} of 60 questions.")
    page.locator(".question summary").first.click()
    expect(page.locator(".card h3 small")).to_have_text(["evidence found", "evidence missed"])
    expect(page.locator("dt:text-is('Score') + dd")).to_have_text(
        [re.compile("^0, by F1"), re.compile("^1, by F1")]
    )


def test_a_card_accounts_for_the_score_of_each_grader(page, tmp_path):
    write_report(graded_trial(tmp_path))
    visit(page, tmp_path)
    for summary in page.locator(".question summary").all():
        summary.click()
    cards = page.locator(".card:not(.truth)")
    expect(cards).to_contain_text(
        [
            re.compile(r"choice that was made.*chosen\(a\) Tea.*right\(b\) Coffee.*\(c\) Milk"),
            re.compile(r"mean of the rubric.*1Names LyonIt says so\..*0\.5Gives the yearOnly May"),
            re.compile(r"right order.*place 2Sowed.*place 1Picked.*missingSold"),
            re.compile("1, as given in the imported file"),
            re.compile(r"Call 1 grep .*Lisbon.*Call 2 read .*It returned nothing"),
        ]
    )


def test_the_judges_section_leads_to_every_split_and_each_is_marked(page, tmp_path):
    def edit(case):
        dissents = case.question.position == case.unit.run + (case.unit.budget == 512)
        case.judge.score = 1.0
        case.judge.votes = {JUDGE: 1.0, "openai:b": 1.0, "openai:c": float(not dissents)}
        case.judge.judge_reply = "\n".join(f"{j}: Says {v}" for j, v in case.judge.votes.items())

    spec = {"panel": ["openai:b", "openai:c"], "budgets": [512, 2048], "runs": 2}
    summary = write_report(build_trial(tmp_path, {"a": 1}, conversations=1, edit=edit, **spec))
    visit(page, tmp_path)
    page.fill("#filter-text", "nothing has this")
    page.get_by_role("link", name="See those answers").click()
    expect(page.locator(".marks .split")).to_have_count(summary.panel.split)
    assert summary.panel.split == 4
    page.locator(".question summary").first.click()
    split = page.locator(".card", has_text="judges split")
    expect(split.locator(".reasons > div").last).to_have_text("0Judge openai:cSays 0.0")


def test_a_filter_on_a_run_that_a_system_lacks_says_so(page, tmp_path):
    fewer = {"name": "imported", "label": "b", "given": "scores", "given_runs": 1}
    build_trial(tmp_path, {"a": 1, "b": 0}, systems=["a", fewer], conversations=1, runs=2)
    write_report(tmp_path)
    visit(page, tmp_path)
    page.select_option("#filter-run", label="2")
    page.select_option("#filter-wrong", label="b")
    expect(page.locator("#matches")).to_contain_text("b has no run 2.")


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
