import pytest

from memtrial import open_trial
from memtrial.report import benchmark_charts
from memtrial.report import wording as w
from tests.report.pages import MARKUP, Parsed, hostile_trial, page_of
from tests.trials import build_trial, write_report


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    path = tmp_path_factory.mktemp("rich")
    build_trial(path, conversations=4, questions=5, runs=2, budgets=[512, 2048])
    return write_report(path), Parsed((path / "report.html").read_text(encoding="utf-8"))


def test_the_page_opens_with_the_stamp_the_verdict_and_the_largest_budget(rich):
    summary, page = rich
    assert f"VERIFIED {summary.verdict}" in page.sections["top"]
    board = page.sections["leaderboard"]
    assert board.index("2,048 tokens") < board.index("512 tokens") < board.index("Reference lines")
    for line in summary.leaderboard:
        assert f"{line.system} {line.mean:.3f} {w.interval(line.ci_low, line.ci_high)}" in board


def test_a_full_trial_has_every_section_and_every_link_leads_to_one(rich):
    _, page = rich
    assert list(page.sections) == [
        *("top", "leaderboard", "warnings", "context", "differences", "categories", "runs"),
        *("blame", "metrics", "cost", "payback", "latency", "questions", "coverage", "record"),
    ]
    places = {f"#{attributes.get('id')}" for _, attributes in page.tags} | {"data:,"}
    assert {a.get("href") or a.get("src") for _, a in page.tags} - {None} <= places
    linked = [a["href"][1:] for tag, a in page.tags if tag == "a"]
    assert set(page.sections) - {"top"} <= set(linked)


def test_estimates_are_marked(rich):
    summary, page = rich
    estimate = summary.score(("toy", 2048), "evidence_recall_estimate", "non_adversarial")
    assert f"~{estimate.mean:.3f}" in page.sections["leaderboard"]
    assert page.sections["blame"].count("toy causes estimated") == 2


def test_a_difference_is_shown_from_the_higher_mean(rich):
    summary, page = rich
    means = {line.key: line.mean for line in summary.leaderboard}
    leads = benchmark_charts.leads(summary)
    assert len(leads) == len(summary.pairs) == 6
    for pair in leads:
        lead = means[pair.b, pair.budget] - means[pair.a, pair.budget]
        assert pair.difference == pytest.approx(lead)
        assert pair.ci_low <= pair.difference <= pair.ci_high
        assert f"{pair.b} minus {pair.a} +{lead:.3f}" in page.sections["differences"]


def test_plots_use_the_measured_size_and_the_cost_without_the_judge(rich):
    summary, _ = rich
    plot = benchmark_charts.against_context(summary)
    toy = next(series for series in plot.series if series.name == "toy")
    assert [point.x for point in toy.points] == [512 // 3, 2048 // 3]
    assert {name.split()[0] for _, name in plot.levels} == {"none", "full", "oracle"}
    cost = next(each for each in summary.cost if each.key == ("toy", 512))
    toy = next(s for s in benchmark_charts.against_cost(summary).series if s.name.startswith("toy"))
    assert toy.points[0].x == pytest.approx(cost.ingest.dollars + cost.reader.dollars)


def test_the_cost_chart_names_budgets_without_hovering(rich):
    summary, page = rich
    assert "toy at 512, 2048" in page.sections["cost"]
    tags = [point.tag for _, point in benchmark_charts.against_cost(summary).tags]
    assert set(tags) == {"512", "2048"}
    assert sum(a.get("class", "").startswith("tag ") for _, a in page.tags) == len(tags)


def test_ranked_by_recall_the_blame_explains_recall_and_not_the_answers(tmp_path):
    def edit(case):
        case.judge.score = float(case.unit.system == "none")
        if (case.unit.system, case.question.position) == ("bm25", 0):
            case.fail("timeout")

    skills = {"none": 0, "bm25": 0.6, "toy": 0.5, "oracle": 1}
    summary = write_report(build_trial(tmp_path, skills, reader=None, judge=None, edit=edit))
    blames = {each.system: each for each in summary.evidence_blame}
    for line in summary.leaderboard:
        assert blames[line.system].wrong / blames[line.system].rows == pytest.approx(1 - line.mean)
    causes = {name: {c for c, n in each.causes.items() if n} for name, each in blames.items()}
    assert causes["bm25"] == {"system_failed", "not_retrieved", "cut_by_budget"}
    assert "not_stored" in causes["toy"]
    shown = Parsed((tmp_path / "report.html").read_text(encoding="utf-8")).sections["blame"]
    assert "none 100.0%" in shown and "oracle 0.0%" in shown and "reader missed" not in shown
    assert "| none | – | 48 |" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_a_sweep_spells_out_values_that_are_too_long_for_its_axis(tmp_path):
    models = [f"{maker}/sentence-embedder-large-v2" for maker in ("north", "south")]
    systems = [{"name": "dense", "sweep": {"options.model": models}}]
    skills = {f"dense model={model}": 0.5 for model in models}
    trial = open_trial(build_trial(tmp_path, skills, systems=systems, conversations=2))
    [plot] = benchmark_charts.sweeps(trial.summary())
    assert [name for _, name in plot.x.ticks] == ["#1", "#2"]
    assert f"#1 is {models[0]}, #2 is {models[1]}." in plot.note


def test_a_sweep_marks_its_best_value_on_an_axis_that_fits_what_was_measured(tmp_path):
    values = [1, 2, 3, 4, 5, 8, 10, 15, 20, 40]

    def edit(case):
        case.judge.score = 0.7 + 0.05 * (case.unit.system == "bm25 top_k=8")

    systems = [{"name": "bm25", "sweep": {"top_k": values}}]
    skills = {f"bm25 top_k={k}": 0.5 for k in values}
    build_trial(tmp_path, skills, systems=systems, conversations=1, questions=2, edit=edit)
    [plot] = benchmark_charts.sweeps(open_trial(tmp_path).summary())
    assert [name for _, name in plot.x.ticks] == list(map(str, values))
    assert [(point.x, point.tag) for _, point in plot.tags] == [(5, "best: 8, 0.750")]
    assert plot.y.high - plot.y.low <= 0.2


def test_a_recommendation_goes_when_the_figures_change(tmp_path):
    trial = open_trial(build_trial(tmp_path, {"a": 1}, conversations=1, questions=2))
    write_report(tmp_path)
    page = trial.write_recommendation(trial.recommend(10, 2))
    write_report(tmp_path)
    assert page.exists()
    write_report(build_trial(tmp_path, {"a": 1}, conversations=1, questions=2, budgets=[9, 2048]))
    assert not page.exists()


def test_a_free_trial_is_labelled_and_has_no_empty_sections(tmp_path):
    free = {"reader": None, "judge": None, "budgets": ["vendor"]}
    page = Parsed(page_of(build_trial(tmp_path, {"a": 0.5}, conversations=1, **free)))
    assert not {"cost", "payback", "runs", "differences"} & set(page.sections)
    for label in ("extractive reader", "directional", "vendor budgets"):
        assert label in page.sections["top"]
    assert "no interval across conversations" in page.sections["warnings"]


def test_an_unverified_trial_shows_its_failed_gates_and_no_ranking(tmp_path):
    def edit(case):
        if case.question.position == 3:
            case.fail_judge()

    trial = open_trial(build_trial(tmp_path, {"a": 0.9, "b": 0.1}, conversations=1, edit=edit))
    page = Parsed(page_of(trial))
    assert "VERIFICATION FAILED" in page.sections["top"]
    assert not {"leaderboard", "context", "categories", "blame", "cost"} & set(page.sections)
    failed = [gate for gate in trial.summary().gates if not gate.passed]
    assert failed
    assert all(gate.detail in page.sections["failed"] for gate in failed)

    page = Parsed(page_of(trial, allow_incomplete=True))
    assert page.sections["leaderboard"].startswith("Incomplete figures, not a ranking")
    assert not [a for _, a in page.tags if a.get("class") in ("rank", "first")]


def test_a_trial_without_any_row_has_a_page(tmp_path):
    def edit(case):
        case.retrieve = case.answer = case.judge = None

    build_trial(tmp_path, {"a": 0.5}, conversations=2, edit=edit)
    assert "0 of 20 expected rows" in Parsed(page_of(tmp_path, True)).sections["coverage"]


def test_hostile_text_makes_no_element(tmp_path):
    page = Parsed(page_of(hostile_trial(tmp_path)))
    assert not [tag for tag, attributes in page.tags if tag == "img" or "onerror" in attributes]
    assert f"S{MARKUP}\\x1b" in page.sections["leaderboard"]
