import csv
import gzip
import json
from pathlib import Path

import pytest

from memtrial import InputError
from memtrial.data.datasets import open_dataset
from tests.running import adapter, notebook, paid, rows, work

MESSAGES = [
    {"role": "system", "content": "Current user persona: Noor, a potter."},
    {"role": "user", "content": "User: I love green glazes."},
    {"role": "assistant", "content": ""},
    {"role": "system", "content": "Current user persona: Noor, a potter."},
    {"role": "user", "content": "User: Now I prefer blue glazes."},
]
ROW = {
    "question_id": "q1",
    "question_type": "suggest_new_ideas",
    "user_question_or_message": "Which glaze should I buy?",
    "correct_answer": "(b)",
    "all_options": str(["(a) A blue one, it's new.", "(b) A green one.", "(c) Red.", "(d) Gold."]),
    "shared_context_id": "Ctx-1",
    "end_index_in_shared_context": 3,
}


def files(**changes):
    with Path("questions.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ROW)
        writer.writeheader()
        writer.writerow(ROW | changes)
    lines = ({"unused": MESSAGES}, {"Ctx-1": MESSAGES})
    Path("contexts.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return "questions.csv,contexts.jsonl"


def read(name):
    return list(open_dataset(name).conversations())


@pytest.mark.parametrize(
    "name", ["questions.csv,contexts.jsonl", "contexts.jsonl,questions.csv", "."]
)
def test_the_persona_is_history_and_a_cut_off_at_an_empty_message_moves_back(name):
    files()
    [conversation] = read(name)
    assert [[turn.id for turn in s.turns] for s in conversation.sessions] == [
        ["0", "1"],
        ["3", "4"],
    ]
    [question] = conversation.questions
    assert (question.after, question.reference) == ("1", "(b) A green one.")
    assert question.choices == ("A blue one, it's new.", "A green one.", "Red.", "Gold.")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shared_context_id": "other"}, 'contexts.jsonl has no context "other"'),
        ({"end_index_in_shared_context": 6}, "its context has 5 messages"),
        ({"end_index_in_shared_context": 0}, "its context has 5 messages"),
        ({"correct_answer": "(e)"}, "not an option's letter"),
        ({"all_options": "['(a) x', '(c) y']"}, "begin .a., .b."),
        ({"all_options": "['(a) x', '(b) y"}, "truncated"),
        ({"all_options": "[__import__('os').mkdir('made')]"}, "plain Python literal"),
    ],
)
def test_a_mismatched_row_is_refused_with_its_place(changes, message):
    with pytest.raises(InputError, match=f"questions.csv, row 2: .*{message}"):
        read(files(**changes))
    assert not Path("made").exists()


def test_the_questions_alone_are_refused_with_what_to_name():
    files()
    with pytest.raises(InputError, match="Name it and its file of contexts"):
        read("questions.csv")


def test_without_a_model_the_choice_that_the_past_supports_is_taken():
    trial = work(dataset=files(), systems=["full", "none", "oracle"])
    summary = trial.summary()
    assert summary.chance == 0.25 and "| ref | chance | – | 0.250 |" in trial.markdown(summary)
    trial.write_report(summary)
    assert "<title>chance</title>" in Path("t/report.html").read_text(encoding="utf-8")
    assert any("oracle had no context" in warning for warning in summary.warnings)
    assert {row["system"]: (row["prediction"], row["score"]) for row in rows()} == {
        "full": ("(b)", 1),
        "none": ("(a)", 0),
        "oracle": ("(a)", 0),
    }


def test_nothing_at_or_after_a_real_cut_off_and_no_choice_reaches_a_system(
    public_data, model_server
):
    table = public_data / "personamem/questions_32k_sample.csv"
    contexts = public_data / "personamem/shared_contexts_32k.jsonl.gz"
    asked = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines(keepends=True)))
    lines = map(json.loads, gzip.decompress(contexts.read_bytes()).splitlines())
    messages = next(filter(None, (line.get(asked[0]["shared_context_id"]) for line in lines)))
    history = [message["content"].strip() for message in messages]
    ends = {q["user_question_or_message"]: int(q["end_index_in_shared_context"]) for q in asked}
    assert sorted(ends.values()) == [159, 169, *[182] * 5]

    model_server.reply = lambda call: "Not (a). <final_answer>(c)</final_answer>"
    system = notebook()
    models = {"reader": "openai:reader", "judge": "openai:judge"}
    trial = work(dataset=f"{table},{contexts}", systems=[adapter(system)], **models)

    added, met = [], {}
    for method, _, given in system.seen:
        if method == "add":
            added += [turn.text for turn in given.turns]
        elif given.text in ends:
            met.setdefault(given.text, list(added))
    assert met == {text: history[:end] for text, end in ends.items()}
    assert added == history and len(system.filled()) == 1

    choices = [choice for q in read(f"{table},{contexts}")[0].questions for choice in q.choices]
    assert not any(choice in query.text for choice in choices for query in system.given("search"))
    assert all(any(choice in call.prompt for call in model_server.calls) for choice in choices)
    assert paid(model_server) == {"reader": 7} and trial.summary().verified
    assert [row["score"] for row in rows()] == [1, 0, 0, 0, 0, 1, 0]
