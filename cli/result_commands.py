"""The commands that read a results folder: report, compare, recommend, export, sql and replay."""
# ruff: noqa: B008

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from typer import Argument, Exit, Option

from ..core.errors import InputError, needs_extra
from .options import SYSTEM, Folder, Json, option, switch
from .process import printing_result, write_data, write_json

if TYPE_CHECKING:
    from ..trial.read.results import Results

ExportFormat = Literal["jsonl", "csv", "xlsx", "longmemeval"]


def report(
    folder: Folder,
    json: Json = False,
    markdown: bool = switch("--markdown", "Print Markdown."),
    incomplete: bool = switch("--allow-incomplete", "Show the figures, unranked, if a gate fails."),
    without_errata: bool = switch("--without-errata", "Leave out questions with a wrong key."),
    errata: Path | None = option("FILE", "Leave out these, not LoCoMo's pinned list."),
    dashboard: Path | None = option("FILE", "Also draw the main charts, as .png or .svg."),
    latex: bool = switch("--latex", "Print booktabs tables for a paper."),
    fail_under: float | None = option("SHARE", "Exit 1 unless every headline figure reaches this."),
    systems: list[str] | None = option("LABEL", "Hold only these to --fail-under.", *SYSTEM),
) -> None:
    """Aggregate a trial and render its report."""
    from ..kinds import open_results
    from ..report.wording import printable
    from ..scoring.gates import hold_to
    from ..trial.read.trial import Trial

    if latex and (json or markdown):
        raise InputError("Choose one of --json, --markdown and --latex.")
    if fail_under is not None and not 0 <= fail_under <= 1:
        raise InputError(f"--fail-under is a share from 0 to 1, such as 0.7, not {fail_under}.")
    if systems and fail_under is None:
        raise InputError("--system chooses the systems for --fail-under. Give that too.")
    # Only a benchmark has errata, and tables for a paper.
    trial = Trial(folder) if without_errata or errata or latex else open_results(folder)
    if without_errata and errata is None:
        from ..data.corrections import published_errata

        errata = published_errata(trial.metadata.dataset)
    summary, findings = trial.summary(incomplete, errata), []
    if fail_under is not None:
        findings = hold_to(fail_under, trial.figures(summary), summary.verified, systems or ())
    format = "latex" if latex else "json" if json else "markdown" if markdown else "terminal"
    save_and_print(trial, summary, format, dashboard, errata)
    for finding in findings:
        print(printable(finding.detail), file=sys.stderr)
    raise Exit(0 if summary.verified and all(finding.passed for finding in findings) else 1)


def save_and_print(
    trial: "Results[Any]", summary: Any, format: str, chart: Path | None, errata: Path | None = None
) -> None:
    from ..report.latex import latex_tables
    from ..report.terminal import print_page
    from ..trial.folder.shards import write_atomically

    try:
        if not trial.has_report(summary):
            trial.write_report(summary, errata)
        saved = f"Report: {trial.report_path(summary)}"
    except OSError as error:
        saved = f"The report was not saved in {trial.path}: {error.strerror}."
    if chart:
        try:
            write_atomically(chart, trial.picture(summary, chart))
        except OSError as error:
            raise InputError(f"{chart}: {error.strerror}. Name another file.") from None
    if format == "terminal":
        with printing_result():
            print_page(trial.as_page(summary))
    elif format == "json":
        write_json(summary)
    elif format == "latex":
        write_data(latex_tables(trial.as_page(summary)))
    else:
        write_data(trial.markdown(summary))
    print(f"\n{saved}", file=sys.stderr)


def compare(
    folders: list[Path] = Argument(metavar="DIR...", help="Trials. The first is the baseline."),
    json: Json = False,
    fail_on_regression: bool = switch(
        "--fail-on-regression", "Exit 1 on a significant drop, an outage, or if it can't tell."
    ),
    min_drop: float = option("SHARE", "A regression must exceed this, such as 0.02.", default=0.0),
    force: bool = switch("--force", "Compare across datasets, readers, judges or protocols."),
    markdown: bool = switch("--markdown", "Print a short comment for a pull request."),
) -> None:
    """Compare the systems of one trial, or trials with the first."""
    from ..kinds import compare_trials
    from ..report.comparison_text import print_comparison, render_comment

    if json and markdown:
        raise InputError("Choose one of --json and --markdown.")
    comparison = compare_trials(folders, force, min_drop)
    if json:
        write_json(comparison)
    elif markdown:
        write_data(render_comment(comparison))
    else:
        print_comparison(comparison)
    raise Exit(1 if comparison.unverified or (fail_on_regression and comparison.fails) else 0)


def recommend(
    folder: Folder,
    conversations: int | None = option("N", "How many a month."),
    questions: float | None = option("N", "How many about each conversation."),
    max_latency: float | None = option("SECONDS", "The most that 19 searches in 20 may take."),
    max_monthly: float | None = option("USD", "The most that it may cost a month."),
    length: int | None = option("TOKENS", "Of your histories, if the trial has several."),
    json: Json = False,
) -> None:
    """Say which system to take for a workload. What you leave out comes from the trial's spec."""
    from ..report.benchmark_page import recommendation_page
    from ..report.terminal import print_page
    from ..trial.read.trial import Trial

    trial = Trial(folder)
    advice = trial.recommend(conversations, questions, max_latency, max_monthly, length)
    if json:
        write_json(advice)
    else:
        with printing_result():
            print_page(recommendation_page(trial.summary(), advice))
    try:
        saved = f"One page to print: {trial.write_recommendation(advice)}"
    except OSError as error:
        saved = f"The page was not saved in {folder}: {error.strerror}."
    print(f"\n{saved}", file=sys.stderr)
    raise Exit(0 if advice.choice else 1)


def export(
    folder: Folder,
    format: ExportFormat | None = Option(None, help="[default: as FILE ends, or jsonl]"),
    output: Path | None = option("FILE", "[default: standard output]", "-o", "--output"),
    system: str | None = option("SYSTEM", "Only this system.", *SYSTEM),
    budget: str | None = option("N|vendor", "Only this budget."),
    run: int | None = option("N", "Only this run."),
) -> None:
    """Write a row for each question, system, budget and run."""
    from ..kinds import open_results
    from ..trial.read.results import RowFilter, export_to

    trial, only = open_results(folder), RowFilter(system, budget, run)
    ending = output.suffix.lower()[1:] if output else ""
    chosen = format or (ending if ending in ("csv", "xlsx") else "jsonl")
    if output:
        export_to(trial, chosen, output, only)
    elif chosen == "xlsx" and sys.stdout.isatty():
        raise InputError("a workbook can't be shown in a terminal. Add -o FILE.xlsx.")
    else:
        trial.export(chosen, sys.stdout.buffer, only)


def sql(
    folder: Folder,
    query: str = Argument(metavar="QUERY", help='Such as "FROM rows LIMIT 5".'),
    json: bool = switch("--json", "Print a line of JSON for each row."),
    csv: bool = switch("--csv", "Print CSV."),
) -> None:
    """Query a trial with DuckDB: rows, calls, questions and more."""
    from ..kinds import open_results
    from ..report.row_export import write_csv, write_jsonl
    from ..report.terminal import print_table

    table = open_results(folder).sql(query)
    if json or csv:
        (write_jsonl if json else write_csv)(table.to_reader(256), sys.stdout.buffer)
    else:
        print_table(table)


def replay(folder: Folder) -> None:
    """Step through a trial in the terminal: query, hits, answer, verdict and latency."""
    from ..kinds import open_results

    typed = shlex.quote(str(folder))
    if not (frames := open_results(folder).frames()):
        raise InputError(f"{folder} has no finished rows yet. See: memtrial report {typed}")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(f"replay needs a terminal. For the rows as data: memtrial export {typed}")
    try:
        from ..report.replay import Replay
    except ImportError:
        raise needs_extra("replay", "replay") from None
    Replay(frames).run()
