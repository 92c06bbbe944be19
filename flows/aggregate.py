"""The aggregate flow: DuckDB over the shards, then the report and its artifacts."""

from typing import Any

from prefect import State
from prefect.states import Completed, Failed

from ..kinds import open_results
from .form import flow_with_form, require_filled
from .run_page import page


@flow_with_form({}, flow_run_name="{folder}")
def aggregate(folder: str) -> State[Any]:
    """Check a trial's gates, compute its scores and write its report. Calls no model.

    Args:
        folder: The trial's results folder, as the worker sees it.
    """
    require_filled("folder", folder, '{"folder": "results/x"}')
    trial = open_results(folder)
    page().wording.resume = trial.metadata.how_to_finish(trial.path)
    trial.write_report(summary := trial.summary())
    page().show_results(trial, summary)
    if summary.verified:
        return Completed(message=page().advise(summary.verdict))
    failed = (gate for gate in summary.gates if not gate.passed)
    lines = (f'Gate "{gate.name}" failed: {page().advise(gate.detail)}' for gate in failed)
    return Failed(message="\n".join(lines))
