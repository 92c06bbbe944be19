"""A folder of `rank`, open for reading: its page, and how it is compared with another."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ..core.text import plural
from ..report import charts
from ..report import wording as w
from ..report.charts import Plot, Point, Series
from ..report.page import Format, Page, Table
from ..report.searches import Frame
from ..scoring.comparison import Side
from ..scoring.estimates import Values
from ..scoring.gates import Figure
from ..scoring.leaderboard import Sample
from ..scoring.summary import Headline, Key
from ..trial.folder.shards import write_atomically
from ..trial.read.results import Place
from .fact_records import Corpus, RankRow
from .rank_summary import (
    Measured,
    QueryDifference,
    RankFolder,
    RankPair,
    RankSummary,
    summarise_rank,
)
from .store_results import BRIEF, search_frame, store_page

# The most lost writes, and queries on each side of a difference, that a terminal lists.
MOST_LISTED = 8


class RankResults(RankFolder):
    title, stage, row_type = "rank on {dataset}", "rank", RankRow

    @property
    def corpus(self) -> Corpus:
        assert self.material.corpus
        return self.material.corpus

    def summary(self, allow_incomplete: bool = False, errata: Place | None = None) -> RankSummary:
        return summarise_rank(self, self.corpus)

    def figures(self, summary: RankSummary) -> list[Figure]:
        spec = self.metadata.spec
        ranked = (s for s in summary.systems if not spec.system(s.system).traits.reference_line)
        return [Figure(each.system, each.system, "MRR", each.mrr) for each in ranked]

    def frames(self) -> list[Frame]:
        missing = (row for row in self.writes if row.outcome in ("lost", "unchecked"))
        lost = [Frame(r.system, r.fact_id, r.fact, {}, f"{r.outcome} write", True) for r in missing]
        return [*map(_frame, self.searches), *lost]

    def as_page(self, summary: RankSummary, errata: Place | None = None) -> Page:
        dataset, pairs = summary.metadata.dataset, summary.pairs
        setting = (
            f"{dataset.name}: {summary.facts:,} facts, {dataset.questions:,} queries, the top "
            f"{summary.k} hits, {plural(summary.repeat, 'repeat')} on one ingest."
        )
        blocks: list[tuple[Table | Plot, Format]] = [(_ranks(summary), BRIEF | Format.GLANCE)]
        blocks += [(plot, Format.PICTURE) for plot in _plots(summary) if plot.series]
        blocks += [(table(summary), BRIEF) for table in (_lost, _timing, _spread, _pairs)]
        blocks += [(_differing(pair), Format.NONE if pairs[1:] else BRIEF) for pair in pairs]
        return store_page(summary, setting, blocks)

    def as_side(self, baseline: Side | None) -> Side:
        summary, gold = self.summary(), self.corpus.gold
        ids, queries = [each.id for each in gold], [each.query for each in gold]
        measured = (Measured(label, self, self.corpus) for label in self.labels if summary.verified)
        values: dict[Key, Values] = {(each.system, None): 1 / each.ranks for each in measured}
        sample = Sample(ids, queries, np.arange(len(ids)), values, former=self.metadata.former)
        headline = Headline(metric="mrr", category="overall", title="MRR")
        opening = str(self.path), self.metadata, summary.verified, summary.gates
        return RankSide(*opening, headline, sample, corpus=self.corpus, k=summary.k)

    def write_report(self, summary: RankSummary, errata: Place | None = None) -> None:
        write_atomically(self.path / "chart.svg", self.picture(summary, Path("chart.svg")))
        super().write_report(summary)


@dataclass(frozen=True, eq=False, kw_only=True)
class RankSide(Side):
    """A folder of `rank` in a comparison. Its figure is each query's reciprocal rank."""

    CLUSTERED, QUESTIONS, ENTRY = False, "queries", "system"

    corpus: Corpus
    k: int

    def differences(self, other: Self) -> list[str]:
        """Either may have queries that the other lacks, so the material's digest can't decide."""
        theirs = {gold.id: gold for gold in other.corpus.gold}
        differs = {
            "their facts": self.corpus.facts != other.corpus.facts,
            "their queries": any(theirs.get(gold.id, gold) != gold for gold in self.corpus.gold),
            f"k ({self.k} against {other.k})": self.k != other.k,
        }
        return [what for what, found in differs.items() if found]

    def identities(self) -> Sequence[Hashable]:
        """A query's id is only its place in a file."""
        return [(gold.id, gold.query) for gold in self.corpus.gold]


def _frame(row: RankRow) -> Frame:
    verdict = "error" if row.error_type else f"rank {row.rank}" if row.rank else "not found"
    marks = {row.stale_rank or 0: "stale", row.rank or 0: "answer"}
    where = {"place": f"{row.question_id}, repeat {row.repeat}", "miss": row.rank != 1}
    return search_frame(row, marks, details={"expected": row.reference}, verdict=verdict, **where)


def _plots(summary: RankSummary) -> Iterator[Plot]:
    k, styles = summary.k, {each.system: style for style, each in enumerate(summary.systems)}
    depths = range(1, k + 1) if k <= 10 else [1, *(round(k * n / 5) for n in range(1, 6))]
    x = charts.Axis("hits looked at (k)", 0.7, k + 0.3, [(n, str(n)) for n in depths])
    curves = []
    for style, each in enumerate(summary.systems):
        shares = {depth: each.hit_curve[depth - 1] for depth in depths}
        points = [Point(n, y, f"{each.system}: {w.share(y)}") for n, y in shares.items()]
        curves.append(Series(f"{each.system}, MRR {w.share(each.mrr)}", style, points))
    yield Plot("Queries answered within k hits", x, charts.shares(), curves)
    for pair in (each for each in summary.pairs if styles[each.a] == 0 and each.differing):
        numbered = enumerate(pair.differing, 1)
        points = [Point(place, each.difference, each.query, apart=True) for place, each in numbered]
        sides = {pair.b: [p for p in points if p.y > 0], pair.a: [p for p in points if p.y < 0]}
        difference, interval, p = w.tested(pair)
        yield Plot(
            f"{pair.b} against {pair.a}, query by query",
            charts.linear("the queries on which they differ", [len(points), 4]),
            charts.linear("", [-1, 1]),
            [Series(f"{n} better on {len(own)}", styles[n], own) for n, own in sides.items()],
            levels=[(0, "")],
            note=f"Each mark is one query: its 1 / rank under {pair.b} minus that under {pair.a}. "
            f"Over all {pair.n:,} queries: {difference} (95% interval {interval}, p {p}).",
        )


def _ranks(summary: RankSummary) -> Table:
    rows = []
    for e in sorted(summary.systems, key=lambda each: -each.mrr):
        shares = map(w.share, (e.hit_at_1, e.hit_at_3, e.hit_at_k, e.mrr))
        interval = w.interval(e.spread["mrr"].ci_low, e.spread["mrr"].ci_high)
        rows.append([e.system, *shares, interval, w.share(e.stale_first), w.count(e.errors)])
    header = ["system", "hit@1", "hit@3", "hit@k", "MRR", "95% interval", "stale first", "errors"]
    notes = [
        "A hit is one result of a search, and a query's rank is the place of the first hit "
        "that gives its answer.",
        "hit@1, hit@3 and hit@k are the shares of queries that were answered by the first hit, "
        f"within three, and within all {summary.k} that were asked for.",
        "MRR is the mean of 1 / rank. It is 1 if every answer came first, and a miss or an "
        "error counts as 0. The interval is that of the MRR.",
        "Stale first: of the queries that also have an outdated answer, the share where that "
        "came before the current one, or without it. Lower is better.",
        "Errors counts the queries whose search failed, or whose pattern is faulty.",
    ]
    return Table("Rank of the right fact", header, rows, keys=1, notes=notes)


def _lost(summary: RankSummary) -> Table:
    facts = summary.missing_facts
    rows = [[each.system, id, facts[id]] for each in summary.systems for id in each.lost_writes]
    note = "The system accepted each of these facts, but no search for its own text returned it."
    header = ["system", "id", "fact"]
    return Table("Lost writes", header, rows, keys=3, notes=[note], brief_rows=rows[:MOST_LISTED])


def _timing(summary: RankSummary) -> Table:
    rows = []
    for each in summary.systems:
        times = [each.latency_p50, each.latency_p95, each.ingest_seconds]
        times += [each.visible_p50, each.visible_max]
        lost = None if each.ingest_seconds is None else len(each.lost_writes)
        rows.append([each.system, *map(w.seconds, times), w.count(lost)])
    header = ["system", "search p50", "search p95", "ingest", "visible p50", "visible max", "lost"]
    notes = [
        "Half of the searches took no longer than p50, and 19 in 20 no longer than p95.",
        "Ingest is the time to write all the facts. Visible is how long after the last write "
        "a fact could be found, as a median and at most.",
        "Lost counts the facts that were accepted and never found.",
    ]
    return Table("Latency and writes", header, rows, keys=1, notes=notes)


def _spread(summary: RankSummary) -> Table:
    rows = []
    for each in summary.systems if summary.repeat > 1 else ():
        ranges = (w.interval(min(s.by_repeat), max(s.by_repeat)) for s in each.spread.values())
        rows.append([each.system, *ranges])
    header = ["system", "hit@1", "hit@3", "hit@k", "MRR"]
    return Table(f"Lowest and highest of {summary.repeat} repeats", header, rows, keys=1)


def _pairs(summary: RankSummary) -> Table:
    rows = []
    for pair in summary.pairs:
        gains = sum(each.difference > 0 for each in pair.differing)
        better = w.count(gains), w.count(len(pair.differing) - gains)
        rows.append([pair.a, pair.b, *w.tested(pair), *better])
    header = ["a", "b", "difference", "95% interval", "p", "b better", "a better"]
    notes = [
        "A positive difference favours b. With a p below 0.05, which is adjusted for the number "
        "of pairs, it is unlikely to be chance.",
        "The last two columns count the queries whose answer each system ranked higher.",
    ]
    return Table("Paired difference in MRR, b minus a", header, rows, notes=notes)


def _differing(pair: RankPair) -> Table:
    def row(each: QueryDifference) -> list[str]:
        ranks = (dict.fromkeys(str(rank or "miss") for rank in side) for side in (each.a, each.b))
        return [each.question_id, each.query, *map("/".join, ranks)]

    gains = [row(each) for each in pair.differing if each.difference > 0]
    losses = [row(each) for each in reversed(pair.differing) if each.difference < 0]
    note = (
        "The figures are ranks, so lower is better, and a miss was not among the hits. "
        "Ranks that differed between repeats are parted by a slash."
    )
    title = f"Queries that {pair.a} and {pair.b} rank differently"
    header, brief = ["id", "query", pair.a, pair.b], gains[:MOST_LISTED] + losses[:MOST_LISTED]
    return Table(title, header, gains + losses, notes=[note], brief_rows=brief)
