"""Charts as plain data, which `templates/charts.svg` draws for the pages and the pictures alike.

Positions are percentages, so a chart fits any width while its text keeps its size, with no script.
Vega-Lite would cost every report seconds and every page a megabyte.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor, log, log10

import regex
from rich.cells import cell_len

_MOST_TICKS = 6
# In percent of a plot's height: the room that a level's label needs, and a line's name.
_LINE, _NAME_LINE = 6, 4.6
# The same for a tag, and in percent of the width, on a phone, for each of its letters.
_TAG_LINE, _TAG_LETTER = 3.5, 1.8
_BROAD = "mwMW@%"
# Writes a value with its unit.
Name = Callable[[float], str]


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    logarithmic: bool = False

    def at(self, value: float) -> float:
        """Percent of the way from low to high."""
        scale: Callable[[float], float] = log if self.logarithmic else float
        within = scale(min(max(value, self.low), self.high))
        return round(100 * (within - scale(self.low)) / (scale(self.high) - scale(self.low)), 2)


@dataclass(frozen=True)
class Point:
    """`low` and `high` are the interval of y. No line leads to a point that is `apart`.

    `label` shows on hover, and `tag` beside the point. The `best` one has a ring around it.
    """

    x: float
    y: float
    label: str
    low: float | None = None
    high: float | None = None
    hollow: bool = False
    apart: bool = False
    tag: str = ""
    best: bool = False


@dataclass(frozen=True)
class Series:
    """`style` numbers a colour and a shape. A negative one is grey, for a reference line."""

    name: str
    style: int
    points: Sequence[Point]

    @property
    def lines(self) -> list[tuple[Point, Point]]:
        return [(a, b) for a, b in pairwise(self.points) if not b.apart]


@dataclass(frozen=True)
class Plot:
    """`levels` are named horizontal lines, and `flags` vertical ones with their CSS class.

    With `names_lines`, each series is named where it ends, and not only in the legend.
    """

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    levels: Sequence[tuple[float, str]] = ()
    flags: Sequence[tuple[float, str]] = ()
    note: str = ""
    names_lines: bool = False

    @property
    def line_names(self) -> list[tuple[Series, float]]:
        """Each series with the height of its name in percent, moved clear of the names above it."""
        placed: list[tuple[Series, float]] = []
        for series in sorted(self.series, key=lambda each: -each.points[-1].y):
            end = series.points[-1]
            above = [height - _NAME_LINE for other, height in placed if other.points[-1].x == end.x]
            placed.append((series, min([self.y.at(end.y), *above])))
        # Names that were pushed below the axis push back.
        return [(s, max(height, _NAME_LINE * n)) for n, (s, height) in enumerate(reversed(placed))]

    @property
    def level_labels(self) -> list[tuple[float, str]]:
        """Levels too close for a label each share one."""
        labels: list[tuple[float, str]] = []
        for value, name in sorted(self.levels, reverse=True):
            if labels and self.y.at(labels[-1][0]) - self.y.at(value) < _LINE:
                labels[-1] = (labels[-1][0], f"{labels[-1][1]}, {name}")
            else:
                labels.append((value, name))
        return labels

    @property
    def tags(self) -> list[tuple[int, Point]]:
        """The points whose tag has room on their right, with their styles."""
        points = [(series.style, point) for series in self.series for point in series.points]

        def covers(a: Point, b: Point) -> bool:
            right = self.x.at(b.x) - self.x.at(a.x)
            level = abs(self.y.at(a.y) - self.y.at(b.y)) < _TAG_LINE
            return level and 0 <= right < _TAG_LETTER * (len(a.tag) + 1)

        return [
            (style, point)
            for style, point in points
            if point.tag
            if point.best or not any(covers(point, b) for _, b in points if b is not point)
        ]


def short(value: float) -> str:
    """A tick's number: 0.0002, 512, 20k, 3M."""
    for size, suffix in ((1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):.3g}{suffix}"
    return f"{value:,.10f}".rstrip("0").rstrip(".")


def dollars(value: float) -> str:
    in_cents = 0 < round(value, 2) == round(value, 10) < 1
    return f"${value:.2f}" if in_cents else f"${short(value)}"


def seconds(value: float) -> str:
    return f"{short(value * 1000)} ms" if 0 < value < 1 else f"{short(value)} s" if value else "0"


def shares(title: str = "") -> Axis:
    return Axis(title, 0, 1, [(n / 4, short(n / 4)) for n in range(5)])


def linear(title: str, values: Iterable[float], name: Name = short, through: float = 0) -> Axis:
    """From a round number to a round number, and always through 0 or the value given."""
    ends = [through, *values]
    low, high = min(ends), max(ends)
    high = high if high > low else 1
    rough = (high - low) / (_MOST_TICKS - 2)
    step = next(s for m in (1, 2, 5, 10) if (s := m * 10.0 ** floor(log10(rough))) >= rough)
    marks = [n * step for n in range(floor(low / step), ceil(high / step) + 1)]
    return Axis(title, marks[0], marks[-1], [(mark, name(mark)) for mark in marks])


def logarithmic(title: str, values: Sequence[float], base: int = 10, name: Name = short) -> Axis:
    """For positive values. The ticks are powers of `base`, and there are at least two."""
    low, high = min(values) / 1.2, max(values) * 1.2
    powers = range(ceil(log(low, base)), floor(log(high, base)) + 1)
    if len(powers) < 2:
        powers = range(floor(log(low, base)), ceil(log(high, base)) + 1)
    marks = [float(base) ** power for power in powers][:: ceil(len(powers) / _MOST_TICKS)]
    if base == 10 and len(marks) == 2:
        between = (0.3 * marks[0], 3 * marks[0], 3 * marks[1])
        marks = sorted(marks + [mark for mark in between if low < mark < high])
    ticks = [(mark, name(mark)) for mark in marks]
    return Axis(title, min(low, marks[0]), max(high, marks[-1]), ticks, logarithmic=True)


def text_width(text: str) -> float:
    """The room that text takes where no browser lays it out, in average letters.

    Capitals are wider than that, and Chinese characters twice as wide.
    """
    return cell_len(text) + sum(0.7 if c in _BROAD else 0.3 * c.isupper() for c in text)


def wrap_text(text: str, most: float) -> list[str]:
    """Lines of at most that width, with nothing left out. Only a word that fits none is split."""
    lines = [""]
    for word in regex.findall(r"\s*\S+", text):
        for piece in [word] if text_width(word.lstrip()) <= most else regex.findall(r"\X", word):
            if text_width(longer := (lines[-1] + piece).lstrip()) <= most:
                lines[-1] = longer
            else:
                lines.append(piece.lstrip())
    return list(filter(None, lines))
