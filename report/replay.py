"""The replay: a terminal app that steps through a trial's searches. Text is never markup."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Footer, Static

from . import wording as w
from .searches import Frame

GOOD, BAD = "bold green", "bold red"
_MARKS = {
    "answer": GOOD,
    "evidence": GOOD,
    "stale": "bold yellow",
    "forbidden": BAD,
    "call": "cyan",
}


class Replay(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    #place { background: $primary-muted; padding: 0 1; }
    #about { padding: 1 1 0 1; max-height: 60%; overflow-y: auto; }
    VerticalScroll { border-top: solid $primary; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,p", "step(-1)", "Back", priority=True),
        Binding("right,n,space", "step(1)", "Next", priority=True),
        Binding("m", "miss(1)", "Next miss"),
        Binding("M", "miss(-1)", "Previous miss"),
        Binding("s", "system", "Other system"),
        Binding("home", "go(0)", "First", show=False, priority=True),
        Binding("end", "go(-1)", "Last", show=False, priority=True),
        Binding("q,escape", "quit", "Quit"),
    ]

    def __init__(self, frames: Sequence[Frame]) -> None:
        super().__init__()
        self.frames, self.at = frames, 0
        self._misses = sum(frame.miss for frame in frames)

    def compose(self) -> ComposeResult:
        yield Static(id="place")
        yield Static(id="about")
        with VerticalScroll():
            yield Static(id="hits")
        yield Footer()

    def on_mount(self) -> None:
        self.action_go(0)

    def action_step(self, by: int) -> None:
        self.action_go(min(max(self.at + by, 0), len(self.frames) - 1))

    def action_miss(self, direction: int) -> None:
        self._go_to_next(lambda frame: frame.miss, direction, "There is no other miss.")

    def action_system(self) -> None:
        """The same question, as the next system answered it."""
        place = self.frames[self.at].place
        self._go_to_next(
            lambda frame: frame.place == place, 1, "No other system has this question."
        )

    def action_go(self, at: int) -> None:
        self.at = at % len(self.frames)
        frame = self.frames[self.at]
        where = f"{self.at + 1:,} of {len(self.frames):,} · misses: {self._misses:,}"
        place = Table.grid(expand=True, padding=(0, 2))
        place.add_column()
        place.add_column(justify="right", no_wrap=True)
        place.add_row(_text(f"{frame.system} · {frame.place}", "bold"), Text(where))
        self.query_one("#place", Static).update(place)
        self.query_one("#about", Static).update(_about(frame))
        self.query_one("#hits", Static).update(_hits(frame))
        self.query_one(VerticalScroll).scroll_home(animate=False)

    def _go_to_next(self, is_wanted: Callable[[Frame], bool], direction: int, if_none: str) -> None:
        """Looks at every other frame, from here on and round the end."""
        for step in range(1, len(self.frames)):
            if is_wanted(self.frames[at := (self.at + direction * step) % len(self.frames)]):
                return self.action_go(at)
        return self.notify(if_none, timeout=2)


def _about(frame: Frame) -> Table:
    lines = {
        "query": _text(frame.query, "bold"),
        **{name: Text("\n").join(map(_text, t.split("\n"))) for name, t in frame.details.items()},
        "verdict": _text(frame.verdict, BAD if frame.miss else GOOD),
        "error": _text(frame.error or "", "red"),
        "latency": Text("" if frame.seconds is None else w.seconds(frame.seconds)),
    }
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True, min_width=9)
    table.add_column(overflow="fold")
    for name, text in lines.items():
        if text:
            table.add_row(name, text)
    return table


def _hits(frame: Frame) -> Table | Text:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    ranks = map(str, count(1))
    for hit in frame.hits():
        rank = "" if hit.mark == "call" else next(ranks)
        mark = Text(f"{hit.mark} ▸ " if hit.mark else "", _MARKS.get(hit.mark, ""))
        table.add_row(rank, Text.assemble(mark, _text(hit.text, "bold" if hit.mark else "")))
    return table if table.rows else Text("No hits.", "dim")


def _text(text: str, style: str = "") -> Text:
    return Text(w.printable(" ".join(text.split())), style)
