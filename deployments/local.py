"""Running a trial from this process, as a Prefect flow run."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ..core.errors import Stopped
from ..core.spec import Spec
from ..trial.attempt.attempt import Attempt
from ..trial.read.trial import Trial, open_trial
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
        run_flow(attempt, "benchmark")
    return open_trial(folder)


def run_flow(attempt: Attempt, name: str) -> None:
    """Work through the attempt and write its report. Raises whatever stopped it early."""

    def warm_up() -> None:
        for module in ("..flows.engine.running", "..report.html", "scipy.special"):
            import_module(module, __package__)
        attempt.load_models()

    resume = f"To resume: memtrial {attempt.metadata.command} -o {attempt.folder.shown}"
    try:
        with connected(warm_up):
            _run_connected(attempt, name)
    except KeyboardInterrupt:
        raise Stopped(f"Stopped. {resume}") from None


def _run_connected(attempt: Attempt, name: str) -> None:
    from prefect.exceptions import TerminationSignal

    from ..flows.engine.running import begun
    from ..tasks.as_prefect import error_of

    folder = attempt.folder.path
    try:
        state = begun.with_options(name=name)(
            f"{name} {folder.name}", str(folder), attempt.id, return_state=True
        )
    except TerminationSignal:
        raise KeyboardInterrupt from None
    if error := error_of(state):
        raise error
    if state.is_cancelled() or state.is_crashed():
        raise KeyboardInterrupt
