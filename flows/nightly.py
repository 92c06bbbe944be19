"""The nightly flow: a fresh trial, compared with a baseline."""

from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.events import emit_event
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from ..core.errors import MemtrialError
from ..trial.commands.nights import check_night, close_night
from ..trial.setup.prepare import prepare
from ..trial.setup.request import read_request
from .aggregate import aggregate
from .benchmark import steps
from .engine.form import form, own_folder
from .engine.running import run_attempt

EVENTS = {"regressed": "memtrial.regression", "outage": "memtrial.outage"}
STATES = {"regressed": "Regression", "outage": "Outage"}


@flow(name="nightly", flow_run_name=lambda: f"nightly {own_folder().name}", persist_result=False)
@form(
    *("spec", "output", "baseline", "min_drop", "dataset", "systems", "reader", "judge"),
    *("max_cost", "tokens_per_minute", "requests_per_minute", "batch", "panel"),
)
def nightly(
    spec: str = "nightly",
    output: str = "results/nightly",
    baseline: str | None = None,
    min_drop: float = 0.02,
    **options: Any,
) -> State[Any]:
    """Run a fresh trial and fail if a system has really got worse.

    Args:
        spec: A preset's name or a YAML spec on the worker.
        output: The folder that holds a trial for each night, and history.html.
        baseline: A trial to compare with. Default: the last verified night that did not regress.
        min_drop: A drop counts only if it is significant and larger than this.
        dataset: Overrides the spec's dataset.
        systems: Overrides the spec's systems.
        reader: Overrides the spec's reader, as PROVIDER:MODEL.
        judge: Overrides the spec's judge, as PROVIDER:MODEL.
        max_cost: The most US dollars that a night may spend. A paid nightly needs it.
    """
    folder, pinned = Path(output) / own_folder().name, Path(baseline) if baseline else None
    try:
        request = read_request(spec, options)
        check_night(request, folder, pinned, min_drop)
        trial = run_attempt(lambda: prepare(request, folder), steps, aggregate)
        failure = None if trial.is_completed() else trial.message
        night = close_night(folder, flow_run.get_scheduled_start_time(), failure, pinned, min_drop)
    except MemtrialError as error:
        return Failed(message=str(error), data=error)
    if night.status == "verified":
        return Completed(message=night.message)
    emit_event(
        EVENTS[night.status],
        {"prefect.resource.id": f"memtrial.night.{folder.name}"},
        payload={"folder": str(folder), "baseline": night.baseline, "message": night.message},
    )
    name = STATES[night.status]
    return Failed(name=name, message=f"{name}: {night.message}")
