"""JSON and JSON Lines, streamed through ijson so that one record is in memory at a time."""

import ast
import json
import re
import warnings
from collections.abc import Container, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import ijson

from ...core.errors import InputError
from ...core.text import open_text
from .fields import InputRow, field_name

MAX_DEPTH = 64
MAX_RECORD_CHARACTERS = 64_000_000
MAX_RECORD_VALUES = 2_000_000
MAX_LITERAL = 1_000_000
_PIECE = 2**16
_BLOCK = 2**20
_NEWLINE = ord("\n")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_PYTHON_LITERAL = re.compile(r"""\s*[\[{]+\s*['"]""")
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"
_UP_TO_LAST_STRING = re.compile(rf'(?s)(?:[^"/]*+(?:(?:{_COMMENT}|/)[^"/]*+)*+"[^"]*+")++')
# ijson refuses these, but Python's json, hand editing and joining files all produce them.
_CONSTANTS = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}
_STAND_INS = {name: json.dumps(value) for name, value in _CONSTANTS.items()}
_STAND_INS |= {"\ufeff": " ", ",": " "}
_MAYBE_LAST_COMMA = re.compile(r",\s*+[\]}/]")
_NONSTANDARD = re.compile(
    rf"(?s){_STRING}|{_COMMENT}|NaN|-?Infinity|\ufeff|,(?=(?:\s|{_COMMENT})*+[\]}}])"
)
# ijson fails on half of a surrogate pair, or joins it to whichever escape follows.
_MAYBE_SURROGATE = re.compile(r"\\u[dD]")
_LONE_SURROGATE = re.compile(r"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2}))")


def read_json(path: Path, without: Container[str] = ()) -> Iterator[InputRow]:
    """The objects in a file: those of a list, or those that follow one another.

    Fields named in `without` are null at any depth, and do not count against the limits.
    """
    with open_text(path) as file:
        yield from _RecordReader(file, path, without).records()


def read_object(path: Path, without: Container[str] = ()) -> InputRow:
    """The only object in a file."""
    if len(found := list(read_json(path, without))) != 1:
        raise InputError(f"{path}: expected one object. Restore the file.")
    return found[0]


class _RecordReader:
    """Builds rows from ijson's events. ijson tells no positions, so it gets a line at a time."""

    def __init__(self, file: TextIO, path: Path, without: Container[str]) -> None:
        self._file, self._path, self._without = file, path, without
        self._events = chain.from_iterable(self._events_by_line())
        self._line, self._number, self._open_lists = 1, 1, 0
        # The place of the record that is being read, and its size so far.
        self._record_place, self._characters, self._values = "", 0, 0

    def records(self) -> Iterator[InputRow]:
        for event, _ in self._events:
            if event == "start_map":
                self._record_place = self._place()
                record = self._object(self._record_place, 0)
                self._check_size(self._characters)
                yield record
                self._record_place, self._characters, self._values = "", 0, 0
                self._number += 1
            elif event in _NESTING:
                self._open_lists += _NESTING[event]
            else:
                raise self._error_in_line("expected an object, in {braces}")

    def _object(self, place: str, depth: int) -> InputRow:
        names: list[str] = []
        row = InputRow(place, {}, names)
        for event, name in self._events:
            if event == "end_map":
                break
            event, value = self._skip_value() if name in self._without else next(self._events)
            if event in _NESTING:
                value = self._nested(event, _field_place(place, name), depth + 1)
            self._characters += len(name) + (len(value) if event == "string" else 0)
            self._values += bool(names)
            names.append(name)
            row.put(name, value)
        return row

    def _nested(self, opening: str, place: str, depth: int) -> object:
        if depth >= MAX_DEPTH:
            raise InputError(f"{place[:200]}…: {_TOO_DEEP}.")
        if opening == "start_map":
            return self._object(place, depth)
        items: list[object] = []
        for event, value in self._events:
            if event == "end_array":
                break
            if event in _NESTING:
                value = self._nested(event, f"{place} #{len(items) + 1}", depth + 1)
            self._characters += len(value) if event == "string" else 0
            self._values += bool(items)
            items.append(value)
        return items

    def _skip_value(self) -> tuple[str, Any]:
        depth = 0
        while depth := depth + _NESTING.get(next(self._events)[0], 0):
            pass
        return "null", None

    def _events_by_line(self) -> Iterator[list[tuple[str, Any]]]:
        events = ijson.sendable_list()
        parser = ijson.basic_parse_coro(events, multiple_values=True, allow_comments=True)
        try:
            for line in self._lines():
                # JSON Lines that were cut out of a list keep a comma after each record.
                if not (self._record_place or self._open_lists) and line.strip() == b",":
                    line = line.replace(b",", b" ")
                parser.send(line)
                yield events
                events.clear()
                self._line += line[-1] == _NEWLINE
        except ijson.JSONError as error:
            # ijson's message goes on to quote the text, and is bytes if that has half a character.
            cause = re.search(r"error: ([^.\n]*)", str(error))
            raise self._error_in_line(f"not valid JSON ({cause and cause[1]})") from None
        except (ArithmeticError, SystemError):  # SystemError is from an integer of 4,300 digits.
            raise self._error_in_line("a number is too large to read") from None
        # ijson lets a file end inside a comment or string, which would swallow this last value.
        with suppress(ijson.JSONError):
            parser.send(b"\n[]")
            parser.close()
            if events:
                return
        raise InputError(f"{self._place()}: the JSON ends early. Is it truncated?")

    def _lines(self) -> Iterator[bytes]:
        """The file as standard JSON. A long line is cut, so that its events are few to hold."""
        for piece in self._pieces():
            content = _standard(piece).encode()
            for start in range(0, len(content), _BLOCK):
                yield from content[start : start + _BLOCK].splitlines(keepends=True)
                self._check_size(self._characters)

    def _pieces(self) -> Iterator[str]:
        """The file's text, cut only at the ends of strings, so that each piece begins outside."""
        rest = ""
        while more := self._file.read(max(_PIECE, len(rest))):
            text = rest + more
            # Blanking the escapes first is several times faster than a pattern that knows of them.
            found = _UP_TO_LAST_STRING.match(text.replace("\\\\", "  ").replace('\\"', "  "))
            end = found.end() if found else 0
            yield text[:end]
            rest = text[end:]
            self._check_size(len(rest))
        # To ijson, half of NaN or Infinity is a wrong word, but half of null is a file cut short.
        yield re.sub(r"(?:\bNa?|-?\bI[nfit]*)\Z", "nu", rest.rstrip())

    def _place(self) -> str:
        number = f", record {self._number}" if self._open_lists else ""
        return self._record_place or f"{self._path}, line {self._line}{number}"

    def _error_in_line(self, problem: str) -> InputError:
        return InputError(f"{self._path}, line {self._line}: {problem}.")

    def _check_size(self, characters: int) -> None:
        if characters > MAX_RECORD_CHARACTERS or self._values > MAX_RECORD_VALUES:
            raise InputError(
                f"{self._place()}: one record is over the limit of {MAX_RECORD_CHARACTERS:,} "
                f"characters or {MAX_RECORD_VALUES:,} values. Write a list of smaller records."
            )


def _standard(text: str) -> str:
    """The text with stand-ins for what ijson cannot read."""
    if "NaN" in text or "Infinity" in text or "\ufeff" in text or _MAYBE_LAST_COMMA.search(text):
        text = _NONSTANDARD.sub(_stand_in, text)
    if _MAYBE_SURROGATE.search(text):
        text = _LONE_SURROGATE.sub(lambda found: "?" if found[1] else found[0], text)
    # A comma that may follow a record gets a line of its own, or goes if it ends the file.
    return re.sub(r"\},(?=[ \t]*\n)", "}\r,", text).rstrip().removesuffix(",")


def _stand_in(found: re.Match[str]) -> str:
    # A comment goes, since it would hide that the comma before it ends the line.
    return "" if found[0].startswith("//") else _STAND_INS.get(found[0], found[0])


def embedded_json(text: str, place: str) -> object:
    """The JSON or Python literal that a text holds, with rows for its objects, or else the text.

    Nothing in it is evaluated.
    """
    if text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, ArithmeticError, RecursionError):
            value = json.loads(text, parse_float=Decimal, parse_constant=_CONSTANTS.get)
            return with_rows(value, place)
    if _PYTHON_LITERAL.match(text) and len(text) <= MAX_LITERAL:
        with (
            suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
            warnings.catch_warnings(action="ignore"),
        ):
            return with_rows(ast.literal_eval(text.strip()), place)
    return text


def read_literal(row: InputRow, name: str) -> object:
    """The list or object that a field holds, or spells in JSON or as a Python literal."""
    row.require(name)
    if isinstance(value := row.get(name), str):
        value = embedded_json(value, f"{row.place}, {name}")
    if isinstance(value, str):
        raise row.error(
            f'"{name}" is neither JSON nor a plain Python literal of up to {MAX_LITERAL:,} '
            "characters. Is it truncated?"
        )
    return value


def with_rows(value: object, place: str, depth: int = 0) -> object:
    """Turn each object into a row whose place is the way to it: "line 1, sessions #2, turns #5"."""
    if not isinstance(value, dict | list | tuple):
        return value
    if depth >= MAX_DEPTH:
        raise InputError(f"{place[:200]}…: {_TOO_DEEP}.")
    if not isinstance(value, dict):
        return [with_rows(item, f"{place} #{n}", depth + 1) for n, item in enumerate(value, 1)]
    row = InputRow(place, {}, list(map(str, value)))
    for name, item in zip(row.written, value.values(), strict=True):
        row.put(name, with_rows(item, _field_place(place, name), depth + 1))
    return row


def _field_place(place: str, name: str) -> str:
    return f"{place}, {field_name(name)[:40]}"
