"""Journals: one JSON line per billed call, written as soon as its reply arrives."""

import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from pydantic import TypeAdapter

from ...core.rows import CallRow

_CALL = TypeAdapter(CallRow)
_NAMES = [field.name for field in fields(CallRow)]


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._ends_whole = False

    def read(self) -> list[CallRow]:
        """Oldest first. Lines that a crash cut short and unknown fields are passed over."""
        calls = []
        for line in self.path.read_bytes().splitlines() if self.path.exists() else []:
            with suppress(ValueError, AttributeError, RecursionError):
                known = {name: v for name, v in json.loads(line).items() if v is not None}
                calls.append(_CALL.validate_python(known))
        return calls

    def append(self, call: CallRow) -> None:
        line = json.dumps({name: getattr(call, name) for name in _NAMES}).encode() + b"\n"
        with self._lock:
            if not self._ends_whole:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                line = b"\n" + line if self._is_cut() else line
            self._ends_whole = False
            with self.path.open("ab", buffering=0) as file:
                while line:
                    line = line[file.write(line) :]
            self._ends_whole = True

    def _is_cut(self) -> bool:
        if not self.path.exists() or not self.path.stat().st_size:
            return False
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() != b"\n"


def journalled(paths: Iterable[Path]) -> Iterator[CallRow]:
    """The calls of several journals."""
    return (call for path in paths for call in Journal(path).read())
