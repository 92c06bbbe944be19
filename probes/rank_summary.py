"""The summary of `memtrial rank`. A miss and an error both count, as a reciprocal rank of 0."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from ..core.remedy import Finish, Message, Option
from ..core.text import some
from ..scoring.caveats import shortened
from ..scoring.estimates import ALPHA, Values, estimate, paired
from ..scoring.leaderboard import as_pairs
from ..scoring.queries import MAX_FAILED
from ..scoring.summary import AnySummary, Gate, Pair, Part
from .fact_records import Corpus, RankRow
from .patterns import facts_giving
from .store_results import StoreResults, gate

# Hits this many times as long as a fact hold several, and a rank among them says little.
BULKY = 5


class Spread(Part):
    """`stddev` is the population deviation of `by_repeat`. The interval is over queries."""

    by_repeat: list[float]
    stddev: float
    ci_low: float | None
    ci_high: float | None


class SystemRank(Part):
    """Shares are means over the repeats, and times are in seconds.

    `errors` counts the queries that had one in any repeat. `stale_first` is the share of the
    `stale_queries` on which the stale fact came before the current one, or without it.
    """

    system: str
    queries: int
    hit_at_1: float
    hit_at_3: float
    hit_at_k: float
    mrr: float
    errors: int
    lost_writes: list[str]
    unchecked_writes: list[str]
    replaced_writes: list[str]
    # The share of queries answered within 1, 2, … k hits.
    hit_curve: list[float]
    spread: dict[str, Spread]
    stale_queries: int
    stale_first: float | None
    latency_p50: float | None
    latency_p95: float | None
    visible_p50: float | None
    visible_max: float | None
    ingest_seconds: float | None
    version: str | None
    # The model that ran in place of its own. It is then compared with no other system.
    stand_in: str | None = None


class QueryDifference(Part):
    """A query's rank under a and b, for each repeat."""

    question_id: str
    query: str
    a: list[int | None]
    b: list[int | None]
    difference: float


class RankPair(Pair):
    """The difference in MRR, and the queries that make it: the largest gain for b first."""

    differing: list[QueryDifference]


class RankSummary(AnySummary):
    k: int
    repeat: int
    facts: int
    systems: list[SystemRank]
    pairs: list[RankPair]
    # The text of each fact that a system's lost or unchecked writes name, by its id.
    missing_facts: dict[str, str]


RankFolder = StoreResults[RankSummary, RankRow]


class Measured:
    """One system's rows: for each repeat, every query in order."""

    def __init__(self, system: str, folder: RankFolder, corpus: Corpus) -> None:
        self.system = system
        self.rows = [row for row in folder.searches if row.system == system]
        self.writes = [row for row in folder.writes if row.system == system]
        filled = {row.system: row for row in folder.ingests if row.outcome == "filled"}
        self.ingest = filled.get(system)
        self.failed = [row for row in self.rows if row.error_type not in (None, "bad_pattern")]
        # A line for each repeat. A miss ranks at infinity.
        ranks = np.array([row.rank or np.inf for row in self.rows], float)
        self.ranks = ranks.reshape(-1, len(corpus.gold))
        lengths = [len(row.hits[0]) for row in self.rows if row.hits]
        usual = np.mean([len(fact.text) for fact in corpus.facts])
        self.returns_blocks = bool(lengths and np.mean(lengths) > BULKY * usual)
        self.is_comparable = not (self.returns_blocks or (self.ingest and self.ingest.stand_in))

    def facts(self, outcome: str) -> list[str]:
        return [row.fact_id for row in self.writes if row.outcome == outcome]


def summarise_rank(folder: RankFolder, corpus: Corpus) -> RankSummary:
    k, repeat, former = folder.material.k, folder.material.repeat, folder.metadata.former
    whole = [Measured(label, folder, corpus) for label in folder.labels]
    whole = [each for each in whole if len(each.ranks) == repeat]
    finished = [e.system for e in whole if e.writes or all(row.error_type for row in e.rows)]
    unfinished = [label for label in folder.labels if label not in finished]
    missing = {r.fact_id: r.fact for r in folder.writes if r.outcome in ("lost", "unchecked")}
    gates = _gates(whole, missing, folder.finish)
    common = folder.common_fields(unfinished, gates, _warnings(whole, corpus))
    systems = [_system(each, corpus, k, former) for each in whole]
    pairs = list(_pairs([each for each in whole if each.is_comparable], corpus, former))
    ranked = [system for system, each in zip(systems, whole, strict=True) if each.is_comparable]
    if lost := [f"{len(e.lost_writes):,} in {e.system}" for e in systems if e.lost_writes]:
        verdict = f"Some acknowledged writes were never found: {', '.join(lost)}."
    elif not common["verified"]:
        verdict = "These figures are incomplete, and no ranking."
    elif not ranked:
        whose = "a stand-in model" if systems[0].stand_in else "hits that hold many facts"
        verdict = f"These figures are those of {whose}, and no ranking."
    else:
        verdict = _ranking(ranked, pairs)
    sizes = {"k": k, "repeat": repeat, "facts": len(corpus.facts), "missing_facts": missing}
    return RankSummary(**common | sizes, verdict=verdict, systems=systems, pairs=pairs)


def _system(measured: Measured, corpus: Corpus, k: int, former: bool) -> SystemRank:
    def percentile(values: Iterable[float | None], percent: int) -> float | None:
        known = [value for value in values if value is not None]
        return float(np.percentile(known, percent)) if known else None

    ranks, sound = measured.ranks, [row for row in measured.rows if not row.error_type]
    figures = {f"hit_at_{name}": ranks <= depth for name, depth in ((1, 1), (3, 3), ("k", k))}
    figures["mrr"] = 1 / ranks
    dated = {gold.id for gold in corpus.gold if gold.stale}
    stale = [(r.stale_rank or np.inf) < (r.rank or np.inf) for r in sound if r.question_id in dated]
    seconds, waits = [row.seconds for row in sound], [row.seconds for row in measured.writes]
    return SystemRank(
        system=measured.system,
        queries=len(corpus.gold),
        **{name: float(values.mean()) for name, values in figures.items()},
        errors=len({row.question_id for row in measured.rows if row.error_type}),
        **{f"{name}_writes": measured.facts(name) for name in ("lost", "unchecked", "replaced")},
        hit_curve=[float((ranks <= depth).mean()) for depth in range(1, k + 1)],
        spread={name: _spread(values.astype(float), former) for name, values in figures.items()},
        stale_queries=len(dated),
        stale_first=float(np.mean(stale)) if stale else None,
        latency_p50=percentile(seconds, 50),
        latency_p95=percentile(seconds, 95),
        visible_p50=percentile(waits, 50),
        visible_max=percentile(waits, 100),
        ingest_seconds=measured.ingest and measured.ingest.seconds,
        version=measured.ingest and measured.ingest.version,
        stand_in=measured.ingest and measured.ingest.stand_in,
    )


def _spread(values: Values, former: bool) -> Spread:
    """Repeats ask the same store the same thing, so they add no evidence: a query is the unit."""
    by_repeat, by_query = values.mean(axis=1), values.mean(axis=0)
    mean = estimate(by_query, np.arange(len(by_query)), former=former)
    low, high = mean.interval() if mean else (None, None)
    stddev = round(float(by_repeat.std()), 12)
    return Spread(by_repeat=by_repeat.tolist(), stddev=stddev, ci_low=low, ci_high=high)


def _pairs(measured: Sequence[Measured], corpus: Corpus, former: bool) -> Iterator[RankPair]:
    queries, both, changes, family = len(corpus.gold), list(combinations(measured, 2)), [], []
    for a, b in both:
        changes.append(gaps := (1 / b.ranks - 1 / a.ranks).mean(axis=0))
        gaps[np.isclose(gaps, 0, atol=1e-12)] = 0
        family.append(((a.system, None), (b.system, None), paired(gaps, None, former)))
    for (a, b), gaps, pair in zip(both, changes, as_pairs(family, ALPHA), strict=True):
        differing = [
            QueryDifference(
                question_id=corpus.gold[at].id,
                query=corpus.gold[at].query,
                a=[row.rank for row in a.rows[at::queries]],
                b=[row.rank for row in b.rows[at::queries]],
                difference=gaps[at],
            )
            for at in np.argsort(-gaps, kind="stable")
            if gaps[at]
        ]
        yield RankPair(**dict(pair), differing=differing)


def _gates(
    measured: Sequence[Measured], texts: Mapping[str, str], finish: Finish
) -> Iterator[Gate]:
    errors = [
        f"{each.system} failed on {len(each.failed):,} of {len(each.rows):,} searches "
        f"({each.failed[0].error_message})."
        for each in measured
        if len(each.failed) > MAX_FAILED * len(each.rows)
    ]
    fine = f"No system failed on more than {MAX_FAILED:.0%} of its searches."
    yield gate("errors", errors, fine, finish.adding("--retry-failed"))
    fates = {
        "lost": "never appeared",
        "unchecked": "could not be looked for, as the searches failed",
    }
    losses = [
        f"{each.system} acknowledged {len(each.writes):,} facts, and {len(ids):,} {fate}: "
        f'{some(ids)}. Fact {ids[0]} is "{shortened(texts[ids[0]])}"'
        for each in measured
        for outcome, fate in fates.items()
        if (ids := each.facts(outcome))
    ]
    slow = "If the store is only slow to index, try a longer "
    remedy = Message(slow, Option("--wait"), " in a new folder.")
    yield gate("lost_writes", losses, "No acknowledged fact was found to be lost.", remedy)


def _warnings(measured: Sequence[Measured], corpus: Corpus) -> Iterator[str]:
    rows = [row for each in measured for row in each.rows]
    bad = {row.question_id: row.error_message for row in rows if row.error_type == "bad_pattern"}
    yield from (f"Query {id} counts as a miss: {why}." for id, why in bad.items())
    explained = {row.question_id for row in rows if row.rank or row.error_type}
    missed = (gold for gold in corpus.gold if rows and gold.id not in explained)
    if absent := [gold.id for gold in missed if not facts_giving(gold.answer, corpus.facts)]:
        yield f"No fact in the corpus matches the answer to {some(absent)}."
    for each in measured:
        if 0 < len(each.failed) <= MAX_FAILED * len(each.rows):
            yield f"{each.system} failed on {len(each.failed):,} searches, which count as misses."
        if replaced := each.facts("replaced"):
            yield f"{each.system} kept only the newer fact in place of {some(replaced)}."
        if each.returns_blocks:
            yield f"{each.system} is not compared: its hits hold many facts, which flatters it."


def _ranking(ranked: Sequence[SystemRank], pairs: Sequence[RankPair]) -> str:
    """Who is best, who can't be told apart from it, and who is behind."""
    best, *others = sorted(ranked, key=lambda each: -each.mrr)
    if not others:
        share = f"{best.hit_at_1:.0%} of {best.queries:,} queries"
        return f"{best.system} puts the right fact first for {share}, and lost no write."
    unsure = [{pair.a, pair.b} for pair in pairs if not pair.significant]
    tied = [each for each in others if {best.system, each.system} in unsure]
    behind = some([f"{each.mrr:.3f} for {each.system}" for each in others if each not in tied])
    if not tied:
        return f"{best.system} ranks the right fact highest: MRR {best.mrr:.3f}, against {behind}."
    finding = "ties with" if np.isclose(tied[-1].mrr, best.mrr) else "can't be told apart from"
    rest = behind and f" Significantly lower: {behind}."
    return f"{best.system} (MRR {best.mrr:.3f}) {finding} {some([e.system for e in tied])}.{rest}"
