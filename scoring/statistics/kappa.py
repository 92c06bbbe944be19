"""How far raters agree beyond chance. Each rates every row as right or wrong."""

import numpy as np
from numpy.typing import NDArray


def kappa(ratings: NDArray[np.bool_]) -> float | None:
    """Cohen's for two raters and Fleiss's for more. `ratings` has a column for each rater.

    None where it has no value: without rows, or if all raters gave one rating throughout.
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
