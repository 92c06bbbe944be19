"""The plots of a trial's sweeps: the headline figure against each swept value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil

from pydantic import JsonValue

from ...core.spec import SystemSpec
from ...core.spec.sweeps import key_name, setting_names, value_name
from ...scoring.summary import Summary
from .. import wording as w
from . import charts
from .charts import Axis, Plot, Point, Series
from .lettering import width

_MOST_TICKS = 8
# In letters: the width of a plot on a phone.
_ROOM = 42


def plots(summary: Summary) -> Iterator[Plot]:
    """One for each key of each sweep, with a line for each setting of its other keys."""
    sweeps: dict[tuple[str, str], list[SystemSpec]] = defaultdict(list)
    for entry in summary.metadata.spec.systems:
        for key in entry.swept:
            sweeps[entry.sweep_of or "", key].append(entry)
    for (label, key), entries in sweeps.items():
        values = _in_order([entry.swept[key] for entry in entries])
        if len(values) > 1 and (series := _series(summary, entries, key, values)):
            axis, spelled = _axis(key_name(key), values)
            note = f"The values are spaced evenly. Whiskers are {summary.level_name} intervals."
            yield Plot(
                f"{label}: {summary.headline.title} against {key_name(key)}",
                axis,
                charts.shares(summary.headline.title),
                series,
                note=note + spelled,
            )


def _in_order(values: Sequence[JsonValue]) -> list[str]:
    """The names of the numbers in rising order, and then of the rest as they were listed."""
    numbers = sorted(value for value in values if isinstance(value, int | float))
    return list(dict.fromkeys(map(value_name, (*numbers, *values))))


def _axis(title: str, values: Sequence[str]) -> tuple[Axis, str]:
    """Values that are too long for a phone's axis are numbered, and spelled out in a note."""
    step, note = ceil(len(values) / _MOST_TICKS), ""
    if max(map(width, values)) * len(values[::step]) > _ROOM:
        note = " " + ", ".join(f"#{n} is {value}" for n, value in enumerate(values, 1)) + "."
        values = [f"#{n}" for n in range(1, len(values) + 1)]
    return Axis(title, -0.5, len(values) - 0.5, list(enumerate(values))[::step]), note


def _series(
    summary: Summary, entries: Sequence[SystemSpec], key: str, values: Sequence[str]
) -> list[Series]:
    by_label = {entry.label: entry for entry in entries}
    lines: dict[str, list[Point]] = defaultdict(list)
    for each in summary.leaderboard:
        if (entry := by_label.get(each.system)) and each.mean is not None:
            others = setting_names({k: v for k, v in entry.swept.items() if k != key})
            own = w.full_name(summary, each)
            name = f"{entry.sweep_of} {others}".strip() + own.removeprefix(each.system)
            text = f"{own}: {'~' * each.estimate}{w.share(each.mean)}"
            place = values.index(value_name(entry.swept[key]))
            hollow = each.rank is None
            lines[name].append(Point(place, each.mean, text, each.ci_low, each.ci_high, hollow))
    return [
        Series(name, style, sorted(points, key=lambda point: point.x))
        for style, (name, points) in enumerate(sorted(lines.items()))
    ]
