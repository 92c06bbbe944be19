"""The aggregate flow: DuckDB over the shards, then the report and its artifacts."""

from typing import Any

from prefect import State, flow
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.states import Completed, Failed

from ..core.errors import MemtrialError
from ..kinds import open_results
from .engine.watch import best_effort

SECONDS_FOR_ARTIFACTS = 10


@flow(name="aggregate", flow_run_name="{folder}", persist_result=False)
def aggregate(folder: str) -> State[Any]:
    """Check a trial's gates, compute its scores and write its report. Calls no model.

    Args:
        folder: The trial's results folder, as the worker sees it.
    """
    try:
        trial = open_results(folder)
        trial.write_report(summary := trial.summary())
    except MemtrialError as error:
        return Failed(message=str(error), data=error)
    artifacts = trial.artifacts(summary)
    best_effort(lambda: _publish(artifacts)).join(SECONDS_FOR_ARTIFACTS)
    if summary.verified:
        return Completed(message=summary.verdict)
    failed = "\n".join(f'Gate "{g.name}" failed: {g.detail}' for g in summary.gates if not g.passed)
    return Failed(message=failed)


def _publish(artifacts: dict[str, str | list[dict[str, str]]]) -> None:
    for key, content in artifacts.items():
        if isinstance(content, str):
            create_markdown_artifact(content, key=key, description="Report")
        elif content:
            create_table_artifact(content, key=key, description=key.capitalize())
