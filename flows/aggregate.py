"""The aggregate flow: DuckDB over the shards, then the report and its artifacts."""

from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.states import Completed, Failed

from ..core.errors import MemtrialError
from ..report.markdown import coverage_rows, leaderboard_rows, render_markdown
from ..scoring.summary import Summary
from ..trial.results import write_report


@flow(name="aggregate", flow_run_name="aggregate {folder}", persist_result=False)
def aggregate(folder: str) -> State[Any]:
    """Check a trial's gates, compute its scores and write its report. Calls no model.

    Args:
        folder: The trial's results folder, as the worker sees it.
    """
    try:
        summary = write_report(Path(folder))
    except MemtrialError as error:
        return Failed(message=str(error), data=error)
    _publish(summary)
    if summary.verified:
        return Completed(message=summary.verdict)
    failed = " ".join(f'Gate "{g.name}" failed: {g.detail}' for g in summary.gates if not g.passed)
    return Failed(message=failed)


def _publish(summary: Summary) -> None:
    if leaderboard := leaderboard_rows(summary):
        create_table_artifact(leaderboard, key="leaderboard", description="Leaderboard")
    create_table_artifact(coverage_rows(summary), key="coverage", description="Coverage")
    create_markdown_artifact(render_markdown(summary), key="report", description="Report")
