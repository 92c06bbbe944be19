"""Values that a dataset keeps as Python does: a literal in a string, or a row of a Parquet file."""

import ast
import json
import warnings
from contextlib import suppress

from .io.fields import Row, field_name
from .io.jsonfile import MAX_DEPTH

MAX_LITERAL = 1_000_000


def read_literal(row: Row, name: str) -> object:
    """The value that a field spells in JSON or as a Python literal. Nothing in it is evaluated."""
    if not isinstance(row.get(name), str):
        row.require(name)
        return row.get(name)
    if len(text := row.text(name, required=True)) > MAX_LITERAL:
        raise row.error(f'"{name}" is over the limit of {MAX_LITERAL:,} characters.')
    for parse in (json.loads, ast.literal_eval):
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return with_rows(parse(text), f"{row.place}, {name}")
    raise row.error(f'"{name}" is neither JSON nor a plain Python literal. Is it truncated?')


def with_rows(value: object, place: str, depth: int = 0) -> object:
    """The value with each dict as a row that knows its place, as if it had been read from JSON."""
    if depth > MAX_DEPTH:
        raise Row(place[:200], {}).error(f"nested deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(value, list | tuple):
        return [with_rows(item, f"{place} #{n}", depth + 1) for n, item in enumerate(value, 1)]
    if not isinstance(value, dict):
        return value
    row = Row(place, {}, list(map(str, value)))
    for key, item in zip(row.written, value.values(), strict=True):
        row.put(key, with_rows(item, f"{place}, {field_name(key)[:40]}", depth + 1))
    return row
