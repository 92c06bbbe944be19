"""Running a trial from this process, as a Prefect flow run."""

from collections.abc import Callable, Mapping
from contextvars import copy_context
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ..core.errors import Stopped
from ..core.rows import Stage
from ..core.spec import Spec
from ..trial.attempt.attempt import Attempt
from ..trial.read.trial import Trial
from ..trial.setup.prepare import new_folder, prepare
from ..trial.setup.request import as_request, read_request
from .connection import connected


def run(
    spec: Spec | Mapping[str, Any] | str | Path | None = None,
    output: str | Path | None = None,
    *,
    retry_failed: bool = False,
) -> Trial:
    """Run a spec, a spec file or a preset, or resume the trial in `output`.

    A failed gate does not raise: see `summary().verified`. Bad input raises `InputError`.
    """
    if isinstance(spec, Spec):
        request = as_request(spec)
    elif isinstance(spec, Mapping):
        request = as_request(Spec.parse(dict(spec), "spec"))
    else:
        request = read_request(str(spec) if spec else None, {})
    folder = Path(output) if output else new_folder()
    with prepare(request, folder, retry_failed) as attempt:
        run_flow("benchmark", {"output": folder, "retry_failed": retry_failed}, attempt)
    return Trial(folder)


def run_flow(
    name: str,
    parameters: Mapping[str, object],
    attempt: Attempt,
    on_progress: Callable[[Stage, int, int], None] = lambda *_: None,
) -> None:
    """Run a deployment's flow on an attempt that has begun. Raises whatever stopped it early.

    `parameters` are those with which the deployment would have begun the same attempt.
    """

    def warm_up() -> None:
        for module in (f"..flows.{name}", "..report.html", "scipy.special"):
            import_module(module, __package__)
        for role in attempt.metadata.models:
            if model := getattr(attempt.protocol, role):
                attempt.models.load(model)

    def call_flow() -> None:
        from prefect.exceptions import TerminationSignal

        from ..flows.engine.running import begun_by_command
        from ..tasks.as_prefect import error_of

        flow = resolve_name(f"memtrial.flows.{name}:{name}")
        as_in_a_form = {k: str(v) if isinstance(v, Path) else v for k, v in parameters.items()}
        begun_by_command.set((attempt, on_progress))
        try:
            # The spec has validated them, and takes spellings that a form does not.
            state = flow.with_options(validate_parameters=False)(**as_in_a_form, return_state=True)
        except TerminationSignal:
            raise KeyboardInterrupt from None
        if error := error_of(state):
            raise error
        if state.is_cancelled() or state.is_crashed():
            raise KeyboardInterrupt

    resume = f"To resume: memtrial {attempt.metadata.command} -o {attempt.folder.shown}"
    try:
        with connected(warm_up):
            copy_context().run(call_flow)
    except KeyboardInterrupt:
        raise Stopped(f"Stopped. {resume}") from None
