"""The benchmark flow: ingest - retrieve - answer - judge for each unit, and then aggregate."""

from typing import Any

from prefect import State
from prefect.states import Completed

from ..core.spec import Spec
from ..core.spec.options import RUN
from ..trial.commands.plan import plan as plan_trial
from ..trial.setup.prepare import prepare
from .beginning import benchmark_request
from .form import flow_with_form, output_folder, require_filled, with_output
from .run_page import page
from .trial_flow import run_attempt


def _benchmark(*, plan: bool = False, **fields: Any) -> State[Any]:
    """Run a trial, or resume the one in the output folder.

    Args:
        spec: A preset's name or a YAML spec on the worker. The other fields override it.
            If empty, it is the spec of the trial in output or from_folders.
        plan: Only say what the trial would still cost. Nothing is spent or written.
    """
    for system in fields.get("systems", ()):
        require_filled("systems", system, '{"system": "mem0"}')
    request, folder = benchmark_request(fields if plan else with_output(fields)), output_folder()
    if plan:
        planned = plan_trial(request, folder, fields["retry_failed"])
        return Completed(name="Planned", message=planned.describe())
    state = run_attempt(lambda: prepare(request, folder, fields["retry_failed"]))
    if len(request.sources) == 1 and state.is_completed():
        page().show_comparison(request.sources[0], folder)
    return state


# One flow, with a form for each deployment that states its own defaults.
benchmark, smoke, tiers, public = (
    flow_with_form(RUN, defaults, name="benchmark")(_benchmark)
    for defaults in (Spec(), "smoke", "tiers", "public")
)
