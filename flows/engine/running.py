"""The body of every flow that works on a trial: begin an attempt, run its steps, aggregate."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from prefect import State, get_run_logger

from ...core.computing import seldom_collecting
from ...core.errors import CapReached, MemtrialError, Stopped
from ...kinds import open_results
from ...report.progress_lines import Lines
from ...tasks.as_prefect import error_of
from ...trial.attempt.attempt import Attempt
from ...trial.attempt.lifecycle import finish
from ...trial.commands.looks import rounds
from .lanes import Step, without_finished
from .page import failed, page
from .progress import OnProgress, Progress
from .runners import task_runner
from .scheduler import Scheduler
from .secrets import load_secret_blocks
from .watch import ServerLost, Watch

# A command begins its attempt before it calls the flow, so that bad input waits for no server.
begun_by_command: ContextVar[tuple[Attempt, OnProgress, Watch]] = ContextVar("begun_by_command")


def run_attempt(
    prepare: Callable[[], AbstractContextManager[Attempt]],
    steps: Callable[[Attempt], list[Step]],
    aggregate: Callable[..., State[Any]],
) -> State[Any]:
    """Failed tasks do not stop the others, and aggregation always runs: the gates decide."""

    def run(attempt: Attempt, on_progress: OnProgress, watch: Watch) -> State[Any]:
        stop, page().folder = None, str(attempt.folder.shown)
        try:
            with seldom_collecting(), task_runner(attempt) as runner, watch.requests():
                every = steps(attempt)
                for groups in rounds(attempt):
                    left = without_finished(attempt, [s for s in every if s.unit.group in groups])
                    with Progress(attempt, left, on_progress) as progress:
                        Scheduler(attempt, runner, left).run(progress.count, watch.check)
            finish(attempt)
        except ServerLost:
            raise
        except MemtrialError as error:
            stop = error
            page().retry_helps = not isinstance(error, CapReached)
        with watch.requests():
            gates = aggregate(str(attempt.folder.shown), return_state=True)
        if stop:
            return failed(stop)
        return State(type=gates.type, message=gates.message, data=error_of(gates))

    if begun := begun_by_command.get(None):
        return run(*begun)
    load_secret_blocks()
    try:
        with prepare() as attempt, Watch() as watch, reporting_if_lost(attempt, watch):
            return run(attempt, Lines(get_run_logger().info).show, watch)
    except MemtrialError as error:
        return failed(error)


@contextmanager
def reporting_if_lost(attempt: Attempt, watch: Watch) -> Iterator[None]:
    """If Prefect's server is lost, write the report without it and say how to resume."""
    try:
        with watch.requests():
            yield
    except ServerLost as lost:
        with suppress(MemtrialError, OSError):
            trial = open_results(attempt.folder.shown)
            trial.write_report(trial.summary())
        resume = f"To resume: memtrial {attempt.metadata.command} -o {attempt.folder.shown}"
        raise Stopped(f"{lost} What is written is safe. {resume}") from None
