"""Journals: one JSON line per billed call or saved result, written as soon as it arrives."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ...core.records import Reply, Usage
from ...core.rows import CallRow
from ...core.text import storable
from ...scoring.prices import Prices, most_dollars, total
from ...scoring.summary import Spend

# Within a folder: a file for each call that is in flight, or never got its reply.
SENT = Path("calls", "sent")
_CALL = TypeAdapter(CallRow)
_REQUEST = re.compile(rb'"request": "(\w+)"')
_NAMES = [field.name for field in fields(CallRow)]


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        # How many bytes `find` has read, and by request the lines in them with their places.
        self._indexed = 0
        self._lines: dict[str, list[tuple[int, bytes]]] = defaultdict(list)

    def read(self) -> list[CallRow]:
        """Oldest first. Lines that a crash cut short and unknown fields are passed over."""
        return _parsed(self._lines_from(0))

    def find(self, requests: Iterable[str]) -> list[CallRow]:
        """The calls for these requests. It reads a line once, and parses only those asked for."""
        with self._lock:
            for line in self._lines_from(self._indexed):
                if not line.endswith(b"\n"):
                    break
                if request := _REQUEST.search(line):
                    self._lines[request[1].decode()].append((self._indexed, line))
                self._indexed += len(line)
            found = {each for request in requests for each in self._lines.get(request, ())}
        return _parsed(line for _, line in sorted(found))

    def _lines_from(self, place: int) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(place)
            yield from file

    def append(self, call: CallRow) -> None:
        self.extend([call])

    def extend(self, calls: Iterable[CallRow]) -> None:
        rows = ({name: getattr(call, name) for name in _NAMES} for call in calls)
        if lines := "".join(f"{json.dumps(row)}\n" for row in rows).encode():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, self.path.open("a+b") as file:
                # A crash or a full disk may have cut the last line short.
                file.seek(max(0, file.tell() - 1))
                file.write(lines if file.read(1) in (b"", b"\n") else b"\n" + lines)


class SavedResults:
    """What a store has said, by key. Each result is saved at once, so a stop does not cost it."""

    def __init__(self, path: Path) -> None:
        self._path, self._saved = path, dict[str, list[Any]]()
        for line in path.read_bytes().splitlines() if path.exists() else ():
            # A crash may have cut the line short.
            with suppress(ValueError):
                key, *values = json.loads(line)
                self._saved[key] = values

    def once(self, key: str, ask: Callable[[], Iterable[Any]]) -> list[Any]:
        """The JSON values that `ask` gives. It is called only if they were never saved."""
        if key not in self._saved:
            self._saved[key] = list(ask())
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"\n{json.dumps([key, *self._saved[key]])}")
        return self._saved[key]


def journalled(paths: Iterable[Path]) -> Iterator[CallRow]:
    """The calls of several journals."""
    return (call for path in paths for call in Journal(path).read())


def abandoned(folder: Path, prices: Prices, attempt: str = "") -> Spend:
    """The calls that were sent and have no reply, with the most that they can have cost."""
    costs = list(most_dollars_of_each(folder, prices, attempt))
    return Spend(calls=len(costs), input_tokens=None, output_tokens=None, dollars=total(costs))


def most_dollars_of_each(folder: Path, prices: Prices, attempt: str = "") -> Iterator[float | None]:
    for path in sorted((folder / SENT).glob(f"{attempt}*.json")):
        # A record that is gone has been answered, and one that is cut short was never sent.
        with suppress(FileNotFoundError, ValueError, TypeError):
            model, prompt_tokens, token_cap = json.loads(path.read_bytes())
            yield most_dollars(str(model), prices, prompt_tokens, token_cap)


def with_usage(call: CallRow, usage: Usage) -> CallRow:
    used = {field.name: getattr(usage, field.name) for field in fields(usage)}
    return replace(call, billed_dollars=used.pop("dollars"), **used)


def with_reply(call: CallRow, reply: Reply) -> CallRow:
    row = with_usage(call, reply.usage)
    row.reply, row.error, row.adjusted = storable(reply.text), reply.error, reply.adjusted
    row.prompt_cut, row.reply_cut, row.message = reply.prompt_cut, reply.reply_cut, reply.message
    return row


def _parsed(lines: Iterable[bytes]) -> list[CallRow]:
    calls = []
    for line in lines:
        with suppress(ValueError, AttributeError, RecursionError):
            known = {name: value for name, value in json.loads(line).items() if value is not None}
            calls.append(_CALL.validate_python(known))
    return calls
