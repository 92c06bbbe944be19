"""Row classes as Arrow tables."""

import types
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import pyarrow as pa

R = TypeVar("R")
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


def from_table(kind: type[R], table: pa.Table) -> list[R]:
    return [kind(**row) for row in table.to_pylist(maps_as_pydicts="strict")]
