"""What the charts of a trial show. The page and the dashboard both draw these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from ...scoring.summary import Blame, Cause, Entry, Key, Mean, Pair, Standing, Summary
from .. import wording as w
from . import charts
from .charts import Axis, Plot, Point, Series


@dataclass(frozen=True)
class Tier:
    """The lines of the leaderboard that belong under one heading."""

    title: str
    standings: list[Standing]


@dataclass(frozen=True)
class Cell:
    """`score` is None where there is no figure, or a meaningless one."""

    text: str
    score: Mean | None


@dataclass(frozen=True)
class Heat:
    """A table of scores, shaded by their size."""

    header: list[str]
    cells: dict[Key, list[Cell]]


def styles(*summaries: Summary) -> dict[str, int]:
    """A system keeps its colour and shape in every chart."""
    systems = {each.system: each.reference for summary in summaries for each in summary.systems}
    ranked = [name for name, reference in systems.items() if not reference]
    grey = [name for name in systems if name not in ranked]
    return {
        name: ranked.index(name) if name in ranked else -1 - grey.index(name) for name in systems
    }


def keyed(entries: Sequence[Entry]) -> dict[Key, Entry]:
    return {entry.key: entry for entry in entries}


def tier_name(summary: Summary, entry: Entry) -> str:
    if entry.budget:
        return f"Budget of {entry.budget:,} tokens"
    if any(each.reference and each.system == entry.system for each in summary.systems):
        return "Reference lines"
    return "No budget enforced"


def tiers(summary: Summary) -> list[Tier]:
    """The largest budget comes first, because the verdict is about it."""
    found: dict[str, list[Standing]] = {}
    for standing in sorted(summary.leaderboard, key=lambda s: (s.reference, -(s.budget or 0))):
        found.setdefault(tier_name(summary, standing), []).append(standing)
    return [Tier(title, standings) for title, standings in found.items()]


def by_category(summary: Summary) -> Heat | None:
    return _heat(summary, w.category_columns(summary))


def by_metric(summary: Summary) -> Heat | None:
    metrics = ("score", *w.LEXICAL, *w.EVIDENCE)
    return _heat(summary, [(w.METRICS[name], name, summary.headline.category) for name in metrics])


def by_run(summary: Summary) -> dict[Key, Mean]:
    wanted = summary.headline.metric, summary.headline.category
    scores = (w.score_or_estimate(summary, each, *wanted) for each in summary.leaderboard)
    return {score.key: score for score in scores if score and len(score.by_run) > 1}


def leads(summary: Summary) -> list[Pair]:
    """The pairs turned so that b has the higher mean, in the order of the leaderboard."""
    turned = [_turn(pair) if pair.difference < 0 else pair for pair in summary.pairs]
    place = {standing.key: n for n, standing in enumerate(summary.leaderboard)}

    def places(pair: Pair) -> list[int]:
        """A system with its own reader has no budget, and is paired at every one."""
        return [
            place.get((name, pair.budget), place.get((name, None), 0)) for name in (pair.b, pair.a)
        ]

    return sorted(turned, key=places)


def lead_axis(pairs: Sequence[Pair]) -> Axis:
    return charts.linear("", (e for p in pairs for e in (p.difference, p.ci_low, p.ci_high) if e))


def causes(summary: Summary) -> list[Cause]:
    blames = summary.headline_blame
    return [cause for cause in w.CAUSES if any(each.causes[cause] for each in blames)]


def stack(blame: Blame) -> list[tuple[Cause, float, float]]:
    """Each cause with where it starts and its width, in percent of the scored rows."""
    widths = {c: 100 * blame.causes[c] / blame.rows for c in w.CAUSES if blame.causes[c]}
    starts = accumulate(widths.values(), initial=0.0)
    return [
        (cause, round(start, 2), round(width, 2))
        for (cause, width), start in zip(widths.items(), starts, strict=False)
    ]


def against_context(summary: Summary) -> Plot | None:
    sizes = {size.key: size.mean_tokens for size in summary.context}
    board = [each for each in summary.leaderboard if each.mean is not None]
    measured = [each for each in board if not each.reference]
    shown = [each for each in measured if sizes.get(each.key)]
    if not shown:
        return None
    places = {each.key: sizes[each.key] for each in shown}
    names = {key: f"{w.count(size)} tokens" for key, size in places.items()}
    lines = [(s.mean or 0, s.system) for s in board if s.reference]
    lines += [(summary.chance, "chance")] if summary.chance else []
    return Plot(
        f"{_sentence(summary.headline.title)} against context size",
        charts.logarithmic("mean context delivered, tokens (log scale)", [*places.values()], 2),
        charts.shares(summary.headline.title),
        _series(summary, places, names, lambda budget: budget == "vendor"),
        levels=[(value, f"{name} {w.share(value)}") for value, name in lines],
        note=_note(summary, shown, measured, "no context was delivered or recorded"),
    )


def run_costs(summary: Summary, measure: str) -> dict[Key, float]:
    """The dollars or tokens of one run's ingest and queries, where all of them are known."""
    parts = {
        cost.key: [getattr(spend, measure) for spend in (cost.ingest, cost.retrieve, cost.reader)]
        for cost in summary.cost
    }
    return {key: sum(each) for key, each in parts.items() if None not in each}


def against_cost(summary: Summary) -> Plot | None:
    """In dollars, or in tokens when no price is known."""
    board = [each for each in summary.leaderboard if each.mean is not None]
    for measure, tick, name in (
        ("dollars", charts.dollars, w.money),
        ("tokens", charts.short, w.count),
    ):
        totals = run_costs(summary, measure)
        if shown := [each for each in board if totals.get(each.key)]:
            places = {each.key: totals[each.key] for each in shown}
            title = f"ingest and queries of one run, {measure} (log scale)"
            names = {key: name(total) for key, total in places.items()}
            series = _series(summary, places, names, lambda budget: budget != w.NOTHING)
            return Plot(
                f"{_sentence(summary.headline.title)} against cost",
                charts.logarithmic(title, [*places.values()], name=tick),
                charts.shares(summary.headline.title),
                [*map(_named_with_budgets, series)],
                note=_note(summary, shown, board, "the cost is zero, unknown or not metered"),
            )
    return None


def _series(
    summary: Summary,
    places: Mapping[Key, float],
    names: Mapping[Key, str],
    is_tag: Callable[[str], bool],
) -> list[Series]:
    """In a trial with several budgets, `is_tag` chooses those to write beside their points."""

    def tag(entry: Entry) -> str:
        budget = w.budget_name(summary, entry)
        return budget if summary.metadata.spec.budgets[1:] and is_tag(budget) else ""

    series = []
    for system, style in styles(summary).items():
        own = [s for s in summary.leaderboard if s.system == system and s.key in places]
        points = [
            Point(
                places[s.key],
                s.mean or 0,
                f"{w.full_name(summary, s)}: {'~' * s.estimate}{w.share(s.mean)}, {names[s.key]}",
                s.ci_low,
                s.ci_high,
                hollow=s.rank is None,
                apart=s.budget is None,
                tag=tag(s),
            )
            for s in own
        ]
        if points:
            name = f"{system} (estimate)" if own[0].estimate else system
            series.append(Series(name, style, points))
    return series


def _named_with_budgets(series: Series) -> Series:
    """From left to right, because a crowded point goes without its tag."""
    tags = [point.tag for point in sorted(series.points, key=lambda point: point.x) if point.tag]
    return replace(series, name=f"{series.name} at {', '.join(tags)}") if tags else series


def _note(summary: Summary, shown: Sequence[Standing], wanted: Sequence[Standing], why: str) -> str:
    missing = ", ".join(w.full_name(summary, each) for each in wanted if each not in shown)
    notes = (
        any(each.ci_low is not None for each in shown)
        and f"Whiskers are {summary.level_name} intervals.",
        any(each.rank is None for each in shown) and "Hollow marks are not ranked.",
        missing and f"Left out, because {why}: {missing}.",
    )
    return " ".join(note for note in notes if note)


def _heat(summary: Summary, columns: Sequence[tuple[str, str, str]]) -> Heat | None:
    """A column without a figure is left out."""
    found = {}
    for title, metric, category in columns:
        cells = []
        for entry in summary.leaderboard:
            text = w.figure(summary, entry, metric, category)
            score = w.score_or_estimate(summary, entry, metric, category)
            cells.append(Cell(text, score if text[-1].isdigit() else None))
        if any(cell.text != w.NOTHING for cell in cells):
            found[title, category] = cells
    rows = {
        s.key: [cells[n] for cells in found.values()] for n, s in enumerate(summary.leaderboard)
    }
    return Heat([title for title, _ in found], rows) if found else None


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _turn(pair: Pair) -> Pair:
    ends = {"difference": pair.difference, "ci_low": pair.ci_high, "ci_high": pair.ci_low}
    turned = {name: None if end is None else 0.0 - end for name, end in ends.items()}
    return pair.model_copy(update={"a": pair.b, "b": pair.a, **turned})
