"""Paired comparison of the systems of one trial, or of trials with a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ..core.errors import InputError
from ..core.metadata import Metadata
from .statistics.estimates import Clusters, Values, estimate
from .statistics.sample import Sample, as_pairs
from .summary import Key, Pair, Part, Summary, key_name, model_names

# A question has flipped when its mean over runs has moved this far.
FLIP = 0.5
_MIXED = "The evidence recall of {} is an estimate, set here against an exact figure."


class Flip(Part):
    question_id: str
    question: str
    a: float
    b: float


class TrialPair(Pair):
    trial_a: str
    trial_b: str


class Regression(TrialPair):
    flipped: list[Flip]

    def describe(self) -> str:
        name = key_name((self.b, self.budget))
        against = self.a if self.trial_a == self.trial_b else self.trial_a
        where = "" if self.trial_a == self.trial_b else f" in {self.trial_b}"
        return (
            f"{name}{where} is {-self.difference:.3f} below {against} "
            f"(adjusted p = {self.p_adjusted:.2g})."
        )


class Comparison(Part):
    """A trial that is `unverified` has no pairs, and a pair with an outage is no regression.

    `differences` says why the trials are not comparable, when the comparison was forced.
    """

    pairs: list[TrialPair]
    regressions: list[Regression]
    outages: list[str]
    unverified: list[str]
    differences: list[str]
    warnings: list[str]
    metric: str
    category: str
    stamp: str | None
    verdict: str

    def by_trials(self) -> dict[tuple[str, str], list[TrialPair]]:
        groups: dict[tuple[str, str], list[TrialPair]] = {}
        for pair in self.pairs:
            groups.setdefault((pair.trial_a, pair.trial_b), []).append(pair)
        return groups


@dataclass(frozen=True, eq=False)
class Side:
    """A trial. `outages` gives the reason for each entry that failed too often to be ranked."""

    name: str
    summary: Summary
    sample: Sample
    outages: dict[Key, str]


@dataclass(frozen=True)
class _Match:
    """Two entries on the questions that they share, which are at `places` in the baseline."""

    trial_b: Side
    a: Key
    b: Key
    places: Clusters
    values_a: Values
    values_b: Values


def differences(a: Summary, b: Summary | Metadata) -> Iterator[str]:
    """What keeps two trials from being comparable. Of one yet to run, the metadata will do."""
    one, other = _conditions(a), _conditions(b)
    for name in one:
        if name in other and one[name] != other[name]:
            yield f"{name} ({one[name]} against {other[name]})"


def compare(sides: Sequence[Side], forced: Sequence[str] = (), min_drop: float = 0.0) -> Comparison:
    """The first side is the baseline; if it is the only one, its first system is."""
    base, *others = sides
    unverified = [side for side in sides if not side.summary.verified]
    warnings = [
        f"{side.name} is not verified. {gate.detail}"
        for side in unverified
        for gate in [gate for gate in side.summary.gates if not gate.passed][:1]
    ]
    matches: list[_Match] = []
    for side in others or [base]:
        if base not in unverified and side not in unverified:
            matches += _matches(base, side, warnings)
    tested = [
        (match, found)
        for match in matches
        if (found := estimate(match.values_b - match.values_a, base.sample.clusters[match.places]))
    ]
    if not tested and not unverified:
        raise InputError("there is nothing to compare: no question is scored on both sides.")
    pairs, regressions = [], []
    first = base.summary.systems[0].system
    family = as_pairs([(match.a, match.b, found) for match, found in tested])
    for (match, _), plain in zip(tested, family, strict=True):
        pair = TrialPair(**dict(plain), trial_a=base.name, trial_b=match.trial_b.name)
        pairs.append(pair)
        dropped = pair.significant and -pair.difference > min_drop and (others or pair.a == first)
        mixed = _is_estimate(base, match.a) != _is_estimate(match.trial_b, match.b)
        if mixed:
            warnings.append(_MIXED.format(pair.a if _is_estimate(base, match.a) else pair.b))
        if pair.p is None:
            warnings.append("With one conversation, no interval across conversations exists.")
        if dropped and not mixed and match.b not in match.trial_b.outages:
            regressions.append(Regression(**dict(pair), flipped=_flips(base.sample, match)))
    outages = [_outage(side, key) for side in others or [base] for key in side.outages]
    warnings += [f"In the baseline, {_outage(base, key)}" for key in base.outages if others]
    return Comparison(
        pairs=pairs,
        regressions=regressions,
        outages=outages,
        unverified=[side.name for side in unverified],
        differences=list(forced),
        warnings=list(dict.fromkeys(warnings)),
        metric=base.summary.headline.metric,
        category=base.summary.headline.category,
        stamp=f"NOT COMPARABLE — FORCED: {'; '.join(forced)}" if forced else None,
        verdict=_verdict(base, pairs, len(regressions), bool(outages), unverified),
    )


def _conditions(trial: Summary | Metadata) -> dict[str, str]:
    metadata = trial.metadata if isinstance(trial, Summary) else trial
    spec = metadata.spec
    reader, judge = (trial.reader, trial.judge) if isinstance(trial, Summary) else model_names(spec)
    conditions = {
        "dataset": f"SHA-256 {metadata.dataset.sha256[:12]}",
        "reader": reader,
        "judge": judge,
        "protocol": metadata.protocol.name,
        "protocol metrics": str(dict(sorted(spec.metrics.items()))),
    }
    for role, model in (("reader", spec.reader), ("judge", spec.judge)):
        if model:
            settings = model.model_dump(exclude={"model"}, exclude_none=True)
            conditions[f"{role} settings"] = str(settings)
    for name, digest in metadata.protocol.prompt_hashes.items():
        conditions[f"{name} prompt of {metadata.protocol.name}"] = digest[:12]
    return conditions


def _matches(base: Side, side: Side, warnings: list[str]) -> Iterator[_Match]:
    where = {id: place for place, id in enumerate(side.sample.question_ids)}
    shared = [(n, where[id]) for n, id in enumerate(base.sample.question_ids) if id in where]
    places_a, places_b = np.array(shared, dtype=np.intp).reshape(-1, 2).T
    if len(shared) < max(len(where), len(base.sample.question_ids)):
        warnings.append(
            f"{base.name} and {side.name} have different questions. Only the {len(shared):,} that "
            "they share are compared."
        )
    keys = _within(base) if side is base else _across(base, side)
    for each, used in ((base, {a for a, _ in keys}), (side, {b for _, b in keys})):
        if side is not base and (alone := [key for key in each.sample.values if key not in used]):
            warnings.append(
                f"Only in {each.name}, so not compared: {', '.join(map(key_name, alone))}."
            )
    for a, b in keys:
        values = base.sample.means(a)[places_a], side.sample.means(b)[places_b]
        yield _Match(side, a, b, places_a, *values)


def _within(side: Side) -> list[tuple[Key, Key]]:
    """Entries at the same budget. One that takes no budget meets every other."""
    spec = side.summary.metadata.spec
    free = {system.label for system in spec.systems if not system.traits.takes_budget}
    keys = [
        (a, b)
        for a, b in combinations(side.sample.values, 2)
        if a[1] == b[1] or a[0] in free or b[0] in free
    ]
    if len(spec.systems) < 2:
        raise InputError(f"{side.name} has one system. Name a second trial to compare it with.")
    return keys


def _across(base: Side, side: Side) -> list[tuple[Key, Key]]:
    ours, theirs = base.sample.values, side.sample.values
    if len(base.summary.systems) == len(side.summary.systems) == 1:
        lone = len(ours) == len(theirs) == 1
        keys = [(a, b) for a in ours for b in theirs if lone or a[1] == b[1]]
    else:
        keys = [(key, key) for key in ours if key in theirs]
    if not keys:
        raise InputError(
            f"{base.name} and {side.name} have no system and budget in common: "
            f"{', '.join(map(key_name, ours))} against {', '.join(map(key_name, theirs))}."
        )
    return keys


def _flips(sample: Sample, match: _Match) -> list[Flip]:
    change = match.values_b - match.values_a
    return [
        Flip(
            question_id=sample.question_ids[match.places[n]],
            question=sample.questions[match.places[n]],
            a=match.values_a[n],
            b=match.values_b[n],
        )
        for n in np.argsort(change, kind="stable")
        if abs(change[n]) >= FLIP
    ]


def _is_estimate(side: Side, key: Key) -> bool:
    return any(standing.estimate for standing in side.summary.leaderboard if standing.key == key)


def _outage(side: Side, key: Key) -> str:
    return f"{key_name(key)} in {side.name}: {side.outages[key]}."


def _verdict(
    base: Side, pairs: Sequence[Pair], regressions: int, outage: bool, unverified: Sequence[Side]
) -> str:
    parts = [f"{side.name} is not verified, so it is not compared." for side in unverified]
    if pairs:
        significant = sum(pair.significant for pair in pairs)
        parts.append(
            f"On {base.summary.headline.title}, significant differences: {significant} of "
            f"{len(pairs)}; regressions: {regressions}."
        )
    if outage:
        parts.append("There was an outage, which is not counted as a regression.")
    return " ".join(parts)
