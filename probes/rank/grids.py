"""The tables and plots of `rank`, which every format shares."""

from collections.abc import Sequence

from ...report import wording as w
from ...report.drawing import charts
from ...report.drawing.charts import Plot, Point, Series
from ...report.tables.grids import Grid
from .summary import RankPair, RankSummary


def setting(summary: RankSummary) -> str:
    dataset = summary.metadata.dataset
    return (
        f"{dataset.name}: {summary.facts:,} facts, {dataset.questions:,} queries, the top "
        f"{summary.k} hits, {w.plural(summary.repeat, 'repeat')} on one ingest."
    )


def grids(summary: RankSummary, most: int | None = None) -> list[Grid]:
    """With `most`, the long lists are left out or cut to that many lines for each side."""
    differing = [_differing(pair, most) for pair in summary.pairs]
    shown = differing if most is None or len(differing) == 1 else []
    figures = [_timing(summary), _spread(summary), _pairs(summary)]
    return [_ranks(summary), _lost(summary, most), *figures, *shown]


def plots(summary: RankSummary) -> list[Plot]:
    if not summary.systems:
        return []
    depths = sorted({1, summary.k, *(round(summary.k * n / 5) or 1 for n in range(1, 5))})
    depths = list(range(1, summary.k + 1)) if summary.k <= 10 else depths
    x = charts.Axis("hits looked at (k)", 0.7, summary.k + 0.3, [(n, str(n)) for n in depths])
    curves = [
        Series(
            f"{each.system}, MRR {w.share(each.mrr)}",
            style,
            [
                Point(n, each.hit_curve[n - 1], f"{each.system}: {w.share(each.hit_curve[n - 1])}")
                for n in depths
            ],
        )
        for style, each in enumerate(summary.systems)
    ]
    curve = Plot("Queries answered within k hits", x, charts.shares(), curves)
    styles = {each.system: style for style, each in enumerate(summary.systems)}
    first = (pair for pair in summary.pairs if pair.a == summary.systems[0].system)
    return [curve, *(_gains(pair, styles) for pair in first if pair.differing)]


def _gains(pair: RankPair, styles: dict[str, int]) -> Plot:
    points = [
        Point(place, each.difference, each.query, apart=True)
        for place, each in enumerate(pair.differing, 1)
    ]
    sides = {pair.b: [p for p in points if p.y > 0], pair.a: [p for p in points if p.y < 0]}
    ticks = [(n / 2, f"{n / 2:+g}" if n else "0") for n in range(-2, 3)]
    return Plot(
        f"{pair.b} against {pair.a}, query by query",
        charts.linear("the queries on which they differ", [len(points), 4]),
        charts.Axis("", -1, 1, ticks),
        [Series(f"{name} better on {len(own)}", styles[name], own) for name, own in sides.items()],
        levels=[(0, "")],
        note=f"Each mark is one query: its 1 / rank under {pair.b} minus that under {pair.a}. "
        f"Over all {pair.n:,} queries: "
        f"{w.signed(pair.difference)} (95% interval {w.signed_interval(pair.ci_low, pair.ci_high)}"
        f", p {w.p_value(pair.p_adjusted)}).",
    )


def _ranks(summary: RankSummary) -> Grid:
    return Grid(
        "Rank of the right fact",
        ["system", "hit@1", "hit@3", "hit@k", "MRR", "95% interval", "stale first", "errors"],
        [
            [
                each.system,
                *map(w.share, (each.hit_at_1, each.hit_at_3, each.hit_at_k, each.mrr)),
                w.interval(each.spread["mrr"].ci_low, each.spread["mrr"].ci_high),
                w.share(each.stale_first),
                w.count(each.errors),
            ]
            for each in summary.systems
        ],
        keys=1,
        notes=[
            "A hit is one result of a search, and a query's rank is the place of the first hit "
            "that gives its answer.",
            "hit@1, hit@3 and hit@k are the shares of queries that were answered by the first hit, "
            f"within three, and within all {summary.k} that were asked for.",
            "MRR is the mean of 1 / rank. It is 1 if every answer came first, and a miss or an "
            "error counts as 0. The interval is that of the MRR.",
            "Stale first: of the queries that also have an outdated answer, the share where that "
            "came before the current one, or without it. Lower is better.",
            "Errors counts the queries whose search failed, or whose pattern is faulty.",
        ],
    )


def _lost(summary: RankSummary, most: int | None) -> Grid:
    rows = [
        [each.system, id, summary.missing_facts[id]]
        for each in summary.systems
        for id in each.lost_writes
    ]
    part = f": {most} of {len(rows)}" if most and most < len(rows) else ""
    note = "The system accepted each of these facts, but no search for its own text returned it."
    return Grid(f"Lost writes{part}", ["system", "id", "fact"], rows[:most], keys=3, notes=[note])


def _timing(summary: RankSummary) -> Grid:
    return Grid(
        "Latency and writes",
        ["system", "search p50", "search p95", "ingest", "visible p50", "visible max", "lost"],
        [
            [
                each.system,
                *map(w.seconds, (each.latency_p50, each.latency_p95, each.ingest_seconds)),
                *map(w.seconds, (each.visible_p50, each.visible_max)),
                w.count(len(each.lost_writes)) if each.ingest_seconds is not None else w.NOTHING,
            ]
            for each in summary.systems
        ],
        keys=1,
        notes=[
            "Half of the searches took no longer than p50, and 19 in 20 no longer than p95.",
            "Ingest is the time to write all the facts. Visible is how long after the last write "
            "a fact could be found, as a median and at most.",
            "Lost counts the facts that were accepted and never found.",
        ],
    )


def _spread(summary: RankSummary) -> Grid:
    rows = [
        [
            each.system,
            *(w.interval(min(s.by_repeat), max(s.by_repeat)) for s in each.spread.values()),
        ]
        for each in summary.systems
        if summary.repeat > 1
    ]
    header = ["system", "hit@1", "hit@3", "hit@k", "MRR"]
    return Grid(f"Lowest and highest of {summary.repeat} repeats", header, rows, keys=1)


def _pairs(summary: RankSummary) -> Grid:
    return Grid(
        "Paired difference in MRR, b minus a",
        ["a", "b", "difference", "95% interval", "p", "b better", "a better"],
        [
            [
                pair.a,
                pair.b,
                w.signed(pair.difference),
                w.signed_interval(pair.ci_low, pair.ci_high),
                w.p_value(pair.p_adjusted),
                w.count(sum(each.difference > 0 for each in pair.differing)),
                w.count(sum(each.difference < 0 for each in pair.differing)),
            ]
            for pair in summary.pairs
        ],
        notes=[
            "A positive difference favours b. With a p below 0.05, which is adjusted for the "
            "number of pairs, it is unlikely to be chance.",
            "The last two columns count the queries whose answer each system ranked higher.",
        ],
    )


def _differing(pair: RankPair, most: int | None) -> Grid:
    gains = [each for each in pair.differing if each.difference > 0][:most]
    losses = [each for each in reversed(pair.differing) if each.difference < 0][:most]
    count = len(gains) + len(losses)
    part = f": {count} of {len(pair.differing)}" if count < len(pair.differing) else ""
    return Grid(
        f"Queries that {pair.a} and {pair.b} rank differently{part}",
        ["id", "query", pair.a, pair.b],
        [
            [each.question_id, each.query, _places(each.a), _places(each.b)]
            for each in gains + losses
        ],
        notes=[
            "The figures are ranks, so lower is better, and a miss was not among the hits. "
            "Ranks that differed between repeats are parted by a slash."
        ],
    )


def _places(ranks: Sequence[int | None]) -> str:
    return "/".join(dict.fromkeys(str(rank or "miss") for rank in ranks))
