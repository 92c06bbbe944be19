"""Counting the steps that have ended, for Prefect's UI and for a terminal."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Self, cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from ...core.rows import Stage
from .lanes import Step
from .watch import best_effort

SECONDS_BETWEEN_UPDATES = 5
SECONDS_FOR_LAST_UPDATE = 2
# Is told a stage, how many of its steps have ended, and how many it has.
OnProgress = Callable[[Stage, int, int], None]


class Progress:
    def __init__(self, steps: list[Step], report: OnProgress) -> None:
        self._report = report
        self._total = Counter(step.stage for first in steps for step in first.walk())
        self._done: Counter[Stage] = Counter()
        self._ended = threading.Event()
        for stage, total in self._total.items():
            self._report(stage, 0, total)

    def __enter__(self) -> Self:
        self._publisher = best_effort(self._publish)
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._publisher.join(SECONDS_FOR_LAST_UPDATE)

    def count(self, step: Step) -> None:
        self._done[step.stage] += 1
        self._report(step.stage, self._done[step.stage], self._total[step.stage])

    def _publish(self) -> None:
        artifact = cast(UUID, create_progress_artifact(0, description="Tasks done"))
        total, ended = self._total.total(), False
        while not ended:
            ended = self._ended.wait(SECONDS_BETWEEN_UPDATES)
            with suppress(Exception):
                update_progress_artifact(
                    artifact, 100 * self._done.total() / total if total else 100
                )
