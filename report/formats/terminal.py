"""The summary in a terminal. Text is never read as markup, and no name or number is cut."""

import io
import textwrap
from collections.abc import Iterator, Sequence

import pyarrow as pa
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ...scoring.decisions.comparison import Comparison, Regression, TrialPair
from ...scoring.summary import Recommendation, Summary, level_name
from .. import wording as w
from ..tables import decisions, grids, imported
from ..tables.grids import Grid

_PROSE_WIDTH = 100
_FLIPS_SHOWN = 5
_LOSSES_OF_A_REGRESSION = 25


def text_console(text: io.StringIO, width: int) -> Console:
    """A console that writes plain text there, also in a notebook, where rich would display it."""
    return Console(file=text, width=width, color_system=None, force_jupyter=False)


def print_summary(summary: Summary, console: Console | None = None) -> None:
    console = console or Console()
    stamp = Text(summary.stamp, "bold green" if summary.verified else "bold red")
    if summary.failures:
        stamp.append(f" · {w.printable(summary.failures)}", "yellow")
    console.print(stamp, soft_wrap=True)
    if labels := [label for label in summary.labels if label != summary.failures]:
        say(console, "; ".join(labels), "yellow")
    say(console, w.setting(summary), "dim")
    console.print()
    say(console, summary.verdict, "bold")
    for line in w.failed_gates(summary.gates):
        # On one line, so that the command in it can be copied.
        console.print(Text(w.printable(line), "red"), soft_wrap=True)
    if summary.leaderboard:
        print_grid(console, grids.leaderboard(summary))
        console.print()
        for note in w.leaderboard_notes(summary) + [d.advice for d in summary.detectable[-1:]]:
            say(console, note, "dim")
    print_grid(console, imported.grid(summary))
    for note in imported.notes(summary):
        say(console, note, "dim")
    print_grid(console, decisions.judges_alone(summary))
    for line in decisions.agreement(summary):
        say(console, line)
    if summary.recommendation:
        console.print()
        _print_advice(console, summary, summary.recommendation)
    for grid in (grids.categories, grids.spread, grids.cost, grids.break_even):
        print_grid(console, grid(summary))
    print_grid(console, grids.coverage(summary, only_short=True))
    notes = [w.spending(summary)] if summary.has_calls else []
    notes += [f"Departs from upstream: {departure}" for departure in summary.departures]
    if notes or summary.warnings:
        console.print()
    for note in notes:
        say(console, note, "dim")
    for warning in summary.warnings:
        say(console, f"Warning: {warning}", "yellow")
    if summary.failures:
        console.print(Text(f"\n{w.printable(summary.failures)}.", "bold yellow"), soft_wrap=True)


def print_recommendation(summary: Summary, advice: Recommendation) -> None:
    console = Console()
    say(console, "; ".join([summary.stamp, *summary.labels]), "yellow")
    _print_advice(console, summary, advice)
    for warning in summary.warnings:
        say(console, f"Warning: {warning}", "yellow")


def _print_advice(console: Console, summary: Summary, advice: Recommendation) -> None:
    say(console, decisions.workload(advice), "dim")
    say(console, advice.reason, "bold")
    print_grid(console, decisions.candidates(summary, advice))
    console.print()
    for note in advice.notes:
        say(console, note, "dim")


def print_comparison(comparison: Comparison, console: Console | None = None) -> None:
    console = console or Console()
    if comparison.stamp:
        say(console, comparison.stamp, "bold red")
    say(console, comparison.verdict, "bold")
    for (a, b), pairs in comparison.by_trials().items():
        title = a if a == b else f"a: {a}, b: {b}"
        print_grid(console, grids.differences(title, pairs, level_name(comparison.level)))
    for pair in comparison.moved():
        console.print()
        _print_flips(console, pair)
    for kind, lines in (("Outage", comparison.outages), ("Warning", comparison.warnings)):
        for line in lines:
            say(console, f"{kind}: {line}", "yellow")


def _print_flips(console: Console, pair: TrialPair) -> None:
    if isinstance(pair, Regression):
        say(console, f"Regression: {pair.describe()}", "bold red")
    else:
        say(console, pair.name, "bold")
    lost, gained = pair.lost, pair.gained
    most_lost = _LOSSES_OF_A_REGRESSION if isinstance(pair, Regression) else _FLIPS_SHOWN
    shown = [*lost[:most_lost], *gained[:_FLIPS_SHOWN]]
    for flip in shown:
        word = "lost  " if flip.b < flip.a else "gained"
        say(console, f"  {word} {flip.question_id} ({flip.a:.2f} to {flip.b:.2f}) {flip.question}")
    more = " memtrial compare --json lists them all." if len(shown) < len(pair.flipped) else ""
    say(console, f"Questions that flipped: {len(lost):,} lost, {len(gained):,} gained.{more}")


def print_table(table: pa.Table, console: Console | None = None) -> None:
    """The result of a query."""
    columns = (column.to_pylist() for column in table.columns)
    rows = [["NULL" if v is None else str(v) for v in row] for row in zip(*columns, strict=True)]
    print_grid(console or Console(), Grid("", table.column_names, rows, keys=table.num_columns))


def print_grid(console: Console, grid: Grid) -> None:
    """Columns that don't fit continue in a table below."""
    if not grid.rows:
        return
    table = [[w.printable(cell) for cell in row] for row in (grid.header, *grid.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= console.width else 1
    if grid.title:
        console.print()
        say(console, grid.title, "bold")
    for part, columns in enumerate(_split(widths, grid.keys, gap, console.width)):
        lines = [
            (" " * gap).join(_pad(row[n], widths[n], n < grid.keys) for n in columns).rstrip()
            for row in table
        ]
        console.print(Text("\n" * bool(part) + lines[0], "dim"), soft_wrap=True)
        console.print(Text("\n".join(lines[1:])), soft_wrap=True)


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
    console.print(Text(lines, style), soft_wrap=True)
