"""What the folders of `rank` and `probe` have in common: their gates, rows, spending and page."""

from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Generic, TypeVar

import pyarrow as pa

from ..core.errors import InputError
from ..core.remedy import Message, Remedy
from ..core.rows import IngestRow, StageName
from ..core.text import some
from ..report import wording as w
from ..report.charts import Plot
from ..report.page import Facts, Format, Page, Section, Table, recorded_facts, warnings_section
from ..report.row_export import WRITERS
from ..report.searches import Frame, Hit
from ..scoring.cost import NOT_METERED, spend
from ..scoring.prices import cost_of_call, prices_of
from ..scoring.queries import connect
from ..scoring.summary import AnySummary, Gate, Spend
from ..trial.folder.folder import Folder, units
from ..trial.folder.journal import abandoned, journalled
from ..trial.folder.shards import read_shard, to_table
from ..trial.folder.tables import read_calls
from ..trial.read.results import Place, Results, RowFilter, run_query
from ..trial.stage import current_shards
from .fact_records import SearchRow, WriteRow, read_material

BRIEF = Format.TERMINAL | Format.LOG


R = TypeVar("R", bound=SearchRow)
S = TypeVar("S", bound=AnySummary)


def gate(name: str, faults: Sequence[str], if_none: str, remedy: str | Remedy = "") -> Gate:
    """A gate that passes if there are no faults, and else lists them with the remedy."""
    detail = Message(" ".join(faults), " ", remedy) if remedy else " ".join(faults).strip()
    return Gate(name=name, passed=not faults, detail=detail if faults else if_none)


class StoreResults(Results[S], Generic[S, R]):
    """Its figures are there even when a gate fails, so `allow_incomplete` changes nothing."""

    # The stage that writes its `searches`, and their type.
    stage: StageName
    row_type: type[R]

    def __init__(self, path: Place) -> None:
        super().__init__(path)
        self.material = read_material(Folder(self.path))
        self.labels = [system.label for system in self.metadata.spec.systems]
        self.finish = self.metadata.how_to_finish(self.path)
        shards = current_shards(self._folder, self.metadata, groups := self.material.groups())

        def read(stage: StageName, kind: type[Any]) -> list[Any]:
            """Only the shards that the spec expects: a damaged or foreign one is a missing one."""
            paths = (shards.get(stage, {}).get(u.stem) for u in units(self.metadata.spec, groups))
            return [row for path in filter(None, paths) for row in read_shard(path, kind)]

        self.searches: list[R] = read(self.stage, self.row_type)
        self.writes: list[WriteRow] = read("visibility", WriteRow)
        self.ingests: list[IngestRow] = read("ingest", IngestRow)

    def rows(self) -> pa.Table:
        return to_table(self.row_type, self.searches)

    def sql(self, query: str) -> pa.Table:
        tables = {"rows": self.rows(), "writes": to_table(WriteRow, self.writes)}
        tables["ingests"] = to_table(IngestRow, self.ingests)
        tables["calls"] = read_calls(self._folder.journals())
        return run_query(connect(tables, views=False), query, list(tables))

    def export(self, format: str, file: IO[bytes], only: RowFilter) -> None:
        if format not in ("jsonl", "csv") or only.budget or only.run:
            raise InputError(
                f"{self.path} was made by memtrial {self.metadata.command}. Its rows can be "
                "exported as jsonl or csv, and chosen with --system."
            )
        if only.system not in (None, *self.labels):
            known = ", ".join(self.labels)
            raise InputError(f'{self.path} has no system "{only.system}". Choose from: {known}.')
        wanted = [row for row in self.searches if only.system in (None, row.system)]
        WRITERS[format](to_table(self.row_type, wanted).to_reader(256), file)

    def common_fields(
        self, missing: Sequence[str], gates: Iterable[Gate], warnings: Iterable[str]
    ) -> dict[str, Any]:
        """Those of an `AnySummary` but its verdict. `missing` says whose rows are not there."""
        faults = [f"Rows are missing for {some(missing)}."] if missing else []
        gates = [gate("coverage", faults, "Every expected row is there.", self.finish), *gates]
        handicaps = (f"{row.system}: {text}" for row in self.ingests for text in row.warnings)
        return {
            "verified": (verified := all(each.passed for each in gates)),
            "stamp": "VERIFIED" if verified else "VERIFICATION FAILED",
            "gates": gates,
            "warnings": [*dict.fromkeys(handicaps), *warnings],
            "spent": self._spent(),
            "abandoned": abandoned(self._folder.path, prices_of(self.metadata)),
            "metadata": self.metadata,
        }

    def _spent(self) -> Spend:
        calls, prices = list(journalled(self._folder.journals())), prices_of(self.metadata)
        if not all(row.metered for row in self.ingests if row.outcome == "filled"):
            return NOT_METERED.model_copy(update={"calls": float(len(calls))})
        each = ((c.input_tokens, c.output_tokens, cost_of_call(c, prices)) for c in calls)
        return spend(Spend(calls=1, input_tokens=i, output_tokens=o, dollars=d) for i, o, d in each)


def store_page(s: AnySummary, setting: str, blocks: Iterable[tuple[Table | Plot, Format]]) -> Page:
    """A section for each block, with the formats that also show it. `setting` says what was run."""
    said = [setting, s.metadata.dataset.note]
    if s.spent.calls or s.abandoned.calls:
        cost = f"{w.spend_dollars(s.spent)}{w.perhaps_billed(s.abandoned)}"
        said.append(f"The systems made {w.count(s.spent.calls)} model calls: {cost}.")
    about = "A gate is a check that must pass for the stamp to say VERIFIED."
    facts = Facts(list(recorded_facts(s.metadata)), s.gates)
    record = Section("Gates and record", [facts], introduction=about)
    own = (Section(block.title, [block], also_in=also_in) for block, also_in in blocks)
    sections = [warnings_section(s.warnings), *own, record]
    return Page(s.metadata.kind, s, " ".join(filter(None, said)), sections)


def search_frame(row: SearchRow, marks: Mapping[int, str], **fields: Any) -> Frame:
    """A search as the replay shows it. `marks` says what the hits at some ranks are."""
    hits = [Hit(text, marks.get(rank, "")) for rank, text in enumerate(row.hits, 1)]
    fields |= {"query": row.question, "seconds": row.seconds, "error": row.error_message}
    return Frame(row.system, hits=lambda: hits, **fields)
