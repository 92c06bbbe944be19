import runpy
import tracemalloc
from datetime import datetime
from pathlib import Path

import pytest

from memtrial.core.errors import InputError
from memtrial.data.datasets import open_dataset
from tests.data.samples import read, save

GENERATOR = Path(__file__).parents[3] / "benchmarks" / "longmemeval_file.py"
FILLER = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": ""}]
RECORD = {
    "question_id": "a1_abs",
    "question_type": "multi-session",
    "question": "How many?",
    "answer": 3,
    "question_date": "2023/05/02 (Tue) 23:40",
    "haystack_session_ids": ["filler", "answer_a1", "filler"],
    "haystack_dates": [
        f"2023/05/{day}" for day in ("03 (Wed) 09:00", "01 (Mon) 12:00", "01 (Mon) 08:00")
    ],
    "haystack_sessions": [
        FILLER,
        [
            {"role": "user", "content": "Three", "has_answer": True},
            {"role": "assistant", "content": "Noted", "has_answer": False},
        ],
        FILLER,
    ],
}


def test_an_untidy_history_is_sorted_and_kept_whole():
    [conversation] = read(save("l.json", [RECORD]))
    assert [session.id for session in conversation.sessions] == ["filler#2", "answer_a1", "filler"]
    assert [len(session.turns) for session in conversation.sessions] == [1, 2, 1]
    [question] = conversation.questions
    assert (question.reference, question.unanswerable) == ("3", True)
    assert (question.category, question.date) == ("multi-session", datetime(2023, 5, 2, 23, 40))
    assert question.evidence == (conversation.sessions[1].turns[0].id,)


def test_lists_that_do_not_line_up_are_refused():
    with pytest.raises(InputError, match="3 haystack_sessions, but 1 haystack_session_ids"):
        read(save("l.json", [RECORD | {"haystack_session_ids": ["one"]}]))


def test_questions_without_histories_serve_only_for_importing():
    path = save("l.json", [{k: v for k, v in RECORD.items() if not k.startswith("haystack")}])
    assert read(path, need_history=False)[0].sessions == ()
    with pytest.raises(InputError, match=r"no history.*memtrial import"):
        read(path)


def test_memory_does_not_grow_with_the_file():
    path = Path("generated.json")
    runpy.run_path(str(GENERATOR))["write"](path, histories=50, tokens=10_000)
    conversations = open_dataset(str(path)).conversations()
    next(conversations)
    tracemalloc.start()
    rest = sum(1 for _ in conversations)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rest == 49
    assert peak < path.stat().st_size / 3


def test_published_records(public_data):
    first, second = read(public_data / "longmemeval-2-records.json")
    assert first.questions[0].evidence == ("answer_a25d4a91_1:5", "answer_a25d4a91_2:1")
    assert second.questions[0].unanswerable
    assert second.sessions[-1].date > second.questions[0].date
