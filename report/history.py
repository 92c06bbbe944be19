"""The history page: score, cost and latency, night by night."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Literal
from urllib.parse import quote

from ..scoring.summary import Key, Summary
from . import benchmark_charts, charts
from . import wording as w
from .charts import Axis, Name, Plot, Point, Series
from .html import render

_DATES_SHOWN = 4
_Figures = Callable[[Summary], Mapping[Key, float | None]]


@dataclass(frozen=True)
class Night:
    """`name` is the night's folder, which lies beside the page.

    `message` says what regressed or failed. A night that stopped early may have no summary.
    """

    name: str
    date: datetime
    status: Literal["verified", "regressed", "outage"]
    summary: Summary | None
    message: str = ""
    has_report: bool = True

    @property
    def link(self) -> str | None:
        return f"{quote(self.name, safe='')}/report.html" if self.has_report else None


def render_history(nights: Sequence[Night]) -> str:
    nights = sorted(nights, key=lambda night: night.date.timestamp())
    summaries = [night.summary for night in nights if night.summary]
    # A night has changed if its figures mean something else than those of the last one with any.
    ranked = [(n, _setting(s)) for n, e in enumerate(nights) if (s := e.summary) and s.leaderboard]
    changed = {n for (_, before), (n, after) in pairwise(ranked) if before != after}
    styles = benchmark_charts.styles(*summaries)
    tiers: dict[str, dict[Key, int]] = {}
    for summary in reversed(summaries):
        for title, standings in benchmark_charts.tiers(summary).items():
            tiers[title] = {e.key: styles[e.system] for e in standings} | tiers.get(title, {})
    plots = {title: _plots(nights, entries, changed) for title, entries in tiers.items()}
    return render("history.html", nights=nights, changed=changed, tiers=plots)


def _setting(s: Summary) -> tuple[object, ...]:
    dataset, protocol = s.metadata.dataset.sha256, s.metadata.protocol
    return dataset, protocol, s.questions, s.reader, s.judge, s.headline, s.metadata.token_count


def _plots(nights: Sequence[Night], entries: Mapping[Key, int], changed: set[int]) -> list[Plot]:
    dates = [(n, f"{night.date:%m-%d}") for n, night in enumerate(nights)]
    x = Axis("", -0.5, len(nights) - 0.5, dates[:: -ceil(len(dates) / _DATES_SHOWN)])
    flags = [(n, night.status) for n, night in enumerate(nights) if night.status != "verified"]
    marked = [*flags, *((n, "changed") for n in sorted(changed))]

    def plot(title: str, figures: _Figures, name: Name, tick: Name | None = None) -> Plot:
        found = {key: _points(nights, key, figures, name, changed) for key in entries}
        series = [Series(key[0], entries[key], points) for key, points in found.items() if points]
        values = (point.y for each in series for point in each.points)
        y = charts.linear("", values, tick) if tick else charts.shares()
        return Plot(title, x, y, series, flags=marked)

    titles = dict.fromkeys(s.headline.title for n in nights if (s := n.summary) and s.leaderboard)
    costs = partial(benchmark_charts.run_costs, measure="dollars")
    plots = [
        plot(", then ".join(titles), _scores, w.share),
        plot("ingest and queries of one run", costs, w.money, charts.dollars),
        plot("median search time", _search_times, w.seconds, charts.seconds),
    ]
    return [each for each in plots if each.series]


def _points(
    nights: Sequence[Night], key: Key, figures: _Figures, name: Name, changed: set[int]
) -> list[Point]:
    """No line crosses a gap or a change of setting, or leads to a system's outage."""
    points: list[Point] = []
    for n, night in enumerate(nights):
        if (s := night.summary) is None or (value := figures(s).get(key)) is None:
            continue
        [line] = (each for each in s.leaderboard if each.key == key)
        failed = line.rank is None and night.status == "outage" and not line.reference
        doubtful, last = failed or not s.verified, points[-1] if points else None
        joined = last and last.x == n - 1 and not (last.hollow or doubtful or n in changed)
        label = f"{w.entry_name(line)}, {night.date:%Y-%m-%d}: {name(value)}"
        point = Point(n, value, label, hollow=doubtful, apart=not joined)
        if figures is _scores:
            label += " (estimate)" * line.estimate
            point = replace(point, label=label, low=line.ci_low, high=line.ci_high)
        points.append(point)
    return points


def _scores(s: Summary) -> dict[Key, float | None]:
    return {each.key: each.mean for each in s.leaderboard}


def _search_times(s: Summary) -> dict[Key, float | None]:
    return {each.key: each.retrieve_p50 for each in s.latency}
