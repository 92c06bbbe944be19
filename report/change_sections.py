"""The sections on change over time: what outdated memories were served, and the length curve."""

from collections.abc import Iterator
from dataclasses import replace

from ..scoring.summary import OUTDATED, AtLength, Key, Mean, Summary
from . import charts
from . import wording as w
from .benchmark_charts import point, styles
from .charts import Axis, Plot, Point, Series
from .page import Block, Format, Notes, Section, Table

# The title and the unit of each field of `AtLength` that has a plot of its own.
_COSTS = {
    "retrieve_seconds": ("time of a search", charts.seconds),
    "ingest_seconds": ("time of an ingest", charts.seconds),
    "ingest_dollars": ("cost of an ingest", charts.dollars),
}


def outdated(s: Summary) -> Section | None:
    if not (metrics := [m for m in OUTDATED if any(score.metric == m for score in s.scores)]):
        return None
    names, interval = [name.replace("_", " ") for name in metrics], f"{s.level_name} interval"
    rows = []
    for line in s.leaderboard:
        cells = [
            cell for metric in metrics for cell in _cells(s.score(line.key, metric, "overall"))
        ]
        rows.append([*w.whose(s, line), *cells])
    header = ["system", "budget", *(cell for name in names for cell in (name, interval))]
    pairs = [[p.metric or "", p.a, p.b, w.count(p.budget), *w.tested(p)] for p in s.outdated_pairs]
    tested = ["metric", "a", "b", "budget", "b - a", interval, "p (Holm)"]
    about = (
        "A context is stale if it has a superseded turn and none of the evidence. Forgotten counts "
        "those with a turn that the user asked to have forgotten. A system that returns nothing "
        "has 0 of both, so read them beside recall."
    )
    blocks = [
        Table("Outdated memories: lower is better", header, rows),
        Table("Paired differences in outdated memories", tested, pairs, keys=4, folded=True),
    ]
    also_in = Format.TERMINAL | Format.LOG
    return Section("Outdated memories", blocks, "outdated", "", "lower is better", about, also_in)


def _cells(score: Mean | None) -> list[str]:
    if score is None or score.mean is None:
        return ["unknown", w.NOTHING]
    return [w.share(score.mean), w.interval(score.ci_low, score.ci_high)]


def lengths(s: Summary) -> Section:
    curves: dict[Key, list[AtLength]] = {}
    for each in s.lengths:
        curves.setdefault(each.key, []).append(each)
    rows, notes = [], []
    for curve in curves.values():
        for e in curve:
            score = "~" * e.estimate + w.share(e.mean), w.interval(e.ci_low, e.ci_high)
            stale = _cells(e.stale_context)[0] if e.stale_context else w.NOTHING
            times = (
                w.seconds(t.mean if t else None) for t in (e.retrieve_seconds, e.ingest_seconds)
            )
            rows.append([*w.whose(s, e), w.count(e.length), *score, stale, *times])
        name = w.full_name(s, curve[0])
        if first := next((each for each in curve if each.behind), None):
            ahead = ", ".join(first.behind)
            notes.append(f"{name} first falls behind {ahead} at {first.length:,} tokens.")
        elif all(each.rank for each in curve):
            notes.append(f"{name} is behind no system at any length.")
    header = ["system", "budget", "length", s.headline.metric.rpartition("_")[2]]
    header += [f"{s.level_name} interval", "stale", "search", "ingest"]
    curve_plot, *others = length_plots(s, list(curves.values()))
    table = Table("By length of history", header, rows, keys=3)
    blocks: list[Block] = [curve_plot, Notes(notes), *others, table]
    about = "The same questions, after histories of several lengths in tokens."
    also_in = Format.TERMINAL | Format.PICTURE
    return Section("By length", blocks, "lengths", "Length", introduction=about, also_in=also_in)


def length_plots(s: Summary, curves: list[list[AtLength]]) -> Iterator[Plot]:
    """The ranked figure against the length of the history, and then the times and the cost."""
    measured = sorted({each.length for curve in curves for each in curve})
    ticks = [(length, charts.short(length)) for length in measured]
    x = Axis("tokens of history (log scale)", measured[0] / 1.15, measured[-1] * 1.1, ticks, True)
    lines = []
    for curve in curves:
        name = w.full_name(s, curve[0]) if s.metadata.spec.budgets[1:] else curve[0].system
        lines.append((Series(name, styles(s)[curve[0].system], []), curve))

    def plot(title: str, y: Axis, series: list[Series]) -> Plot:
        note = f"Whiskers are {s.level_name} intervals over people."
        shown = [each for each in series if each.points]
        return Plot(f"{w.sentence(title)} against length", x, y, shown, note=note, names_lines=True)

    series = []
    for line, curve in lines:
        points = [
            point(s, e, e.length, f"{e.length:,} tokens") for e in curve if e.mean is not None
        ]
        series.append(
            replace(line, name=line.name + " (estimate)" * curve[0].estimate, points=points)
        )
    yield plot(s.headline.title, charts.shares(s.headline.title), series)
    for field, (title, unit) in _COSTS.items():
        series = []
        for line, curve in lines:
            found = [(e.length, f) for e in curve if (f := getattr(e, field)) and f.mean]
            points = [
                Point(n, f.mean, f"{line.name}, {n:,}: {unit(f.mean)}", f.ci_low, f.ci_high)
                for n, f in found
            ]
            series.append(replace(line, points=points))
        if means := [each.y for line in series for each in line.points]:
            yield plot(f"{title} (log scale)", charts.logarithmic(title, means, name=unit), series)
