"""How far an attempt is: its steps, its calls, its dollars and the time left."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from ..core.rows import AnswerRow, RetrieveRow
from ..report.wording import duration, money
from ..tasks.steps import Step
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.models import task_name
from ..trial.folder.folder import Unit
from .run_page import page
from .server_watch import in_background

SECONDS_BETWEEN_UPDATES = 5
SECONDS_FOR_LAST_UPDATE = 2
SECONDS_BETWEEN_SAMPLES = 1
# The time left follows from the rate over this many samples.
SAMPLES_REMEMBERED = 120
CALLS = "calls"
# Is told a stage or `CALLS`, how many of its steps or calls have ended, of how many, and a note.
OnProgress = Callable[..., None]


class Progress:
    """Follows a round's steps, for `report` and for the run's progress artifact."""

    def __init__(self, attempt: Attempt, report: OnProgress, steps: list[Step]) -> None:
        self._attempt, self._report = attempt, report
        self._total = Counter(step.stage.name for step in steps)
        self._done: Counter[str] = Counter()
        # By task. A question counts as one call.
        self._calls_left = {
            task_name(step.stage.name, step.unit): self._questions(step.unit)
            for step in steps
            if self._asks_a_model(step)
        }
        self._calls = sum(self._calls_left.values())
        self._samples: deque[tuple[float, int]] = deque(maxlen=SAMPLES_REMEMBERED)
        self._note = "Tasks done"
        self._ended = threading.Event()
        for stage, total in self._total.items():
            self._report(stage, 0, total)

    def __enter__(self) -> Callable[[Step], None]:
        # Only Prefect's UI and the terminal need these, so a failure of theirs is never raised.
        self._publisher = in_background(self._publish)
        in_background(self._follow_calls)
        return self._count

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        wait([self._publisher], SECONDS_FOR_LAST_UPDATE)

    def _count(self, step: Step) -> None:
        stage = step.stage.name
        self._done[stage] += 1
        self._calls_left.pop(task_name(stage, step.unit), None)
        self._report(stage, self._done[stage], self._total[stage])

    def _questions(self, unit: Unit) -> int:
        """Answers or contexts that were made elsewhere may be for only some of the questions."""
        if elsewhere := self._attempt.spec.system(unit.system).stages_elsewhere:
            kind = AnswerRow if "answer" in elsewhere else RetrieveRow
            return len(self._attempt.checklist.rows(elsewhere[-1], unit, kind))
        return len(self._attempt.groups[unit.group])

    def _asks_a_model(self, step: Step) -> bool:
        role = step.stage.role
        is_own = role == "reader" and self._attempt.spec.system(step.unit.system).own_reader
        has_model = role in self._attempt.metadata.models and not is_own
        return has_model and self._attempt.checklist.status(step.stage.name, step.unit) != "done"

    def _follow_calls(self) -> None:
        while not self._ended.wait(SECONDS_BETWEEN_SAMPLES):
            now, open_tasks = self._attempt.models.activity(), dict(self._calls_left)
            left = sum(max(n - now.replies.get(task, 0), 0) for task, n in open_tasks.items())
            if not (self._calls or now.calls or now.waiting_for):
                continue
            unknown = f" and {now.unpriced:,} at an unknown price" if now.unpriced else ""
            paid = f"{now.calls - now.unpriced:,} for {money(now.dollars)}{unknown}"
            parts = [f"paid {paid}", self._time_left(left)]
            parts.append(now.waiting_for and f"waiting for {page().advise(now.waiting_for)}")
            note = "; ".join(filter(None, parts))
            self._note = f"{self._calls - left:,} of {self._calls:,} calls ({note})"
            self._report(CALLS, self._calls - left, self._calls, note)

    def _time_left(self, calls: int) -> str | None:
        self._samples.append((time.monotonic(), calls))
        (then, before), (now, _) = self._samples[0], self._samples[-1]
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
