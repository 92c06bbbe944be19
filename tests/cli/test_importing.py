import gzip
import json
import sys
from pathlib import Path

import pytest

from memtrial import open_trial
from memtrial.cli.app import main
from memtrial.core.errors import InputError
from memtrial.tasks.steps import lay_out, run_inline
from memtrial.trial.commands.importing import FileToImport, prepare_import
from tests.data.samples import as_csv, as_jsonl, conversations, save

pytestmark = pytest.mark.slow

ANSWERS = [
    {"question_id": "q1", "hypothesis": "Zürich", "score": 1},
    {"question_id": "q2", "hypothesis": "", "score": 0.5},
    {"question_id": "q3", "hypothesis": "That is not mentioned.", "score": 0},
]
CONTEXTS = [
    {"question_id": "q1", "context": "Notes:\n\nInês: I moved to Zürich, finally."},
    {"question_id": "q2", "context": [{"memory": "The rent is 1200 a month"}]},
    {"question_id": "q3", "context": ""},
]
ANSWERABLE = [
    f"--category={name}" for name in ("multi_hop", "temporal", "open_domain", "single_hop")
]


@pytest.fixture
def memtrial(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["memtrial", *map(str, words)])
        with pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        return end.value.code, out and json.loads(out), err

    return run


@pytest.fixture
def take(memtrial):
    save("own.json", conversations())

    def run(rows, *words, system="mine", folder="t"):
        file = save("rows", as_jsonl(rows) if isinstance(rows, list) else rows)
        where = ("--dataset", "own.json", "--system", system, "-o", folder)
        return memtrial("import", file, *where, "--json", *words)

    return run


def score(report, category="non_adversarial", metric="score", system="mine"):
    [found] = [
        each
        for each in report["scores"]
        if (each["system"], each["metric"], each["category"]) == (system, metric, category)
    ]
    return found


def files(folder="t"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def through_models(rows, system, **models):
    save("own.json", conversations())
    options = {"dataset": "own.json"} | models
    with prepare_import(
        [FileToImport(save("rows", as_jsonl(rows)), system)], Path("t"), options
    ) as attempt:
        run_inline(attempt)
    return open_trial("t").summary()


def test_an_empty_answer_is_an_answer(take):
    status, report, _ = take(ANSWERS)
    assert (status, score(report)["mean"], score(report)["budget"]) == (0, 0.5, None)
    assert score(report, "adversarial")["mean"] == 1


def test_kept_scores_are_marked_whatever_the_file_format(take):
    table = [["Question ID", "Hypothesis", "Score"], *(row.values() for row in ANSWERS)]
    european = as_csv(table, delimiter=";").replace("0.5", "0,5")
    status, report, _ = take(gzip.compress(european.encode("utf-16")), "--keep-scores")
    assert (status, score(report)["mean"]) == (0, 0.75)
    assert "judge not verified" in " ".join(report["warnings"])


def test_the_verdicts_of_longmemevals_own_judge_can_be_kept(take):
    rows = [
        {"question_id": f"q{n}", "hypothesis": "x", "autoeval_label": {"label": n == 1}}
        for n in (1, 2, 3)
    ]
    assert score(take(rows, "--keep-scores")[1])["mean"] == 0.5


def test_a_failure_elsewhere_scores_zero_even_where_declining_is_right(take):
    _, report, _ = take([*ANSWERS[:2], ANSWERS[2] | {"error_type": "Crash"}])
    assert (report["coverage"][0]["failed"], score(report, "adversarial")["mean"]) == (1, 0)


def test_a_missing_question_fails_coverage_until_it_is_imported(take):
    status, report, _ = take(ANSWERS[:2])
    [coverage] = report["coverage"]
    assert (status, coverage["expected"], coverage["scored"]) == (1, 3, 2)
    assert take(ANSWERS)[0] == 0


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_an_export_imports_with_its_gaps(take, memtrial, format):
    before = take(ANSWERS[:2])[1]["coverage"]
    memtrial("export", "t", "--format", format, "-o", "exported")
    assert take(Path("exported").read_bytes(), folder="again")[1]["coverage"] == before


def test_the_runs_come_from_the_file(take):
    status, report, _ = take([row | {"run": run} for run in (1, 2) for row in ANSWERS])
    assert (status, score(report)["by_run"]) == (0, [0.5, 0.5])
    assert "repeat the same answers" in " ".join(report["warnings"])
    assert take([row | {"run": 2} for row in ANSWERS], folder="gap")[0] == 1


def test_rows_outside_the_selection_are_ignored(take):
    status, report, _ = take(ANSWERS, "--offset=1")
    assert (status, report["coverage"][0]["expected"]) == (0, 1)


@pytest.mark.parametrize(
    ("rows", "option", "message"),
    [
        ([*ANSWERS, ANSWERS[0]], "", 'rows, line 4: the question "q1" is repeated'),
        ([ANSWERS[0] | {"question_id": "q9"}], "", 'line 1: the dataset has no question "q9"'),
        ([ANSWERS[0], CONTEXTS[1]], "", 'line 2: some rows have a "hypothesis"'),
        ([ANSWERS[0] | {"run": 1}, ANSWERS[1]], "", 'line 2: some rows have a "run"'),
        ([ANSWERS[0] | {"run": 0}], "", "Runs are whole numbers from 1"),
        ([ANSWERS[0] | {"score": 80}], "--keep-scores", "Scores run from 0 to 1"),
        ([ANSWERS[0] | {"score": None}], "--keep-scores", 'it has no "score"'),
        (CONTEXTS, "--keep-scores", "needs the answers"),
        (ANSWERS, "--keep-scores --judge=openai:judge", "Leave out that or --judge"),
        (ANSWERS, "--judge=openai:judge", "OPENAI_API_KEY"),
        (ANSWERS[:1], "--offset=1", "none of the 1 selected"),
        ("question_id,answer\nq1,x\n", "", 'no header row has the columns "question_id"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_anything_is_written(take, rows, option, message):
    status, _, error = take(rows, *option.split())
    assert (status, Path("t").exists()) == (2, False)
    assert message in error


def test_a_second_system_joins_the_folder_whatever_its_name(take):
    take(ANSWERS)
    status, report, _ = take([row | {"hypothesis": "1200"} for row in ANSWERS], system="../Mine")
    assert (status, score(report, "multi_hop", system="../Mine")["mean"]) == (0, 1)
    assert score(report, "multi_hop")["mean"] == 0
    assert sorted(path.name for path in Path().iterdir()) == ["own.json", "rows", "t"]


@pytest.mark.parametrize(
    ("rows", "option", "system", "message"),
    [
        (ANSWERS, "--keep-scores", "other", "judged differently"),
        (ANSWERS, "--judge=openai:judge", "other", "judge: null in the folder"),
        (ANSWERS, "--category=single_hop", "other", "categories"),
        (ANSWERS[1:], "", "mine", 'changes or lacks its row for "q1"'),
        (CONTEXTS, "", "mine", "system mine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_folder_is_left_alone_if_the_import_does_not_fit(take, rows, option, system, message):
    take(ANSWERS)
    before = files()
    status, _, error = take(rows, *option.split(), system=system)
    assert (status, files()) == (2, before)
    assert message in error


def test_contexts_get_their_evidence_recall(take):
    status, report, _ = take(CONTEXTS)
    assert (status, score(report, metric="evidence_recall")["mean"]) == (0, 0.75)


def test_the_reader_gets_a_context_as_it_was_and_is_paid_once(model_server):
    for _ in range(2):
        assert through_models(CONTEXTS, "mine", reader="openai:reader").verified
    assert len(model_server.calls) == 3
    assert any(CONTEXTS[0]["context"] in call.prompt for call in model_server.calls)


def test_a_folders_judge_is_paid_only_when_it_is_named(model_server):
    assert through_models(ANSWERS, "mine", judge="openai:judge", reader="openai:reader").verified
    assert {call.model for call in model_server.calls} == {"judge"}
    with pytest.raises(InputError, match="Add --judge openai:judge"):
        through_models(ANSWERS, "other")


@pytest.mark.parametrize(("rows", "role"), [(ANSWERS, "judge"), (CONTEXTS, "reader")])
def test_progress_counts_the_calls_for_the_rows_that_were_given(model_server, rows, role):
    from memtrial.flows.progress import Progress

    options = {"dataset": str(save("own.json", conversations())), role: "openai:model"}
    with prepare_import([FileToImport(save("rows", rows[:1]), "mine")], Path("t"), options) as work:
        steps = [step for node in lay_out(work) for step in node.steps()]
        assert Progress(work, lambda *_: None, steps)._calls == 1


@pytest.fixture
def published(memtrial, public_data):
    def run(model, *words):
        file = public_data / "answers" / f"locomo-{model}.jsonl"
        where = ("--dataset", public_data / "locomo10.json", "--system", model, "-o", "t")
        status, report, _ = memtrial("import", file, *where, *ANSWERABLE, "--json", *words)
        assert status == 0
        return report

    return run


def near(value):
    return pytest.approx(value, abs=1e-6)


def test_published_locomo_verdicts_give_the_reference_values(published, memtrial, public_data):
    published("gpt-4o-mini", "--keep-scores")
    report = published("gpt-4.1-mini", "--keep-scores")
    figures = {
        "gpt-4o-mini": [1540, 0.742857, 0.000530, 0.713829, 0.771885],
        "gpt-4.1-mini": [1540, 0.819481, 0.000918, 0.793417, 0.845544],
    }
    for system, expected in figures.items():
        found = score(report, system=system)
        assert [found[name] for name in ("n", "mean", "stddev", "ci_low", "ci_high")] == near(
            expected
        )
    assert score(report, metric="f1", system="gpt-4.1-mini")["mean"] == near(0.606921)
    [pair] = memtrial("compare", "t", "--json")[1]["pairs"]
    assert [pair[name] for name in ("difference", "ci_low", "ci_high", "p")] == near(
        [0.076623, 0.046448, 0.106799, 0.000278]
    )
    errata = public_data / "locomo-audit" / "errors.json"
    report = memtrial("report", "t", "--json", "--errata", errata)[1]
    assert [score(report, system=name)["mean"] for name in figures] == near([0.767291, 0.845246])


def test_published_locomo_answers_give_the_official_f1(published):
    report = published("gpt-4o-mini")
    categories = ("non_adversarial", "multi_hop", "temporal", "open_domain", "single_hop")
    assert [score(report, each, system="gpt-4o-mini")["mean"] for each in categories] == near(
        [0.522399, 0.378499, 0.477595, 0.307916, 0.612235]
    )


def test_published_longmemeval_verdicts_need_no_histories(memtrial, public_data):
    file = public_data / "answers" / "longmemeval-mem0.jsonl"
    status, report, _ = memtrial(
        "import", file, "--dataset", file, "-s", "mine", "--keep-scores", "--json"
    )
    assert (status, score(report, "overall")["n"]) == (0, 500)
    categories = ("overall", "multi-session", "task_averaged", "abstention")
    assert [score(report, each)["mean"] for each in categories] == near(
        [452 / 500, 109 / 133, 0.909713, 29 / 30]
    )
