"""memtrial export"""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ...core.errors import InputError
from ..options import Folder


def export(
    folder: Folder,
    format: Annotated[
        Literal["jsonl", "csv", "xlsx", "longmemeval"] | None,
        Option(help="[default: as FILE ends, or jsonl]"),
    ] = None,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="[default: standard output]")
    ] = None,
    system: Annotated[
        str | None, Option("-s", "--system", metavar="SYSTEM", help="Only this system.")
    ] = None,
    budget: Annotated[str | None, Option(metavar="N|vendor", help="Only this budget.")] = None,
    run: Annotated[int | None, Option(metavar="N", help="Only this run.")] = None,
) -> None:
    """Write a row for each question, system, budget and run."""
    from ...kinds import open_results
    from ...trial.read.export import export_to
    from ...trial.read.kind import RowFilter

    trial, only = open_results(folder), RowFilter(system, budget, run)
    ending = output.suffix.lower()[1:] if output else ""
    chosen = format or (ending if ending in ("csv", "xlsx") else "jsonl")
    if output:
        export_to(trial, chosen, output, only)
    elif chosen == "xlsx" and sys.stdout.isatty():
        raise InputError("a workbook can't be shown in a terminal. Add -o FILE.xlsx.")
    else:
        trial.export(chosen, sys.stdout.buffer, only)
