"""Running a trial or a generation from this process, as a Prefect flow run."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from ..core.errors import Stopped
from ..core.rows import Stage
from ..core.text import at_home
from ..tasks import side_processes
from ..trial.attempt.attempt import Attempt
from ..trial.attempt.guard import Guard
from ..trial.attempt.lifecycle import GRACE
from ..trial.carrying.beginning import prepare_from
from ..trial.read.trial import Trial
from ..trial.setup.prepare import new_folder
from .connection import connected
from .given import Source, requested

if TYPE_CHECKING:
    from ..flows.engine.watch import Watch
    from ..generating.generation import Generation
    from ..generating.summary import Summary

# Beyond the grace for calls in flight, a stopped flow gets this long to tell Prefect.
SECONDS_TO_END = 3
Earlier = Trial | str | Path


def run(
    spec: Source = None,
    output: str | Path | None = None,
    *,
    retry_failed: bool = False,
    from_: Earlier | Sequence[Earlier] = (),
    **options: Any,
) -> Trial:
    """Run a spec, a spec file, a preset or some systems, or resume the trial in `output`.

    A class can stand wherever a system's name can. `options` are keys of a spec, and override it.
    `from_` names the trials to begin from, as `--from` does.
    A failed gate does not raise: see `summary().verified`. Bad input raises `InputError`.
    """
    # tqdm says this in a notebook when a library imports it, though no bar is ever drawn.
    warnings.filterwarnings("ignore", "IProgress not found")
    folder = at_home(output) if output else new_folder()
    if earlier := [from_] if isinstance(from_, Earlier) else from_:
        options["from"] = [each.path if isinstance(each, Trial) else each for each in earlier]
    with (
        requested(spec, options) as request,
        prepare_from(request, folder, retry_failed) as attempt,
    ):
        parameters = {"output": folder, "retry_failed": retry_failed}
        run_flow("benchmark", parameters, attempt, keep_server=True)
    return Trial(folder)


def run_flow(
    name: str,
    parameters: Mapping[str, object],
    attempt: Attempt,
    on_progress: Callable[[Stage, int, int], None] = lambda *_: None,
    keep_server: bool = False,
) -> None:
    """Run a deployment's flow on an attempt that has begun. Raises whatever stopped it early.

    `parameters` are those with which the deployment would have begun the same attempt.
    """

    def warm_up() -> None:
        side_processes.start(attempt)
        for module in (f"..flows.{name}", "..report.html", "scipy.special", "nltk.stem"):
            import_module(module, __package__)
        if attempt.metadata.models:
            for model in filter(None, (attempt.protocol.reader, attempt.protocol.judge)):
                attempt.models.load(model)

    def call_flow(watch: "Watch") -> None:
        from ..flows.engine.running import begun_by_command

        begun_by_command.set((attempt, on_progress, watch))
        _call(name, parameters)

    resume = f"To resume: memtrial {attempt.metadata.command} -o {attempt.folder.shown}"
    try:
        with connected(warm_up, keep_server):
            from ..flows.engine.running import reporting_if_lost
            from ..flows.engine.watch import Watch

            with Watch() as watch, reporting_if_lost(attempt, watch):
                _supervise(lambda: call_flow(watch), attempt.guard, watch)
    except KeyboardInterrupt:
        raise Stopped(f"Stopped. {resume}") from None


def run_generation(
    parameters: Mapping[str, object],
    generation: "Generation",
    on_progress: Callable[[int, int], None],
) -> "Summary":
    """Run the generate flow on logs that have been read. Raises whatever stopped it early."""
    from ..generating.generation import RESUME

    def warm_up() -> None:
        import_module("..flows.generate", __package__)
        for model in generation.request.models:
            generation.pool.prepare(model)

    def call_flow(watch: "Watch") -> None:
        from ..flows.generate import begun_by_command

        begun_by_command.set((generation, on_progress, watch))
        _call("generate", parameters)

    try:
        with connected(warm_up):
            from ..flows.engine.watch import ServerLost, Watch

            try:
                with Watch() as watch, watch.requests():
                    _supervise(lambda: call_flow(watch), generation.guard, watch)
            except ServerLost as lost:
                raise Stopped(f"{lost} {RESUME}") from None
    except KeyboardInterrupt:
        raise Stopped(f"Stopped. {RESUME}") from None
    assert generation.summary
    return generation.summary


def _call(name: str, parameters: Mapping[str, object]) -> None:
    from ..tasks.as_prefect import error_of

    flow = resolve_name(f"memtrial.flows.{name}:{name}")
    as_in_a_form = {k: str(v) if isinstance(v, Path) else v for k, v in parameters.items()}
    # The command has validated them, and takes spellings that a form does not.
    state = flow.with_options(validate_parameters=False)(**as_in_a_form, return_state=True)
    if error := error_of(state):
        raise error
    if state.is_cancelled() or state.is_crashed():
        raise KeyboardInterrupt


def _supervise(flow: Callable[[], None], guard: Guard, watch: "Watch") -> None:
    """Run the flow on a thread, which is left behind if it is stuck in a request to Prefect."""
    from ..flows.engine.watch import in_background

    ended: Future[None] = Future()

    def work() -> None:
        try:
            flow()
        except BaseException as error:
            ended.set_exception(error)
        else:
            ended.set_result(None)

    try:
        in_background(work)
        while not wait([ended], timeout=0.2).done:
            watch.check()
    except BaseException as stop:
        watch.interrupted = isinstance(stop, KeyboardInterrupt)
        guard.stop()
        wait([ended], timeout=GRACE + SECONDS_TO_END)
        raise
    ended.result()
