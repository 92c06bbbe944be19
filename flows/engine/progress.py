"""How far an attempt is: its steps, its calls, its dollars and the time left."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self, cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from ...report.wording import duration, money
from ...trial.attempt.asking import task_name
from ...trial.attempt.attempt import Attempt
from ...trial.status import MODEL_STAGES
from .lanes import Step
from .watch import best_effort

SECONDS_BETWEEN_UPDATES = 5
SECONDS_FOR_LAST_UPDATE = 2
SECONDS_BETWEEN_LOOKS = 1
# The time left follows from the rate over this many looks.
LOOKS_REMEMBERED = 120
CALLS = "calls"
# Is told a stage or `CALLS`, how many of its steps or calls have ended, of how many, and a note.
OnProgress = Callable[..., None]


class Progress:
    def __init__(self, attempt: Attempt, steps: list[Step], report: OnProgress) -> None:
        self._attempt, self._report = attempt, report
        every = [step for first in steps for step in first.walk()]
        self._total = Counter(step.stage for step in every)
        self._done: Counter[str] = Counter()
        # By task. A question counts as one call.
        self._calls_left = {
            task_name(step.stage, step.unit): len(attempt.groups[step.unit.group])
            for step in every
            if self._asks_a_model(step)
        }
        self._calls = sum(self._calls_left.values())
        self._seen: deque[tuple[float, int]] = deque(maxlen=LOOKS_REMEMBERED)
        self._note = "Tasks done"
        self._ended = threading.Event()
        for stage, total in self._total.items():
            self._report(stage, 0, total)

    def __enter__(self) -> Self:
        self._publisher = best_effort(self._publish)
        best_effort(self._follow_calls)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._publisher.join(SECONDS_FOR_LAST_UPDATE)

    def count(self, step: Step) -> None:
        self._done[step.stage] += 1
        self._calls_left.pop(task_name(step.stage, step.unit), None)
        self._report(step.stage, self._done[step.stage], self._total[step.stage])

    def _asks_a_model(self, step: Step) -> bool:
        role = MODEL_STAGES[step.stage][1] if step.stage in MODEL_STAGES else ""
        is_own = role == "reader" and self._attempt.spec.system(step.unit.system).own_reader
        has_model = role in self._attempt.metadata.models and not is_own
        return has_model and self._attempt.checklist.status(step.stage, step.unit) != "done"

    def _follow_calls(self) -> None:
        while not self._ended.wait(SECONDS_BETWEEN_LOOKS):
            now, open_tasks = self._attempt.activity.of_all(), dict(self._calls_left)
            left = sum(max(n - now.replies.get(task, 0), 0) for task, n in open_tasks.items())
            if not (self._calls or now.calls or now.waiting_for):
                continue
            unknown = f" and {now.unpriced:,} at an unknown price" if now.unpriced else ""
            paid = f"{now.calls - now.unpriced:,} for {money(now.dollars)}{unknown}"
            parts = [f"paid {paid}", self._time_left(left)]
            parts.append(now.waiting_for and f"waiting for {now.waiting_for}")
            note = "; ".join(filter(None, parts))
            self._note = f"{self._calls - left:,} of {self._calls:,} calls ({note})"
            self._report(CALLS, self._calls - left, self._calls, note)

    def _time_left(self, calls: int) -> str | None:
        self._seen.append((time.monotonic(), calls))
        (then, before), (now, _) = self._seen[0], self._seen[-1]
        if not calls or before <= calls or self._attempt.spec.batch:
            return None
        return f"about {duration(calls * (now - then) / (before - calls))} left"

    def _publish(self) -> None:
        artifact = cast(UUID, create_progress_artifact(0, description=self._note))
        total, ended = self._total.total(), False
        while not ended:
            ended = self._ended.wait(SECONDS_BETWEEN_UPDATES)
            with suppress(Exception):
                share = 100 * self._done.total() / total if total else 100
                update_progress_artifact(artifact, share, "Tasks done" if ended else self._note)
