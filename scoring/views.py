"""The DuckDB views over a trial's tables, and the queries in `sql/` that read them."""

import tempfile
import uuid
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from ..core.metadata import Metadata
from .graders.grader import FIGURES
from .metrics import METRICS
from .pricing.prices import charge, is_the_users, price_of, prices_of, tiers

Connection = duckdb.DuckDBPyConnection
_RATES = ("input", "output", "cached_input", "cache_write")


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


def query(connection: Connection, name: str, **values: object) -> list[dict[str, Any]]:
    """Floats are rounded, so that the order in which threads add them up does not show."""
    result = connection.execute(read_sql(name), values)
    names = [column[0] for column in result.description]
    return [
        {n: round(v, 12) if isinstance(v, float) else v for n, v in zip(names, row, strict=True)}
        for row in result.fetchall()
    ]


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


def spec_tables(
    metadata: Metadata, models: Collection[str], errata: Collection[str]
) -> dict[str, pa.Table]:
    """The small tables that the views need besides the folder's files."""
    spec = metadata.spec
    entries = [(system, budget) for system in spec.systems for budget in spec.budgets_of(system)]
    expected = [
        (entry, system.label, budget, run, system.given, bool(system.own_reader))
        for entry, (system, budget) in enumerate(entries)
        for run in spec.runs_of(system)
    ]
    text, whole, real = pa.string(), pa.int64(), pa.float64()
    return {
        "expected": _table(
            expected,
            entry=whole,
            system=text,
            budget=whole,
            run=whole,
            given=text,
            own_reader=pa.bool_(),
        ),
        "prices": _table(
            list(_price_rows(metadata, models)),
            model=text,
            **dict.fromkeys(_RATES, real),
            in_batch=pa.bool_(),
            above=whole,
            up_to=whole,
            is_own=pa.bool_(),
        ),
        "errata": _table([(each,) for each in sorted(errata)], question_id=text),
    }


def _price_rows(metadata: Metadata, models: Collection[str]) -> Iterator[tuple[object, ...]]:
    """One for each model, tier of input tokens, and whether in a batch."""
    prices = prices_of(metadata, models)
    for model, batch in product(sorted(models), (False, True)):
        if price := price_of(model, prices):
            rates = tiers(price, batch)
            for above, up_to in pairwise((*rates, 2**62)):
                yield model, *rates[above], batch, above, up_to, is_the_users(price)


def _table(rows: Collection[tuple[object, ...]], **types: pa.DataType) -> pa.Table:
    records = [dict(zip(types, row, strict=True)) for row in rows]
    return pa.Table.from_pylist(records, pa.schema(types))
