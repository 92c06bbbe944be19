"""The ranked figure of every question, and paired differences on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..summary import Headline, Key, Pair
from ..views import Connection, read_sql
from .estimates import ALPHA, Clusters, Estimate, Values, estimate, holm, over_runs


@dataclass(frozen=True)
class Sample:
    """`values` has a row for each run and a column for each question, NaN where none counts."""

    question_ids: list[str]
    questions: list[str]
    clusters: Clusters
    values: dict[Key, Values]
    alpha: float = ALPHA

    def means(self, key: Key) -> Values:
        return over_runs(self.values[key])

    def difference(self, a: Key, b: Key) -> Estimate | None:
        return estimate(self.means(b) - self.means(a), self.clusters)


def read_sample(connection: Connection, headline: Headline, alpha: float = ALPHA) -> Sample:
    questions = connection.sql("FROM questions ORDER BY position").to_arrow_table()
    positions = questions["position"].to_numpy()
    wanted = {"metric": headline.metric, "category": headline.category}
    entries = connection.sql(read_sql("sample"), params=wanted).to_arrow_table()
    values = {}
    for system, budget, *lists in zip(*entries.columns, strict=True):
        runs, places, figures = (each.values.to_numpy() for each in lists)
        grid = np.full((runs.max(), len(positions)), np.nan)
        grid[runs - 1, np.searchsorted(positions, places)] = figures
        values[system.as_py(), budget.as_py()] = grid
    _, clusters = np.unique(questions["conversation_id"].to_pylist(), return_inverse=True)
    ids, texts = questions["question_id"].to_pylist(), questions["question"].to_pylist()
    return Sample(ids, texts, clusters, values, alpha)


def as_pairs(
    differences: Sequence[tuple[Key, Key, Estimate]],
    p_values: Sequence[float | None] = (),
    alpha: float = ALPHA,
) -> list[Pair]:
    """One family of tests: their p-values, by default the estimates' own, are adjusted together."""
    p_values = p_values or [found.p for _, _, found in differences]
    return [
        Pair(
            a=a[0],
            b=b[0],
            budget=b[1] or a[1],
            difference=round(found.mean, 12) + 0.0,
            ci_low=found.interval(-1, alpha)[0],
            ci_high=found.interval(-1, alpha)[1],
            p=_rounded(plain),
            p_adjusted=_rounded(p),
            n=found.n,
            significant=p is not None and p < alpha,
        )
        for (a, b, found), plain, p in zip(differences, p_values, holm(p_values), strict=True)
    ]


def _rounded(p: float | None) -> float | None:
    return None if p is None else float(f"{p:.12g}")
