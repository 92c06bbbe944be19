"""memtrial report"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from .options import Folder, Json


def report(
    folder: Folder,
    json: Json = False,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    allow_incomplete: Annotated[
        bool, Option("--allow-incomplete", help="Show the figures, unranked, if a gate fails.")
    ] = False,
    without_errata: Annotated[
        bool, Option("--without-errata", help="Leave out questions whose answer key is wrong.")
    ] = False,
    errata: Annotated[
        Path | None, Option(metavar="FILE", help="Leave out these, not LoCoMo's pinned list.")
    ] = None,
    dashboard: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw the main charts, as .png or .svg.")
    ] = None,
) -> None:
    """Aggregate a trial and render its report."""
    from ..report.markdown import render_markdown
    from ..report.terminal import print_summary
    from ..trial.read.trial import Trial, as_json, open_any, open_trial, report_path

    trial = open_trial(folder) if without_errata or errata else open_any(folder)
    if not isinstance(trial, Trial):
        from .findings import report_findings

        report_findings(folder, json, markdown, dashboard)
    if without_errata and errata is None:
        from ..data.errata import published_errata

        errata = published_errata(trial.metadata.dataset)
    summary = trial.summary(allow_incomplete, errata)
    if dashboard:
        from ..report.dashboard import render_dashboard
        from .pictures import save_picture

        save_picture(dashboard, render_dashboard(summary, dashboard))
    if json or markdown:
        sys.stdout.buffer.write((as_json(summary) if json else render_markdown(summary)).encode())
    else:
        print_summary(summary)
    sys.stdout.flush()
    try:
        if not trial.has_report(summary):
            trial.write_report(summary, errata)
        print(f"\nReport: {report_path(folder, summary)}", file=sys.stderr)
    except OSError as error:
        print(f"\nThe report was not saved in {folder}: {error.strerror}.", file=sys.stderr)
    raise Exit(0 if summary.verified else 1)
