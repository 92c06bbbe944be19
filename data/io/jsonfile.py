"""JSON and JSON Lines, streamed so that only one record is in memory at a time."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import ijson

from ...core.errors import InputError
from .fields import Row
from .files import open_text

MAX_DEPTH = 64
MAX_RECORD_CHARACTERS = 64_000_000
MAX_RECORD_VALUES = 2_000_000
_PIECE = 2**18
_SURROGATE = re.compile(r"\\u[dD]")
# An escaped backslash or a whole pair, to keep; or half a pair, which the parser mishandles.
_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
# A string, to keep; or the NaN that Python writes for a missing value.
_NAN = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|\bNaN\b')
# Besides its own error, the parser passes on Python's for a number that is too large.
_UNPARSED = (ijson.JSONError, ValueError, ArithmeticError, SystemError)


def read_json(path: Path) -> Iterator[Row]:
    """The objects in a file: those of a list, or those that follow one another."""
    nest: list[Row | list[object]] = []
    keys: list[str] = []
    key, listed = "", False
    characters = values = objects = last_line = 0
    for line, size, events in _events(path):
        characters += size
        objects, last_line = objects if line == last_line else 0, line
        for event, value in events:
            if event == "map_key":
                key = value
                continue
            if not nest and event != "start_map":
                if event != ("end_array" if listed else "start_array"):
                    raise InputError(f"{path}, line {line}: expected an object, in {{braces}}.")
                listed = not listed
                continue
            if event in ("start_map", "start_array"):
                if len(nest) >= MAX_DEPTH:
                    raise InputError(
                        f"{path}, line {line}: nested deeper than the limit of {MAX_DEPTH} levels."
                    )
                objects += event == "start_map"
                place = f"{path}, line {line}" + (f", object {objects}" if objects > 1 else "")
                nest.append(Row(place, {}) if event == "start_map" else [])
                keys.append(key)
                continue
            if event in ("end_map", "end_array"):
                value, key = nest.pop(), keys.pop()
            values += 1
            if not nest:
                characters = values = 0
                yield value
            elif isinstance(parent := nest[-1], Row):
                parent.put(key, value)
            else:
                parent.append(value)
        if characters > MAX_RECORD_CHARACTERS or values > MAX_RECORD_VALUES:
            raise InputError(
                f"{path}, line {line}: one record is over the limit of {MAX_RECORD_CHARACTERS:,} "
                f"characters or {MAX_RECORD_VALUES:,} values. Write a list of smaller records."
            )


def _events(path: Path) -> Iterator[tuple[int, int, list[tuple[str, Any]]]]:
    """The parser's events, a line at a time so that each has a line number."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True, allow_comments=True)
    line = 1
    with open_text(path) as text:
        for piece in _pieces(text):
            try:
                parser.send(piece.encode())
            except _UNPARSED as error:
                raise InputError(f"{path}, line {line}: not valid JSON ({_why(error)}).") from None
            yield line, len(piece), events
            events.clear()
            line += piece.endswith("\n")
    try:
        parser.close()
    except _UNPARSED:
        raise InputError(f"{path}, line {line}: the JSON ends early. Is it truncated?") from None
    yield line, 0, events


def _pieces(text: TextIO) -> Iterator[str]:
    starts_line = True
    while piece := text.readline(_PIECE):
        # A string never spans lines, so at the start of one we know that we are outside it.
        if starts_line and piece.startswith("```"):
            piece = "\n"
        if starts_line and "NaN" in piece:
            piece = _NAN.sub(lambda match: match[1] or "null", piece)
        if not (starts_line := piece.endswith("\n")):
            # Don't end inside an escape.
            for _ in range(_PIECE):
                if "\\" not in piece[-6:] or not (more := text.read(1)):
                    break
                piece += more
        if "\\u" in piece and _SURROGATE.search(piece):
            piece = _ESCAPE.sub(lambda match: match[1] or "?", piece)
        # Files joined end to end have byte-order marks in the middle.
        yield piece.lstrip("\ufeff") or " "


def _why(error: Exception) -> str:
    reason = error.args[0] if isinstance(error, ijson.JSONError) else "a value cannot be read"
    text = reason.decode(errors="replace") if isinstance(reason, bytes) else str(reason)
    return text.partition("\n")[0].rpartition("error: ")[2].rstrip(".")
