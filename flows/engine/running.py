"""The body of every flow that works on a trial: run its steps, then aggregate."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from time import monotonic
from typing import Any, cast
from uuid import UUID

from prefect import State, flow
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.states import Failed

from ...core.computing import short_pauses
from ...core.errors import MemtrialError
from ...core.rows import Stage
from ...tasks.as_prefect import error_of
from ...trial.attempt.attempt import Attempt
from ..aggregate import aggregate
from .lanes import Step, first_steps, without_finished
from .runners import task_runner
from .scheduler import Scheduler
from .secrets import load_secret_blocks

SECONDS_BETWEEN_UPDATES = 5


def run_attempt(attempt: Attempt) -> State[Any]:
    """Failed tasks do not stop the others, and aggregation always runs: the gates decide."""
    stop = None
    try:
        with short_pauses(), task_runner(attempt) as runner:
            steps = without_finished(attempt, first_steps(attempt))
            Scheduler(attempt, runner, steps).run(_Progress(attempt, steps).count)
        attempt.finish()
    except MemtrialError as error:
        stop = error
    gates: State[Any] = aggregate(str(attempt.folder.shown), return_state=True)
    if stop:
        return Failed(message=str(stop), data=stop)
    return State(type=gates.type, message=gates.message, data=error_of(gates))


def run_prepared(prepare: Callable[[], AbstractContextManager[Attempt]]) -> State[Any]:
    """For a deployment, where the checks that a command makes first are part of the flow run."""
    load_secret_blocks()
    try:
        with prepare() as attempt:
            return run_attempt(attempt)
    except MemtrialError as error:
        return Failed(message=str(error), data=error)


@flow(name="benchmark", flow_run_name="{title}", persist_result=False)
def begun(title: str, folder: str, attempt: str) -> State[Any]:
    """An attempt that a command or a script has already begun."""
    return run_attempt(Attempt.join(folder, attempt))


class _Progress:
    def __init__(self, attempt: Attempt, steps: list[Step]) -> None:
        self._report = attempt.on_progress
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
