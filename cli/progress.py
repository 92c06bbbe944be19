"""Running an attempt with progress on standard error, and printing its result."""

import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from .streams import printing_result, write_data

if TYPE_CHECKING:
    from ..trial.attempt.attempt import Attempt


def run_and_report(
    flow: str,
    parameters: Mapping[str, object],
    prepared: "AbstractContextManager[Attempt]",
    json: bool,
    sources: Sequence[Path] = (),
) -> None:
    """Exits 1 unless the trial is verified. One with a source ends with what has moved since."""
    from ..report.formats.terminal import print_summary
    from ..scoring.summary import Summary

    folder = run_with_progress(flow, parameters, prepared)
    summary = Summary.model_validate_json((folder / "report.json").read_bytes())
    with printing_result() as output:
        if json:
            write_data(summary.model_dump_json(indent=2) + "\n")
        else:
            print_summary(summary)
        if len(sources) == 1 and summary.verified:
            _print_moves(sources[0], folder, json)
        print(f"Report: {folder / 'report.html'}", file=sys.stderr if json else output)
    raise typer.Exit(0 if summary.verified else 1)


def _print_moves(source: Path, folder: Path, json: bool) -> None:
    from rich.console import Console

    from ..core.errors import InputError
    from ..kinds import compare_trials
    from ..report.formats.terminal import print_comparison, say

    console = Console(stderr=json)
    console.print()
    say(console, f"What moved against {source}", "bold underline")
    try:
        print_comparison(compare_trials([source, folder], force=True), console)
    except InputError as error:
        say(console, f"Not compared: {error}")


def run_with_progress(
    flow: str, parameters: Mapping[str, object], prepared: "AbstractContextManager[Attempt]"
) -> Path:
    # Prefect passes SIGTERM on to the handler it found, and Python's ends without a word.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from ..deployments.local import run_flow

    with prepared as attempt, _Bars() as bars:
        run_flow(flow, parameters, attempt, bars.show)
    return attempt.folder.shown


class _Bars:
    """A bar per stage on a terminal; elsewhere lines."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import (
            BarColumn,
            MofNCompleteColumn,
            Progress,
            TaskID,
            TextColumn,
            TimeElapsedColumn,
        )
        from rich.table import Column

        from ..report.progress_lines import Lines

        self._lines = Lines(lambda line: print(line, file=sys.stderr, flush=True))
        note = TextColumn("{task.fields[note]}", markup=False, table_column=Column())
        columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), note)
        self._progress = Progress(
            "{task.description}",
            *columns,
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
            disable=not sys.stderr.isatty(),
        )
        self._bars: dict[str, TaskID] = {}

    def __enter__(self) -> "_Bars":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def show(self, stage: str, done: int, total: int, note: str = "", /) -> None:
        if self._progress.disable:
            return self._lines.show(stage, done, total, note)
        if stage not in self._bars:
            self._progress.start()
            self._bars[stage] = self._progress.add_task(stage, note="")
        return self._progress.update(self._bars[stage], completed=done, total=total, note=note)
