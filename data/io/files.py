"""A user's data files: finding and hashing them, and reading their rows whatever the format.

JSON, JSON Lines, CSV and xlsx are told apart by content, and any of them may be gzipped.
"""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from ...core.errors import InputError
from ...core.text import open_bytes, open_text
from .fields import InputRow
from .jsonfile import read_json
from .spreadsheets import Columns, read_csv, read_workbook

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def sha256_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def sha256_of_all(hashes: Sequence[str]) -> str:
    """The hash of the one file or, for several, of their hashes in order."""
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def kind_of(path: Path) -> Literal["json", "workbook", "csv"]:
    with open_bytes(path) as file:
        if file.read(4) in _WORKBOOKS:
            return "workbook"
    with open_text(path) as text:
        head = text.read(2**16).lstrip("\ufeff \t\n")
    if not head:
        raise InputError(f"{path} is empty.")
    if head.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run: git lfs pull")
    if head.startswith("```"):
        raise InputError(f"{path} is inside a Markdown code fence. Remove the lines with ```.")
    return "json" if head.startswith(("{", "[", "//", "/*")) else "csv"


def data_files(folder: Path) -> list[Path]:
    """A folder's data files by name, without hidden ones and a spreadsheet's lock files."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson", ".gz", ".csv", ".tsv", ".xlsx")
        and not path.name.startswith((".", "~$"))
        and path.is_file()
    )


def read_rows(path: Path, *required: str | tuple[str, ...]) -> Iterator[InputRow]:
    """Rows that have each required column. A tuple lists names of which one will do."""
    columns = [(column,) if isinstance(column, str) else column for column in required]
    rows = read_objects(path, columns[0]) if kind_of(path) == "json" else read_table(path, columns)
    if rows is None:
        raise InputError(f"{path}: not JSON, and no header row has {describe(columns)}.")
    for row in rows:
        for column in columns:
            row.require(*column)
        yield row


def read_objects(path: Path, marks: tuple[str, ...]) -> Iterator[InputRow]:
    """JSON objects. One without any of `marks` may wrap a list of those that have: {"data": []}."""
    for row in read_json(path):
        lists = [name for name, value in row.fields.items() if is_list_of(value, marks)]
        yield from row.rows(lists[0]) if len(lists) == 1 and not row.has(*marks) else [row]


def is_list_of(value: object, marks: tuple[str, ...]) -> bool:
    """Whether it is a list in which some object has one of `marks`."""
    return isinstance(value, list) and any(isinstance(v, InputRow) and v.has(*marks) for v in value)


def read_table(path: Path, columns: Columns, streamed: bool = False) -> Iterator[InputRow] | None:
    """None if the CSV file or workbook has no table with these columns."""
    if kind_of(path) == "workbook":
        return read_workbook(path, columns)
    return read_csv(path, columns, streamed)


def describe(columns: Columns) -> str:
    names = (" or ".join(f'"{name}"' for name in column[:2]) for column in columns)
    return "the columns " + ", and ".join(names)
