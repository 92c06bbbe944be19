"""memtrial's own format as two tables, of turns and of questions."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from ....core.errors import InputError
from ...io.dates import DATE, Dates, dates_in
from ...io.fields import Row, quoted
from ...io.files import data_files, kind_of
from ...io.reading import describe, read_table
from .names import (
    ANSWER,
    ANSWERS,
    CONVERSATION,
    DATASET_NOTE,
    SESSION,
    SPEAKER,
    TEXT,
    TEXT_CONTINUED,
)

TABLES = {"turns": (SPEAKER, TEXT), "questions": (("question",), ANSWER)}
_QUOTED = r"""(?:"(?:[^"\\\n]|\\["\\n]|\\u\w{4})*"|'(?:[^'\\\n]|\\['\\n])*')"""
_LIST_OF_TEXTS = re.compile(rf"\[\s*{_QUOTED}(?:\s*,\s*{_QUOTED})*\s*\]")


def with_sibling(paths: Sequence[Path]) -> list[Path]:
    """The files of both tables, turns first. A table that was not named is sought beside them."""
    held = {path: _tables_in(path) for path in paths}
    for path, tables in held.items():
        if not tables:
            raise InputError(
                f"{path}: not a dataset. It is not JSON, and no header row has "
                f"{describe(TABLES['turns'])} (turns) or {describe(TABLES['questions'])} "
                "(questions)."
            )
    for table in TABLES:
        if not any(table in tables for tables in held.values()):
            held[_sibling(paths[0], table)] = [table]
    return sorted(held, key=lambda path: "turns" not in held[path])


def read_conversations(paths: Sequence[Path]) -> list[Row]:
    """The tables, nested as the JSON format nests them."""
    turns, questions = (
        [row for path in paths for row in read_table(path, columns) or ()]
        for columns in TABLES.values()
    )
    dates = Dates(lambda: dates_in([*turns, *questions]))
    spoken: dict[str, list[Row]] = {}
    for row in turns:
        name = row.id(*CONVERSATION, default=None if row.has(*CONVERSATION) else "conversation")
        join_continued_text(row)
        spoken.setdefault(name, []).append(row)
    asked: dict[str, list[Row]] = {name: [] for name in spoken}
    for row in questions:
        only = next(iter(spoken)) if len(spoken) == 1 else None
        if (name := row.id(*CONVERSATION, default=only)) not in asked:
            raise row.error(f"the table of turns has no conversation {quoted(name)}.")
        row.fields |= {each: _answers(row.fields[each], each) for each in ANSWER if row.has(each)}
        asked[name].append(row)
    notes = dict.fromkeys(filter(None, [row.text(DATASET_NOTE) for row in questions]))
    noted: dict[str, object] = {"note": " ".join(notes)} if notes else {}
    return [
        Row(
            rows[0].place,
            {"id": name, "sessions": [*_sessions(rows, dates)], "questions": asked[name]} | noted,
        )
        for name, rows in spoken.items()
    ]


def join_continued_text(turn: Row) -> None:
    """Put a text together that was too long for one cell."""
    number, column = 1, turn.name_of(*TEXT)
    while turn.has(name := f"{TEXT_CONTINUED}{number}"):
        if isinstance(rest := turn.get(name), str):
            turn.fields[column] = f"{turn.get(column) or ''}{rest}"
        number += 1


def _answers(cell: object, column: str) -> object:
    """The list in a cell such as `["a", "b"]` or, in a column for several answers, `a | b`."""
    if not isinstance(cell, str):
        return cell
    if _LIST_OF_TEXTS.fullmatch(cell.strip()):
        with suppress(SyntaxError, ValueError):
            return ast.literal_eval(cell.strip())
    return re.split(r"[|\n]", cell) if column in ANSWERS else cell


def _sessions(turns: Sequence[Row], dates: Dates) -> Iterator[Row]:
    """A session is the turns of one session id and one day. A blank cell continues the last."""
    sessions: dict[tuple[str, date | None], list[Row]] = {}
    days: dict[str, date | None] = {}
    name = ""
    for row in turns:
        name = row.id(*SESSION, default=name)
        when = dates.of(row)
        days[name] = when.date() if when else days.get(name)
        sessions.setdefault((name, days[name]), []).append(row)
    parts: Counter[str] = Counter()
    for (name, day), rows in sessions.items():
        parts[name] += 1
        own_id = f"{name}#{parts[name]}" if name and parts[name] > 1 else name
        column = rows[0].name_of(*DATE)
        dated = {column: rows[0].fields[column]} if day else {}
        yield Row(rows[0].place, {"id": own_id, "turns": rows} | dated)


def _tables_in(path: Path) -> list[str]:
    return [table for table, columns in TABLES.items() if read_table(path, columns) is not None]


def _sibling(path: Path, table: str) -> Path:
    found = []
    for other in data_files(path.parent):
        with suppress(InputError):
            if kind_of(other) != "json" and table in _tables_in(other):
                found.append(other)
    twin = re.sub("turns|questions", table, path.name.lower())
    found = [other for other in found if other.name.lower() == twin] or found
    if len(found) != 1:
        raise InputError(
            f"{path}: found {len(found) or 'no'} tables of {table} beside it, with "
            f"{describe(TABLES[table])}. Name both: --dataset turns.csv,questions.csv"
            + " (memtrial generate writes questions for a chat log)"
            * (table == "questions")
        )
    return found[0]
