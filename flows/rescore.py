"""The rescore flow."""

from pathlib import Path
from typing import Any

from prefect import State, flow

from ..trial.commands.rescore import prepare_rescore
from .aggregate import aggregate
from .benchmark import steps
from .engine.form import form
from .engine.running import run_attempt


@flow(name="rescore", flow_run_name="rescore {folder}", persist_result=False)
@form("folder", "judge", "protocol", "reader", "output", "concurrency", "max_cost")
def rescore(folder: str, output: str | None = None, **options: Any) -> State[Any]:
    """Ask only for the missing verdicts, or replay a trial with other models.

    Args:
        folder: The trial's results folder, as the worker sees it.
        judge: Another judge, as PROVIDER:MODEL. Needs an output folder.
        protocol: Another protocol. Needs an output folder.
        reader: Another reader for the stored contexts. Needs an output folder.
        output: A new folder to replay into. The original is left as it is.
    """
    new = Path(output) if output else None
    return run_attempt(lambda: prepare_rescore(Path(folder), options, new), steps, aggregate)
