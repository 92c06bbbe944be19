"""A folder of `rank`, open for reading."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from ...report.dashboard import as_picture
from ...report.drawing.charts import Plot
from ...report.html_base import render
from ...report.replay_frame import Frame
from ...report.tables.grids import Grid
from ...scoring.decisions.comparison import Comparison
from ...scoring.decisions.threshold import Figure
from ...trial.folder.arrow import to_table
from ...trial.folder.shards import write_atomically
from ...trial.read.kind import Kind, Place
from ..results import TEMPLATES, StoreResults, search_frame
from ..rows import RankRow
from . import grids
from .compare import Side, compare_ranks
from .summary import Measured, RankSummary, summarise_rank

DIFFERING_SHOWN = 8


class RankResults(StoreResults[RankSummary]):
    @cached_property
    def ranks(self) -> list[RankRow]:
        return self._read("rank", RankRow)

    def rows(self) -> pa.Table:
        return to_table(RankRow, self.ranks)

    @cached_property
    def measured(self) -> list[Measured]:
        filled = {row.system: row for row in self.ingests if row.outcome == "filled"}
        return [
            Measured(
                label,
                [row for row in self.ranks if row.system == label],
                [row for row in self.writes if row.system == label],
                filled.get(label),
            )
            for label in self._labels
        ]

    def summary(self, allow_incomplete: bool = False, errata: Place | None = None) -> RankSummary:
        spent = self._spent()
        return summarise_rank(self.metadata, self.material, self.measured, spent, self._resume)

    def figures(self, summary: RankSummary) -> list[Figure]:
        spec = self.metadata.spec
        ranked = (s for s in summary.systems if not spec.system(s.system).traits.reference_line)
        return [Figure(each.system, each.system, "MRR", each.mrr) for each in ranked]

    def frames(self) -> list[Frame]:
        lost = [
            Frame(row.system, row.fact_id, row.fact, {}, f"{row.outcome} write", miss=True)
            for row in self.writes
            if row.outcome in ("lost", "unchecked")
        ]
        return [*map(_frame, self.ranks), *lost]

    def picture(self, summary: RankSummary, path: Path) -> bytes:
        shown = {"setting": self.setting(summary), "shown": grids}
        return as_picture(render("rank.svg", TEMPLATES, s=summary, **shown), path)

    def write_report(self, summary: RankSummary, errata: Place | None = None) -> None:
        write_atomically(self.path / "chart.svg", self.picture(summary, Path("chart.svg")))
        super().write_report(summary)

    def _setting(self, summary: RankSummary) -> str:
        return grids.setting(summary)

    def _grids(self, summary: RankSummary, brief: bool = False) -> list[Grid]:
        return grids.grids(summary, DIFFERING_SHOWN if brief else None)

    def _plots(self, summary: RankSummary) -> list[Plot]:
        return grids.plots(summary)


def _frame(row: RankRow) -> Frame:
    verdict = "error" if row.error_type else f"rank {row.rank}" if row.rank else "not found"
    marks = {row.stale_rank or 0: "stale", row.rank or 0: "answer"}
    place = f"{row.question_id}, repeat {row.repeat}"
    return search_frame(row, place, {"expected": row.reference}, verdict, row.rank != 1, marks)


def compare_rank_folders(paths: Sequence[Place], force: bool, min_drop: float) -> Comparison:
    sides = []
    for each in map(RankResults, paths):
        assert each.material.corpus
        sides.append(Side(str(each.path), each.summary(), each.material.corpus, each.measured))
    return compare_ranks(sides, force, min_drop)


RANK = Kind("rank", ("ingest", "visibility", "rank"), RankResults, "rank on {dataset}")
