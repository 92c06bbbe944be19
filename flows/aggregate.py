"""The aggregate flow: DuckDB over the shards, then the report and its artifacts."""

from pathlib import Path
from typing import Any

from prefect import State, flow
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.states import Completed, Failed

from ..core.errors import MemtrialError
from ..probes.rendering import markdown
from ..probes.results import FactTrial
from ..probes.summary import Findings
from ..report.markdown import coverage_rows, leaderboard_rows, render_markdown
from ..scoring.summary import Summary
from ..trial.read.trial import open_any, write_report


@flow(name="aggregate", flow_run_name="{folder}", persist_result=False)
def aggregate(folder: str) -> State[Any]:
    """Check a trial's gates, compute its scores and write its report. Calls no model.

    Args:
        folder: The trial's results folder, as the worker sees it.
    """
    try:
        trial = open_any(Path(folder))
        summary = _of_facts(trial) if isinstance(trial, FactTrial) else _of_benchmark(trial.path)
    except MemtrialError as error:
        return Failed(message=str(error), data=error)
    if summary.verified:
        return Completed(message=summary.verdict)
    failed = "\n".join(f'Gate "{g.name}" failed: {g.detail}' for g in summary.gates if not g.passed)
    return Failed(message=failed)


def _of_facts(trial: FactTrial) -> Findings:
    trial.write_report(summary := trial.summary())
    create_markdown_artifact(markdown(summary), key=summary.metadata.kind, description="Report")
    return summary


def _of_benchmark(folder: Path) -> Summary:
    summary = write_report(folder)
    if leaderboard := leaderboard_rows(summary):
        create_table_artifact(leaderboard, key="leaderboard", description="Leaderboard")
    create_table_artifact(coverage_rows(summary), key="coverage", description="Coverage")
    create_markdown_artifact(render_markdown(summary), key="report", description="Report")
    return summary
