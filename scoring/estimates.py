"""Intervals and tests, clustered by conversation.

Questions about one conversation share its store and its difficulty, so they are not independent.
The standard error is Liang and Zeger's sandwich estimator with the G / (G - 1) correction, read
against Student's t with G - 1 degrees of freedom, for G conversations. Each question is averaged
over runs first.

`former` keeps the figures of a folder that began under an earlier edition of the scoring rules.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import sqrt

import numpy as np
from numpy.typing import NDArray

ALPHA = 0.05
POWER = 0.8
# Five conversations all move the same way 1 time in 16 by chance, which is more than ALPHA. Below
# six, a clustered t test rests on its assumptions alone and can miss a fall to zero.
FEWEST_CONVERSATIONS = 6
# A difference smaller than this comes from the order of a sum.
_ROUNDING = 1e-12
_FLIPS = 2**16
# With more differences than this, the t test gives what flipping their signs would, far sooner.
_MOST_FLIPPED = 100

Values = NDArray[np.float64]
Clusters = NDArray[np.intp]


@dataclass(frozen=True)
class Estimate:
    """A mean of `n` questions. With one cluster it has no standard error."""

    mean: float
    standard_error: float | None
    clusters: int
    n: int
    former: bool = False
    # Each question is its own cluster, so a finding holds for these conversations only.
    over_questions: bool = False
    # The differences, where `p` comes from flipping their signs.
    flipped: Values | None = field(default=None, compare=False)

    def interval(
        self, lowest: float = 0.0, alpha: float = ALPHA, highest: float = 1.0
    ) -> tuple[float, float] | tuple[None, None]:
        """The interval at the level 1 - `alpha`, cut to the values that are possible.

        Questions that all have one value show no spread. Clopper and Pearson's bound for 0 of n
        (1934) then gives the share that may have another, and each end puts those at its extreme.
        """
        if self.standard_error is None:
            return None, None
        margin = _quantile(self.clusters - 1, 1 - alpha / 2) * self.standard_error
        low, high = max(self.mean - margin, lowest), min(self.mean + margin, highest)
        if self.standard_error < _ROUNDING and highest == 1 and not self.former:
            unseen = 1 - (alpha / 2) ** (1 / self.n)
            low, high = (self.mean + unseen * (end - self.mean) for end in (lowest, 1.0))
        return round(low, 12), round(high, 12)

    def figures(self, alpha: float = ALPHA, highest: float = 1.0) -> dict[str, float | None]:
        """The fields of a summary's `Interval`."""
        low, high = self.interval(0, alpha, highest)
        return {"mean": round(self.mean, 12), "ci_low": low, "ci_high": high}

    @property
    def p(self) -> float | None:
        """Two-sided, against a mean of 0."""
        if abs(self.mean) < _ROUNDING:
            return 1.0
        if self.flipped is not None:
            return sign_flip_p(self.flipped)
        if self.standard_error is None:
            return None
        if self.standard_error < _ROUNDING:
            # Every question has moved by the same amount, so only their signs can be tested.
            return 2.0 ** (1 - self.n)
        from scipy.special import stdtr

        return 2 * float(stdtr(self.clusters - 1, -abs(self.mean) / self.standard_error))


def estimate(
    values: Values, clusters: Clusters, strata: Clusters | None = None, former: bool = False
) -> Estimate | None:
    """The mean of the values that are not NaN, if any. With `strata`, the mean of their means."""
    known = ~np.isnan(values)
    values, clusters = values[known], clusters[known]
    if not (n := len(values)):
        return None
    stratum = np.zeros(n, np.intp) if strata is None else np.unique_inverse(strata[known])[1]
    sizes = np.bincount(stratum)
    means = np.bincount(stratum, values) / sizes
    residuals = (values - means[stratum]) / (sizes[stratum] * len(sizes))
    totals, count = np.bincount(clusters, residuals), int(np.count_nonzero(np.bincount(clusters)))
    error = sqrt(float(totals @ totals) * count / (count - 1)) if count > 1 else None
    if error is not None and error < _ROUNDING:
        # Small conversations can agree by chance, which is no certainty while questions differ.
        error = sqrt(float(residuals @ residuals) * n / (n - 1))
    return Estimate(float(means.mean()), error, count, n, former)


def paired(differences: Values, clusters: Clusters | None, former: bool = False) -> Estimate | None:
    """The mean difference: clustered, or over questions if conversations are few or there are none.

    Over questions the interval is Student's, and the test is `sign_flip_p`.
    """
    known = ~np.isnan(differences)
    if clusters is not None and len(np.unique(clusters[known])) >= FEWEST_CONVERSATIONS:
        return estimate(differences, clusters, former=former)
    own = clusters if former and clusters is not None else np.arange(len(differences))
    found = estimate(differences, own, former=former)
    is_small = former or clusters is None or np.count_nonzero(differences[known]) <= _MOST_FLIPPED
    flipped = differences[known] if is_small else None
    return found and replace(found, over_questions=clusters is not None, flipped=flipped)


def over_runs(values: Values) -> Values:
    """Each question's mean, from a row for each run. NaN where no run has a value."""
    with np.errstate(invalid="ignore"):
        means: Values = np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)
    return means


def run_noise(values: Values, clusters: Clusters) -> float | None:
    """The part of a mean's variance that more runs would remove. One run cannot show it."""
    if len(values) < 2:
        return None
    means = over_runs(values)
    totals = np.array([np.bincount(clusters, np.nan_to_num(run - means)) for run in values])
    n = np.count_nonzero(~np.isnan(means))
    return float(totals.var(axis=0, ddof=1).sum() / len(values) / n**2)


def detectable(standard_error: float, clusters: int, alpha: float = ALPHA) -> float:
    """The true difference that one two-sided test would find with probability POWER."""
    t = _quantile(clusters - 1, 1 - alpha / 2) + _quantile(clusters - 1, POWER)
    return min(t * standard_error, 1.0)


def sign_flip_p(differences: Values) -> float:
    """Fisher's randomisation test of paired differences, two-sided.

    If neither side is better, each difference is as likely to have had the other sign. With few
    differences every choice of signs is tried, and with more a seeded sample of them.
    """
    gaps = differences[differences != 0]
    observed = abs(gaps.sum()) - _ROUNDING
    if 2 ** len(gaps) <= _FLIPS:
        signs = 1 - 2 * (np.arange(2 ** len(gaps))[:, None] >> np.arange(len(gaps)) & 1)
        return float((abs(signs @ gaps) >= observed).mean())
    # Equal sizes are flipped together, so the work does not grow with the number of queries.
    random, sums = np.random.default_rng(0), np.zeros(_FLIPS)
    for size, count in zip(*np.unique(abs(gaps), return_counts=True), strict=True):
        sums += size * (2 * random.binomial(count, 0.5, _FLIPS) - count)
    return (1 + int((abs(sums) >= observed).sum())) / (1 + _FLIPS)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down adjustment, which holds the chance of any false alarm at ALPHA."""
    tests = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for step, (p, index) in enumerate(tests):
        adjusted[index] = highest = max(highest, min(p * (len(tests) - step), 1.0))
    return adjusted


@cache
def _quantile(degrees: int, probability: float) -> float:
    """Of Student's t. scipy is slow to import, and only a summary needs it."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, probability))


def kappa(ratings: NDArray[np.bool_]) -> float | None:
    """How far raters agree beyond chance: Cohen's kappa for two, and Fleiss's for more.

    `ratings` has a column for each rater. None without rows, or if all ratings are the same.
    """
    rows, raters = ratings.shape
    if not rows:
        return None
    right = ratings.sum(axis=1)
    agreeing_pairs = right * (right - 1) + (raters - right) * (raters - right - 1)
    observed = agreeing_pairs.mean() / (raters * (raters - 1))
    a, b = ratings.mean(axis=0) if raters == 2 else [ratings.mean()] * 2
    by_chance = a * b + (1 - a) * (1 - b)
    return None if by_chance == 1 else round(float((observed - by_chance) / (1 - by_chance)), 12)
