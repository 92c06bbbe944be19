"""The summary of `rank` or `probe` in a terminal, as Markdown, as a page and as a picture."""

import textwrap
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ..core.errors import InputError
from ..report import wording as w
from ..report.dashboard import as_picture
from ..report.html_base import render
from ..report.markdown import bullets, escape, table
from ..report.terminal import print_grid, say
from .probe.summary import ProbeSummary
from .rank import grids as shown
from .rank.summary import RankSummary

Summary = RankSummary | ProbeSummary
_DIFFERING_SHOWN = 8


def print_findings(summary: Summary, console: Console | None = None) -> None:
    console = console or Console()
    say(console, summary.stamp, "bold green" if summary.verified else "bold red")
    say(console, shown.setting(summary), "dim")
    console.print()
    say(console, summary.verdict, "bold")
    for line in _failed(summary):
        console.print(Text(w.printable(line), "red"), soft_wrap=True)
    for grid in shown.grids(summary, _DIFFERING_SHOWN):
        print_grid(console, grid)
    console.print()
    for warning in summary.warnings:
        say(console, f"Warning: {warning}", "yellow")


def markdown(summary: Summary) -> str:
    blocks = [
        f"# memtrial {summary.metadata.kind}",
        f"**{escape(summary.verdict)}**",
        f"**{summary.stamp}** · {escape(shown.setting(summary))}",
        bullets(_failed(summary)),
        bullets(summary.warnings, "Warnings"),
        *map(table, shown.grids(summary)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def html(summary: Summary) -> str:
    plots = shown.plots(summary) if isinstance(summary, RankSummary) else []
    return render("findings.html", s=summary, shown=shown, plots=plots)


def chart(summary: Summary, path: Path) -> bytes:
    """A PNG or an SVG, as `path` ends."""
    if isinstance(summary, ProbeSummary):
        raise InputError("probes have verdicts, and no figures to draw. See their report.html.")
    return as_picture(render("rank.svg", s=summary, shown=shown, wrap=textwrap.wrap), path)


def _failed(summary: Summary) -> list[str]:
    return [f"{gate.name}: {gate.detail}" for gate in summary.gates if not gate.passed]
