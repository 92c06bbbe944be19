"""The rows of a user's file: JSON, JSON Lines, CSV or xlsx, gzipped or not, told by content."""

from collections.abc import Iterator
from pathlib import Path

from ...core.errors import InputError
from .fields import Row
from .files import kind_of
from .jsonfile import read_json
from .spreadsheets import Columns, read_csv, read_workbook

__all__ = ["Row", "read_objects", "read_rows", "read_table"]


def read_rows(path: Path, *required: str | tuple[str, ...]) -> Iterator[Row]:
    """Rows that have each required column. A tuple lists names of which one will do."""
    columns = [(column,) if isinstance(column, str) else column for column in required]
    rows = read_objects(path, columns[0]) if kind_of(path) == "json" else read_table(path, columns)
    if rows is None:
        raise InputError(f"{path}: not JSON, and no header row has {describe(columns)}.")
    for row in rows:
        for column in columns:
            row.require(*column)
        yield row


def read_objects(path: Path, marks: tuple[str, ...]) -> Iterator[Row]:
    """JSON objects. One without any of `marks` may wrap a list of those that have: {"data": []}."""
    for row in read_json(path):
        lists = [
            name
            for name, value in row.fields.items()
            if isinstance(value, list) and value and isinstance(first := value[0], Row)
            if first.has(*marks)
        ]
        yield from row.rows(lists[0]) if len(lists) == 1 and not row.has(*marks) else [row]


def read_table(path: Path, columns: Columns, streamed: bool = False) -> Iterator[Row] | None:
    """None if the CSV file or workbook has no table with these columns."""
    if kind_of(path) == "workbook":
        return read_workbook(path, columns)
    return read_csv(path, columns, streamed)


def describe(columns: Columns) -> str:
    names = (" or ".join(f'"{name}"' for name in column[:2]) for column in columns)
    return "the columns " + ", and ".join(names)
