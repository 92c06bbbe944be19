"""When a trial that runs until it is settled looks at its ranking, and how strict each look is.

The 5% chance of a false alarm is divided evenly among the looks (Bonferroni), which holds
however strongly they are correlated.
"""

from collections.abc import Sequence
from math import ceil, log

from .estimates import ALPHA, Estimate

# Close together early on, where a clear difference first shows.
SHARES = (0.12, 0.22, 0.36, 0.6)
# With fewer conversations than this, a clustered test is too rough to stop on.
FEWEST_AT_A_LOOK = 10


def plan_looks(conversations: int) -> list[int]:
    """The numbers of conversations at which to look. The last is all of them."""
    early = {ceil(share * conversations) for share in SHARES}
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
