"""The benchmark flow."""

from contextlib import AbstractContextManager
from typing import Any

from prefect import State, flow

from ..core.options import OPTIONS
from ..tasks.answer import answer
from ..tasks.ingest import ingest
from ..tasks.judge import judge
from ..tasks.retrieve import retrieve
from ..trial.attempt.attempt import Attempt
from ..trial.carrying.beginning import prepare_from
from ..trial.setup.request import read_request
from .aggregate import aggregate
from .engine.form import form, output_folder
from .engine.lanes import Lanes, Step
from .engine.running import run_attempt


def steps(attempt: Attempt) -> list[Step]:
    lanes = Lanes(attempt)
    for unit in attempt.checklist.units():  # system x run x conversation
        found = lanes.stores(unit.system).chain(ingest, retrieve, on=unit)
        for tier in attempt.checklist.tiers(
            unit
        ):  # budget, and entries that search the same stores
            found.then(answer, tier).then(judge, tier)
    return lanes.first_steps


@flow(name="benchmark", flow_run_name=lambda: f"benchmark {output_folder()}", persist_result=False)
# Parameters can be given by position, so the options that came later stand last.
@form("spec", *list(OPTIONS)[:14], "output", "retry_failed", "from_folders", "redo", *OPTIONS)
def benchmark(
    spec: str | None = None,
    output: str | None = None,
    retry_failed: bool = False,
    from_folders: list[str] | None = None,
    redo: list[str] | None = None,
    **options: Any,
) -> State[Any]:
    """Run a trial, or resume the one in the output folder.

    Args:
        spec: A preset's name or a YAML spec on the worker. The other fields override it.
        output: The results folder. Default: a new one under results/.
        retry_failed: Ask again where a system itself failed.
        from_folders: Earlier trials to begin from. All that still holds is carried over.
        redo: The labels of systems that are not to be carried over, though they seem unchanged.
    """

    def begin() -> AbstractContextManager[Attempt]:
        request = read_request(spec or None, options | {"from": from_folders, "redo": redo})
        return prepare_from(request, output_folder(), retry_failed)

    return run_attempt(begin, steps, aggregate)
