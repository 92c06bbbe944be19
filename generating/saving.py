"""Writing a dataset: as JSON, or as a workbook in which a person can review it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from math import ceil
from pathlib import Path
from typing import Any

from ..core.context import as_memories, render
from ..core.errors import InputError
from ..core.records import Conversation, Question
from ..core.remedy import Option
from ..data.datasets.own_format import DATASET_NOTE, EVIDENCE_TEXT, TEXT_CONTINUED
from ..data.io.files import MAX_WORKBOOK_BYTES
from ..data.logs.user_sample import LogContents
from ..trial.folder.shards import replacing

# Excel counts its 32,767 in UTF-16 units, of which a character can take two.
CELL = 16_000
MOST_ROWS = 1_048_575
# What a token and a row take of a sheet's XML, with room to spare.
BYTES_PER_TOKEN, BYTES_PER_ROW = 6, 700
# Each sheet's columns, with their widths. The wide ones wrap their text.
_QUESTIONS = {"question": 50, "answer": 28, EVIDENCE_TEXT: 90, "category": 18, "evidence": 14}
_QUESTIONS |= {"superseded": 14, "conversation_id": 18, "question_id": 18, "date": 20}
_TURNS = {"conversation_id": 18, "session_id": 12, "date": 20, "turn_id": 10, "speaker": 14}
_TURNS |= {"role": 10, "text": 110}
_WRAPPED = ("question", "answer", EVIDENCE_TEXT, "text")
Fields = dict[str, Any]


def save(path: Path, conversations: Iterable[Conversation], note: str) -> None:
    if path.suffix.lower() == ".xlsx":
        _write_workbook(path, list(conversations), note)
    else:
        write_json(path, (_record(each, note) for each in conversations))


def _write_workbook(path: Path, held: list[Conversation], note: str) -> None:
    from xlsxwriter import Workbook

    longest_turn = max(len(t.text) for each in held for s in each.sessions for t in s.turns)
    more = {f"{TEXT_CONTINUED}{n}": 30 for n in range(1, ceil(longest_turn / CELL))}
    with replacing(path) as file, Workbook(file, {"constant_memory": True}) as book:
        questions = (row for each in held for row in _question_rows(each, note))
        _write_sheet(book, "questions", _QUESTIONS | {DATASET_NOTE: 40}, questions)
        _write_sheet(book, "turns", _TURNS | more, (r for each in held for r in _turn_rows(each)))


def write_json(path: Path, records: Iterable[Fields]) -> None:
    """One record a line. Unless the file is JSON Lines, they are the items of a list."""
    is_list = path.suffix.lower() == ".json"
    start, between, end = ("[", ",\n", "]\n") if is_list else ("", "\n", "\n")
    with replacing(path) as file:
        for number, record in enumerate(records):
            file.write((between if number else start).encode())
            file.write(json.dumps(record, ensure_ascii=False).encode())
        file.write(end.encode())


def check_fits_workbook(found: LogContents) -> None:
    size = found.tokens * BYTES_PER_TOKEN + found.turns * BYTES_PER_ROW
    if found.turns > MOST_ROWS or size > MAX_WORKBOOK_BYTES:
        problem = f"{found.turns:,} turns of {found.tokens:,} tokens are too much for a workbook."
        raise InputError(problem, " Lower ", Option("--users"), ", or write .jsonl.")


def _record(conversation: Conversation, note: str) -> Fields:
    sessions = [asdict(each) | {"date": _date(each.date)} for each in conversation.sessions]
    questions = list(map(_fields, conversation.questions))
    return {"id": conversation.id, "note": note, "questions": questions, "sessions": sessions}


def _fields(question: Question) -> Fields:
    return {
        "id": question.id,
        "question": question.text,
        "answer": question.reference or None,
        "category": question.category,
        "evidence": question.evidence,
        "superseded": question.superseded,
        "date": _date(question.date),
    }


def _question_rows(conversation: Conversation, note: str) -> Iterator[Fields]:
    """The note is on every row, so that it outlasts any pruning."""
    turns = {memory.source_ids[0]: memory for memory in as_memories(conversation.sessions)}
    for each in conversation.questions:
        share = CELL // max(len(each.evidence), 1) - 20
        lines = (f"{turn} {render(turns[turn])}" for turn in each.evidence)
        shown = "\n\n".join(line[:share] + " […cut]" * (len(line) > share) for line in lines)
        ids = {"conversation_id": conversation.id, "question_id": each.id}
        yield _fields(each) | ids | {EVIDENCE_TEXT: shown, DATASET_NOTE: note}


def _turn_rows(conversation: Conversation) -> Iterator[Fields]:
    for session in conversation.sessions:
        about = {"conversation_id": conversation.id, "session_id": session.id}
        for turn in session.turns:
            first, *rest = (turn.text[at : at + CELL] for at in range(0, len(turn.text), CELL))
            row = asdict(turn) | about | {"date": _date(session.date), "turn_id": turn.id}
            yield row | {"text": first} | {f"{TEXT_CONTINUED}{n}": t for n, t in enumerate(rest, 1)}


def _date(date: datetime | None) -> str | None:
    return date.isoformat(" ") if date else None


def _write_sheet(book: Any, name: str, widths: Mapping[str, int], rows: Iterable[Fields]) -> None:
    """Every cell is text, also once it is edited: no formula runs, and 3/4 becomes no date."""
    sheet, bold = book.add_worksheet(name), book.add_format({"bold": True, "bottom": 1})
    sheet.freeze_panes(1, 0)
    for column, (title, width) in enumerate(widths.items()):
        style = {"num_format": "@", "valign": "top", "text_wrap": title in _WRAPPED}
        sheet.set_column(column, column, width, book.add_format(style))
        sheet.write_string(0, column, title, bold)
    for number, row in enumerate(rows, 1):
        for column, cell in enumerate(map(row.get, widths)):
            text = "; ".join(cell) if isinstance(cell, tuple) else cell
            if text and text.startswith("<r>") and text.endswith("</r>"):
                # XlsxWriter would take this for its own markup, and write it unescaped.
                sheet.write_rich_string(number, column, *text[:2], text[2:])
            elif text:
                sheet.write_string(number, column, text)
