"""The records of a harness's result file.

Two harnesses write one object that holds every retrieved memory too. It is far over the limit for
a record of a dataset, so it is read whole, and without the memories.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from ...core.errors import InputError
from ...core.text import open_text
from ..io.fields import Row
from ..io.jsonfile import read_json
from ..literals import with_rows

MAX_CHARACTERS = 1_000_000_000
_HEAD = 2**20
_MARKS = (
    ('"evaluations"', '"cutoff_results"'),
    ('"metrics_by_cutoff"',),
    ('"results"', '"query_id"'),
)
_BULKY = ("retrieval", "context", "raw_response")


def read_records(path: Path) -> Iterator[Row]:
    with open_text(path) as file:
        text = file.read(_HEAD).lstrip("\ufeff")
        is_large = len(text) >= _HEAD - 1 and text.lstrip().startswith("{")
        if not (is_large and any(all(mark in text for mark in marks) for marks in _MARKS)):
            return read_json(path)
        text += file.read(MAX_CHARACTERS)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path}: over the limit of {MAX_CHARACTERS:,} characters.")
    try:
        record = with_rows(json.loads(text, object_hook=_without_bulk), str(path))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return read_json(path)
        problem = f"not valid JSON ({error.msg.removesuffix(' at')}). Is it truncated?"
        raise InputError(f"{path}, line {error.lineno}: {problem}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or a number is too large.") from None
    assert isinstance(record, Row), "the text begins with a brace"
    return iter([record])


def _without_bulk(fields: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if name not in _BULKY}
