"""Shards: Parquet files that are replaced atomically and carry their own key and checksum."""

import json
import os
import types
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import pyarrow as pa
import pyarrow.parquet as pq

R = TypeVar("R")
_MARK = b"memtrial-stamp:"
_BLANK = b"0" * 8


@dataclass(frozen=True)
class Stamp:
    """What a shard was made from (`key`, `upstream`) and what the next stage depends on (`digest`).

    `failed` counts the failure rows that this stage wrote itself, and `missing` the questions that
    have no row yet, because the others' rows were carried over.
    """

    key: str = ""
    upstream: str = ""
    digest: str = ""
    failed: int = 0
    missing: int = 0


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A crash or a full disk leaves the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_shard(path: Path, kind: type[R], rows: Sequence[R], stamp: Stamp) -> None:
    table = to_table(kind, rows)
    sink = pa.BufferOutputStream()
    # The dictionary holds a context that many questions share only once.
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        dictionary_pagesize_limit=2**28,
        store_schema=False,
        write_statistics=False,
    ) as writer:
        writer.write_table(table)
        note = _MARK + _BLANK + json.dumps(asdict(stamp)).encode()
        writer.add_key_value_metadata({b"memtrial": note})
    head, _, tail = sink.getvalue().to_pybytes().rpartition(_MARK + _BLANK)
    write_atomically(path, head + _MARK + _checksum(head, tail) + tail)


def read_stamp(path: Path) -> Stamp | None:
    """None if the shard is missing, or if any byte of it has changed."""
    try:
        head, _, rest = path.read_bytes().rpartition(_MARK)
    except FileNotFoundError:
        return None
    checksum, tail = rest[: len(_BLANK)], rest[len(_BLANK) :]
    if not head or checksum != _checksum(head, tail):
        return None
    return Stamp(**json.loads(tail[: tail.index(b"}") + 1]))


def read_shard(path: Path, kind: type[R]) -> list[R]:
    with pq.ParquetFile(path) as file:
        rows = file.read(use_threads=False).to_pylist(maps_as_pydicts="strict")
    return [kind(**row) for row in rows]


def read_if_intact(path: Path, kind: type[R]) -> list[R]:
    return read_shard(path, kind) if read_stamp(path) else []


def _checksum(head: bytes, tail: bytes) -> bytes:
    return b"%08x" % zlib.crc32(tail, zlib.crc32(head))


_PLAIN = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    datetime: pa.timestamp("us"),
}


def _arrow_type(hint: Any) -> pa.DataType:
    origin = get_origin(hint)
    if origin in (Union, types.UnionType):
        return _arrow_type(get_args(hint)[0])
    if origin is dict:
        return pa.map_(*map(_arrow_type, get_args(hint)))
    if origin is list:
        return pa.list_(_arrow_type(get_args(hint)[0]))
    return pa.string() if origin is Literal else _PLAIN[hint]


@cache
def schema_of(kind: type) -> pa.Schema:
    return pa.schema({name: _arrow_type(hint) for name, hint in get_type_hints(kind).items()})


def to_table(kind: type[R], rows: Sequence[R]) -> pa.Table:
    schema = schema_of(cast(type, kind))
    return pa.table({name: [getattr(row, name) for row in rows] for name in schema.names}, schema)
