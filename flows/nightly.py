"""The nightly flow: a fresh trial, compared with a baseline."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import State
from prefect.client.schemas.objects import FlowRun
from prefect.events import emit_event
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from ..core.errors import MemtrialError
from ..core.settings import redact
from ..core.spec.options import of_spec
from ..core.text import at_home
from ..trial.commands.nights import NightVerdict, Tonight
from ..trial.setup.request import read_request
from .form import flow_with_form, folder_of, own_folder, trimmed
from .run_page import failed, page
from .trial_flow import run_attempt

OUTPUT = "results/nightly"
# How a night's run ends, unless the night is verified. Its event is named likewise.
STATES = {"regressed": "Regression", "outage": "Outage"}


def _close_if_cut_short(_flow: object, run: FlowRun, state: State[Any]) -> None:
    """A night that crashed or was cancelled. If its process is gone, the runner calls this."""
    date = run.expected_start_time or datetime.now(UTC)
    history = at_home(trimmed(run.parameters.get("output")) or OUTPUT)
    if (tonight := Tonight(history / folder_of(run.id, date).name, date)).is_open():
        _close(tonight, f"The run ended as {state.name}. {state.message or ''}".strip())


@flow_with_form(
    of_spec("dataset", "systems", "reader", "judge", "max_cost", "tokens_per_minute")
    | of_spec("requests_per_minute", "batch", "panel", "until_settled", "margin")
    | of_spec("tools", "max_tool_calls"),
    defaults="nightly",
    flow_run_name=lambda: f"nightly {own_folder().name}",
    on_crashed=[_close_if_cut_short],
    on_cancellation=[_close_if_cut_short],
)
def nightly(
    spec: str = "nightly",
    output: str = OUTPUT,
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
        max_cost: The most US dollars that a night may spend. A paid nightly needs it.
        until_settled: Stop once the ranking is settled and the baseline's questions are done.
    """
    folder, pinned = at_home(output) / own_folder().name, at_home(baseline) if baseline else None
    tonight = Tonight(folder, flow_run.get_scheduled_start_time(), pinned, min_drop)
    # Retry is how a night is mended, so it asks again where a system was down.
    is_retry = flow_run.get_run_count() > 1
    try:
        tonight.open()
        trial = run_attempt(lambda: tonight.begin(read_request(spec, options), is_retry))
        night = _close(tonight, None if trial.is_completed() else trial.message or "It failed.")
    except (MemtrialError, OSError) as error:
        night = _close(tonight, failed(error).message)
    except Exception as error:
        _close(tonight, redact(f"memtrial failed: {error!r}"))
        raise
    if night.baseline:
        page().show_comparison(Path(night.baseline), folder, min_drop)
    if (history := folder.parent / "history.html").is_file():
        link = page().link("history", history)
        page().publish({"history": link}, link)
    if name := STATES.get(night.status):
        return Failed(name=name, message=f"{name}: {night.message}")
    return Completed(message=night.message)


def _close(tonight: Tonight, failure: str | None) -> NightVerdict:
    """Close the night, and emit its event if it has one."""
    night, folder = tonight.close(failure), tonight.folder
    if name := STATES.get(night.status):
        emit_event(
            f"memtrial.{name.lower()}",
            {"prefect.resource.id": f"memtrial.night.{folder.name}"},
            payload={"folder": str(folder), "baseline": night.baseline, "message": night.message},
        )
    return night
