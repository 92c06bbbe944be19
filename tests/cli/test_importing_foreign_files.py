"""Importing files as other harnesses write them, and memtrial's own export."""

import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from memtrial.data.harness_results import FileToImport, read_results
from tests.data.samples import as_csv, save, save_workbook
from tests.running import rows

pytestmark = pytest.mark.slow

TEXTS = {"a": ["Who?", "Trap?", "When?", "Who?"], "b": ["Who?", "Where?"]}
BY_ID = {"a:0": "0", "a:2": "1", "a:3": "2", "b:0": "3", "b:1": "4"}


@pytest.fixture
def take(offline):
    def question(text):
        category = "adversarial" if text == "Trap?" else "general"
        return {"question": text, "answer": "x", "category": category}

    records = [{"id": id, "questions": [*map(question, texts)]} for id, texts in TEXTS.items()]
    save("own.json", records)

    def run(content, *words, folder="t"):
        file = content if isinstance(content, Path) else save("rows", content)
        where = ("--dataset=own.json", "--category=general", "-s", "theirs", "-o", folder)
        return offline("import", str(file), *where, *words)

    return run


def answered(folder="t", field="prediction"):
    return {row["question_id"]: row[field] for row in rows(folder)}


def results(first="0", second="1"):
    texts = ["Who?", "when? ", "Who?", "Who?", "Where?"]
    made = [{"question": text, "answer": "x", "response": str(n)} for n, text in enumerate(texts)]
    return {second: made[3:], first: made[:3]}


def first_row(content):
    return read_results(FileToImport(save("rows", content), ""), keep_scores=False)[1][0]


def with_ids(**first):
    made = [{"question_id": id, "hypothesis": "x"} for id in BY_ID]
    return [{"question_id": "a:0"} | first, *made[1:]]


@pytest.mark.parametrize(
    "content",
    [
        results(),
        results("user_1", "user_2"),
        [
            row | {"question_id": id}
            for row, id in zip([*results()["0"], *results()["1"]], "vwxyz", strict=True)
        ],
        {"results": [*results()["0"], *results()["1"]]},
        as_csv(
            [["conversation_id", "question", "answer", "response"]]
            + [[name, *row.values()] for name, each in results("a", "b").items() for row in each]
        ),
    ],
    ids=["positions", "from 1", "other ids", "flat", "table"],
)
def test_results_without_the_datasets_ids_are_matched_by_conversation_order_and_text(take, content):
    take(content).ok()
    assert answered() == BY_ID


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"question": "Why?", "response": "x"}], 'the dataset has no question "Why?"'),
        ({"0": results()["0"][1:]}, '"Who?" is in 1 of the rows and 2 of the questions'),
        ({"1": results()["1"] * 2}, "in 2 of the rows and 3 of the questions"),
        ({"0": [results()["0"][n] for n in (1, 2, 0)]}, "in another order"),
        ([*with_ids(hypothesis="x"), {"hypothesis": "x"}], '"question_id" is missing'),
    ],
)
def test_a_mismatch_is_refused(take, content, message):
    result = take(content)
    assert (result.status, Path("t").exists()) == (2, False)
    assert message in result.err


@pytest.mark.parametrize(
    "fields",
    [
        {"hypothesis": "x", "error": "timed out"},
        {"error": {"code": 504, "message": "timed out"}},
        {"hypothesis": None, "error_type": None, "error_message": "timed out"},
    ],
)
def test_a_row_with_an_error_is_a_failure(fields):
    row = first_row(with_ids(**fields))
    assert (row.error_type, row.error_message) == ("system_error", "timed out")


@pytest.mark.parametrize("empty", [None, "", False, {}, [], "None"])
def test_an_empty_error_is_none(empty, caplog):
    assert first_row(with_ids(hypothesis="x", error=empty)).texts == ("x",)
    assert "ignored" not in caplog.text


def test_ignored_fields_of_answers_are_named_once(take):
    result = take(with_ids(hypothesis="x", question="Who?", Latency=3, score=1)).ok()
    assert result.err.count('rows: these columns or fields were ignored: "Latency", "score".') == 1


def test_an_answer_in_a_workbook_is_as_shown_and_its_score_in_full(take):
    table = [["question_id", "hypothesis", "score"], *([id, 1200, 0.75] for id in BY_ID)]
    book = load_workbook(save_workbook("b.xlsx", answers=table))
    book["answers"]["B2"].number_format, book["answers"]["C2"].number_format = "$#,##0", "0"
    book.save("b.xlsx")
    take(Path("b.xlsx"), "--keep-scores").ok()
    assert (answered()["a:0"], answered(field="score")["a:0"]) == ("$1,200", 0.75)


def test_a_csv_export_is_safe_and_imports_as_the_same_text(take, offline):
    texts = dict(zip(BY_ID, ["-5 degrees", "'-5", "'tis", "=1+1", "''@a"], strict=True))
    take(as_csv([["question_id", "hypothesis"], *texts.items()])).ok()
    offline("export", "t", "--format", "csv", "-o", "out.csv").ok()
    with Path("out.csv").open(newline="") as file:
        assert not any(row["prediction"][0] in "=+-@" for row in csv.DictReader(file))
    assert "ignored" not in take(Path("out.csv"), folder="again").ok().err
    assert answered("again") == texts


@given(st.text("'=+-@ \ta"))
def test_escaping_a_formula_can_always_be_undone(text):
    from memtrial.data.io.files import escape_formula, unescape_formula

    assert unescape_formula(escape_formula(text)) == text
    assert not escape_formula(text).lstrip().startswith(tuple("=+-@"))
