"""Counting the steps that have ended, for Prefect's UI and for a terminal."""

from collections import Counter
from collections.abc import Callable
from time import monotonic
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from ...core.rows import Stage
from .lanes import Step

SECONDS_BETWEEN_UPDATES = 5
# Is told a stage, how many of its steps have ended, and how many it has.
OnProgress = Callable[[Stage, int, int], None]


class Progress:
    def __init__(self, steps: list[Step], report: OnProgress) -> None:
        self._report = report
        self._total = Counter(step.stage for first in steps for step in first.walk())
        self._done: Counter[Stage] = Counter()
        self._artifact = cast(
            UUID, create_progress_artifact(0 if steps else 100, description="Tasks done")
        )
        self._updated = monotonic()
        for stage, total in self._total.items():
            self._report(stage, 0, total)

    def count(self, step: Step) -> None:
        self._done[step.stage] += 1
        self._report(step.stage, self._done[step.stage], self._total[step.stage])
        share = self._done.total() / self._total.total()
        if share == 1 or monotonic() - self._updated > SECONDS_BETWEEN_UPDATES:
            update_progress_artifact(self._artifact, 100 * share)
            self._updated = monotonic()
