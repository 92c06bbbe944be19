"""CSV files and workbooks. A table starts at its header, wherever that is."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.text import open_bytes, open_text
from .cells import formatted
from .fields import Row, field_name

# The columns that a table must have, each with the names that it may go by.
Columns = Sequence[tuple[str, ...]]
HEADER_WITHIN = 50
MAX_ROWS = 2_000_000
_MOST_ENDINGS = 100_000
MAX_LINE = 16_000_000
MAX_WORKBOOK_BYTES = 256 * 2**20


def read_csv(path: Path, columns: Columns, streamed: bool = False) -> Iterator[Row] | None:
    """None if no header has the columns, whichever the delimiter.

    Rows that are `streamed` are not all kept in memory, so their number has no limit.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    for skipped, line in enumerate(islice(_lines(path), HEADER_WITHIN)):
        for delimiter in ",;\t|":
            if _is_header(next(csv.reader([line], delimiter=delimiter), []), columns):
                rows = _rows(_csv_cells(path, delimiter, skipped), f"{path}", skipped + 1, streamed)
                return _unbroken(rows)
    return None


def read_workbook(path: Path, columns: Columns) -> Iterator[Row] | None:
    """The rows of every sheet that has the columns. None if there is no such sheet."""
    tables = []
    for title, cells in _sheets(path):
        for skipped, row in enumerate(islice(cells, HEADER_WITHIN)):
            if _is_header(row, columns):
                tables.append(_rows(chain([row], cells), f'{path}, sheet "{title}"', skipped + 1))
                break
    return chain(*tables) if tables else None


def _is_header(cells: Sequence[object], columns: Columns) -> bool:
    names = {field_name(cell) for cell in cells if isinstance(cell, str) and len(cell) < 200}
    return all(names.intersection(column) for column in columns)


def _rows(
    cells: Iterator[Sequence[object]], where: str, header_row: int, streamed: bool = False
) -> Iterator[Row]:
    header = ["" if _is_blank(cell) else str(cell) for cell in next(cells)]
    while not header[-1]:
        header.pop()
    for number, values in enumerate(cells, header_row + 1):
        row = Row(f"{where}, row {number}", {}, header)
        if number > MAX_ROWS and not streamed:
            raise row.error(f"over the limit of {MAX_ROWS:,} rows. Use JSON Lines.")
        if all(map(_is_blank, values)) or [v or "" for v in values[: len(header)]] == header:
            continue
        if not all(map(_is_blank, values[len(header) :])):
            raise row.error(
                f"more cells than the header's {len(header)}. "
                "Put text that holds the delimiter in double quotes."
            )
        for name, value in zip_longest(header, values[: len(header)]):
            if name or not _is_blank(value):
                row.put(name, value)
        yield row


def _unbroken(rows: Iterator[Row]) -> Iterator[Row]:
    """Mark the short rows of a CSV file, and refuse two that are one with a line break in a cell.

    Such a pair has the header's number of cells, and ends as whole rows do. Rows that only omit
    their empty cells end with a cell of another column.
    """
    endings: set[str] = set()
    suspects: dict[str, Row] = {}
    before = 0
    for row in rows:
        named = [name for name in row.written if name]
        cells = [cell for name, cell in row.fields.items() if name and cell is not None]
        row.short = None in row.fields.values()
        ending = re.sub(r"\d+", "0", str(cells[-1])[:40]) if cells else ""
        if not row.short and len(endings) < _MOST_ENDINGS:
            endings.add(ending)
        elif row.short and ending and before + len(cells) == len(named) + 1:
            suspects.setdefault(ending, row)
        before = len(cells) if row.short else 0
        yield row
    for ending, row in suspects.items():
        if ending in endings:
            raise row.error("it looks like the rest of the row above.")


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
    try:
        # Unless it is strict, a stray quote swallows the rows after it without a word.
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            yield cells
            number += 1
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number}: not valid CSV ({error}). A cell that starts with a double "
            "quote must end with one, and those inside it must be doubled."
        ) from None


def _sheets(path: Path) -> list[tuple[str, Iterator[Sequence[object]]]]:
    import openpyxl

    with open_bytes(path) as file:
        content = file.read(MAX_WORKBOOK_BYTES + 1)
    with _reading_workbook(path):
        if len(content) > MAX_WORKBOOK_BYTES or _unpacked_size(content) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{path}: over the limit of {MAX_WORKBOOK_BYTES >> 20} MB unpacked. Use CSV."
            )
        computed, typed = (
            openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=data_only)
            for data_only in (True, False)
        )
        sheets = zip(computed.worksheets, typed.worksheets, strict=True)
        return [(one.title, _sheet_cells(path, one, other)) for one, other in sheets]


def _unpacked_size(content: bytes) -> int:
    return sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())


def _sheet_cells(path: Path, computed: Any, typed: Any) -> Iterator[Sequence[object]]:
    # The size that a sheet declares is often wrong.
    computed.reset_dimensions()
    typed.reset_dimensions()
    with _reading_workbook(path):
        for cells, formulas in zip(computed.iter_rows(), typed.values, strict=True):
            yield list(map(_value, cells, formulas))


def _value(cell: Any, formula: object) -> object:
    """What a cell shows. Text that starts with "=" is often saved as a formula with no value."""
    from openpyxl.utils.escape import unescape

    # The type "str" marks a formula whose result is text, which may be empty.
    value = formula if cell.value is None and cell.data_type != "str" else cell.value
    return unescape(value) if isinstance(value, str) else formatted(value, cell.number_format or "")


@contextmanager
def _reading_workbook(path: Path) -> Iterator[None]:
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        yield
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever zipfile and the XML parser raise.
        raise InputError(f"{path}: not a readable workbook. Save it as .xlsx or CSV.") from None
