"""Paired comparison of the systems of one trial, or of trials with a baseline.

Benchmarks and folders of `rank` are compared by the same code: each is given as a `Side`.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from ..core.computing import grouped
from ..core.conditions import FORMAT, TOKEN_COUNT, Conditions
from ..core.errors import InputError
from ..core.metadata import Metadata
from .estimates import ALPHA, Clusters, Estimate, Values, paired, sign_flip_p
from .leaderboard import EXTRACTIVE_SCORE, LARGE_DROP, LEAKS, OVER_QUESTIONS, Sample, as_pairs
from .summary import Gate, Headline, Key, Pair, Part, Standing, entry_name, key_name

# A question has flipped when its mean over runs has moved this far.
FLIP = 0.5


class Flip(Part):
    question_id: str
    question: str
    a: float
    b: float


class TrialPair(Pair):
    """`flipped` begins with the largest fall. Within one trial, only a regression has it."""

    trial_a: str
    trial_b: str
    # The two figures on the questions that are compared.
    mean_a: float | None = None
    mean_b: float | None = None
    flipped: list[Flip] = Field(default_factory=list)

    @property
    def lost(self) -> list[Flip]:
        return [flip for flip in self.flipped if flip.b < flip.a]

    @property
    def gained(self) -> list[Flip]:
        """The largest rise first."""
        return sorted((f for f in self.flipped if f.b > f.a), key=lambda flip: flip.a - flip.b)

    @property
    def name(self) -> str:
        name = key_name((self.b, self.budget))
        return name if self.trial_a == self.trial_b else f"{name} in {self.trial_b}"


class Regression(TrialPair):
    def describe(self) -> str:
        against = self.a if self.trial_a == self.trial_b else self.trial_a
        scope = ", for these conversations only" * self.over_questions
        worse = f"above {against} in {self.metric}" if self.metric else f"below {against}"
        return (
            f"{self.name} is {abs(self.difference):.3f} {worse} "
            f"(adjusted p = {self.p_adjusted:.2g}{scope})."
        )


class Comparison(Part):
    """A trial that is `unverified` has no pairs, and a pair with an outage is no regression.

    `differences` says why the trials are not comparable, when the comparison was forced.
    `undecided` says where a regression could be neither shown nor ruled out.
    """

    pairs: list[TrialPair] = Field(default_factory=list)
    regressions: list[Regression] = Field(default_factory=list)
    outages: list[str]
    unverified: list[str]
    differences: list[str]
    warnings: list[str] = Field(default_factory=list)
    metric: str
    category: str
    stamp: str | None
    verdict: str = ""
    undecided: list[str] = Field(default_factory=list)
    # That of the intervals and tests. A trial that stopped when it was settled has a higher one.
    level: float = 0.95

    @property
    def fails(self) -> bool:
        """Whether there is a regression, or one could not be ruled out."""
        return bool(self.regressions or self.outages or self.undecided or self.unverified)

    def is_regression(self, pair: TrialPair) -> bool:
        whose = ("a", "b", "budget", "trial_b", "metric")
        return any(all(getattr(d, n) == getattr(pair, n) for n in whose) for d in self.regressions)

    def moved(self) -> list[TrialPair]:
        """The regressions, and then the other pairs that have flipped questions."""
        others = (pair for pair in self.pairs if pair.flipped and not self.is_regression(pair))
        return [*self.regressions, *others]

    def by_trials(self) -> dict[tuple[str, str], list[TrialPair]]:
        return grouped(self.pairs, lambda pair: (pair.trial_a, pair.trial_b))


@dataclass(frozen=True, eq=False)
class Side:
    """A trial in a comparison. `outages` says why each entry failed too often to be ranked."""

    # Whether questions depend on others of their conversation, and what the messages call things.
    CLUSTERED: ClassVar[bool] = True
    QUESTIONS: ClassVar[str] = "questions"
    ENTRY: ClassVar[str] = "system and budget"

    name: str
    metadata: Metadata
    verified: bool
    gates: Sequence[Gate]
    headline: Headline
    sample: Sample
    standings: Sequence[Standing] = ()
    outages: Mapping[Key, str] = field(default_factory=dict)
    # The samples of the metrics for which lower is better.
    outdated: Mapping[str, Sample] = field(default_factory=dict)

    def differences(self, other: Self) -> list[str]:
        """What keeps the two from being comparable."""
        return incomparable(self.metadata, other.metadata)

    def identities(self) -> Sequence[Hashable]:
        """For each question, what makes it the same as one of another trial."""
        return self.sample.question_ids

    def entry_name(self, key: Key) -> str:
        return f"{key_name(key)} in {self.name}"


@dataclass(frozen=True)
class _Match:
    """The entry `a` of `base` and the entry `b` of `side`, on the questions that they share."""

    base: Side
    side: Side
    a: Key
    b: Key
    # One of the metrics for which lower is better, or None for the headline.
    metric: str | None
    # Where those questions are in the baseline, and each entry's figure on them.
    places: Clusters
    values_a: Values
    values_b: Values

    @property
    def changes(self) -> Values:
        """b minus a on each question, NaN where either has no figure."""
        changes = self.values_b - self.values_a
        # The unclustered test groups changes of equal size, which rounding errors would keep apart.
        return changes if self.base.CLUSTERED else np.round(changes, 12)

    def mean_of(self, changes: Values) -> Estimate | None:
        clusters = self.base.sample.clusters[self.places] if self.base.CLUSTERED else None
        return paired(changes, clusters, self.base.sample.former and self.side.sample.former)

    def with_trials(self, pair: Pair) -> TrialPair:
        both = ~np.isnan(self.changes)
        return TrialPair(
            **dict(pair) | {"metric": self.metric},
            trial_a=self.base.name,
            trial_b=self.side.name,
            mean_a=float(self.values_a[both].mean()),
            mean_b=float(self.values_b[both].mean()),
            flipped=[] if self.side is self.base else self.flips(),
        )

    def flips(self) -> list[Flip]:
        ids, texts, places = self.base.sample.question_ids, self.base.sample.questions, self.places
        a, b, changes = self.values_a, self.values_b, self.changes
        return [
            Flip(question_id=ids[places[n]], question=texts[places[n]], a=a[n], b=b[n])
            for n in np.argsort(changes, kind="stable")
            if not self.metric and round(abs(changes[n]), 12) >= FLIP
        ]


def incomparable(a: Metadata, b: Metadata) -> list[str]:
    """What keeps two benchmarks from being comparable. Their systems and sizes may differ."""
    harmless = [FORMAT, "fallback_judge"]
    if not all(any(any(s.budgets_of(each)) for each in s.systems) for s in (a.spec, b.spec)):
        harmless.append(TOKEN_COUNT)
    found = Conditions.of(a).differences(Conditions.of(b))
    return [str(d) for d in found if d.stage and not (d.system or d.name in harmless)]


def compare(sides: Sequence[Side], force: bool = False, min_drop: float = 0.0) -> Comparison:
    """Compare each side with the first. Given one, compare its systems with each other.

    A regression is a drop from the first side, or system, that is significant and larger than
    `min_drop`.
    """
    base, *others = sides
    forced = [
        f"{base.name} and {side.name} differ in {differences}"
        for side in others
        if (differences := ", ".join(base.differences(side)))
    ]
    if forced and not force:
        raise InputError(f"not comparable: {'; '.join(forced)}. --force compares them anyway.")
    alpha, matches = min(side.sample.alpha for side in sides), []
    found = Comparison(
        outages=[outage for side in others or [base] for outage in _outages(side)],
        unverified=[side.name for side in sides if not side.verified],
        differences=forced,
        metric=base.headline.metric,
        category=base.headline.category,
        stamp=f"NOT COMPARABLE — FORCED: {'; '.join(forced)}" if forced else None,
        level=1 - alpha,
    )
    for side in sides:
        if failed := [gate for gate in side.gates if not gate.passed]:
            found.warnings.append(f"{side.name} is not verified. {failed[0].detail}")
    for side in others or [base]:
        matches += _matches(base, side, found) if base.verified and side.verified else []
    if not matches and not found.unverified:
        raise InputError("there is nothing to compare: no question is scored on both sides.")
    pairs = as_pairs(((each.a, each.b, each.mean_of(each.changes)) for each in matches), alpha)
    for match, pair in zip(matches, pairs, strict=True):
        _judge(match, match.with_trials(pair), len(matches), min_drop, found)
    found.warnings.extend(f"In the baseline, {each}" for each in _outages(base) if others)
    for texts in (found.warnings, found.undecided):
        texts[:] = dict.fromkeys(texts)
    return found.model_copy(update={"verdict": " ".join(_verdict(base.headline.title, found))})


def _outages(side: Side) -> list[str]:
    return [f"{side.entry_name(key)}: {why}." for key, why in side.outages.items()]


def _matches(base: Side, side: Side, found: Comparison) -> list[_Match]:
    """Pair the entries and the questions of two sides, and note what is left out."""
    where = {question: place for place, question in enumerate(side.identities())}
    shared = [(n, where[each]) for n, each in enumerate(base.identities()) if each in where]
    places_a, places_b = np.array(shared, dtype=np.intp).reshape(-1, 2).T
    found.warnings.extend(_caveats(base, side, len(shared)) if side is not base else ())
    matches = []
    for metric, (a, b) in product((None, *base.outdated), _paired_entries(base, side)):
        ours, theirs = (s.outdated.get(metric) if metric else s.sample for s in (base, side))
        if ours and a in ours.values and theirs and b in theirs.values:
            values = ours.means(a)[places_a], theirs.means(b)[places_b]
            matches.append(_Match(base, side, a, b, metric, places_a, *values))
        elif ours and a in ours.values and _is_baseline(base, side, a):
            found.undecided.append(f"the {metric} of {side.entry_name(b)} is unknown")
    found.undecided.extend(_not_compared(base, side, [each for each in matches if not each.metric]))
    return [each for each in matches if not np.isnan(each.changes).all()]


def _paired_entries(base: Side, side: Side) -> list[tuple[Key, Key]]:
    """Which entries are compared. Within one trial, one that takes no budget meets every other."""
    ours, theirs, systems = base.sample.values, side.sample.values, base.metadata.spec.systems
    if side is base:
        if len(systems) < 2:
            raise InputError(f"{base.name} has one system. Name a second trial to compare it with.")
        free = {system.label for system in systems if not system.traits.takes_budget}
        both = combinations(ours, 2)
        return [(a, b) for a, b in both if a[1] == b[1] or a[0] in free or b[0] in free]
    if len(systems) == len(side.metadata.spec.systems) == 1:
        lone = len(ours) == len(theirs) == 1
        keys = [(a, b) for a in ours for b in theirs if lone or a[1] == b[1]]
    else:
        keys = [(key, key) for key in ours if key in theirs]
    if not keys:
        raise InputError(
            f"{base.name} and {side.name} have no {base.ENTRY} in common: "
            f"{', '.join(map(key_name, ours))} against {', '.join(map(key_name, theirs))}."
        )
    return keys


def _caveats(base: Side, side: Side, shared: int) -> Iterator[str]:
    """Warnings about comparing two trials on the questions that they share."""
    if shared < max(len(base.identities()), len(side.identities())):
        differ = f"{base.name} and {side.name} have different questions"
        yield f"{differ}. Only the {shared:,} that they share are compared."
    keys_a, keys_b = zip(*_paired_entries(base, side), strict=True)
    for each, keys in ((base, keys_a), (side, keys_b)):
        if alone := [key_name(key) for key in each.sample.values if key not in keys]:
            yield f"Only in {each.name}, so not compared: {', '.join(alone)}."
    if (ours := base.metadata.begun_in_format) != (theirs := side.metadata.begun_in_format):
        yield (
            f"{base.name} began in format {ours} and {side.name} in format {theirs}. A difference "
            "may come from how those releases read a dataset: see CHANGELOG.md."
        )


def _not_compared(base: Side, side: Side, matches: Sequence[_Match]) -> Iterator[str]:
    """What the baseline measured and `side` did not, where a fall would go unseen."""
    if (ours := base.headline) != (theirs := side.headline):
        yield f"{side.name} is ranked by {theirs.title}, and only {ours.title} is compared"
    if lacking := set(base.identities()) - {*side.identities(), *side.metadata.spec.set_aside}:
        yield f"{side.name} lacks {len(lacking):,} of the {base.QUESTIONS} of {base.name}"
    compared = {match.a for match in matches if not np.isnan(match.changes).all()}
    for standing in base.standings:
        if standing.key not in base.sample.values:
            yield f"{key_name(standing.key)} has no figure in {base.name}"
    for key in base.sample.values:
        if key not in compared and _is_baseline(base, side, key):
            whose = "counterpart" if side is base else "figure"
            yield f"{key_name(key)} has no {whose} in {side.name}"
    for match in matches:
        lost = np.count_nonzero(np.isnan(match.values_b) & ~np.isnan(match.values_a))
        if lost and _is_baseline(base, side, match.a):
            yield f"{side.entry_name(match.b)} has no figure for {lost:,} questions"


def _judge(match: _Match, pair: TrialPair, tests: int, min_drop: float, found: Comparison) -> None:
    """Add a pair to the comparison, and say whether it is a regression or could be one."""
    base, side, metric = match.base, match.side, match.metric
    entries = (base, match.a), (side, match.b)
    lines = [(each.name, s) for each, key in entries for s in each.standings if s.key == key]
    # The extractive reader can still show one system's fall, and has no part in a context.
    void = (LEAKS,) if metric or pair.a == pair.b else (LEAKS, EXTRACTIVE_SCORE)
    reasons = [f"{entry_name(s)} in {at}: {s.unranked}" for at, s in lines if s.unranked in void]
    found.pairs.append(pair.model_copy(update={"significant": pair.significant and not reasons}))
    found.undecided.extend(reasons)
    estimated = [line.system for _, line in lines if line.estimate and not metric]
    if is_uneven := len(estimated) == 1:
        uneven = "is an estimate, set here against an exact figure"
        found.warnings.append(f"The evidence recall of {estimated[0]} {uneven}.")
    if reasons or not _is_baseline(base, side, match.a) or match.b in side.outages:
        return
    drop, name = pair.difference if metric else -pair.difference, side.entry_name(match.b)
    is_large = drop > min_drop and drop >= LARGE_DROP
    if is_uneven:
        found.undecided.append(f"of {name} and its baseline, one is an estimate and one is exact")
    elif drop > min_drop and pair.significant:
        found.regressions.append(Regression(**dict(pair) | {"flipped": match.flips()}))
    elif match.a in base.outages:
        found.undecided.append(f"{base.entry_name(match.a)} {base.outages[match.a]}")
    elif is_large and metric:
        found.undecided.append(f"the {metric} of {name} rose by {drop:.3f}, on too little data")
    elif is_large:
        fell, to_zero = f"{name} fell by {drop:.3f}", match.mean_of(-match.values_a)
        if to_zero and (to_zero.p or 0) * tests >= ALPHA:
            found.undecided.append(f"{fell}, on too few {base.QUESTIONS} for a test")
        elif sign_flip_p(match.changes[~np.isnan(match.changes)]) * tests < ALPHA:
            found.undecided.append(f"{fell}, but only in some conversations")
        else:
            found.warnings.append(f"{fell}, which is not significant.")


def _is_baseline(base: Side, side: Side, key: Key) -> bool:
    """Whether a drop from this entry counts. Within one trial, only its first system's do."""
    return side is not base or key[0] == base.metadata.spec.systems[0].label


def _verdict(title: str, found: Comparison) -> Iterator[str]:
    yield from (f"{name} is not verified, so it is not compared." for name in found.unverified)
    if pairs := found.pairs:
        title = ", ".join(dict.fromkeys(pair.metric or title for pair in pairs))
        counts = f"{sum(p.significant for p in pairs)} of {len(pairs)}"
        regressions = len(found.regressions)
        yield f"On {title}, significant differences: {counts}; regressions: {regressions}."
    if any(pair.over_questions for pair in pairs):
        yield OVER_QUESTIONS
    if found.undecided:
        yield f"Could not tell whether there is a regression: {'; '.join(found.undecided)}."
    if found.outages:
        yield "There was an outage, which is not counted as a regression."
