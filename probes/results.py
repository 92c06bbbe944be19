"""Reading the folder of `rank` or `probe`: its rows, its summary and its reports."""

import shlex
from functools import cached_property
from pathlib import Path
from typing import IO, TypeVar

import pyarrow as pa

from ..core.errors import InputError
from ..core.rows import IngestRow, Stage
from ..core.text import at_home
from ..report.export import write_csv, write_jsonl
from ..scoring.cost import NOT_METERED, spend
from ..scoring.summary import Spend
from ..scoring.tallies import CallTally
from ..scoring.views import connect
from ..trial.attempt.guard import cost_of
from ..trial.folder.arrow import to_table
from ..trial.folder.journal import Journal
from ..trial.folder.layout import Folder, Unit
from ..trial.folder.shards import read_shard, read_stamp, write_atomically
from ..trial.folder.tables import read_calls
from ..trial.read.trial import Selection, run_query
from ..trial.status import retrieve_key
from .probe.summary import ProbeSummary, summarise_probes
from .rank.summary import Measured, RankSummary, summarise_rank
from .records import CORPUS
from .rows import ProbeRow, RankRow, WriteRow

R = TypeVar("R")


class FactTrial:
    def __init__(self, path: Path) -> None:
        self.path = at_home(path)
        self._folder = Folder(self.path)
        self.metadata = self._folder.metadata(None)
        self.material = self._folder.material()
        self._labels = [system.label for system in self.metadata.spec.systems]

    @cached_property
    def ranks(self) -> list[RankRow]:
        return self._read("rank", RankRow)

    @cached_property
    def probes(self) -> list[ProbeRow]:
        return self._read("probe", ProbeRow)

    @cached_property
    def writes(self) -> list[WriteRow]:
        return self._read("visibility", WriteRow)

    @cached_property
    def ingests(self) -> list[IngestRow]:
        return self._read("ingest", IngestRow)

    def summary(self) -> RankSummary | ProbeSummary:
        material, metadata = self.material, self.metadata
        resume = f"memtrial {metadata.command} -o {shlex.quote(str(self.path))}"
        if not material.corpus:
            return summarise_probes(
                metadata, material.probes, self.probes, self.ingests, self._spent(), resume
            )
        filled = {row.system: row for row in self.ingests if row.outcome == "filled"}
        measured = [
            Measured(
                label,
                [row for row in self.ranks if row.system == label],
                [row for row in self.writes if row.system == label],
                filled.get(label),
            )
            for label in self._labels
        ]
        return summarise_rank(metadata, material, measured, self._spent(), resume)

    def write_report(self, summary: RankSummary | ProbeSummary) -> None:
        from . import rendering as findings

        files = {"report.md": findings.markdown(summary), "report.html": findings.html(summary)}
        if isinstance(summary, RankSummary):
            files["chart.svg"] = findings.chart(summary, Path("chart.svg")).decode()
        files["report.json"] = summary.model_dump_json(indent=2) + "\n"
        for name, text in files.items():
            write_atomically(self.path / name, text.encode())

    def rows(self) -> pa.Table:
        if self.material.corpus:
            return to_table(RankRow, self.ranks)
        return to_table(ProbeRow, self.probes)

    def sql(self, query: str) -> pa.Table:
        tables = {
            "rows": self.rows(),
            "writes": to_table(WriteRow, self.writes),
            "ingests": to_table(IngestRow, self.ingests),
            "calls": read_calls(self._folder),
        }
        return run_query(connect(tables, views=False), query, list(tables))

    def export(self, format: str, file: IO[bytes], only: Selection) -> None:
        if format not in ("jsonl", "csv") or only.budget or only.run:
            raise InputError(
                f"{self.path} was made by memtrial {self.metadata.command}. Its rows can be "
                "exported as jsonl or csv, and chosen with --system."
            )
        if only.system not in (None, *self._labels):
            known = ", ".join(self._labels)
            raise InputError(f'{self.path} has no system "{only.system}". Choose from: {known}.')
        rows = self.rows()
        wanted = [only.system in (None, system) for system in rows["system"].to_pylist()]
        chosen = rows.filter(pa.array(wanted, pa.bool_()))
        (write_jsonl if format == "jsonl" else write_csv)(chosen.to_reader(256), file)

    def _read(self, stage: Stage, kind: type[R]) -> list[R]:
        """Only the shards that the spec expects: a damaged or foreign one is a missing one."""
        groups = [CORPUS] if self.material.corpus else [p.name for p in self.material.probes]
        rows = []
        for unit in (Unit(label, 1, group) for label in self._labels for group in groups):
            stamp = read_stamp(path := self._folder.shard(stage, unit))
            keyed = stage == self.metadata.kind
            if stamp and (not keyed or stamp.key == retrieve_key(self.metadata, unit)):
                rows += read_shard(path, kind)
        return rows

    def _spent(self) -> Spend:
        calls = [call for path in self._folder.journals() for call in Journal(path).read()]
        if not all(row.metered for row in self.ingests if row.outcome == "filled"):
            return NOT_METERED.model_copy(update={"calls": float(len(calls))})
        return spend(
            CallTally(
                system=call.system,
                budget=None,
                stage=call.stage,
                model=call.model,
                waste=False,
                calls=1,
                input_tokens=call.input_tokens,
                output_tokens=call.output_tokens,
                dollars=cost_of(call, self.metadata.spec.prices),
            )
            for call in calls
        )
