"""The DuckDB views over a trial's tables, the queries in `sql/`, and the facts that they give."""

import tempfile
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise, product
from pathlib import Path
from typing import Any, Literal, TypeVar

import duckdb
import pyarrow as pa

from ..core.computing import grouped
from ..core.metadata import Metadata
from ..core.text import some
from ..data.datasets.benchmark import benchmark_of
from .graders import FIGURES
from .metrics import METRICS
from .prices import charge, is_the_users, price_of, prices_of, tiers
from .summary import Coverage, EntryFigures, Part, Spend, entry_name

Connection = duckdb.DuckDBPyConnection
Row = TypeVar("Row", bound=Part)
_RATES = ("input", "output", "cached_input", "cache_write")
_TEXT, _INT, _FLAG = pa.string(), pa.int64(), pa.bool_()
MAX_FAILED = 0.05


def read_sql(name: str) -> str:
    """A file of `sql/`, with the registered metrics and the formula for a price filled in."""
    sql = (Path(__file__).parent / "sql" / f"{name}.sql").read_text(encoding="utf-8")
    others = ", ".join(f"metrics['{metric}'] AS {metric}" for metric in METRICS if metric != "f1")
    column = duckdb.ColumnExpression
    prices = tuple(column("prices", rate) for rate in _RATES)
    counts = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
    price = charge(prices, *map(column, counts))
    sql = sql.replace("{metrics}", "|".join(METRICS)).replace("{other_metrics}", others)
    figures = ", ".join(
        f"graded(parts['{name}'], metric, count(parts['{name}']) OVER ()) AS {name}"
        for name in FIGURES
    )
    sql = sql.replace("{figures}", "|".join(FIGURES)).replace("{figure_columns}", figures)
    return sql.replace("{dollars}", str(price))


def connect(tables: Mapping[str, Any], views: bool = True) -> Connection:
    """`tables` are Arrow tables or datasets. No name or path of the user's becomes SQL."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            # The default is the working folder, which may be read-only.
            "temp_directory": str(Path(tempfile.gettempdir(), f"memtrial-{uuid.uuid4().hex}")),
        }
    )
    # Under Jupyter without ipywidgets the bar is off, and DuckDB refuses even to switch it off.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
        connection.execute("SET enable_progress_bar = false")
    for name, table in tables.items():
        connection.register(name, table)
    if views:
        connection.execute(read_sql("views"))
    return connection


def spec_tables(metadata: Metadata, models: Collection[str]) -> dict[str, pa.Table]:
    """The small tables that the views need besides the folder's files."""
    spec = metadata.spec
    entries = [(system, budget) for system in spec.systems for budget in spec.budgets_of(system)]
    expected = [
        (entry, system.label, budget, run, system.given, bool(system.own_reader))
        for entry, (system, budget) in enumerate(entries)
        for run in spec.runs_of(system)
    ]
    prices, known = [], prices_of(metadata)
    # A row for each model, tier of input tokens, and whether in a batch.
    for model, batch in product(sorted(models), (False, True)):
        if price := price_of(model, known):
            rates = tiers(price, batch)
            for above, up_to in pairwise((*rates, 2**62)):
                prices.append((model, *rates[above], batch, above, up_to, is_the_users(price)))
    whose = {"entry": _INT, "system": _TEXT, "budget": _INT, "run": _INT}
    rated = {"model": _TEXT} | dict.fromkeys(_RATES, pa.float64())
    return {
        "expected": _table(expected, **whose, given=_TEXT, own_reader=_FLAG),
        "prices": _table(prices, **rated, in_batch=_FLAG, above=_INT, up_to=_INT, is_own=_FLAG),
        "errata": _table([], question_id=_TEXT),
    }


def _table(rows: Iterable[tuple[object, ...]], **types: pa.DataType) -> pa.Table:
    records = [dict(zip(types, row, strict=True)) for row in rows]
    return pa.Table.from_pylist(records, pa.schema(types))


class Tally(EntryFigures):
    """An entry's rows over all runs. `errors` are the system's own, by type."""

    runs: int
    rows: int
    completed: int
    scored: int
    correct: float
    reader_failed: int
    errors: dict[str, int]
    an_error: str | None
    # Rows on which word overlap cannot tell whether the evidence, or its chat session, arrived.
    evidence_unknown: int
    session_unknown: int
    retried: int
    prompt_cut: int
    reply_cut: int
    kept_scores: int
    extractive: int
    over_budget: int
    retrieved: int
    returned_any: int
    mean_tokens: float | None
    max_tokens: int | None
    mean_memories: float | None
    fewest_returned: int | None
    most_returned: int | None
    retrieve_p50: float | None
    retrieve_p95: float | None
    reader_p50: float | None
    repeated_runs: int
    # A digest of the completed questions, for each way that they differ between runs.
    question_sets: list[str]

    @property
    def failed(self) -> int:
        return sum(self.errors.values())

    @property
    def outage(self) -> str | None:
        """Why this entry's figure says more about failures than about memory."""
        for who, failed in (("", self.failed), ("the reader ", self.reader_failed)):
            if failed > MAX_FAILED * self.rows:
                return f"{who}failed on {failed / self.rows:.1%} of its rows"
        return None


class SystemTally(Part):
    """`filled` and `attempted` count conversations over all runs."""

    system: str
    rewrites: bool
    metered: bool
    filled: int
    attempted: int
    ingest_seconds: float | None
    settle_seconds: float | None
    start_seconds: float | None
    tool_tokens: int | None
    stand_in: str | None
    version: str | None
    mode: str | None
    handicaps: list[str]
    writes_sampled: int
    writes_missed: list[str]
    undropped: int
    a_drop_error: str | None
    # Searches that returned another conversation's turns, and more than `top_k` memories.
    leaks: int
    over_top_k: int
    # Memories of conversations with dates: all, those with a date, and those with the trial's.
    datable: int
    dated: int
    dated_today: int


class CallTally(EntryFigures, Spend):
    stage: str
    model: str
    waste: bool
    shared: bool
    carried: bool


class IrregularRow(EntryFigures):
    """A row that has the user's verdict, no answer, no verdict, or the fallback judge's."""

    question_id: str
    judge: str | None
    error_message: str | None
    kind: Literal["own", "unanswered", "unjudged", "fallback"]


def named(rows: Sequence[IrregularRow]) -> str:
    return some(list(dict.fromkeys(f"{row.question_id} of {entry_name(row)}" for row in rows)))


class TrialFacts:
    """What a trial's gates, caveats and costs are made from, read once from its views.

    It also makes the tables `figures` and `members`, which the queries of a summary read.
    """

    def __init__(self, tables: Mapping[str, pa.Table], metadata: Metadata) -> None:
        self.tables, self.metadata, self.spec = tables, metadata, metadata.spec
        self.benchmark = benchmark_of(metadata.dataset)
        self.connection = connect({**tables, "roll_ups": self._roll_ups()})
        self.connection.execute(read_sql("figures"))

        scored = {row["name"]: row["is_unanswerable"] for row in self.query("categories")}
        hidden = {each.name for each in self.benchmark.roll_ups if not each.shown}
        self.categories = [name for name in scored if name not in hidden]
        # Those in which the right answer to every question is to decline.
        self.unanswerable = [name for name in self.categories if scored[name]]
        ranking = [each.name for each in self.benchmark.headline if each.name in scored]
        self.ranked_category = (ranking or self.categories)[0]

        self.questions = len(tables["questions"])
        self.conversations = len(tables["questions"]["conversation_id"].unique())
        self.tallies = self.read(Tally, "tallies")
        self.systems = {each.system: each for each in self.read(SystemTally, "systems")}
        self.calls = self.read(CallTally, "spend")
        self.own_readers = {system.label for system in self.spec.systems if system.own_reader}
        # Whether every answer is the extractive reader's.
        self.extractive = not (self.spec.reader or self.own_readers) and all(
            tally.extractive or "answer" not in self.spec.system(tally.system).stages_elsewhere
            for tally in self.tallies
        )

    def query(self, name: str, **values: object) -> list[dict[str, Any]]:
        """Floats are rounded, so that the order in which threads add them up does not show."""
        result = self.connection.execute(read_sql(name), values)
        names = [column[0] for column in result.description]
        rows = ([round(v, 12) if isinstance(v, float) else v for v in r] for r in result.fetchall())
        return [dict(zip(names, row, strict=True)) for row in rows]

    def read(self, kind: type[Row], name: str, **values: object) -> list[Row]:
        return [kind(**row) for row in self.query(name, **values)]

    @cached_property
    def coverage(self) -> list[Coverage]:
        return self.read(Coverage, "coverage")

    @cached_property
    def irregular(self) -> dict[str, list[IrregularRow]]:
        """By kind."""
        fallback = self.spec.fallback_judge and self.spec.fallback_judge.model
        judge = self.spec.judge.model if self.spec.judge and fallback else None
        rows = self.read(IrregularRow, "irregular", judge=judge, fallback=fallback)
        return defaultdict(list, grouped(rows, lambda row: str(row.kind)))

    def _roll_ups(self) -> pa.Table:
        """For each kind of question, the figures that it counts in: roll-ups and its category."""
        questions, roll_ups = self.tables["questions"], self.benchmark.roll_ups
        columns = (questions[name].to_pylist() for name in ("category", "unanswerable"))
        kinds = sorted(set(zip(*columns, strict=True)))
        strata = {category: number for number, (category, _) in enumerate(kinds)}
        taken, rows = {each.name for each in roll_ups}, []
        for category, unanswerable in kinds:
            own = f"{category} (category)" if category in taken else category
            figures = [(own, 0, len(taken))] + [
                (each.name, strata[category] if each.by_category else 0, place)
                for place, each in enumerate(roll_ups)
                if each.includes(category, unanswerable)
            ]
            rows += [(category, unanswerable, *figure) for figure in figures]
        kind = {"category": _TEXT, "unanswerable": _FLAG}
        return _table(rows, **kind, name=_TEXT, stratum=_INT, place=_INT)
