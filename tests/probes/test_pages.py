from pathlib import Path

from memtrial import open_trial
from tests.probes.trials import FACTS, PORTS, files, probed, ranked
from tests.report.pages import Parsed


def written(summary):
    open_trial("trial").write_report(summary)
    html, markdown = (Path(f"trial/report.{end}").read_text("utf-8") for end in ("html", "md"))
    return Parsed(html), markdown


def test_a_rank_page_defines_its_terms_and_quotes_what_was_lost(faulty):
    faulty.loses = lambda document: document["id"] == "a"
    page, markdown = written(ranked("rest", **files()))
    for text in (page.text, markdown):
        for term in ("A hit is", "MRR is the mean", "Stale first:", "Visible is", "than p95"):
            assert term in text
        assert f'Fact a is "{FACTS["a"]}"' in text
    assert f"rest a {FACTS['a']}" in page.text


def test_a_rank_is_sorted_and_its_verdict_names_who_is_behind():
    summary = ranked("window", "bm25", {"name": "bm25", "label": "twin"})
    assert summary.verdict.endswith(
        f"Significantly lower: {summary.systems[0].mrr:.3f} for window."
    )
    [table, *_] = open_trial("trial").as_page(summary).tables_in()
    assert [row[0] for row in table.rows] == ["bm25", "twin", "window"]


def test_a_leak_stands_out_and_nothing_on_its_page_denies_it(faulty):
    faulty.separates = False
    page, _ = written(probed("leak", PORTS))
    tones = [a["class"] for tag, a in page.tags if tag == "td" and a["class"].startswith("n")]
    assert tones == ["n bad", "n good"]
    for said in ("Leaked means", "Clean means", "A leak probe", "Which port has search?"):
        assert said in page.text
    assert "Vorlanthe" in page.text and "No forbidden statement" not in page.text
