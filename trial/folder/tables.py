"""A folder's files as the tables under the views: for memtrial, and for plain DuckDB."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.json as pj
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from ...core.rows import AnswerRow, CallRow, IngestRow, JudgeRow, RetrieveRow, StageName
from ...scoring.queries import connect, read_sql
from .journal import Journal
from .shards import schema_of, to_table

STAGES: dict[str, tuple[StageName, type]] = {
    "ingests": ("ingest", IngestRow),
    "retrievals": ("retrieve", RetrieveRow),
    "answers": ("answer", AnswerRow),
    "verdicts": ("judge", JudgeRow),
}


def as_dataset(paths: Iterable[Path], kind: type) -> Any:
    """Read through Arrow, because DuckDB would take a `[` or `*` in a path for a pattern."""
    return ds.FileSystemDataset.from_paths(
        [str(path.absolute()) for path in paths],
        schema_of(kind),
        ds.ParquetFileFormat(pre_buffer=False),
        LocalFileSystem(),
    )


def read_table(paths: Iterable[Path], kind: type) -> pa.Table:
    """Contexts are left null, because they are most of a folder and no figure needs them."""
    schema = schema_of(kind)
    columns = [name for name in schema.names if name != "context"]
    tables = [_open(path).read(columns, use_threads=False) for path in paths]
    whole = pa.concat_tables([schema.empty_table(), *tables], promote_options="default")
    return whole.combine_chunks()


def read_contexts(
    path: Path, whose: tuple[str, int | None, int]
) -> Iterator[tuple[bytes, list[str]]]:
    """Each distinct context of one system, budget and run, with the ids of its questions."""
    keys = ["system", "budget", "run", "question_id"]
    for batch in _open(path, ["context"]).read([*keys, "context"], use_threads=False).to_batches():
        contexts, sharers = batch["context"], defaultdict(list)
        columns = (column.to_pylist() for column in (*map(batch.column, keys), contexts.indices))
        for system, budget, run, id, index in zip(*columns, strict=True):
            if (system, budget, run) == whose:
                sharers[index].append(id)
        for index, context in enumerate(contexts.dictionary.view(pa.binary()).to_pylist()):
            yield context, sharers[index]


def _open(path: Path, dictionaries: list[str] | None = None) -> pq.ParquetFile:
    """Shards are small and many. Read like this, they take half the time of a dataset's scan."""
    content = pa.BufferReader(path.read_bytes())
    return pq.ParquetFile(content, read_dictionary=dictionaries, pre_buffer=False)


def read_calls(journals: Iterable[Path]) -> pa.Table:
    """Every call of the journals. Arrow reads an intact one, which is many times faster."""
    schema = schema_of(CallRow)
    options = pj.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    tables = [schema.empty_table()]
    for path in journals:
        try:
            content = pa.BufferReader(path.read_bytes())
            table = pj.read_json(content, pj.ReadOptions(use_threads=False), options)
            table.validate(full=True)
        except pa.ArrowInvalid:
            table = to_table(CallRow, Journal(path).read())
        tables.append(table)
    calls = pa.concat_tables(tables).combine_chunks()
    return calls.filter(ds.field("stage").is_valid() & ds.field("model").is_valid())


def views_script(tables: Mapping[str, pa.Table], set_aside: Sequence[str]) -> str:
    """SQL that gives plain DuckDB the same views, when it is started in the folder."""
    with connect(tables, views=False) as connection:
        columns = {
            name: dict(zip(table.column_names, map(str, connection.view(name).types), strict=True))
            for name, table in tables.items()
        }
    aside = f" WHERE question_id NOT IN {_literals(set_aside)}" if set_aside else ""
    kinds = ", ".join(f"'{name}': '{kind}'" for name, kind in columns["journal"].items())
    sources = {
        "questions": f"BY NAME FROM 'questions.parquet'{aside}",
        "journal": "FROM read_json('calls/*/*.jsonl', format = 'newline_delimited',\n"
        f"    ignore_errors = true, columns = {{{kinds}}})\n"
        "WHERE stage IS NOT NULL AND model IS NOT NULL",
    }
    for name, (stage, _) in STAGES.items():
        sources[name] = f"BY NAME FROM read_parquet('{stage}/*.parquet', union_by_name = true)"
    for name in ("expected", "prices", "errata"):
        rows = (_literals(row.values()) for row in tables[name].to_pylist())
        sources[name] = "VALUES\n    " + ",\n    ".join(rows)
    views = []
    for name, source in sources.items():
        # An empty table gives the types, and the columns that the files of an older format lack.
        nulls = ", ".join(f'NULL::{kind} AS "{column}"' for column, kind in columns[name].items())
        rest = f"\nUNION ALL {source}" if len(tables[name]) else ""
        views.append(f"CREATE OR REPLACE TEMP VIEW {name} AS\nSELECT {nulls} WHERE false{rest};")
    return "\n\n".join(["-- In this folder: duckdb -init views.sql", *views, read_sql("views")])


def _literals(values: Iterable[object]) -> str:
    return f"({', '.join(str(duckdb.ConstantExpression(value)) for value in values)})"
