"""A page in a terminal or a log. Text is never read as markup, and no name or number is cut."""

import io
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from . import wording as w
from .page import Block, Format, Notes, Page, Paragraph, Table

_PROSE_WIDTH = 100
_GLANCE_WIDTH = 120
_STYLES = {"": "", "quiet": "dim", "strong": "bold", "warning": "yellow", "alarm": "bold red"}
# The gaps between lines of progress grow from the first to the longest.
FIRST_SECONDS = 2
LONGEST_SECONDS = 60


def print_page(page: Page, console: Console | None = None) -> None:
    console = console or Console()
    stamp = Text(page.summary.stamp, "bold green" if page.summary.verified else "bold red")
    if page.failures:
        stamp.append(f" · {w.printable(page.failures)}", "yellow")
    console.print(stamp, soft_wrap=True)
    if labels := [label for label in page.labels if label != page.failures]:
        say(console, "; ".join(labels), "yellow")
    if page.setting:
        say(console, page.setting, "dim")
    console.print()
    say(console, page.summary.verdict, "bold")
    for line in page.failed_gates:
        # On one line, so that the command in it can be copied.
        console.print(Text(w.printable(line), "red"), soft_wrap=True)
    for section in page.sections_in(Format.TERMINAL):
        print_blocks(console, section.text_blocks())
    if page.closing_notes or page.warning_lines:
        console.print()
    for note in page.closing_notes:
        say(console, note, "dim")
    for line in page.warning_lines:
        say(console, line, "yellow")
    if page.failures:
        console.print(Text(f"\n{w.printable(page.failures)}.", "bold yellow"), soft_wrap=True)


def glance_text(page: Page) -> str:
    """The page in brief, for `print`."""
    opening = Notes([page.stamp_line, page.setting, page.summary.verdict])
    blocks: list[Block] = [opening, *page.tables_in(Format.GLANCE), Notes(page.glance_notes)]
    return _plain_text(blocks, _GLANCE_WIDTH)


def log_text(page: Page, width: int) -> str:
    """The tables that say how the trial came out, for a log."""
    return _plain_text(page.tables_in(Format.LOG), width)


def _plain_text(blocks: Iterable[Block], width: int) -> str:
    text = io.StringIO()
    # In a notebook, rich would display the text and not write it.
    print_blocks(Console(file=text, width=width, color_system=None, force_jupyter=False), blocks)
    return text.getvalue().strip()


def print_blocks(console: Console, blocks: Iterable[Block]) -> None:
    """A blank line sets text apart from the table or section before it, and so does a heading."""
    set_apart = True
    for block in blocks:
        is_heading = isinstance(block, Paragraph) and block.style in ("strong", "alarm")
        if is_heading or (set_apart and isinstance(block, Paragraph | Notes)):
            console.print()
        match block:
            case Table(folded=False):
                print_grid(console, block)
            case Paragraph(text, style):
                say(console, text, _STYLES[style])
            case Notes(lines):
                for line in lines:
                    say(console, line, "dim")
        set_apart = isinstance(block, Table)


def print_table(table: pa.Table, console: Console | None = None) -> None:
    """Print the result of a query."""
    columns = (column.to_pylist() for column in table.columns)
    rows = [["NULL" if v is None else str(v) for v in row] for row in zip(*columns, strict=True)]
    print_grid(console or Console(), Table("", table.column_names, rows, keys=table.num_columns))


def print_grid(console: Console, grid: Table) -> None:
    """Print a table. Columns that don't fit continue in a table below."""
    if not (rows := grid.brief_rows or grid.rows):
        return
    table = [[w.printable(cell) for cell in row] for row in (grid.header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= console.width else 1
    if grid.title:
        some = f": {len(rows)} of {len(grid.rows)}" if len(rows) < len(grid.rows) else ""
        console.print()
        say(console, grid.title + some, "bold")
    for part, columns in enumerate(_split(widths, grid.keys, gap, console.width)):
        lines = [
            (" " * gap).join(_pad(row[n], widths[n], n < grid.keys) for n in columns).rstrip()
            for row in table
        ]
        console.print(Text("\n" * bool(part) + lines[0], "dim"), soft_wrap=True)
        console.print(Text(w.in_reading_order("\n".join(lines[1:]))), soft_wrap=True)


def _split(widths: Sequence[int], keys: int, gap: int, room: int) -> Iterator[list[int]]:
    columns = list(range(keys))
    # Beside a name that fills the line, splitting would only repeat it.
    hopeless = sum(widths[:keys]) > room * 2 // 3
    for column in range(keys, len(widths)):
        needed = sum(widths[n] + gap for n in columns) + widths[column]
        if needed > room and len(columns) > keys and not hopeless:
            yield columns
            columns = list(range(keys))
        columns.append(column)
    yield columns


def _pad(cell: str, width: int, left: bool) -> str:
    space = " " * (width - cell_len(cell))
    return cell + space if left else space + cell


def say(console: Console, text: str, style: str = "") -> None:
    width = min(console.width, _PROSE_WIDTH)
    lines = textwrap.fill(w.printable(text), width, break_long_words=False, break_on_hyphens=False)
    console.print(Text(w.in_reading_order(lines), style), soft_wrap=True)


class ProgressLines:
    """Progress where no bar can be drawn: in a log, or on a stream that is not a terminal.

    It writes a line for each quarter of a stage, and lines for the calls at least each minute.
    """

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write, self._gap = write, float(FIRST_SECONDS)
        self._due = time.monotonic() + self._gap

    def show(self, stage: str, done: int, total: int, note: str = "", /) -> None:
        if note and time.monotonic() >= self._due:
            self._gap = min(1.5 * self._gap, LONGEST_SECONDS)
            self._due = time.monotonic() + self._gap
            self._write(f"{stage}: {done:,}/{total:,} ({note})")
        elif not note and (done == total or (total > 100 and done and done % (total // 4) == 0)):
            self._write(f"{stage}: {done}/{total} tasks")
