"""Comparing folders of `rank` by the reciprocal rank of each query."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ...core.errors import InputError
from ...scoring.decisions.comparison import (
    FLIP,
    LARGE_DROP,
    Comparison,
    Flip,
    Regression,
    TrialPair,
    forced_stamp,
    require_comparable,
    verdict_of,
)
from ...scoring.statistics.estimates import ALPHA, Values, holm, sign_flip_p
from ..records import Corpus, Gold
from .summary import Measured, RankSummary, interval_over_queries


@dataclass(frozen=True, eq=False)
class Side:
    name: str
    summary: RankSummary
    corpus: Corpus
    measured: Sequence[Measured]

    @property
    def systems(self) -> list[str]:
        return [each.system for each in self.measured]

    def reciprocal_ranks(self, system: str, queries: Sequence[Gold]) -> Values:
        """Each query's mean over the repeats."""
        places = {gold.id: place for place, gold in enumerate(self.corpus.gold)}
        ranks = self.measured[self.systems.index(system)].ranks(len(places))
        means: Values = (1 / ranks).mean(axis=0)[[places[gold.id] for gold in queries]]
        return means


@dataclass(frozen=True)
class _Match:
    side: Side
    a: str
    b: str
    queries: list[Gold]
    values_a: Values
    values_b: Values

    @property
    def change(self) -> Values:
        return np.round(self.values_b - self.values_a, 12)


def compare_ranks(sides: Sequence[Side], force: bool, min_drop: float) -> Comparison:
    """The first side is the baseline; if it is the only one, its first system is."""
    base, *others = sides
    forced = [
        f"{base.name} and {side.name} differ in {found}"
        for side in others
        if (found := ", ".join(_differences(base, side)))
    ]
    require_comparable(forced, force)
    unverified = [side for side in sides if not side.summary.verified]
    warnings = [
        f"{side.name} is not verified. {next(g.detail for g in side.summary.gates if not g.passed)}"
        for side in unverified
    ]
    undecided: list[str] = []
    matched = [
        match
        for side in others or [base]
        if base not in unverified and side not in unverified
        for match in _matches(base, side, warnings, undecided)
    ]
    pairs, regressions = [], []
    p_values = [sign_flip_p(match.change) for match in matched]
    for match, p, adjusted in zip(matched, p_values, holm(p_values), strict=True):
        pair = _pair(base, match, p, adjusted)
        pairs.append(pair if others else pair.model_copy(update={"flipped": []}))
        drop = -pair.difference
        if drop <= min_drop or not (others or match.a == base.systems[0]):
            continue
        if pair.significant:
            regressions.append(Regression(**dict(pair)))
        elif drop >= LARGE_DROP and sign_flip_p(-match.values_a) * len(matched) >= ALPHA:
            undecided.append(f"{pair.name} fell by {drop:.3f}, on too few queries for a test")
        elif drop >= LARGE_DROP:
            warnings.append(f"{pair.name} fell by {drop:.3f}, which is not significant.")
    names = [side.name for side in unverified]
    return Comparison(
        pairs=pairs,
        regressions=regressions,
        outages=[],
        unverified=names,
        differences=forced,
        warnings=warnings,
        metric="mrr",
        category="overall",
        stamp=forced_stamp(forced),
        verdict=verdict_of("MRR", pairs, len(regressions), False, names, undecided),
        undecided=undecided,
    )


def _differences(base: Side, side: Side) -> Iterator[str]:
    if base.corpus.facts != side.corpus.facts:
        yield "their facts"
    theirs = {gold.id: gold for gold in side.corpus.gold}
    if any(theirs.get(gold.id, gold) != gold for gold in base.corpus.gold):
        yield "their queries"
    if base.summary.k != side.summary.k:
        yield f"k ({base.summary.k} against {side.summary.k})"


def _matches(base: Side, side: Side, warnings: list[str], undecided: list[str]) -> Iterator[_Match]:
    theirs = {(gold.id, gold.query) for gold in side.corpus.gold}
    shared = [gold for gold in base.corpus.gold if (gold.id, gold.query) in theirs]
    if not shared:
        raise InputError(f"{base.name} and {side.name} have no query in common.")
    if lacking := len(base.corpus.gold) - len(shared):
        undecided.append(f"{side.name} lacks {lacking:,} of the queries of {base.name}")
    if len(shared) < len(theirs):
        warnings.append(f"Of the queries of {side.name}, only {len(shared):,} are compared.")
    systems = _paired_systems(base, side)
    if side is not base:
        gone = (system for system in base.systems if system not in dict(systems))
        undecided += (f"{system} has no figure in {side.name}" for system in gone)
        if new := [system for system in side.systems if system not in dict(systems).values()]:
            warnings.append(f"Only in {side.name}, so not compared: {', '.join(new)}.")
    for a, b in systems:
        values = base.reciprocal_ranks(a, shared), side.reciprocal_ranks(b, shared)
        yield _Match(side, a, b, shared, *values)


def _paired_systems(base: Side, side: Side) -> list[tuple[str, str]]:
    if side is base:
        if not base.systems[1:]:
            raise InputError(f"{base.name} has one system. Name a second trial to compare it with.")
        return list(combinations(base.systems, 2))
    if len(base.systems) == len(side.systems) == 1:
        return [(base.systems[0], side.systems[0])]
    if both := [(system, system) for system in base.systems if system in side.systems]:
        return both
    raise InputError(
        f"{base.name} and {side.name} have no system in common: {', '.join(base.systems)} "
        f"against {', '.join(side.systems)}."
    )


def _pair(base: Side, match: _Match, p: float, adjusted: float | None) -> TrialPair:
    change, queries = match.change, match.queries
    low, high = interval_over_queries(change, -1)
    return TrialPair(
        a=match.a,
        b=match.b,
        budget=None,
        difference=round(float(change.mean()), 12) + 0.0,
        ci_low=low,
        ci_high=high,
        p=p,
        p_adjusted=adjusted,
        n=len(queries),
        significant=adjusted is not None and adjusted < ALPHA,
        trial_a=base.name,
        trial_b=match.side.name,
        mean_a=match.values_a.mean(),
        mean_b=match.values_b.mean(),
        flipped=[
            Flip(
                question_id=queries[n].id,
                question=queries[n].query,
                a=match.values_a[n],
                b=match.values_b[n],
            )
            for n in np.argsort(change, kind="stable")
            if abs(change[n]) >= FLIP
        ],
    )
