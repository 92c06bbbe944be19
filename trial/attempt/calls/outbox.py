"""Where a task leaves its calls for the next batch, and learns of those that failed there."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ....core.errors import CallFailed, Overflow
from ....core.records import Prompt
from ....core.rows import CallRow
from ....core.spec import ModelSpec
from ...folder.layout import Unit
from ...folder.shards import write_atomically


class WaitsForBatch(Exception):
    """A task has posted its calls. It runs again once their batch has ended."""


class Posted(BaseModel):
    """`row` is what the journal of `unit` is to get, without the reply."""

    key: str
    model: ModelSpec
    prompt: Prompt
    unit: Unit
    row: CallRow


_POSTED = TypeAdapter(list[Posted])


@dataclass(frozen=True)
class Outbox:
    path: Path

    def post(self, name: str, calls: Sequence[Posted]) -> None:
        keys = {*self.posted_before(name), *(call.key for call in calls)}
        write_atomically(self.path / f"{name}.keys", json.dumps(list(keys)).encode())
        write_atomically(
            self.path / f"{name}-{uuid.uuid4().hex}.calls",
            as_json(_POSTED.dump_python(list(calls))),
        )

    def posted_before(self, name: str) -> set[str]:
        """The keys that the task `name` has posted in this attempt."""
        path = self.path / f"{name}.keys"
        return set(json.loads(path.read_bytes())) if path.exists() else set()

    def take(self) -> Iterator[Posted]:
        """Each call once. What is not taken is posted again when its task next runs."""
        seen: set[str] = set()
        for path in sorted(self.path.glob("*.calls")):
            for call in _POSTED.validate_python(json.loads(path.read_bytes())):
                if call.key not in seen:
                    seen.add(call.key)
                    yield call

    def empty(self) -> None:
        for path in self.path.glob("*.calls"):
            path.unlink()

    def save_failures(self, failures: Mapping[str, CallFailed]) -> None:
        plain = {key: [isinstance(each, Overflow), str(each)] for key, each in failures.items()}
        write_atomically(self.path / "failures", json.dumps(plain).encode())

    def failures(self) -> dict[str, CallFailed]:
        path = self.path / "failures"
        plain = json.loads(path.read_bytes()) if path.exists() else {}
        return {key: (Overflow if full else CallFailed)(why) for key, (full, why) in plain.items()}


def as_json(value: object) -> bytes:
    """Not pydantic's own, which refuses the half of a surrogate pair that a prompt may hold."""
    return json.dumps(value).encode()
