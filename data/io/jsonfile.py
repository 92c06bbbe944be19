"""JSON and JSON Lines, streamed so that only one record is in memory at a time."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from ...core.errors import InputError
from ...core.text import open_text
from .fields import Row, field_name

MAX_DEPTH = 64
MAX_RECORD_CHARACTERS = 64_000_000
MAX_RECORD_VALUES = 2_000_000
_PIECE = 2**16
# An object becomes a tuple of pairs, so that a repeated key is seen. NaN becomes null.
_DECODER = json.JSONDecoder(
    object_pairs_hook=tuple,
    parse_float=Decimal,
    parse_constant=lambda name: None if name == "NaN" else name,
)
_STRING = r'"(?:[^"\\]++|\\.?)*+"?'
_DATA_OR_COMMENT = re.compile(rf'(?s)((?:[^"/]++|{_STRING})++)|//[^\n]*|/\*.*?(?:\*/|\Z)')
# What the parser stops at when the text ends inside a comment, a number, a word or an escape.
_UNFINISHED = re.compile(r"(?s)/[/*].*|[\w\\/.+-]{0,12}\n?")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
# Files joined end to end have byte-order marks in the middle.
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]\ufeff]*")


def read_json(path: Path) -> Iterator[Row]:
    """The objects in a file: those of a list, or those that follow one another."""
    text, start, at_end = "", 0, False
    line, number, open_lists = 1, 1, 0
    with open_text(path) as file:
        while not at_end or start < len(text):
            gap = _BETWEEN_RECORDS.match(text, start)[0]  # type: ignore[index]
            start, line = start + len(gap), line + gap.count("\n")
            open_lists += gap.count("[") - gap.count("]")
            place = f"{path}, line {line}" + (f", record {number}" if open_lists else "")
            if record := _decode(text, start, path, line):
                value, end = record
                _check_size(text[start:end], place)
                yield _with_rows(value, place)
                start, line, number = end, line + text.count("\n", start, end), number + 1
            elif at_end:
                break
            else:
                _check_size(text := text[start:], place)
                more = file.read(max(_PIECE, len(text)))
                text, start, at_end = _without_comments(text + (more or "\n")), 0, not more
    if open_lists or start < len(text):
        raise InputError(f"{place}: the JSON ends early. Is it truncated?")


def embedded_json(text: str, place: str) -> object:
    """The JSON that a text holds, with rows for its objects. Any other text stays as it is."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return text
    try:
        value = _DECODER.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return text
    return _with_rows(value, place)


def _decode(text: str, start: int, path: Path, line: int) -> tuple[object, int] | None:
    """The object at `start` and where it ends, or None if the text may stop in the middle of it."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or _UNFINISHED.fullmatch(text, error.pos):
            return None
        line += text.count("\n", start, error.pos)
        problem = f"not valid JSON ({error.msg.removesuffix(' at')})"
    except RecursionError:
        problem = _TOO_DEEP
    except (ValueError, ArithmeticError):
        problem = "a number is too large to read"
    else:
        if isinstance(value, tuple):
            return value, end
        problem = "expected an object, in {braces}"
    raise InputError(f"{path}, line {line}: {problem}.")


def _without_comments(text: str) -> str:
    """Blank out comments but keep their lines. One that reaches the end may go on, so it stays."""

    def replacement(match: re.Match[str]) -> str:
        return (
            match[0] if match[1] or match.end() == len(text) else "\n" * match[0].count("\n") + " "
        )

    return _DATA_OR_COMMENT.sub(replacement, text) if "//" in text or "/*" in text else text


def _check_size(record: str, place: str) -> None:
    """Refuse a record that is over a limit. Its values are counted by the commas between them."""
    if len(record) > MAX_RECORD_CHARACTERS or (
        record.count(",") > MAX_RECORD_VALUES
        and re.sub(_STRING, "", record).count(",") > MAX_RECORD_VALUES
    ):
        raise InputError(
            f"{place}: one record is over the limit of {MAX_RECORD_CHARACTERS:,} "
            f"characters or {MAX_RECORD_VALUES:,} values. Write a list of smaller records."
        )


def _with_rows(value: Any, place: str, depth: int = 0) -> Any:
    """Turn each object into a Row whose place is the way to it: "line 1, sessions #2, turns #5"."""
    if not isinstance(value, tuple | list):
        return value
    if depth >= MAX_DEPTH:
        raise InputError(f"{place[:200]}…: {_TOO_DEEP}.")
    if isinstance(value, list):
        return [_with_rows(item, f"{place} #{n}", depth + 1) for n, item in enumerate(value, 1)]
    row = Row(place, {}, [key for key, _ in value])
    for key, item in value:
        row.put(key, _with_rows(item, f"{place}, {field_name(key)[:40]}", depth + 1))
    return row
