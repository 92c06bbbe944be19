"""How far an attempt's calls are, over all its processes."""

import json
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ....adapters.models.pacing.limiter import Limiters
from ..guard import Guard
from ..health import Health


@dataclass
class Snapshot:
    """`replies` are by task. `calls` and `dollars` were paid in this attempt, systems' included."""

    calls: int = 0
    unpriced: int = 0
    dollars: float = 0
    waiting_for: str | None = None
    replies: dict[str, int] = field(default_factory=dict)


class Activity:
    """One per process. A Dask worker's `publish` lets the flow's process see it."""

    def __init__(self, path: Path, guard: Guard, limiters: Limiters, health: Health) -> None:
        self.replies: dict[str, int] = {}
        self.waiting_for: str | None = None
        self._file = path / f"activity-{uuid.uuid4().hex}"
        self._guard, self._limiters, self._health = guard, limiters, health

    def publish(self) -> None:
        with suppress(OSError):
            self._file.write_text(json.dumps(asdict(self._own())), encoding="utf-8")

    def of_all(self) -> Snapshot:
        total = self._own()
        for path in self._file.parent.glob("activity-*"):
            # One that is being written is left out until the next look.
            with suppress(OSError, ValueError):
                other = Snapshot(**json.loads(path.read_bytes()))
                total.calls, total.dollars = (
                    total.calls + other.calls,
                    total.dollars + other.dollars,
                )
                total.unpriced += other.unpriced
                total.waiting_for = total.waiting_for or other.waiting_for
                total.replies |= other.replies
        return total

    def _own(self) -> Snapshot:
        waiting_for = self.waiting_for or self._limiters.waiting_for() or self._health.waiting_for()
        guard = self._guard
        return Snapshot(guard.calls, guard.unpriced, guard.dollars, waiting_for, dict(self.replies))
