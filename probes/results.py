"""Reading a folder of `rank` or `probe`, and showing its summary: what the two have in common."""

import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, TypeVar

import pyarrow as pa
from rich.console import Console
from rich.text import Text

from ..core.errors import InputError
from ..core.rows import IngestRow, Stage
from ..core.text import at_home
from ..report import wording as w
from ..report.drawing.charts import Plot
from ..report.formats.export import WRITERS
from ..report.formats.markdown import bullets, escape, table
from ..report.formats.terminal import print_grid, say
from ..report.glance import Glance
from ..report.html_base import render
from ..report.replay_frame import Frame, Hit
from ..report.tables.grids import Grid
from ..scoring.pricing.cost import NOT_METERED, spend
from ..scoring.pricing.prices import cost_of_call, prices_of
from ..scoring.summary import Spend
from ..scoring.tallies import CallTally
from ..scoring.views import connect
from ..trial.folder.arrow import to_table
from ..trial.folder.journal import journalled
from ..trial.folder.layout import Folder, units
from ..trial.folder.shards import read_shard, read_stamp, write_atomically
from ..trial.folder.tables import read_calls
from ..trial.read.kind import Place, Results, RowFilter, as_json, run_query
from ..trial.status import shard_key
from .material import read_material
from .rows import SearchRow, WriteRow
from .summary import StoreSummary

R = TypeVar("R")
S = TypeVar("S", bound=StoreSummary)
TEMPLATES = Path(__file__).parent / "templates"


class StoreResults(Results[S]):
    """Its figures are there even when a gate fails, so `allow_incomplete` changes nothing."""

    def __init__(self, path: Place) -> None:
        self.path = at_home(path)
        self._folder = Folder(self.path)
        self.metadata = self._folder.metadata(None)
        self.material = read_material(self._folder)
        self._labels = [system.label for system in self.metadata.spec.systems]
        self._resume = f"memtrial {self.metadata.command} -o {shlex.quote(str(self.path))}"

    @abstractmethod
    def rows(self) -> pa.Table: ...
    @abstractmethod
    def _setting(self, summary: S) -> str: ...
    @abstractmethod
    def _grids(self, summary: S, brief: bool = False) -> list[Grid]: ...
    def _plots(self, summary: S) -> list[Plot]:
        return []

    @cached_property
    def writes(self) -> list[WriteRow]:
        return self._read("visibility", WriteRow, keyed=False)

    @cached_property
    def ingests(self) -> list[IngestRow]:
        return self._read("ingest", IngestRow, keyed=False)

    def sql(self, query: str) -> pa.Table:
        tables = {
            "rows": self.rows(),
            "writes": to_table(WriteRow, self.writes),
            "ingests": to_table(IngestRow, self.ingests),
            "calls": read_calls(self._folder.journals()),
        }
        return run_query(connect(tables, views=False), query, list(tables))

    def export(self, format: str, file: IO[bytes], only: RowFilter) -> None:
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
        WRITERS[format](rows.filter(pa.array(wanted, pa.bool_())).to_reader(256), file)

    def setting(self, summary: S) -> str:
        """What was run, in a sentence or two."""
        spent, note = summary.spent, summary.metadata.dataset.note
        calls = f"The systems made {w.count(spent.calls)} model calls: {w.spend_dollars(spent)}."
        return " ".join(filter(None, (self._setting(summary), note, calls if spent.calls else "")))

    def show(self, summary: S) -> None:
        console = Console()
        say(console, summary.stamp, "bold green" if summary.verified else "bold red")
        say(console, self.setting(summary), "dim")
        console.print()
        say(console, summary.verdict, "bold")
        for line in w.failed_gates(summary.gates):
            console.print(Text(w.printable(line), "red"), soft_wrap=True)
        for grid in self._grids(summary, brief=True):
            print_grid(console, grid)
        console.print()
        for warning in summary.warnings:
            say(console, f"Warning: {warning}", "yellow")

    def glance(self) -> Glance:
        summary = self.summary()
        notes = [*w.failed_gates(summary.gates), *(f"Warning: {t}" for t in summary.warnings)]
        setting, grid = self.setting(summary), self._grids(summary, brief=True)[0]
        return Glance(summary.stamp, setting, summary.verdict, grid, notes)

    def main_grids(self, summary: S) -> list[Grid]:
        return list(self._grids(summary, brief=True))

    def markdown(self, summary: S) -> str:
        blocks = [
            f"# memtrial {summary.metadata.kind}",
            f"**{escape(summary.verdict)}**",
            f"**{summary.stamp}** · {escape(self.setting(summary))}",
            bullets(w.failed_gates(summary.gates)),
            bullets(summary.warnings, "Warnings"),
            *(
                block
                for grid in self._grids(summary)
                if grid.rows
                for block in (table(grid), bullets(grid.notes))
            ),
        ]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def write_report(self, summary: S, errata: Place | None = None) -> None:
        shown = {"grids": self._grids(summary), "plots": self._plots(summary)}
        page = render("stores.html", TEMPLATES, s=summary, setting=self.setting(summary), **shown)
        files = {"md": self.markdown(summary), "html": page, "json": as_json(summary)}
        for ending, text in files.items():
            write_atomically(self.path / f"report.{ending}", text.encode())

    def _read(self, stage: Stage, kind: type[R], keyed: bool = True) -> list[R]:
        """Only the shards that the spec expects: a damaged or foreign one is a missing one."""
        rows = []
        for unit in units(self.metadata.spec, self.material.groups()):
            stamp = read_stamp(path := self._folder.shard(stage, unit))
            if stamp and (not keyed or stamp.key == shard_key(self.metadata, stage, unit, None)):
                rows += read_shard(path, kind)
        return rows

    def _spent(self) -> Spend:
        calls = list(journalled(self._folder.journals()))
        if not all(row.metered for row in self.ingests if row.outcome == "filled"):
            return NOT_METERED.model_copy(update={"calls": float(len(calls))})
        prices = prices_of(self.metadata, {call.model for call in calls})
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
                dollars=cost_of_call(call, prices),
                shared=False,
            )
            for call in calls
        )


def search_frame(
    row: SearchRow,
    place: str,
    details: Mapping[str, str],
    verdict: str,
    miss: bool,
    marks: Mapping[int, str],
) -> Frame:
    """`marks` says what the hits at some ranks are."""

    def hits() -> Sequence[Hit]:
        return [Hit(text, marks.get(rank, "")) for rank, text in enumerate(row.hits, 1)]

    what = row.system, place, row.question, details, verdict, miss
    return Frame(*what, row.seconds, row.error_message, hits)
