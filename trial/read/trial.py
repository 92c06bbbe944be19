"""A benchmark's folder, open for reading: its summary, its rows, its reports and its replay."""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from ...core.errors import InputError
from ...core.rows import QuestionRow, RetrieveRow, StageName
from ...core.spec import Workload
from ...data.corrections import credit_for, read_errata
from ...report import row_export
from ...report.page import Page
from ...report.searches import RANK_COLUMNS, Explainer, Frame, benchmark_frame
from ...scoring.aggregate import Aggregate
from ...scoring.comparison import Side
from ...scoring.cost import recommend
from ...scoring.gates import Figure
from ...scoring.leaderboard import ESTIMATE
from ...scoring.prices import prices_of
from ...scoring.queries import Connection, connect, read_sql, spec_tables
from ...scoring.summarising import SPEC_FILE, needs_file, spec_fields, summarise
from ...scoring.summary import ErrataNote, Recommendation, Summary, entry_name
from ..folder.folder import Unit
from ..folder.journal import abandoned
from ..folder.shards import write_atomically
from ..folder.tables import STAGES, as_dataset, read_calls, read_contexts, read_table, views_script
from ..stage import current_shards
from .results import Place, Results, RowFilter, as_json, run_query

_ROWS = "SELECT * EXCLUDE (entry, position) FROM rows"
_RECOMMENDATION = "recommendation.html"


class Trial(Results[Summary]):
    """A results folder. Open it again to see what a running trial has written since."""

    title, unverified = "{dataset}", "incomplete"

    def __init__(self, path: Place) -> None:
        super().__init__(path, "benchmark")
        self._without: dict[Place, Aggregate] = {}

    def summary(self, allow_incomplete: bool = False, errata: Place | None = None) -> Summary:
        """With a file of `errata`, the scores leave those questions out."""
        aggregate = self._scored_without(errata)
        summary = summarise(aggregate, allow_incomplete)
        unanswered = abandoned(self._folder.path, prices_of(self.metadata))
        update: dict[str, object] = {"abandoned": unanswered}
        if errata is not None:
            count = len(aggregate.tables["errata"])
            credit = credit_for(Path(errata), self.metadata.dataset)
            official = {line.key: {"official": line.mean} for line in self.aggregate.ranking[0]}
            update |= {
                "errata": ErrataNote(left_out=count, credit=credit),
                "labels": [*summary.labels, f"without {count:,} errata: not the official score"],
                "leaderboard": [s.model_copy(update=official[s.key]) for s in summary.leaderboard],
            }
        return summary.model_copy(update=update)

    def recommend(
        self,
        conversations: int | None = None,
        questions: float | None = None,
        max_latency: float | None = None,
        max_monthly: float | None = None,
        length: int | None = None,
    ) -> Recommendation:
        """Which system to take for a month's workload. What is left out comes from the spec."""
        values = conversations, questions, max_latency, max_monthly, length
        given = zip(Workload.model_fields, values, strict=True)
        fields = dict(self.metadata.spec.workload or {}) | {k: v for k, v in given if v is not None}
        if not {"conversations", "questions"} <= fields.keys():
            raise InputError(
                "Give the workload: --conversations a month, and --questions for each."
            )
        if length and not self.aggregate.by_length:
            raise InputError(f"{self.path} has one length of history. Leave out --length.")
        return recommend(self.aggregate, Workload.parse(fields, ""))

    def write_recommendation(self, advice: Recommendation) -> Path:
        from ...report.benchmark_page import recommendation_page
        from ...report.html import render_html

        page = recommendation_page(self.summary(), advice, on_one_sheet=True)
        write_atomically(self._folder.path / _RECOMMENDATION, render_html(page).encode())
        return self.path / _RECOMMENDATION

    def sql(self, query: str) -> pa.Table:
        """DuckDB over the trial's views."""
        views = ["rows", "calls", "charges", "questions", "systems", *STAGES]
        return run_query(self._whole, query, views)

    def rows(self) -> pa.Table:
        """A row for each expected question, with its context. See also `stream_rows`."""
        return self.stream_rows().read_all()

    def stream_rows(self, only: RowFilter | None = None) -> pa.RecordBatchReader:
        """The rows in batches, holding only one run of one system and budget in memory."""
        lines, connection = self.selected(only or RowFilter()), connect(self._tables)
        schema = connection.sql(f"{_ROWS} LIMIT 0").to_arrow_table().schema
        return pa.RecordBatchReader.from_batches(schema, self._batches(connection, lines))

    def selected(self, only: RowFilter) -> pa.Table:
        """The system, budget and run of each pass over the questions that `only` names."""
        lines = self._tables["expected"]
        for name, wanted in vars(only).items():
            if wanted is not None:
                values = [str(value or "vendor") for value in lines[name].to_pylist()]
                if str(wanted) not in values:
                    known = ", ".join(dict.fromkeys(values))
                    raise InputError(f'{self.path} has no {name} "{wanted}". Choose from: {known}.')
                lines = lines.filter([value == str(wanted) for value in values])
        return lines

    def questions(self) -> pa.Table:
        return self.sql("FROM questions ORDER BY position")

    def calls(self) -> pa.Table:
        """Every metered call, with its price and whether it was waste."""
        return self.sql("FROM calls ORDER BY ALL")

    def scores(self, allow_incomplete: bool = False) -> pa.Table:
        """The summary's scores."""
        return pa.Table.from_pylist([dict(s) for s in self.summary(allow_incomplete).scores])

    def page(self, summary: Summary, errata: Place | None = None) -> str:
        """The report as HTML."""
        from ...report.html import render_html

        return render_html(self.as_page(summary, errata))

    def as_page(self, summary: Summary, errata: Place | None = None) -> Page:
        from ...report.benchmark_page import benchmark_page
        from ...report.browser import browse

        def browser(summary: Summary) -> object:
            connection = self._scored_without(errata).connection
            return browse(summary, connection, self._contexts, self._explainer)

        return benchmark_page(summary, browser)

    def write_report(self, summary: Summary, errata: Place | None = None) -> None:
        """Write the report, the views for DuckDB, and the spec if options can't express it."""
        import yaml

        if not (summary.errata or self.has_report(summary)):
            # It was made from other figures.
            (self._folder.path / _RECOMMENDATION).unlink(missing_ok=True)
        views = views_script(self._tables, self.metadata.spec.set_aside)
        write_atomically(self._folder.path / "views.sql", views.encode())
        if needs_file(spec := summary.metadata.spec_as_run):
            fields = yaml.safe_dump(spec_fields(spec), sort_keys=False)
            write_atomically(self._folder.path / SPEC_FILE, fields.encode())
        super().write_report(summary, errata)

    def has_report(self, summary: Summary) -> bool:
        """Whether the folder's report is already this summary's."""
        page = self._folder.path / self.report_path(summary).name
        others = (page, page.with_suffix(".md"), page.with_name("views.sql"))
        try:
            current = page.with_suffix(".json").read_bytes() == as_json(summary).encode()
        except OSError:
            return False
        return current and all(path.is_file() for path in others)

    def report_path(self, summary: Summary) -> Path:
        """A report without errata never replaces the official one."""
        return self.path / ("report-without-errata.html" if summary.errata else "report.html")

    def as_side(self, baseline: Side | None) -> Side:
        """Its questions are compared on the figure that ranks the baseline."""
        aggregate, sample = self.aggregate, self.aggregate.sample
        if baseline and baseline.headline != aggregate.headline:
            sample = aggregate.read_sample(baseline.headline.metric, baseline.headline.category)
        return Side(
            name=str(self.path),
            metadata=self.metadata,
            verified=not aggregate.failed_gates,
            gates=aggregate.gates,
            headline=aggregate.headline,
            sample=sample,
            standings=aggregate.ranking[0],
            outdated=aggregate.outdated,
            outages={tally.key: tally.outage for tally in aggregate.tallies if tally.outage},
        )

    def figures(self, summary: Summary) -> list[Figure]:
        """Reference lines are left out: nobody's change moves them."""
        figures = []
        for line in (each for each in summary.leaderboard if not each.reference):
            title = summary.headline.title + " (estimate)" * line.estimate
            doubt = None if line.unranked == ESTIMATE else line.unranked
            figures.append(Figure(line.system, entry_name(line), title, line.mean, doubt))
        return figures

    def frames(self) -> list[Frame]:
        # A large trial's contexts don't fit in memory, so only the last pass read is kept.
        contexts = lru_cache(maxsize=1)(self._context_by_question)
        replayed = connect(self._tables).sql(read_sql("replayed").format(ranks=RANK_COLUMNS))
        rows = replayed.to_arrow_table().to_pylist()
        return [benchmark_frame(row, contexts, self._explainer) for row in rows]

    def export(self, format: str, file: IO[bytes], only: RowFilter) -> None:
        if format == "longmemeval" and len(self.selected(only)) > 1:
            raise InputError(
                f"{self.path} has several answers to each question, and the official scorer would "
                "count them all. Choose with --system, --budget and --run."
            )
        rows = row_export.with_reasons(self.stream_rows(only), self._explainer)
        if format == "xlsx":
            row_export.write_xlsx(self.summary(allow_incomplete=True), rows, file)
        else:
            row_export.WRITERS[format](rows, file)

    @cached_property
    def _explainer(self) -> Explainer:
        from ...scoring.protocols.protocol import protocol_of

        questions = {row.question_id: row.as_question() for row in self._folder.questions()}
        return Explainer(protocol_of(self.metadata).grader, questions)

    @cached_property
    def aggregate(self) -> Aggregate:
        """Its views have null for every context."""
        return Aggregate(self._tables, self.metadata, str(self.path))

    def aggregate_of_first(self, questions: int) -> Aggregate:
        """As if the trial had only its first few questions."""
        first = self._tables["questions"].filter(pc.field("position") < questions)
        return Aggregate(self._tables | {"questions": first}, self.metadata, "")

    @cached_property
    def _whole(self) -> Connection:
        """The views with their contexts, which are read when a query asks for them."""
        retrievals = as_dataset(self._shards["retrieve"].values(), RetrieveRow)
        return connect(self._tables).register("retrievals", retrievals)

    @cached_property
    def _shards(self) -> dict[StageName, dict[str, Path]]:
        groups = read_table([self._folder.questions_file()], QuestionRow)["group_id"].unique()
        return current_shards(self._folder, self.metadata, groups.to_pylist())

    @cached_property
    def _tables(self) -> dict[str, pa.Table]:
        tables = {
            name: read_table(self._shards[stage].values(), kind)
            for name, (stage, kind) in STAGES.items()
        }
        selected = read_table([self._folder.questions_file()], QuestionRow)
        aside = pa.array(self.metadata.spec.set_aside, pa.string())
        tables["questions"] = selected.filter(~pc.field("question_id").isin(aside))
        tables["journal"] = read_calls(self._folder.journals())
        models = tables["journal"]["model"].unique().to_pylist()
        return tables | spec_tables(self.metadata, models)

    def _scored_without(self, errata: Place | None) -> Aggregate:
        if errata is not None and errata not in self._without:
            questions = self._folder.questions()
            wrong = read_errata(Path(errata), self.metadata.dataset, questions)
            if len(wrong) == len(questions):
                raise InputError(f"{errata} lists every question of the trial, so none is left.")
            table = pa.table({"question_id": pa.array(sorted(wrong), pa.string())})
            self._without[errata] = self.aggregate.with_tables(errata=table)
        return self.aggregate if errata is None else self._without[errata]

    def _paths(self, stage: StageName, system: str, budget: int | None, run: int) -> list[Path]:
        """The intact shards of one pass over the questions."""
        groups = self._tables["questions"]["group_id"].unique().to_pylist()
        stems = (Unit(system, run, group, budget).stem for group in groups)
        return [path for stem in stems if (path := self._shards[stage].get(stem))]

    def _contexts(
        self, system: str, budget: int | None, run: int
    ) -> Iterator[tuple[bytes, list[str]]]:
        for path in self._paths("retrieve", system, budget, run):
            yield from read_contexts(path, (system, budget, run))

    def _context_by_question(self, system: str, budget: int | None, run: int) -> dict[str, bytes]:
        return {id: context for context, ids in self._contexts(system, budget, run) for id in ids}

    def _batches(self, connection: Connection, expected: pa.Table) -> Iterator[pa.RecordBatch]:
        """Contexts are put in last, because DuckDB would copy them all to join and to sort."""
        for index, line in enumerate(expected.to_pylist()):
            whose = line["system"], line["budget"], line["run"]
            connection.register("expected", expected.slice(index, 1))
            for name, (stage, kind) in STAGES.items():
                if stage != "ingest":
                    connection.register(name, read_table(self._paths(stage, *whose), kind))
            contexts = self._context_by_question(*whose)
            for batch in connection.sql(f"{_ROWS} ORDER BY position").to_arrow_reader(256):
                found = [contexts.get(id) for id in batch["question_id"].to_pylist()]
                place = batch.schema.get_field_index("context")
                yield batch.set_column(place, "context", pa.array(found, pa.string()))
