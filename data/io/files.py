"""A user's data files: finding and hashing them, and reading their rows whatever the format.

JSON, JSON Lines, CSV and xlsx are told apart by content, and any of them may be gzipped. A table
starts at its header, wherever that is.
"""

import csv
import hashlib
import io
import re
import threading
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain, islice, repeat
from operator import add
from pathlib import Path
from typing import Any, Literal

from ...core.errors import InputError
from ...core.text import open_bytes, open_text
from .fields import Formatted, InputRow, field_name
from .jsonfile import read_json

# The columns that a table must have, each with the names that it may go by.
Columns = Sequence[tuple[str, ...]]
HEADER_WITHIN = 50
MAX_ROWS = 2_000_000
MAX_LINE = 16_000_000
MAX_WORKBOOK_BYTES = 256 * 2**20
# Text that already has an apostrophe there gets one more, so that taking one off is always right.
_LIKE_A_FORMULA = re.compile(r"['\s]*[=+@-]")
# openpyxl's names for no format, and for the two that follow the viewer's regional settings.
_UNFORMATTED = ("general", "@", "mm-dd-yy", "m/d/yy h:mm")
_DOT_IN_A_DATE = re.compile(r"(?i)(?<=[dmy])\.")
# Held while a setting of the whole process is changed for the length of one row.
_PROCESS_SETTINGS = threading.Lock()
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
        return _read_workbook(path, columns)
    return _read_csv(path, columns, streamed)


def describe(columns: Columns) -> str:
    names = (" or ".join(f'"{name}"' for name in column[:2]) for column in columns)
    return "the columns " + ", and ".join(names)


def _read_csv(path: Path, columns: Columns, streamed: bool = False) -> Iterator[InputRow] | None:
    """None if no header has the columns, whichever the delimiter.

    Rows that are `streamed` are not all kept in memory, so their number has no limit.
    """
    for skipped, line in enumerate(islice(_lines(path), HEADER_WITHIN)):
        for delimiter in ",;\t|":
            if _is_header(_next_cells(csv.reader([line], delimiter=delimiter)) or [], columns):
                return _rows(_csv_cells(path, delimiter, skipped), f"{path}", skipped + 1, streamed)
    return None


def _read_workbook(path: Path, columns: Columns) -> Iterator[InputRow] | None:
    """The rows of every sheet that has the columns. None if there is no such sheet."""
    tables = []
    for title, cells in _sheets(path):
        for skipped, row in enumerate(islice(cells, HEADER_WITHIN)):
            if _is_header(row, columns):
                # A workbook does not store the empty cells at the end of a row.
                padded = map(add, cells, repeat([None] * len(row)))
                tables.append(_rows(chain([row], padded), f'{path}, sheet "{title}"', skipped + 1))
                break
    return chain(*tables) if tables else None


def _is_header(cells: Sequence[object], columns: Columns) -> bool:
    names = {field_name(cell) for cell in cells if isinstance(cell, str) and len(cell) < 200}
    return all(names.intersection(column) for column in columns)


def _rows(
    cells: Iterator[Sequence[object]], where: str, header_row: int, streamed: bool = False
) -> Iterator[InputRow]:
    header = ["" if _is_blank(cell) else str(cell) for cell in next(cells)]
    while not header[-1]:
        header.pop()
    for number, values in enumerate(cells, header_row + 1):
        row = InputRow(f"{where}, row {number}", {}, header)
        if number > MAX_ROWS and not streamed:
            raise row.error(f"over the limit of {MAX_ROWS:,} rows. Use JSON Lines.")
        if all(map(_is_blank, values)) or [v or "" for v in values[: len(header)]] == header:
            continue
        if len(values) < len(header) or not all(map(_is_blank, values[len(header) :])):
            raise row.error(
                f"{'fewer' if len(values) < len(header) else 'more'} cells than the header's "
                f"{len(header)}. Put text that holds the delimiter or spans lines in double "
                "quotes, and keep the delimiter before an empty cell."
            )
        for name, value in zip(header, values, strict=False):
            if name or not _is_blank(value):
                row.put(name, value)
        yield row


def _is_blank(cell: object) -> bool:
    # Old Windows tools end a file with Ctrl-Z.
    return cell is None or (isinstance(cell, str) and cell.strip() in ("", "\x1a"))


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as text:
        while line := text.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise InputError(f"{path}: a line is over the limit of {MAX_LINE:,} characters.")
            yield line.lstrip("\ufeff")


def _csv_cells(path: Path, delimiter: str, skipped: int) -> Iterator[list[str]]:
    lines = islice(_lines(path), skipped, None)
    number = skipped + 1
    # Unless it is strict, a stray quote swallows the rows after it without a word.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        while (cells := _next_cells(reader)) is not None:
            yield cells
            number += 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}: not valid CSV ({error}). A cell that starts with a double "
            "quote must end with one, and those inside it must be doubled."
        ) from None


def _next_cells(reader: Iterator[list[str]]) -> list[str] | None:
    """Read a row with long cells allowed. csv has one limit for the process, so it is put back."""
    with _PROCESS_SETTINGS:
        limit = csv.field_size_limit(MAX_LINE)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(limit)


def _sheets(path: Path) -> list[tuple[str, Iterator[Sequence[object]]]]:
    import openpyxl

    with open_bytes(path) as file:
        content = file.read(MAX_WORKBOOK_BYTES)
    with _reading_workbook(path):
        is_whole = len(content) < MAX_WORKBOOK_BYTES
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist() if is_whole else ()
        if not is_whole or sum(part.file_size for part in parts) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path}: over {MAX_WORKBOOK_BYTES >> 20} MB unpacked. Use CSV.")
        computed, typed = (
            openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
            for data_only in (True, False)
        )
        sheets = zip(computed.worksheets, typed.worksheets, strict=True)
        return [(one.title, _sheet_cells(path, one, other)) for one, other in sheets]


def _sheet_cells(path: Path, computed: Any, typed: Any) -> Iterator[Sequence[object]]:
    # The size that a sheet declares is often wrong.
    computed.reset_dimensions()
    typed.reset_dimensions()
    rows = zip(computed.iter_rows(), typed.values, strict=True)
    while True:
        with _reading_workbook(path):
            if (row := next(rows, None)) is None:
                return
            values = list(map(_value, *row))
        yield values


def _value(cell: Any, formula: object) -> object:
    """A cell's value, with what it shows if its format shows anything of use."""
    from openpyxl.utils.escape import unescape
    from xlfmt import format_value

    # Text that starts with "=" is often saved as a formula with no value. The type "str" marks a
    # formula whose result is text, which may be empty.
    value = formula if cell.value is None and cell.data_type != "str" else cell.value
    number_format = cell.number_format or ""
    if value is None or isinstance(value, str | bool) or number_format.lower() in _UNFORMATTED:
        return unescape(value) if isinstance(value, str) else value
    number = value / timedelta(days=1) if isinstance(value, timedelta) else value
    try:
        # xlfmt takes a bare dot for a decimal point, and leaves it out of a date.
        shown = str(format_value(number, _DOT_IN_A_DATE.sub(r"\\.", number_format)))
    except (ArithmeticError, ValueError):
        return value
    return Formatted(value, " ".join(shown.split())) if shown.strip("# ") else value


@contextmanager
def _reading_workbook(path: Path) -> Iterator[None]:
    """Silence openpyxl's warnings about features that it skips, and word its errors."""
    try:
        with _PROCESS_SETTINGS, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")
            yield
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever zipfile and the XML parser raise.
        raise InputError(f"{path}: not a readable workbook. Save it as .xlsx or CSV.") from None


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _LIKE_A_FORMULA.match(text) else text
