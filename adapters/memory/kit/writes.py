"""Keeping a library's in-memory store on disk, so that another instance need not pay to fill it."""

import base64
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Writes:
    """A file in the store's folder with a line of JSON for each finished write."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "writes.jsonl"

    def append(self, write: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(write) + "\n")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self.path.exists():
            with self.path.open(encoding="utf-8") as file:
                yield from map(json.loads, file)

    def clear(self) -> None:
        self.path.unlink(missing_ok=True)


def pack(vector: Sequence[float]) -> str:
    return base64.b64encode(np.asarray(vector, "<f4").tobytes()).decode()


def unpack(packed: str) -> list[float]:
    return list(np.frombuffer(base64.b64decode(packed), "<f4").tolist())
