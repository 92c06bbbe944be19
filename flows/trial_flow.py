"""The body of every flow that works on a trial: begin an attempt, run its stages, aggregate.

A command begins its attempt itself, so that bad input waits for no server, and hands it over.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from prefect import Flow, State
from prefect.exceptions import Abort, Pause, TerminationSignal
from prefect.runtime import flow_run

from ..core.computing import collect_garbage_seldom
from ..core.errors import CapReached, MemtrialError, Stopped
from ..core.remedy import Resume
from ..core.spec.options import FOLDER, Parameters
from ..kinds import open_results
from ..report.terminal import ProgressLines
from ..tasks.steps import run_stages
from ..trial.attempt.attempt import GRACE, Attempt
from ..trial.commands.plan import plan_attempt
from .aggregate import aggregate
from .beginning import Begun, Fields, note_own_code
from .executors import error_of, stage_executor
from .form import flow_with_form, load_secret_blocks, with_output
from .progress import OnProgress, Progress
from .run_page import handover, page
from .server_watch import ServerLost, Watch, in_background

if TYPE_CHECKING:
    from ..generating.generation import Generation

Work = TypeVar("Work", Attempt, "Generation")
# Beyond the grace for calls in flight, a stopped flow gets this long to tell Prefect.
SECONDS_TO_END = 3


def trial_flow(
    name: str, fields: Parameters, begin: Callable[[Fields], Begun], about: str, **options: Any
) -> Flow[..., State[Any]]:
    """The flow that begins an attempt from its fields and runs it. `about` is its docstring."""

    def body(**values: Any) -> State[Any]:
        return run_attempt(lambda: begin(with_output(values) if makes_folder else values))

    body.__doc__, makes_folder = about, fields["output"] is FOLDER
    return flow_with_form(fields, name=name, **options)(body)


def run_attempt(begin: Callable[[], Begun]) -> State[Any]:
    """Begin an attempt, and run it."""
    with own_work(begin) as (attempt, on_progress, watch):
        note_own_code(attempt, flow_run.get_parameters())
        if attempt.metadata.kind == "benchmark":
            page().log.info("%s", plan_attempt(attempt).describe())
        return run_begun(attempt, on_progress, watch)


def run_begun(attempt: Attempt, on_progress: OnProgress, watch: Watch) -> State[Any]:
    """Failed tasks do not stop the others, and aggregation always runs: the gates decide."""
    stop = None
    try:
        with stage_executor(attempt) as executor, watch.following(page().id):
            run_stages(attempt, executor, partial(Progress, attempt, on_progress), watch.check)
        attempt.finish()
    except ServerLost:
        raise
    except MemtrialError as error:
        stop = error
    page().wording.retry_helps = not isinstance(stop, CapReached)
    with watch.requests():
        gates = aggregate(str(attempt.folder.shown), return_state=True)
    if stop:
        raise stop
    return State(type=gates.type, message=gates.message, data=error_of(gates))


@contextmanager
def own_work(
    begin: Callable[[], AbstractContextManager[Work]],
) -> Iterator[tuple[Work, OnProgress, Watch]]:
    """Begin work in the flow itself, and watch over it. If its run is stopped, say how to go on."""
    if page().has_deployment:
        # A deployment's run has a process to itself.
        collect_garbage_seldom()
    with load_secret_blocks(), begin() as work:
        try:
            with _watching(work) as watch:
                yield work, ProgressLines(page().log.info).show, watch
        except (Abort, Pause, TerminationSignal) as stop:
            resume = "Choose Resume in the ⋮ menu" if isinstance(stop, Pause) else Resume()
            last = f"{_last_words(stop, work)} {page().advise(resume)}"
            page().end(logging.WARNING, f"{last} to ask only for what is missing.")
            raise


def hand_over(
    flow: Flow[..., State[Any]],
    parameters: Mapping[str, object],
    work: "Attempt | Generation",
    run: Callable[[Watch], State[Any]],
) -> None:
    """Call a flow, which is to `run` the work of a command. Raises whatever stopped it early.

    The flow runs on a thread, which is left behind if it is stuck in a request to Prefect.
    """

    def call(watch: Watch) -> None:
        handover.set(partial(run, watch))
        # The command has validated them, and takes spellings that a form does not.
        state = flow.with_options(validate_parameters=False)(**parameters, return_state=True)
        if error := error_of(state):
            raise error
        if state.is_cancelled() or state.is_crashed():
            raise KeyboardInterrupt

    with _watching(work) as watch:
        ended = in_background(partial(call, watch))
        try:
            while not wait([ended], timeout=0.2).done:
                watch.check()
            ended.result()
        except (KeyboardInterrupt, ServerLost, Abort) as stop:
            watch.stop = watch.stop or stop
            work.models.guard.stop()
            wait([ended], timeout=GRACE + SECONDS_TO_END)
            if isinstance(stop, ServerLost):
                raise
            raise Stopped(_last_words(stop, work)) from None


def _last_words(stop: BaseException, work: "Attempt | Generation") -> str:
    """Why the work ended, and what it has cost."""
    cause = (isinstance(stop, Abort | Pause) and str(stop)) or "Stopped."
    return f"{cause} This attempt paid {work.models.spending()}."


@contextmanager
def _watching(work: "Attempt | Generation") -> Iterator[Watch]:
    """If Prefect's server is lost, write a trial's report without it."""
    try:
        with Watch() as watch, watch.requests():
            yield watch
    except ServerLost as lost:
        if isinstance(work, Attempt):
            with suppress(MemtrialError, OSError):
                trial = open_results(work.folder.shown)
                trial.write_report(trial.summary())
        raise Stopped(lost, " What is written is safe.") from None
