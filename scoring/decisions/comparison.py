"""Paired comparison of the systems of one trial, or of trials with a baseline."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import Field

from ...core.errors import InputError
from ...core.metadata import Metadata
from ..leaderboard import EXTRACTIVE_SCORE, LEAKS
from ..statistics.drops import FEWEST_CONVERSATIONS, gate_p, has_few_conversations
from ..statistics.estimates import ALPHA, estimate, sign_flip_p
from ..statistics.sample import Sample, as_pairs
from ..summary import Key, Pair, Part, Summary, key_name, model_names
from .matching import Match, Side, matches

# A question has flipped when its mean over runs has moved this far.
FLIP = 0.5
# A drop of this size is pointed out even when it is not significant.
LARGE_DROP = 0.25
_MIXED = "The evidence recall of {} is an estimate, set here against an exact figure."
_OVER_QUESTIONS = (
    f"With fewer than {FEWEST_CONVERSATIONS} conversations the test is over questions, so the "
    "finding holds for these conversations only."
)


class Flip(Part):
    question_id: str
    question: str
    a: float
    b: float


class TrialPair(Pair):
    """With `over_questions`, p holds for these conversations only. The interval stays clustered.

    `flipped` begins with the largest fall. Within one trial, only a regression has it.
    """

    trial_a: str
    trial_b: str
    over_questions: bool = False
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
        return (
            f"{self.name} is {-self.difference:.3f} below {against} "
            f"(adjusted p = {self.p_adjusted:.2g}{scope})."
        )


class Comparison(Part):
    """A trial that is `unverified` has no pairs, and a pair with an outage is no regression.

    `differences` says why the trials are not comparable, when the comparison was forced.
    `undecided` says where a regression could be neither shown nor ruled out.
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
    undecided: list[str]
    # That of the intervals and tests. A trial that stopped when it was settled has a higher one.
    level: float = 0.95

    @property
    def fails(self) -> bool:
        """Whether there is a regression, or one could not be ruled out."""
        return bool(self.regressions or self.outages or self.undecided or self.unverified)

    def is_regression(self, pair: TrialPair) -> bool:
        whose = ("a", "b", "budget", "trial_b")
        return any(all(getattr(d, n) == getattr(pair, n) for n in whose) for d in self.regressions)

    def moved(self) -> list[TrialPair]:
        """The regressions, and then the other pairs that have flipped questions."""
        others = (pair for pair in self.pairs if pair.flipped and not self.is_regression(pair))
        return [*self.regressions, *others]

    def by_trials(self) -> dict[tuple[str, str], list[TrialPair]]:
        groups: dict[tuple[str, str], list[TrialPair]] = {}
        for pair in self.pairs:
            groups.setdefault((pair.trial_a, pair.trial_b), []).append(pair)
        return groups


def differences(a: Summary, b: Summary | Metadata) -> Iterator[str]:
    """What keeps two trials from being comparable. Of one yet to run, the metadata will do."""
    one, other = _conditions(a), _conditions(b)
    for name in one:
        if name in other and one[name] != other[name]:
            yield f"{name} ({one[name]} against {other[name]})"


def require_comparable(forced: Sequence[str], force: bool) -> None:
    if forced and not force:
        raise InputError(f"not comparable: {'; '.join(forced)}. --force compares them anyway.")


def forced_stamp(forced: Sequence[str]) -> str | None:
    return f"NOT COMPARABLE — FORCED: {'; '.join(forced)}" if forced else None


def compare(sides: Sequence[Side], forced: Sequence[str] = (), min_drop: float = 0.0) -> Comparison:
    """The first side is the baseline; if it is the only one, its first system is."""
    base, *others = sides
    unverified = [side for side in sides if not side.summary.verified]
    warnings = [
        f"{side.name} is not verified. {gate.detail}"
        for side in unverified
        for gate in [gate for gate in side.summary.gates if not gate.passed][:1]
    ]
    matched: list[Match] = []
    undecided: list[str] = []
    for side in others or [base]:
        if base not in unverified and side not in unverified:
            own = list(matches(base, side, warnings))
            matched += own
            undecided += _not_compared(base, side, own)
            warnings += _format_warning(base, side)
    tested = [(m, found) for m in matched if (found := estimate(m.change, m.clusters))]
    if not tested and not unverified:
        raise InputError("there is nothing to compare: no question is scored on both sides.")
    pairs, regressions, alpha = [], [], min(side.sample.alpha for side in sides)
    family = as_pairs(
        [(match.a, match.b, found) for match, found in tested],
        [gate_p(match.change, match.clusters) for match, _ in tested],
        alpha,
    )
    for (match, _), plain in zip(tested, family, strict=True):
        side, few = match.trial_b, has_few_conversations(match.change, match.clusters)
        pair = TrialPair(**dict(plain), trial_a=base.name, trial_b=side.name, over_questions=few)
        both = ~np.isnan(match.change)
        pair = pair.model_copy(
            update={
                "mean_a": float(match.values_a[both].mean()),
                "mean_b": float(match.values_b[both].mean()),
                "flipped": [] if side is base else _flips(base.sample, match),
            }
        )
        if flaws := list(_flaws(base, match)):
            pairs.append(pair.model_copy(update={"significant": False}))
            undecided += flaws
            continue
        pairs.append(pair)
        mixed = _is_estimate(base, match.a) != _is_estimate(side, match.b)
        if mixed:
            warnings.append(_MIXED.format(pair.a if _is_estimate(base, match.a) else pair.b))
        if pair.ci_low is None:
            warnings.append("With one conversation, no interval across conversations exists.")
        if not _is_baseline(base, side, match.a) or match.b in side.outages:
            continue
        drop, name = -pair.difference, f"{key_name(match.b)} in {side.name}"
        if mixed:
            undecided.append(f"of {name} and its baseline, one is an estimate and one is exact")
        elif drop > min_drop and pair.significant:
            regressions.append(Regression(**dict(pair) | {"flipped": _flips(base.sample, match)}))
        elif match.a in base.outages:
            undecided.append(f"{key_name(match.a)} in {base.name} {base.outages[match.a]}")
        elif drop > min_drop and drop >= LARGE_DROP:
            if _would_miss_a_fall_to_zero(match, len(tested)):
                undecided.append(f"{name} fell by {drop:.3f}, on too few questions for a test")
            elif _shows_over_questions(match, len(tested)):
                undecided.append(f"{name} fell by {drop:.3f}, but only in some conversations")
            else:
                warnings.append(f"{name} fell by {drop:.3f}, which is not significant.")
    undecided = list(dict.fromkeys(undecided))
    outages = [_outage(side, key) for side in others or [base] for key in side.outages]
    warnings += [f"In the baseline, {_outage(base, key)}" for key in base.outages if others]
    title, names = base.summary.headline.title, [side.name for side in unverified]
    return Comparison(
        level=1 - alpha,
        pairs=pairs,
        regressions=regressions,
        outages=outages,
        unverified=names,
        differences=list(forced),
        warnings=list(dict.fromkeys(warnings)),
        metric=base.summary.headline.metric,
        category=base.summary.headline.category,
        stamp=forced_stamp(forced),
        verdict=verdict_of(title, pairs, len(regressions), bool(outages), names, undecided),
        undecided=undecided,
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


def _is_baseline(base: Side, side: Side, key: Key) -> bool:
    """Whether a drop from this entry counts. Within one trial, only its first system's do."""
    return side is not base or key[0] == base.summary.systems[0].system


def _not_compared(base: Side, side: Side, matched: Sequence[Match]) -> Iterator[str]:
    """What the baseline measured and `side` did not, where a fall would go unseen."""
    ours, theirs = base.summary.headline, side.summary.headline
    if (ours.metric, ours.category) != (theirs.metric, theirs.category):
        yield f"{side.name} is ranked by {theirs.title}, and only {ours.title} is compared"
    held = {*side.sample.question_ids, *side.summary.metadata.spec.set_aside}
    if lacking := set(base.sample.question_ids) - held:
        yield f"{side.name} lacks {len(lacking):,} of the questions of {base.name}"
    compared = {match.a for match in matched if not np.isnan(match.change).all()}
    for standing in base.summary.leaderboard:
        if standing.key not in base.sample.values:
            yield f"{key_name(standing.key)} has no figure in {base.name}"
    for key in base.sample.values:
        if key not in compared and _is_baseline(base, side, key):
            whose = "counterpart" if side is base else "figure"
            yield f"{key_name(key)} has no {whose} in {side.name}"
    for match in matched:
        lost = np.count_nonzero(np.isnan(match.values_b) & ~np.isnan(match.values_a))
        if lost and _is_baseline(base, side, match.a):
            yield f"{key_name(match.b)} in {side.name} has no figure for {lost:,} questions"


def _flaws(base: Side, match: Match) -> Iterator[str]:
    """Why a difference shows nothing. The extractive reader can still show one system's fall."""
    reasons = (LEAKS, EXTRACTIVE_SCORE) if match.a[0] != match.b[0] else (LEAKS,)
    for side, key in ((base, match.a), (match.trial_b, match.b)):
        for standing in side.summary.leaderboard:
            if standing.key == key and standing.unranked in reasons:
                yield f"{key_name(key)} in {side.name}: {standing.unranked}"


def _would_miss_a_fall_to_zero(match: Match, tests: int) -> bool:
    return gate_p(-match.values_a, match.clusters) * tests >= ALPHA


def _shows_over_questions(match: Match, tests: int) -> bool:
    return sign_flip_p(match.change[~np.isnan(match.change)]) * tests < ALPHA


def _format_warning(base: Side, side: Side) -> Iterator[str]:
    ours, theirs = (each.summary.metadata.begun_in_format for each in (base, side))
    if ours != theirs:
        yield (
            f"{base.name} began in format {ours} and {side.name} in format {theirs}. A difference "
            "may come from how the formats count: budgets in non-Latin scripts, and F1 for "
            "multi_hop and open_domain questions in memtrial's own dataset format."
        )


def _flips(sample: Sample, match: Match) -> list[Flip]:
    change = match.change
    return [
        Flip(
            question_id=sample.question_ids[match.places[n]],
            question=sample.questions[match.places[n]],
            a=match.values_a[n],
            b=match.values_b[n],
        )
        for n in np.argsort(change, kind="stable")
        if round(abs(change[n]), 12) >= FLIP
    ]


def _is_estimate(side: Side, key: Key) -> bool:
    return any(standing.estimate for standing in side.summary.leaderboard if standing.key == key)


def _outage(side: Side, key: Key) -> str:
    return f"{key_name(key)} in {side.name}: {side.outages[key]}."


def verdict_of(
    title: str,
    pairs: Sequence[TrialPair],
    regressions: int,
    outage: bool,
    unverified: Sequence[str],
    undecided: Sequence[str],
) -> str:
    parts = [f"{name} is not verified, so it is not compared." for name in unverified]
    if pairs:
        significant = sum(pair.significant for pair in pairs)
        parts.append(
            f"On {title}, significant differences: {significant} of "
            f"{len(pairs)}; regressions: {regressions}."
        )
    if any(pair.over_questions for pair in pairs):
        parts.append(_OVER_QUESTIONS)
    if undecided:
        parts.append(f"Could not tell whether there is a regression: {'; '.join(undecided)}.")
    if outage:
        parts.append("There was an outage, which is not counted as a regression.")
    return " ".join(parts)
