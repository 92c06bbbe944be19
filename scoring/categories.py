"""A trial's categories: the benchmark's roll-ups, and then the dataset's own."""

import pyarrow as pa

from ..data.datasets.benchmark import Benchmark
from .views import Connection, read_sql

_KINDS = "SELECT DISTINCT category, unanswerable FROM questions ORDER BY ALL"
_SCORED = """
SELECT members.category, bool_and(unanswerable) FROM members JOIN questions USING (position)
GROUP BY ALL
"""


class Categories:
    """Makes the tables `figures` and `members`, which the queries of a summary read."""

    def __init__(self, connection: Connection, benchmark: Benchmark) -> None:
        kinds = connection.sql(_KINDS).fetchall()
        connection.register("roll_ups", _roll_up_table(kinds, benchmark))
        connection.execute(read_sql("figures"))
        scored: dict[str, bool] = dict(connection.sql(_SCORED).fetchall())
        own = scored.keys() - {each.name for each in benchmark.roll_ups}
        self.roll_ups = [r.name for r in benchmark.roll_ups if r.shown and r.name in scored]
        # In the order to show them.
        self.names = self.roll_ups + sorted(own, key=lambda name: (scored[name], name))
        # Those in which the right answer to every question is to decline.
        self.unanswerable = [name for name in self.names if scored[name]]
        ranking = [each.name for each in benchmark.headline if each.name in scored]
        self.headline = (ranking or self.names)[0]


def _roll_up_table(kinds: list[tuple[str, bool]], benchmark: Benchmark) -> pa.Table:
    """For each kind of question, the figures that it counts in: its roll-ups and its category."""
    taken, rows = {each.name for each in benchmark.roll_ups}, []
    strata = {category: number for number, (category, _) in enumerate(kinds)}
    for category, unanswerable in kinds:
        figures = [
            (each.name, strata[category] if each.by_category else 0, place)
            for place, each in enumerate(benchmark.roll_ups)
            if each.includes(category, unanswerable)
        ]
        figures.append((f"{category} (category)" if category in taken else category, 0, len(taken)))
        rows += [(category, unanswerable, *figure) for figure in figures]
    names = ("category", "unanswerable", "name", "stratum", "place")
    return pa.table(dict(zip(names, zip(*rows, strict=True), strict=True)))
