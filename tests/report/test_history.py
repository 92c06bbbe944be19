from dataclasses import replace
from datetime import UTC, datetime

import pytest

from memtrial import open_trial
from memtrial.report.history import Night, render_history
from tests.report.pages import MARKUP, Parsed
from tests.trials import build_trial


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    def night(day, status, skill, edit=None):
        path = build_trial(tmp_path_factory.mktemp("n"), {"a": skill}, conversations=2, edit=edit)
        date = datetime(2026, 3, day, tzinfo=UTC)
        return Night(f"night-{day}", date, status, open_trial(path).summary())

    first = night(1, "verified", 0.9)
    return [
        first,
        night(2, "regressed", 0.1),
        night(3, "outage", 0.9, lambda case: case.fail_judge()),
        replace(first, name="night-4", date=datetime(2026, 3, 4, tzinfo=UTC)),
    ]


def classes(page):
    return [attributes.get("class") for _, attributes in page.tags]


def test_history_plots_score_cost_and_latency_and_marks_bad_nights(nights):
    page = Parsed(render_history(nights[::-1]))
    assert "4 nights to 2026-03-04, with 1 regression and 1 outage." in page.text
    assert f"a at 2048, 2026-03-02: {nights[1].summary.leaderboard[0].mean:.3f}" in page.text
    assert "a at 2048, 2026-03-03" not in page.text
    # In each of three plots. The only line joins the two nights before the gap.
    assert [*map(classes(page).count, ("flag regressed", "flag outage", "line"))] == [3, 3, 3]
    assert {f"{night.name}/report.html" for night in nights} <= {
        a.get("href") for _, a in page.tags
    }


def test_no_line_joins_nights_with_different_readers(nights):
    other = nights[1].summary.model_copy(update={"reader": "ollama:other"})
    page = Parsed(render_history([nights[0], replace(nights[1], summary=other)]))
    assert "setting changed" in page.sections["nights"]
    assert "line" not in classes(page)


def test_a_hostile_name_stays_text_and_a_relative_link(nights):
    page = Parsed(render_history([replace(nights[0], name=f"javascript:{MARKUP}")]))
    assert f"javascript:{MARKUP}" in page.sections["nights"]
    assert not [a for tag, a in page.tags if tag == "img" or (tag == "a" and ":" in a["href"])]


def test_history_says_what_happened_also_in_a_night_without_a_trial(nights):
    fell = replace(nights[1], message="a at 2048 is 0.800 below night-1.")
    gone = Night("night-5", datetime(2026, 3, 5, tzinfo=UTC), "outage", None, MARKUP, False)
    page = Parsed(render_history([nights[0], fell, gone]))
    assert "3 nights to 2026-03-05, with 1 regression and 1 outage." in page.text
    assert fell.message in page.sections["nights"] and MARKUP in page.sections["nights"]
    assert not [a for tag, a in page.tags if tag == "img" or "night-5" in a.get("href", "")]


def test_history_needs_no_figures(nights):
    assert "No night has run yet" in render_history([])
    assert "1 outage" in render_history([nights[2]])
