"""A trial at a glance, for `print` and for a notebook."""

import io
from dataclasses import dataclass

from ..scoring.summary import Summary
from . import wording as w
from .tables import grids
from .tables.grids import Grid

_WIDTH = 120


@dataclass(frozen=True)
class Glance:
    stamp: str
    setting: str
    verdict: str
    grid: Grid
    notes: list[str]

    def text(self) -> str:
        from .formats.terminal import print_grid, say, text_console

        console = text_console(text := io.StringIO(), _WIDTH)
        for line in (self.stamp, self.setting, self.verdict):
            say(console, line)
        print_grid(console, self.grid)
        console.print()
        for note in self.notes:
            say(console, note)
        return text.getvalue().rstrip()

    def html(self) -> str:
        """A fragment without style sheets or scripts, so that it changes nothing around it."""
        from .html_base import render

        return render("glance.html", glance=self)


def glance_at(summary: Summary) -> Glance:
    notes = w.failed_gates(summary.gates)
    notes += w.leaderboard_notes(summary) if summary.leaderboard else []
    notes += [f"Warning: {warning}" for warning in summary.warnings]
    stamp = " · ".join([summary.stamp, *summary.labels])
    return Glance(stamp, w.setting(summary), summary.verdict, grids.leaderboard(summary), notes)
