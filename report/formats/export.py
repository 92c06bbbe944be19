"""Rows written out as they stream by, so that no export holds a whole trial in memory."""

import csv
import io
import json
from collections.abc import Iterator
from math import isfinite
from typing import IO, Any

import pyarrow as pa

from ...data.io.cells import escape_formula


def write_jsonl(rows: pa.RecordBatchReader, file: IO[bytes]) -> None:
    for row in _records(rows):
        # JSON has no NaN or Infinity.
        row |= {name: None for name, v in row.items() if isinstance(v, float) and not isfinite(v)}
        file.write(json.dumps(row, default=str).encode() + b"\n")


def write_longmemeval(rows: pa.RecordBatchReader, file: IO[bytes]) -> None:
    """The official scorer averages over the lines it is given, so a failure gets an empty one."""
    for row in _records(rows):
        line = {"question_id": row["question_id"], "hypothesis": row["prediction"] or ""}
        file.write(json.dumps(line).encode() + b"\n")


def write_csv(rows: pa.RecordBatchReader, file: IO[bytes]) -> None:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    try:
        writer = csv.writer(text)
        writer.writerow(map(_cell, rows.schema.names))
        for batch in rows:
            columns = (map(_cell, column.to_pylist()) for column in batch.columns)
            writer.writerows(zip(*columns, strict=True))
    finally:
        text.detach()


WRITERS = {"jsonl": write_jsonl, "csv": write_csv, "longmemeval": write_longmemeval}


def _records(rows: pa.RecordBatchReader) -> Iterator[dict[str, Any]]:
    for batch in rows:
        yield from batch.to_pylist()


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = "\n".join(map(str, value))
    return escape_formula(value) if isinstance(value, str) else value
