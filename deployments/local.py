"""`memtrial.run`, and running a trial or a generation from this process as a Prefect flow run."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from ..adapters.memory.contract import System
from ..core.errors import CapReached, OperatorError, Stopped
from ..core.host import HostChanges
from ..core.remedy import Finish, Message
from ..core.spec import Spec
from ..core.text import at_home
from ..tasks import side_processes
from ..trial.attempt.attempt import Attempt
from ..trial.read.trial import Trial
from ..trial.setup.prepare import new_folder, prepare
from ..trial.setup.request import Source, read_request
from ..trial.stage import STAGES
from .connection import connected, head_start, note_root_logger

if TYPE_CHECKING:
    from ..generating.generation import Generation

# A trial needs these only later, and they load while the server starts.
LOADED_EARLY = (
    *("..report.benchmark_page", "..report.browser", "..report.html"),
    *("scipy.special", "nltk.stem"),
)
Earlier = Trial | str | Path
Systems = type[System] | Sequence[type[System] | str | Mapping[str, Any]]


def run(
    spec: Source | Systems = None,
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
    folder = at_home(output) if output else new_folder()
    if earlier := [from_] if isinstance(from_, Earlier) else from_:
        options["from"] = [each.path if isinstance(each, Trial) else each for each in earlier]
    if not isinstance(spec, Spec | Mapping | str | Path | None):
        # Systems alone are like `-s`: a folder supplies the rest.
        spec, options = None, {"systems": spec} | options
    again = f"To resume, call memtrial.run again with output={str(folder)!r}."
    with HostChanges() as host:
        # tqdm says this in a notebook when a library imports it, though no bar is ever drawn.
        host.ignore_warning("IProgress not found")
        request = read_request(None if spec == "" else spec, options)
        head_start()
        with prepare(request, folder, retry_failed) as attempt:
            host.hold("the root logger", note_root_logger)
            run_flow("benchmark", {"output": folder, "retry_failed": retry_failed}, attempt, again)
    return Trial(folder)


def run_flow(
    name: str,
    parameters: Mapping[str, object],
    work: "Attempt | Generation",
    how_to_resume: str | Finish,
    on_progress: Callable[..., None] = lambda *_: None,
) -> None:
    """Run a deployment's flow on work that has begun. Raises whatever stopped it early.

    `parameters` are those with which the deployment would have begun the same work.
    """

    def load() -> None:
        if isinstance(work, Attempt):
            _warm_up(work)
        else:
            work.models.warm_up(*work.request.models)
        import_module(f"..flows.{name}", __package__)

    try:
        with connected(load):
            from ..flows.trial_flow import hand_over

            home = "trial_flow" if isinstance(work, Attempt) else name
            body = partial(resolve_name(f"memtrial.flows.{home}:run_begun"), work, on_progress)
            hand_over(resolve_name(f"memtrial.flows.{name}:{name}"), parameters, work, body)
    except KeyboardInterrupt:
        raise Stopped("Stopped.\n", how_to_resume) from None
    except (Stopped, OperatorError) as stop:
        if isinstance(stop, CapReached) and isinstance(how_to_resume, Finish):
            how_to_resume = how_to_resume.adding("--max-cost", "USD")
        stop.args = (Message(stop.message, "\n", how_to_resume),)
        raise


def _warm_up(attempt: Attempt) -> None:
    side_processes.start(attempt)
    for stage in STAGES[attempt.metadata.kind]:
        stage.load_work()
    for module in LOADED_EARLY:
        import_module(module, __package__)
    if attempt.metadata.models:
        attempt.models.warm_up(attempt.protocol.reader, attempt.protocol.judge)
