"""The rescore flow, as its deployment runs it."""

from pathlib import Path
from typing import Any

from prefect import State, flow

from ..trial.commands.rescore import prepare_rescore
from ..trial.setup.request import given
from .engine.running import run_prepared


@flow(name="rescore", flow_run_name="rescore {folder}", persist_result=False)
def rescore(
    folder: str,
    judge: str | None = None,
    protocol: str | None = None,
    reader: str | None = None,
    output: str | None = None,
    concurrency: int | None = None,
    max_cost: float | None = None,
) -> State[Any]:
    """Ask only for the missing verdicts, or replay a trial with other models.

    Args:
        folder: The trial's results folder, as the worker sees it.
        judge: Another judge, as PROVIDER:MODEL. Needs an output folder.
        protocol: Another protocol. Needs an output folder.
        reader: Another reader for the stored contexts. Needs an output folder.
        output: A new folder to replay into. The original is left as it is.
        concurrency: Calls in flight per provider.
        max_cost: Stop once this many US dollars are spent.
    """
    options = given(
        judge=judge, protocol=protocol, reader=reader, concurrency=concurrency, max_cost=max_cost
    )
    new = Path(output) if output else None
    return run_prepared(lambda: prepare_rescore(Path(folder), options, new))
