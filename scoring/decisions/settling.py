"""Whether a ranking is settled: every system is apart from the next, or within the margin of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from ..leaderboard import contests_of
from ..statistics.estimates import estimate
from ..statistics.looks import is_within
from ..statistics.sample import Sample
from ..summary import Pair, Standing, key_name


def findings(
    board: Sequence[Standing], pairs: Sequence[Pair], sample: Sample, margin: float
) -> Iterator[tuple[bool, str]]:
    """For each neighbouring pair: whether it is settled, and in words how it stands.

    A system without a rival is settled once its own figure is known to within the margin.
    """
    apart = {(pair.budget, frozenset((pair.a, pair.b))) for pair in pairs if pair.significant}
    for budget, ranked in contests_of(board).items():
        name = key_name(ranked[0].key)
        if not ranked[1:] and (own := estimate(sample.means(ranked[0].key), sample.clusters)):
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
