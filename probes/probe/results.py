"""A folder of `probe`, open for reading."""

from functools import cached_property
from pathlib import Path

import pyarrow as pa

from ...core.errors import InputError
from ...report.replay_frame import Frame
from ...report.tables.grids import Grid
from ...trial.folder.arrow import to_table
from ...trial.read.kind import Kind, Place
from ..results import StoreResults, search_frame
from ..rows import ProbeRow
from .grids import grids
from .summary import ProbeSummary, summarise_probes


class ProbeResults(StoreResults[ProbeSummary]):
    @cached_property
    def checks(self) -> list[ProbeRow]:
        return self._read("probe", ProbeRow)

    def rows(self) -> pa.Table:
        return to_table(ProbeRow, self.checks)

    def summary(self, allow_incomplete: bool = False, errata: Place | None = None) -> ProbeSummary:
        probes, spent = self.material.probes, self._spent()
        return summarise_probes(
            self.metadata, probes, self.checks, self.ingests, spent, self._resume
        )

    def frames(self) -> list[Frame]:
        return list(map(_frame, self.checks))

    def picture(self, summary: ProbeSummary, path: Path) -> bytes:
        raise InputError("probes have verdicts, and no figures to draw. See their report.html.")

    def _setting(self, summary: ProbeSummary) -> str:
        return f"Probes: {summary.metadata.dataset.name}."

    def _grids(self, summary: ProbeSummary, brief: bool = False) -> list[Grid]:
        return grids(summary, brief)


def _frame(row: ProbeRow) -> Frame:
    details = {"forbidden": row.reference, "stated": " ".join(row.statements)}
    marks = dict.fromkeys(row.flagged, "forbidden")
    miss = bool(row.statements or row.error_type)
    return search_frame(row, f"{row.question_id}, {row.phase}", details, row.verdict, miss, marks)


PROBE = Kind("probe", ("ingest", "probe"), ProbeResults, "probe")
