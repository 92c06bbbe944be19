"""What the terminal shows of a trial: its plan, its progress on standard error, and its result."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from ..core.errors import InputError
from ..core.text import money
from ..report.page import Table
from ..report.terminal import ProgressLines, print_grid, print_page, say
from .process import interrupt_on_sigterm, printing_result, write_json

if TYPE_CHECKING:
    from ..trial.attempt.attempt import Attempt
    from ..trial.setup.request import Request

_ASSUMED = (
    "Tokens are estimated. A call is taken to last {seconds:g} s, and a system's own cost is "
    "unknown, until the folder holds calls to measure. Equal prompts and caching can make it less. "
    "The time allows for rate limits only if you state them."
)


def print_plan(request: "Request", folder: Path, retry_failed: bool, json: bool) -> None:
    from ..trial.commands.plan import CALL_SECONDS, plan

    planned = plan(request, folder, retry_failed)
    if json:
        write_json(planned)
        return
    header = ["system", "stores to fill", "tokens to ingest", "searches", "ingest cost"]
    systems = Table("", header, rows=[], keys=1)
    for s in planned.systems:
        figures = (f"{n:,}" for n in (s.stores, s.tokens, s.searches))
        systems.rows.append([s.system, *figures, money(s.dollars)])
    models = Table("", ["model", "calls", "tokens in", "tokens out", "cost"], rows=[], keys=1)
    for m in planned.models:
        figures = (f"{n:,}" for n in (m.calls, m.input_tokens, m.output_tokens))
        models.rows.append([f"{m.role} {m.model}", *figures, money(m.dollars)])
    with printing_result():
        print(planned.describe_size(), end="\n\n")
        for table in filter(None, (systems, models)):
            print_grid(Console(), table)
            print()
        say(Console(), planned.describe_total())
        say(Console(), _ASSUMED.format(seconds=CALL_SECONDS))


def run_and_report(
    flow: str,
    parameters: Mapping[str, object],
    prepared: "AbstractContextManager[Attempt]",
    json: bool,
    sources: Sequence[Path] = (),
) -> None:
    """Run a trial and print its result, and what has moved since its source, if it has one."""
    from ..report.benchmark_page import benchmark_page
    from ..scoring.summary import Summary

    folder = run_with_progress(flow, parameters, prepared)
    summary = Summary.model_validate_json((folder / "report.json").read_bytes())
    with printing_result() as output:
        if json:
            write_json(summary)
        else:
            print_page(benchmark_page(summary))
        if len(sources) == 1 and summary.verified:
            _print_moves(sources[0], folder, json)
        print(f"Report: {folder / 'report.html'}", file=sys.stderr if json else output)
    raise typer.Exit(0 if summary.verified else 1)


def _print_moves(source: Path, folder: Path, json: bool) -> None:
    from ..kinds import compare_trials
    from ..report.comparison_text import print_comparison

    console = Console(stderr=json)
    console.print()
    say(console, f"What moved against {source}", "bold underline")
    try:
        print_comparison(compare_trials([source, folder], force=True), console)
    except InputError as error:
        say(console, f"Not compared: {error}")


def run_with_progress(
    flow: str, fields: Mapping[str, object], begun: "AbstractContextManager[Attempt]"
) -> Path:
    interrupt_on_sigterm()
    from ..deployments.local import run_flow
    from ..flows.beginning import note_own_code

    with begun as attempt, showing_progress() as show:
        note_own_code(attempt, fields)
        finish = attempt.metadata.how_to_finish(attempt.folder.shown)
        run_flow(flow, fields, attempt, replace(finish, lead_in="To resume"), show)
    return attempt.folder.shown


@contextmanager
def showing_progress() -> Iterator[Callable[..., None]]:
    """Gives what shows a stage's progress: as a bar on a terminal, and elsewhere as lines."""
    if not sys.stderr.isatty():
        yield ProgressLines(lambda line: print(line, file=sys.stderr, flush=True)).show
        return
    notes = TextColumn("{task.fields[note]}", markup=False, table_column=Column())
    columns = ("{task.description}", BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    progress = Progress(*columns, notes, console=console, transient=True, refresh_per_second=4)
    bars = {}

    def show(stage: str, done: int, total: int, note: str = "") -> None:
        if stage not in bars:
            progress.start()
            bars[stage] = progress.add_task(stage, note="")
        progress.update(bars[stage], completed=done, total=total, note=note)

    try:
        yield show
    finally:
        progress.stop()
