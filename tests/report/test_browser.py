import json
import re
from functools import cache

import numpy as np
import pytest

from memtrial import open_trial
from memtrial.report import browser
from tests.report.pages import Parsed, page_of, unpack
from tests.trials import build_trial


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    def edit(case):
        own = f"{case.unit} {case.question.question_id} 日本語 🙂"
        case.answer.prediction = own + "!" * 3000 * (case.question.position == 0)
        if case.question.position == 1:
            case.fail("timeout")
        elif case.unit.system != "none":
            case.retrieve.context += f"\n\n{own}\r\n"

    skills = {"none": 0, "a": 0.5, "b": 0.9}
    path = tmp_path_factory.mktemp("browsed")
    build_trial(path, skills, conversations=3, runs=3, budgets=[512, 1024], edit=edit)
    return open_trial(path)


def held(html):
    """The page's rows, decoded by the layout that report/browser.py documents."""
    document = json.loads(unpack(html, "rows"))
    lines = unpack(html, "lines").decode().split("\n")
    slots = [
        (entry["name"], run + 1, question["id"])
        for question in document["questions"]
        for run in range(document["runs"])
        for entry in document["entries"]
    ]
    numbers = np.frombuffer(unpack(html, "contexts"), "<i4")
    starts, lengths, numbers = np.split(numbers, [len(slots), 2 * len(slots)])
    rows = {}
    for n, slot in enumerate(slots):
        context = "\n".join(lines[each] for each in numbers[starts[n] :][: lengths[n]])
        rows[slot] = {name: column[n] for name, column in document["rows"].items()}
        rows[slot]["context"] = context if lengths[n] >= 0 else None
    return rows


@cache
def exported(trial):
    return {
        (re.sub(" at None$", "", "{system} at {budget}".format(**r)), r["run"], r["question_id"]): r
        for r in trial.rows().to_pylist()
    }


def test_the_page_holds_every_row_as_it_is_exported(trial):
    html, expected = page_of(trial), exported(trial)
    rows = held(html)
    assert rows.keys() == expected.keys()
    for slot, row in rows.items():
        for name in ("score", "blame", "context"):
            assert row[name] == expected[slot][name]
        if slot[2] == "conv-0:0":
            assert re.search(r"! \[…and 1,\d+ more characters]$", row["answer"])
        else:
            assert row["answer"] == expected[slot]["prediction"]
    assert rows["a at 512", 2, "conv-0:1"]["error"] == "timeout: it broke"
    assert "This page holds every question." in Parsed(html).text
    assert unpack(html, "lines").count(b"Lovely weather") == 1


@pytest.mark.parametrize(
    ("limit", "value", "size", "said"),
    [
        ("MOST_ROWS", 310, 300, "every question of the first 2 runs of 3"),
        ("MOST_ROWS", 50, 50, "one question in 3 of the first run of 3"),
        ("MOST_LINES", 20_000, 450, "with the contexts of one question in 2"),
        ("MOST_LINES", 1, 450, "with no contexts"),
    ],
)
def test_beyond_a_size_the_page_holds_a_stated_selection(
    trial, monkeypatch, limit, value, size, said
):
    monkeypatch.setattr(browser, limit, value)
    html, expected = page_of(trial), exported(trial)
    rows = held(html)
    assert len(rows) == size
    assert said in Parsed(html).sections["questions"]
    assert any(row["context"] is None for row in rows.values()) == (limit == "MOST_LINES")
    for slot, row in rows.items():
        assert row["score"] == expected[slot]["score"]
        assert row["context"] in (None, expected[slot]["context"])


def test_the_saved_page_is_the_same_and_leaves_the_views_whole(trial, monkeypatch):
    monkeypatch.setattr(browser, "MOST_ROWS", 310)
    trial.write_report(trial.summary())
    assert (trial.path / "report.html").read_text(encoding="utf-8") == page_of(trial)
    assert trial.sql("SELECT count(context) AS n FROM retrievals")["n"].to_pylist() == [450]
