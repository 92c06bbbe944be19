"""What the charts of a benchmark show. The HTML report and the dashboard both draw these."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil

from ..core.spec import SystemSpec
from ..core.spec.system_spec import key_name, setting_names, value_name
from ..scoring.summary import AtLength, Cause, EntryFigures, Key, Pair, Standing, Summary
from . import charts
from . import wording as w
from .charts import Axis, Plot, Point, Series, text_width

_MOST_TICKS = 8
# In letters: the width of a plot on a phone.
_ROOM = 42
# The title and the unit of each field of `AtLength` that has a plot of its own.
_COSTS = {
    "retrieve_seconds": ("time of a search", charts.seconds),
    "ingest_seconds": ("time of an ingest", charts.seconds),
    "ingest_dollars": ("cost of an ingest", charts.dollars),
}
# For each entry that a plot shows: its x, and that in words.
Places = Mapping[Key, tuple[float, str]]


def styles(*summaries: Summary) -> dict[str, int]:
    """A system keeps its colour and shape in every chart."""
    systems = {each.system: each.reference for summary in summaries for each in summary.systems}
    ranked = [name for name, reference in systems.items() if not reference]
    grey = [name for name in systems if name not in ranked]
    return {n: ranked.index(n) if n in ranked else -1 - grey.index(n) for n in systems}


def keyed(entries: Sequence[EntryFigures]) -> dict[Key, EntryFigures]:
    return {entry.key: entry for entry in entries}


def tiers(s: Summary) -> dict[str, list[Standing]]:
    """The leaderboard's lines by heading. The verdict's budget, the largest, comes first."""
    found: dict[str, list[Standing]] = {}
    for line in sorted(s.leaderboard, key=lambda each: (each.reference, -(each.budget or 0))):
        unbounded = "Reference lines" if line.reference else "No budget enforced"
        title = f"Budget of {line.budget:,} tokens" if line.budget else unbounded
        found.setdefault(title, []).append(line)
    return found


def leads(s: Summary) -> list[Pair]:
    """The pairs turned so that b has the higher mean, in the order of the leaderboard."""
    place = {standing.key: n for n, standing in enumerate(s.leaderboard)}

    def turned(pair: Pair) -> Pair:
        ends = {"difference": pair.difference, "ci_low": pair.ci_high, "ci_high": pair.ci_low}
        negated = {name: end and -end for name, end in ends.items()}
        return pair.model_copy(update={"a": pair.b, "b": pair.a, **negated})

    def places(p: Pair) -> list[int]:
        """A system with its own reader has no budget, and is paired at every one."""
        return [place.get((name, p.budget), place.get((name, None), 0)) for name in (p.b, p.a)]

    return sorted((turned(pair) if pair.difference < 0 else pair for pair in s.pairs), key=places)


def causes(s: Summary) -> list[Cause]:
    return [cause for cause in w.CAUSES if any(each.causes[cause] for each in s.headline_blame)]


def against_context(s: Summary) -> Plot | None:
    board = [each for each in s.leaderboard if each.mean is not None]
    sizes = {each.key: each.mean_tokens for each in s.context}
    measured = [each for each in board if not each.reference]
    places = {e.key: (n, f"{w.count(n)} tokens") for e in measured if (n := sizes.get(e.key))}
    if not places:
        return None
    levels = [(each.mean or 0, each.system) for each in board if each.reference]
    levels += [(s.chance, "chance")] if s.chance else []
    title = "mean context delivered, tokens (log scale)"
    return Plot(
        f"{w.sentence(s.headline.title)} against context size",
        charts.logarithmic(title, [size for size, _ in places.values()], 2),
        charts.shares(s.headline.title),
        list(_series(s, places, tagged=["vendor"])),
        levels=[(value, f"{name} {w.share(value)}") for value, name in levels],
        note=_note(s, measured, places, "no context was delivered or recorded"),
    )


def run_costs(s: Summary, measure: str) -> dict[Key, float]:
    """The dollars or tokens of one run's ingest and queries, where all of them are known."""
    parts = {c.key: [getattr(n, measure) for n in (c.ingest, c.retrieve, c.reader)] for c in s.cost}
    return {key: sum(each) for key, each in parts.items() if None not in each}


def against_cost(s: Summary) -> Plot | None:
    """In dollars, or in tokens when no price is known."""
    board = [each for each in s.leaderboard if each.mean is not None]
    measures = ("dollars", charts.dollars, w.money), ("tokens", charts.short, w.count)
    for measure, tick, name in measures:
        totals = run_costs(s, measure)
        if places := {e.key: (total, name(total)) for e in board if (total := totals.get(e.key))}:
            title = f"ingest and queries of one run, {measure} (log scale)"
            return Plot(
                f"{w.sentence(s.headline.title)} against cost",
                charts.logarithmic(title, [total for total, _ in places.values()], name=tick),
                charts.shares(s.headline.title),
                [*map(_with_budgets, _series(s, places, [*map(str, s.metadata.spec.budgets)]))],
                note=_note(s, board, places, "the cost is zero, unknown or not metered"),
            )
    return None


def _series(s: Summary, places: Places, tagged: Sequence[str]) -> Iterator[Series]:
    """In a trial with several budgets, those that are `tagged` are written beside their points."""
    for system, style in styles(s).items():
        own = [each for each in s.leaderboard if each.system == system and each.key in places]
        points = []
        for line in own:
            budget, plain = w.budget_name(s, line), _point(s, line, *places[line.key])
            tag = budget if s.metadata.spec.budgets[1:] and budget in tagged else ""
            points.append(replace(plain, apart=not line.budget, tag=tag))
        if own:
            yield Series(system + " (estimate)" * own[0].estimate, style, points)


def _point(s: Summary, line: Standing, x: float, about: str) -> Point:
    """A standing's mean and interval. `about` says what x is, on hover."""
    label = f"{w.full_name(s, line)}: {'~' * line.estimate}{w.share(line.mean)}, {about}"
    return Point(x, line.mean or 0, label, line.ci_low, line.ci_high, hollow=line.rank is None)


def _with_budgets(series: Series) -> Series:
    """Named with its tags from left to right, because a crowded point goes without its own."""
    tags = [each.tag for each in sorted(series.points, key=lambda each: each.x) if each.tag]
    return replace(series, name=f"{series.name} at {', '.join(tags)}") if tags else series


def _note(s: Summary, wanted: Sequence[Standing], places: Places, why: str) -> str:
    shown = [each for each in wanted if each.key in places]
    missing = ", ".join(w.full_name(s, each) for each in wanted if each not in shown)
    notes = [f"Whiskers are {s.level_name} intervals."] * any(e.ci_low is not None for e in shown)
    notes += ["Hollow marks are not ranked."] * any(each.rank is None for each in shown)
    return " ".join([*notes, f"Left out, because {why}: {missing}."] if missing else notes)


def sweeps(s: Summary) -> Iterator[Plot]:
    """The headline against each key of each sweep, with a line for each value of the other keys."""
    swept: dict[tuple[str, str], dict[str, SystemSpec]] = defaultdict(dict)
    for entry in s.metadata.spec.systems:
        for key in entry.swept:
            swept[entry.sweep_of or "", key][entry.label] = entry
    for (label, key), entries in swept.items():
        # The numbers in rising order, and then the rest as they were listed.
        given = [entry.swept[key] for entry in entries.values()]
        numbers = sorted(value for value in given if isinstance(value, int | float))
        values = list(dict.fromkeys(map(value_name, (*numbers, *given))))
        lines: dict[str, list[Point]] = defaultdict(list)
        for each in s.leaderboard:
            if each.system in entries and each.mean is not None:
                others = dict(entries[each.system].swept)
                value = value_name(others.pop(key))
                name = f"{label} {setting_names(others)}".strip()
                name += w.full_name(s, each).removeprefix(each.system)
                lines[name].append(_point(s, each, values.index(value), f"{key_name(key)} {value}"))
        if values[1:] and lines:
            title = f"{label}: {s.headline.title} against {key_name(key)}"
            yield _sweep(s, title, key_name(key), values, lines)


def _sweep(
    s: Summary, title: str, key: str, values: list[str], lines: dict[str, list[Point]]
) -> Plot:
    """The legend names each line's best values, and the axis covers only what was measured."""
    note = f"The values are spaced evenly. Whiskers are {s.level_name} intervals."
    names, widest = values, max(map(text_width, values))
    if widest * min(len(values), _MOST_TICKS) > _ROOM:
        # They are too long for a phone's axis.
        names, widest = [f"#{n}" for n in range(1, len(values) + 1)], 3
        note += f" {', '.join(map(' is '.join, zip(names, values, strict=True)))}."
    series = []
    for style, (name, points) in enumerate(sorted(lines.items())):
        points.sort(key=lambda each: each.x)
        top = max(each.y for each in points)
        best = [each for each in points if each.y == top]
        tag = f"best: {names[int(best[0].x)]}, {w.share(top)}"
        ringed = [replace(p, best=p in best, tag=tag * (p is best[0])) for p in points]
        at = " or ".join(values[int(each.x)] for each in best)
        series.append(Series(f"{name}: best with {key} {at} ({w.share(top)})", style, ringed))
    ends = [end for each in series for p in each.points for end in (p.low or p.y, p.high or p.y)]
    low, high = max(min(ends) - 0.01, 0), min(max(ends) + 0.01, 1)
    y = charts.linear(s.headline.title, [high], through=low)
    ticks = list(enumerate(names))[:: ceil((widest + 1) * len(names) / _ROOM)]
    return Plot(title, Axis(key, -0.5, len(values) - 0.5, ticks), y, series, note=note)


def curve_name(s: Summary, entry: AtLength) -> str:
    """With its budget only if there are several, since that reads like a length."""
    return w.full_name(s, entry) if s.metadata.spec.budgets[1:] else entry.system


def against_length(s: Summary, curves: Collection[list[AtLength]]) -> Iterator[Plot]:
    """The ranked figure against the length of the history, and then the times and the cost."""
    measured = sorted({each.length for curve in curves for each in curve})
    ticks = [(length, charts.short(length)) for length in measured]
    x = Axis("tokens of history (log scale)", measured[0] / 1.15, measured[-1] * 1.1, ticks, True)
    note = f"Whiskers are {s.level_name} intervals over people."
    for field, (title, unit) in ({"": (s.headline.title, w.share)} | _COSTS).items():
        series = []
        for curve in curves:
            name = curve_name(s, curve[0]) + " (estimate)" * (curve[0].estimate and not field)
            figures = ((each.length, getattr(each, field) if field else each) for each in curve)
            points = [
                Point(n, f.mean, f"{name}, {n:,}: {unit(f.mean)}", f.ci_low, f.ci_high)
                for n, f in figures
                # A log scale has no place for 0.
                if f and f.mean is not None and (f.mean or not field)
            ]
            series += [Series(name, styles(s)[curve[0].system], points)] if points else []
        if means := [point.y for line in series for point in line.points]:
            y = charts.logarithmic(title, means, name=unit) if field else charts.shares(title)
            title = f"{w.sentence(title)} against length{' (log scale)' * bool(field)}"
            yield Plot(title, x, y, series, note=note, names_lines=True)
