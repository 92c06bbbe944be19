"""Printing and saving the report of `rank` or `probe`."""

import sys
from pathlib import Path
from typing import NoReturn

from typer import Exit

from ..probes import rendering as findings
from ..probes.results import FactTrial
from .pictures import save_picture


def report_findings(
    folder: Path, json: bool, markdown: bool = False, chart: Path | None = None
) -> NoReturn:
    """Exits 1 unless every gate has passed."""
    trial = FactTrial(folder)
    summary = trial.summary()
    picture = findings.chart(summary, chart) if chart else b""
    if json or markdown:
        text = summary.model_dump_json(indent=2) + "\n" if json else findings.markdown(summary)
        sys.stdout.buffer.write(text.encode())
    else:
        findings.print_findings(summary)
    sys.stdout.flush()
    try:
        trial.write_report(summary)
        print(f"Report: {folder / 'report.html'}", file=sys.stderr)
    except OSError as error:
        print(f"The report was not saved in {folder}: {error.strerror}.", file=sys.stderr)
    if chart:
        save_picture(chart, picture)
    raise Exit(0 if summary.verified else 1)
