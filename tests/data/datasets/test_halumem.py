"""HaluMem's licence forbids excerpts, so these records are model-written, in its shape."""

from datetime import datetime
from pathlib import Path

import pytest

from memtrial import InputError
from memtrial.data.datasets import open_dataset
from tests.data.samples import halumem_file
from tests.running import rows, work


def test_a_sessions_questions_follow_it_and_a_filler_session_has_none():
    [conversation] = open_dataset(halumem_file()).conversations()
    assert conversation.sessions[0].date == datetime(2025, 12, 15, 6, 11, 23)
    assert [turn.speaker for turn in conversation.sessions[0].turns] == ["Ola Berg", "assistant"]
    assert [(q.id, q.category, q.after, q.unanswerable) for q in conversation.questions] == [
        ("u1:0", "Basic Fact Recall", "D1:2", False),
        ("u1:1", "Memory Boundary", "D1:2", True),
        ("u1:2", "Dynamic Update", "D3:2", False),
    ]


def test_a_later_session_stays_later_whatever_its_date_and_no_key_is_history():
    work(dataset=halumem_file(), systems=["full"])
    assert ["Tromso" in row["context"] for row in rows()] == [False, False, True]
    assert not any("KEY" in row["context"] for row in rows())


def test_a_truncated_file_is_refused_with_its_line():
    path = Path(halumem_file())
    path.write_text(f"{path.read_text()}\n{path.read_text()[:-40]}")
    with pytest.raises(InputError, match=r"halumem.jsonl, line 2: .* truncated"):
        list(open_dataset(str(path)).conversations())
