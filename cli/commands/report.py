"""memtrial report"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from ...core.errors import InputError
from ..options import Folder, Json
from ..streams import printing_result, write_data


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
    latex: Annotated[bool, Option("--latex", help="Print booktabs tables for a paper.")] = False,
    fail_under: Annotated[
        float | None,
        Option(metavar="SHARE", help="Exit 1 unless every system's headline figure reaches this."),
    ] = None,
    systems: Annotated[
        list[str] | None,
        Option("-s", "--system", metavar="LABEL", help="Hold only these systems to --fail-under."),
    ] = None,
) -> None:
    """Aggregate a trial and render its report."""
    from ...kinds import open_results
    from ...report.formats.latex import render_latex
    from ...report.wording import printable
    from ...scoring.decisions.threshold import hold_to
    from ...trial.read.kind import as_json
    from ...trial.read.trial import Trial

    if latex and (json or markdown):
        raise InputError("Choose one of --json, --markdown and --latex.")
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise InputError(f"--fail-under is a share from 0 to 1, such as 0.7, not {fail_under}.")
    if systems and fail_under is None:
        raise InputError("--system chooses the systems for --fail-under. Give that too.")
    # Only a benchmark has errata, and tables for a paper.
    trial = Trial(folder) if without_errata or errata or latex else open_results(folder)
    if without_errata and errata is None:
        from ...data.errata import published_errata

        errata = published_errata(trial.metadata.dataset)
    summary = trial.summary(allow_incomplete, errata)
    findings = []
    if fail_under is not None:
        findings = hold_to(fail_under, trial.figures(summary), summary.verified, systems or ())
    try:
        if not trial.has_report(summary):
            trial.write_report(summary, errata)
        saved = f"Report: {trial.report_path(summary)}"
    except OSError as error:
        saved = f"The report was not saved in {folder}: {error.strerror}."
    if dashboard:
        _save_picture(dashboard, trial.picture(summary, dashboard))
    if latex:
        write_data(render_latex(summary))
    elif json or markdown:
        write_data(as_json(summary) if json else trial.markdown(summary))
    else:
        with printing_result():
            trial.show(summary)
    print(f"\n{saved}", file=sys.stderr)
    for finding in findings:
        print(printable(finding.text), file=sys.stderr)
    raise Exit(0 if summary.verified and all(finding.passed for finding in findings) else 1)


def _save_picture(path: Path, picture: bytes) -> None:
    from ...trial.folder.shards import write_atomically

    try:
        write_atomically(path, picture)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name another file.") from None
