"""The summary as Markdown, for a README, a pull request or a Prefect artifact."""

import re
from collections.abc import Iterable

from ...scoring.summary import Summary
from .. import wording as w
from ..tables import decisions, grids, imported
from ..tables.grids import Grid

# Inline markup, an underscore at the edge of a word, and what would become a link or a block.
_MARKUP = re.compile(
    r"[\\`*\[\]|]|(?<![^\W_])_|_(?![^\W_])|~(?![\d.,]+$)|\$(?![\d.,]+$)"
    r"|:(?=//)|(?<=www)\.|^[#+-](?!\d)"
)
# GitHub makes these a mention, an address, a reference or an emoji even after a backslash.
_LINKED = re.compile(
    r"(?<![A-Za-z0-9])@|@(?=[\w-]*\.)|(?:#|\bGH-)(?=\d)|(?<![A-Za-z0-9]):(?=[\w\\+-]+:)", re.I
)
_ZERO_WIDTH_SPACE = "&#8203;"


def escape(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    text = _MARKUP.sub(r"\\\g<0>", w.printable(text).strip())
    text = re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _LINKED.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def render_markdown(summary: Summary) -> str:
    metadata = summary.metadata
    notes = w.leaderboard_notes(summary) + [each.advice for each in summary.detectable]
    tables = (
        *(grids.pairs, grids.categories, grids.spread, grids.metrics, grids.blame, grids.cost),
        *(grids.tokens, grids.break_even, grids.latency, grids.coverage, grids.systems),
    )
    gates = [f"{g.name} {'passed' if g.passed else 'FAILED'}: {g.detail}" for g in summary.gates]
    packages = ", ".join(f"{name} {version}" for name, version in metadata.packages.items())
    record = [
        f"Trial {metadata.id}, started {metadata.created:%Y-%m-%d %H:%M %Z}",
        f"Dataset SHA-256: {metadata.dataset.sha256}",
        metadata.dataset.note,
        *(f"Departs from upstream: {departure}" for departure in summary.departures),
        f"Packages: {packages}",
        f"Commit: {metadata.git_commit}" if metadata.git_commit else "",
        w.spending(summary) if summary.has_calls else "",
    ]
    blocks = [
        "# memtrial report",
        f"**{escape(summary.verdict)}**",
        " · ".join([f"**{summary.stamp}**", *map(escape, summary.labels)]),
        escape(w.setting(summary)),
        bullets(w.failed_gates(summary.gates)),
        table(grids.leaderboard(summary)),
        bullets(notes if summary.leaderboard else ()),
        table(imported.grid(summary)),
        bullets(imported.notes(summary)),
        *_recommendation(summary),
        bullets(decisions.agreement(summary), "The judges"),
        table(decisions.judges_alone(summary)),
        bullets(summary.warnings, "Warnings"),
        *(table(grid(summary)) for grid in tables),
        bullets(gates, "Gates"),
        bullets(record, "Record"),
        "To reproduce it:",
        f"    {w.printable(summary.reproduce)}",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _recommendation(summary: Summary) -> list[str]:
    if (advice := summary.recommendation) is None:
        return []
    said = bullets([decisions.workload(advice), advice.reason, *advice.notes], "Which to take")
    return [said, table(decisions.candidates(summary, advice))]


def leaderboard_rows(summary: Summary) -> list[dict[str, str]]:
    return _records(grids.leaderboard(summary))


def coverage_rows(summary: Summary) -> list[dict[str, str]]:
    return _records(grids.coverage(summary))


def _records(grid: Grid) -> list[dict[str, str]]:
    return [dict(zip(grid.header, map(escape, row), strict=True)) for row in grid.rows]


def table(grid: Grid) -> str:
    return f"## {escape(grid.title)}\n\n{table_lines(grid)}" if grid.rows else ""


def table_lines(grid: Grid) -> str:
    rule = ["---" if n < grid.keys else "---:" for n in range(len(grid.header))]
    header, *rows = ([escape(cell) for cell in row] for row in (grid.header, *grid.rows))
    lines = (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return "\n".join(lines)


def bullets(lines: Iterable[str], title: str = "") -> str:
    bullets = "\n".join(f"- {escape(line)}" for line in lines if line)
    return f"## {title}\n\n{bullets}" if title and bullets else bullets
