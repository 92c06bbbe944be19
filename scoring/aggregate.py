"""A trial's gates, scores and ranking, from its tables."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.metadata import Metadata
from .estimates import ALPHA, estimate
from .gates import check_gates
from .leaderboard import ESTIMATE, EXTRACTIVE_SCORE, LEAKS, Sample, alpha_of, rank, verdict
from .queries import Tally, TrialFacts, read_sql
from .summary import OUTDATED, Gate, Headline, Mean, Pair, Standing


class Aggregate(TrialFacts):
    """`folder` is the results folder's path, for the remedies of failed gates."""

    def __init__(self, tables: Mapping[str, pa.Table], metadata: Metadata, folder: str) -> None:
        super().__init__(tables, metadata)
        self.folder = folder
        self.alpha = alpha_of(metadata.settling.looks) if metadata.settling else ALPHA
        self.scores = {(s.key, s.metric, s.category): s for s in self._read_scores()}
        category = self.ranked_category
        has_recall = any(key[1:] == ("evidence_recall", category) for key in self.scores)
        metric = "evidence_recall" if self.extractive and has_recall else "score"
        title = f"{category.replace('_', '-')} {metric.replace('_', ' ')}"
        self.headline = Headline(metric=metric, category=category, title=title)

    @cached_property
    def gates(self) -> list[Gate]:
        return check_gates(self, self.folder)

    @property
    def failed_gates(self) -> list[Gate]:
        return [gate for gate in self.gates if not gate.passed]

    @cached_property
    def sample(self) -> Sample:
        return self.read_sample(self.headline.metric, self.ranked_category)

    @cached_property
    def outdated(self) -> dict[str, Sample]:
        """The samples of those metrics of `OUTDATED` that the trial has."""
        metrics = {metric for _, metric, _ in self.scores}
        return {name: self.read_sample(name, "overall") for name in OUTDATED if name in metrics}

    @cached_property
    def ranking(self) -> tuple[list[Standing], list[Pair]]:
        """The leaderboard, and the tests behind it."""
        return rank(list(map(self._standing, self.tallies)), self.sample, self.own_readers)

    @property
    def verdict(self) -> str:
        if not self.failed_gates:
            return verdict(*self.ranking, self.headline.title, self.alpha, self.own_readers)
        *others, last = (gate.name for gate in self.failed_gates)
        names = f"{', '.join(others)} and {last} gates" if others else f"{last} gate"
        return f"No ranking: the {names} failed."

    @cached_property
    def by_length(self) -> dict[int, "Aggregate"]:
        """The trial at each length of history, if it has several."""
        lengths = [row["length"] for row in self.query("lengths")]
        return {length: self._at_length(length) for length in lengths if lengths[1:]}

    @cached_property
    def unbatched(self) -> "Aggregate":
        """As if no call was batched, as in production."""
        calls = self.tables["journal"]
        if calls["batch"].null_count == len(calls):
            return self
        nulls = pa.nulls(len(calls), pa.string())
        return self.with_tables(journal=calls.drop_columns("batch").append_column("batch", nulls))

    def _at_length(self, length: int) -> "Aggregate":
        kept = self.tables["questions"].filter(pc.field("length") == length)
        theirs = pc.field("conversation_id").isin(kept["conversation_id"].unique())
        others = {name: self.tables[name].filter(theirs) for name in ("ingests", "journal")}
        part = self.with_tables(questions=kept, **others)
        # A limit such as that on the questions set aside is for the whole trial.
        part.gates = self.gates
        return part

    def with_tables(self, **tables: pa.Table) -> "Aggregate":
        return Aggregate({**self.tables, **tables}, self.metadata, self.folder)

    def read_sample(self, metric: str, category: str, judge: str = "") -> Sample:
        """With `judge`, the scores are those which that judge of the panel gave."""
        questions = self.connection.sql(read_sql("clusters")).to_arrow_table()
        positions, clusters = questions["position"].to_numpy(), questions["cluster"].to_numpy()
        wanted = {"metric": metric, "category": category, "judge": judge}
        entries = self.connection.sql(read_sql("sample"), params=wanted).to_arrow_table()
        values = {}
        for system, budget, *lists in zip(*entries.columns, strict=True):
            runs, places, figures = (each.values.to_numpy() for each in lists)
            grid = np.full((runs.max(), len(positions)), np.nan)
            grid[runs - 1, np.searchsorted(positions, places)] = figures
            values[system.as_py(), budget.as_py()] = grid
        ids, texts = questions["question_id"].to_pylist(), questions["question"].to_pylist()
        return Sample(ids, texts, clusters, values, self.alpha, self.metadata.former)

    def _read_scores(self) -> Iterator[Mean]:
        table = self.connection.sql(read_sql("scores")).to_arrow_table()
        samples = ["positions", "means", "clusters", "strata"]
        rows = table.drop(samples).to_pylist()
        for row, *lists in zip(rows, *table.select(samples), strict=True):
            positions, *sample = (each.values.to_numpy() for each in lists)
            # In the dataset's order, so that the order of DuckDB's threads does not show in a sum.
            order = np.argsort(positions)
            means, clusters, strata = (values[order] for values in sample)
            found = estimate(means, clusters, strata, self.metadata.former)
            hidden = row["metric"] == "session_recall" and not self.benchmark.reports_session_recall
            if found is None or hidden:
                continue
            no_mean = row | {"n": 0, "by_run": [], "stddev": None}
            if (exact := row["metric"].removesuffix("_estimate")) != row["metric"]:
                yield Mean(**no_mean | {"metric": exact})
            figures = found.figures(self.alpha)
            yield Mean(**no_mean) if row["is_unknown"] else Mean(**row, **figures, n=found.n)

    def _standing(self, tally: Tally) -> Standing:
        system, title = self.systems[tally.system], self.headline.title
        reference = bool(self.spec.system(tally.system).traits.reference_line)
        estimated = self.headline.metric != "score" and system.rewrites
        metric = "evidence_recall_estimate" if estimated else self.headline.metric
        score = self.scores.get((tally.key, metric, self.ranked_category))
        reasons = (
            self.failed_gates and "verification failed",
            tally.outage,
            reference and "reference line",
            system.leaks and LEAKS,
            system.stand_in and "it ran with a stand-in for its own model",
            not score and f"no {title}",
            score and score.mean is None and f"its {title} is unknown",
            metric == "score" and tally.extractive and EXTRACTIVE_SCORE,
            estimated and ESTIMATE,
        )
        return Standing(
            **dict(score or tally),
            unranked=next(filter(None, reasons), None),
            reference=reference,
            estimate=estimated,
        )
