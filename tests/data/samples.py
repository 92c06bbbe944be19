"""One small dataset, in each shape that users save it in."""

import csv
import io
import json
from pathlib import Path

from memtrial.data.datasets import open_dataset

TURNS = [
    ["conversation_id", "session_id", "date", "turn_id", "speaker", "text"],
    ["c1", "s1", "2024-01-14 19:05", "t1", "Inês", "I moved to Zürich, finally."],
    ["c1", "s1", "2024-01-14 19:05", "t2", "Tom", 'He said "great";\nI agree'],
    ["c1", "s2", "2024-02-03 08:00", "t3", "Inês", "The rent is 1200 a month"],
    ["c2", "s1", "2024-03-25 10:30", "t1", "Ann", "My cat is called Miso"],
]
QUESTIONS = [
    ["conversation_id", "question_id", "question", "answer", "category", "evidence"],
    ["c1", "q1", "Where did Inês move?", "Zürich", "single_hop", "t1"],
    ["c1", "q2", "What does her flat cost?", "1200", "multi_hop", "t1; t3"],
    ["c2", "q3", "What is Ann's dog called?", "", "adversarial", ""],
]


def conversations():
    def session(conversation, name):
        rows = [row for row in TURNS if row[:2] == [conversation, name]]
        turns = [{"id": row[3], "speaker": row[4], "text": row[5]} for row in rows]
        return {"id": name, "date": rows[0][2], "turns": turns}

    def question(row):
        fields = {"id": row[1], "question": row[2], "answer": row[3] or None, "category": row[4]}
        return fields | {"evidence": row[5].split("; ") if row[5] else []}

    return [
        {
            "id": name,
            "sessions": [session(name, each) for each in sessions],
            "questions": [question(row) for row in QUESTIONS if row[0] == name],
        }
        for name, sessions in (("c1", ["s1", "s2"]), ("c2", ["s1"]))
    ]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def as_jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def save(name, content):
    """Bytes and text as they are, anything else as JSON."""
    if not isinstance(content, bytes | str):
        content = json.dumps(content, indent=1)
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def save_workbook(name, **sheets):
    from openpyxl import Workbook

    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return Path(name)


def read(source, **options):
    return list(open_dataset(str(source)).conversations(**options))
