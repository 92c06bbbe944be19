"""BEAM's `tau_norm` (Tavakoli et al., 2025)."""

import math
from collections.abc import Sequence


def tau_norm(wanted: Sequence[str], given: Sequence[str]) -> float:
    """(Kendall's tau-b + 1) / 2 between two lists, over the distinct items of both.

    An item's rank is its last position, and the items that a list lacks share one rank after all
    the others. Where one side has a single rank, tau is undefined: equal lists then get 1, and
    others 0.
    """
    from scipy.stats import kendalltau

    items = list(dict.fromkeys([*wanted, *given]))
    places = ({item: n for n, item in enumerate(each, 1)} for each in (wanted, given))
    ranks = [[each.get(item, len(items) + 1) for item in items] for each in places]
    tau = kendalltau(*ranks, variant="b").statistic if len(items) > 1 else math.nan
    return (
        float(list(wanted) == list(given)) if math.isnan(tau) else round((float(tau) + 1) / 2, 12)
    )
