"""The sections on change over time: what outdated memories were served, and the length curve."""

from collections.abc import Collection, Iterator

from ..scoring.summary import OUTDATED, AtLength, Key, Mean, Summary
from . import charts
from . import wording as w
from .benchmark_charts import styles
from .benchmark_tables import Scores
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
    rows, scores, category = [], Scores(s), s.headline.category
    for line in s.leaderboard:
        cells = [cell for m in metrics for cell in _cells(s.score(line.key, m, "overall"))]
        rows.append([*w.whose(s, line), *cells, scores.text(line, "evidence_recall", category)])
    header = ["system", "budget", *(cell for n in names for cell in (n, interval)), "recall"]
    pairs = [[p.metric or "", p.a, p.b, w.count(p.budget), *w.tested(p)] for p in s.outdated_pairs]
    tested = ["metric", "a", "b", "budget", "b - a", interval, "p (Holm)"]
    about = (
        "Stale is the share of the questions on a changed fact whose context had the old turn and "
        "not the current one. Forgotten is the share of those on a withdrawn fact whose context "
        "still had it. A system that returns nothing has 0 of both, so read them beside recall."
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
            times = (t.mean if t else None for t in (e.retrieve_seconds, e.ingest_seconds))
            rows.append([*w.whose(s, e), w.count(e.length), *score, stale, *map(w.seconds, times)])
        if first := next((each for each in curve if each.behind), None):
            ahead = f"{', '.join(first.behind)} with a history of {first.length:,} tokens"
            notes.append(f"{_name(s, first)} first falls behind {ahead}.")
        elif all(each.rank for each in curve):
            notes.append(f"{_name(s, curve[0])} is not shown to be behind at any length.")
    header = ["system", "budget", "length", s.headline.metric.rpartition("_")[2]]
    header += [f"{s.level_name} interval", "stale", "search", "ingest"]
    blocks: list[Block] = [*_plots(s, curves.values())]
    blocks += [Table("By length of history", header, rows, keys=3)]
    blocks.insert(1, Notes(notes))
    about = "The same questions, after histories of several lengths in tokens."
    also_in = Format.TERMINAL | Format.PICTURE
    return Section("By length", blocks, "lengths", "Length", introduction=about, also_in=also_in)


def _name(s: Summary, entry: AtLength) -> str:
    """With its budget only if there are several, since that reads like a length."""
    return w.full_name(s, entry) if s.metadata.spec.budgets[1:] else entry.system


def _plots(s: Summary, curves: Collection[list[AtLength]]) -> Iterator[Plot]:
    """The ranked figure against the length of the history, and then the times and the cost."""
    measured = sorted({each.length for curve in curves for each in curve})
    ticks = [(length, charts.short(length)) for length in measured]
    x = Axis("tokens of history (log scale)", measured[0] / 1.15, measured[-1] * 1.1, ticks, True)
    note = f"Whiskers are {s.level_name} intervals over people."
    for field, (title, unit) in ({"": (s.headline.title, w.share)} | _COSTS).items():
        series = []
        for curve in curves:
            name = _name(s, curve[0]) + " (estimate)" * (curve[0].estimate and not field)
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
