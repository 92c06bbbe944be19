"""The body of every flow that works on a trial: begin an attempt, run its steps, aggregate."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from prefect import State
from prefect.states import Failed

from ...core.computing import short_pauses
from ...core.errors import MemtrialError
from ...tasks.as_prefect import error_of
from ...trial.attempt.attempt import Attempt
from ...trial.attempt.lifecycle import finish
from .lanes import Step, without_finished
from .progress import OnProgress, Progress
from .runners import task_runner
from .scheduler import Scheduler
from .secrets import load_secret_blocks

# A command begins its attempt before it calls the flow, so that bad input waits for no server.
begun_by_command: ContextVar[tuple[Attempt, OnProgress]] = ContextVar("begun_by_command")


def run_attempt(
    prepare: Callable[[], AbstractContextManager[Attempt]],
    steps: Callable[[Attempt], list[Step]],
    aggregate: Callable[..., State[Any]],
) -> State[Any]:
    """Failed tasks do not stop the others, and aggregation always runs: the gates decide."""

    def run(attempt: Attempt, on_progress: OnProgress) -> State[Any]:
        stop = None
        try:
            with short_pauses(), task_runner(attempt) as runner:
                left = without_finished(attempt, steps(attempt))
                Scheduler(attempt, runner, left).run(Progress(left, on_progress).count)
            finish(attempt)
        except MemtrialError as error:
            stop = error
        gates = aggregate(str(attempt.folder.shown), return_state=True)
        if stop:
            return Failed(message=str(stop), data=stop)
        return State(type=gates.type, message=gates.message, data=error_of(gates))

    if begun := begun_by_command.get(None):
        return run(*begun)
    load_secret_blocks()
    try:
        with prepare() as attempt:
            return run(attempt, lambda *_: None)
    except MemtrialError as error:
        return Failed(message=str(error), data=error)
