"""Paired differences, ranks, what a trial can detect, its verdict, and when it may stop early.

A ranking is settled when every system is apart from the next, or within the margin of it. The 5%
chance of a false alarm is divided evenly among the looks at it (Bonferroni), which holds however
strongly they are correlated.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise, product
from math import ceil, log, sqrt
from statistics import median

from ..core.computing import grouped
from ..core.remedy import Message, Option
from . import estimates
from .estimates import ALPHA, FEWEST_CONVERSATIONS, Clusters, Estimate, Values, estimate, paired
from .summary import Detectable, Key, Pair, Standing, key_name, level_name

# More runs are worth their cost when endless ones would shrink the detectable difference this far.
_RUNS_HELP = 0.8
# It quotes one sentence, so its score follows the order and wording of a context, not its content.
EXTRACTIVE_SCORE = "the extractive reader's score ranks nothing"
ESTIMATE = "an estimate, not comparable with exact recall"
OVER_QUESTIONS = (
    f"With fewer than {FEWEST_CONVERSATIONS} conversations the test is over questions, so the "
    "finding holds for these conversations only."
)
# A drop of this size is never passed over, even when it is not significant.
LARGE_DROP = 0.25
LEAKS = "it returned another conversation's turns"
# The shares of conversations at which a trial looks whether its ranking is settled. They are close
# together early on, where a clear difference first shows.
LOOK_SHARES = (0.12, 0.22, 0.36, 0.6)
# With fewer conversations than this, a clustered test is too rough to stop on.
FEWEST_AT_A_LOOK = 10


@dataclass(frozen=True)
class Sample:
    """The ranked figure of every question, for each entry.

    `values` has a row for each run and a column for each question, NaN where none counts.
    """

    question_ids: list[str]
    questions: list[str]
    clusters: Clusters
    values: dict[Key, Values]
    alpha: float = ALPHA
    # The folder began under earlier rules, which clustered however few the conversations were.
    former: bool = False

    def means(self, key: Key) -> Values:
        return estimates.over_runs(self.values[key])

    def mean(self, key: Key) -> Estimate | None:
        return estimate(self.means(key), self.clusters, former=self.former)

    def difference(self, a: Key, b: Key) -> Estimate | None:
        test = estimate if self.former else paired
        return test(self.means(b) - self.means(a), self.clusters, former=self.former)

    def test(self, keys: Iterable[tuple[Key, Key]]) -> list[Pair]:
        """Test pairs of entries as one family, whose p-values are adjusted together."""
        return list(as_pairs(((a, b, self.difference(a, b)) for a, b in keys), self.alpha))

    def test_within_budgets(self, board: Sequence[Standing]) -> list[Pair]:
        """Test all the entries that have values, ranked or not, but for the reference lines."""
        keys = [each.key for each in board if each.key in self.values and not each.reference]
        return self.test((a, b) for a, b in combinations(keys, 2) if a[1] == b[1])


def as_pairs(family: Iterable[tuple[Key, Key, Estimate | None]], alpha: float) -> Iterator[Pair]:
    """Test the differences that exist as one family, whose p-values are adjusted together."""
    known = [(a, b, difference) for a, b, difference in family if difference]
    p_values = [difference.p for _, _, difference in known]
    for (a, b, found), p, adjusted in zip(known, p_values, estimates.holm(p_values), strict=True):
        low, high = found.interval(-1, alpha)
        yield Pair(
            a=a[0],
            b=b[0],
            budget=b[1] or a[1],
            difference=round(found.mean, 12) + 0.0,
            ci_low=low,
            ci_high=high,
            p=p and float(f"{p:.12g}"),
            p_adjusted=adjusted and float(f"{adjusted:.12g}"),
            n=found.n,
            significant=adjusted is not None and adjusted < alpha,
            over_questions=found.over_questions,
        )


def rank(
    standings: Sequence[Standing], sample: Sample, own_readers: Collection[str] = ()
) -> tuple[list[Standing], list[Pair]]:
    """A system's rank is 1 plus the number of systems that are significantly better.

    It is never ahead of a system whose mean is as high, which a wide interval could otherwise do.
    The `own_readers` take no budget, so they also meet the systems at every one. Those tests are
    families of their own, and move no rank.
    """
    ranks, pairs = {}, []
    for group in contests_of(standings).values():
        family = sample.test(combinations([each.key for each in group], 2))
        losers, ordered = [pair.loser for pair in family], sorted(group, key=_order)
        for place, own in enumerate(ordered, 1):
            as_high = (s for s in group if (s.mean or 0) >= (own.mean or 0))
            rivals = ordered[:place] if sample.former else as_high
            ranks[own.key] = 1 + max(losers.count(each.system) for each in rivals)
        pairs += family
    board = [s.model_copy(update={"rank": ranks.get(s.key)}) for s in sorted(standings, key=_order)]
    contests = contests_of(board)
    unbudgeted = [each.key for each in contests.pop(None, ()) if each.system in own_readers]
    for group in contests.values():
        pairs += sample.test(product([each.key for each in group], unbudgeted))
    return board, pairs


def find_detectable(standings: Sequence[Standing], sample: Sample) -> Iterator[Detectable]:
    """From the median pair at each budget. A lone system is set against an independent twin."""
    for budget, group in contests_of(standings).items():
        # The floors are the variances without the noise between runs.
        variances, floors, clusters = [], [], 0
        for a, b in list(combinations(group, 2)) or [(group[0], group[0])]:
            difference = sample.mean(a.key) if a is b else sample.difference(a.key, b.key)
            if not difference or not difference.standard_error:
                continue
            clusters = difference.clusters
            variances.append(difference.standard_error**2 * (2 if a is b else 1))
            noise = [estimates.run_noise(sample.values[s.key], sample.clusters) for s in (a, b)]
            if noise[0] is not None and noise[1] is not None:
                floors.append(max(variances[-1] - noise[0] - noise[1], 0))
        if variances:
            find = partial(estimates.detectable, clusters=clusters, alpha=sample.alpha)
            now = round(find(sqrt(median(variances))), 9)
            yield _advised(budget, now, round(find(sqrt(median(floors))), 9) if floors else None)


def _advised(budget: int | None, now: float, floor: float | None) -> Detectable:
    if floor is None:
        more = "More conversations would lower that; a second run shows if runs would."
    elif floor < _RUNS_HELP * now:
        limit = f"to {floor:.3f} at best" if floor >= 0.0005 else "as it is all noise between runs"
        more = f"More runs would lower that, {limit}."
    else:
        more = "More runs would barely help; only more conversations would."
    at = f"At {budget:,} tokens, this" if budget else "This"
    advice = f"{at} trial can detect a difference of about {now:.3f}. {more}"
    return Detectable(budget=budget, difference=now, with_endless_runs=floor, advice=advice)


def verdict(
    board: list[Standing], pairs: list[Pair], title: str, alpha: float, own_readers: Collection[str]
) -> str:
    """A sentence about the largest budget of a verified trial, and one for each own reader."""
    contests = contests_of(board)
    if not contests and {s.unranked for s in board if not s.reference} == {EXTRACTIVE_SCORE}:
        return Message(
            "No system is ranked: there is no evidence to measure recall on, and "
            f"{EXTRACTIVE_SCORE}. Name a model with ",
            Option("--reader"),
            ", or give the questions evidence.",
        )
    if not contests:
        reasons = [f"{s.system}: {s.unranked}" for s in board if not s.reference]
        why = "; ".join(dict.fromkeys(reasons)) or "the trial has only reference lines"
        return f"No system is ranked ({why})."
    budget = max(contests, key=lambda budget: (len(contests[budget]) > 1, budget or 0))
    apart = [s.system for s in board if s.budget == budget and s.unranked and not s.reference]
    aside = f"; {', '.join(apart)} {'are' if apart[1:] else 'is'} unranked" if apart else ""
    at = f"At {budget:,} tokens, " if budget else ""
    own = [pair for pair in pairs if pair.budget == budget]
    first = contests[budget][0].system
    against = (p for p in own if budget and p.a == first and p.b in own_readers)
    sentence = f"{at}{_outcome(contests[budget], own, title, alpha)}{aside}."
    scope = [OVER_QUESTIONS] * any(pair.over_questions for pair in own)
    return " ".join([sentence, *(_against_leader(pair, alpha) for pair in against), *scope])


def _against_leader(pair: Pair, alpha: float) -> str:
    finding = "is ahead of" if pair.difference > 0 else "is behind"
    interval = _interval(pair.ci_low, pair.ci_high, alpha)
    return (
        f"With its own reader and no budget, {pair.b} "
        f"{finding if pair.significant else 'cannot be told apart from'} {pair.a}: "
        f"{pair.difference:+.3f}{interval}."
    )


def _outcome(ranked: Sequence[Standing], pairs: Sequence[Pair], title: str, alpha: float) -> str:
    first, *others = ranked
    if not others:
        interval = _interval(first.ci_low, first.ci_high, alpha)
        return f"{first.system} reaches {first.mean:.3f} on {title}{interval}"
    rivals = {p.rival_of(first.system): p for p in pairs if first.system in (p.a, p.b)}
    second, pair = others[0], rivals.get(others[0].system)
    if pair is None or pair.p is None:
        return f"{first.system} has {first.mean:.3f} on {title}, and no test of its lead"
    if tied := [each for each in others if each.rank == first.rank]:
        *some, last = (f"{each.system} ({each.mean:.3f})" for each in (first, *tied))
        lead = "share the lead" if len(tied) < len(others) else "cannot be told apart"
        lead = "tie" if all(each.mean == first.mean for each in tied) else lead
        return f"{', '.join(some)} and {last} {lead} on {title}"
    sign = 1 if pair.b == first.system else -1
    low, high = sorted(sign * (end or 0) for end in (pair.ci_low, pair.ci_high))
    unsure = [s.system for s in others if s.system in rivals and not rivals[s.system].significant]
    return (
        f"{first.system} leads on {title} with {first.mean:.3f}, {sign * pair.difference:.3f} "
        f"ahead of {second.system}{_interval(low, high, alpha)}"
        + f", but cannot be told apart from {', '.join(unsure)}"
        * bool(unsure)
    )


def contests_of(standings: Sequence[Standing]) -> dict[int | None, list[Standing]]:
    return grouped((each for each in standings if not each.unranked), lambda each: each.budget)


def _order(s: Standing) -> tuple[object, ...]:
    figure = -1 if s.mean is None else s.mean
    return s.reference, s.budget is None, s.budget or 0, s.unranked is not None, -figure


def _interval(low: float | None, high: float | None, alpha: float) -> str:
    return "" if low is None else f" ({level_name(1 - alpha)} interval {low:z.3f} to {high:z.3f})"


def plan_looks(conversations: int) -> list[int]:
    """The numbers of conversations at which to look. The last is all of them."""
    early = {ceil(share * conversations) for share in LOOK_SHARES}
    return sorted({n for n in early if n >= FEWEST_AT_A_LOOK} | {conversations})


def alpha_of(looks: Sequence[int]) -> float:
    return ALPHA / len(looks)


def is_within(difference: Estimate, margin: float, alpha: float) -> bool:
    """Whether the whole interval lies inside the margin.

    Two systems may agree on every question so far, which gives an interval of no width. So there
    must also be enough questions to have met a share of `margin` on which they differ.
    """
    low, high = difference.interval(-1, alpha)
    if low is None or high is None:
        return False
    return -margin <= low and high <= margin and difference.n * margin >= -log(alpha)


def findings(
    board: Sequence[Standing], pairs: Sequence[Pair], sample: Sample, margin: float
) -> Iterator[tuple[bool, str]]:
    """For each neighbouring pair: whether it is settled, and in words how it stands.

    A system without a rival is settled once its own figure is known to within the margin. One that
    is unranked never is.
    """
    for entry in [each for each in board if not each.reference] or board:
        if entry.unranked:
            yield False, f"{key_name(entry.key)} is unranked"
    apart = {(pair.budget, frozenset((pair.a, pair.b))) for pair in pairs if pair.significant}
    for budget, ranked in contests_of(board).items():
        name = key_name(ranked[0].key)
        if not ranked[1:] and (own := sample.mean(ranked[0].key)):
            known = is_within(replace(own, mean=0), margin, sample.alpha)
            yield known, f"{name} is {'' if known else 'not '}known to within {margin:g}"
        for a, b in pairwise(ranked):
            both, difference = f"{a.system} and {key_name(b.key)}", sample.difference(a.key, b.key)
            if (budget, frozenset((a.system, b.system))) in apart:
                yield True, f"{both} are apart"
            elif difference and is_within(difference, margin, sample.alpha):
                yield True, f"{both} are within {margin:g}"
            else:
                yield False, f"{both} are neither apart nor within {margin:g}"
