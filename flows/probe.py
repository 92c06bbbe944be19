"""The probe flow, as its deployment runs it."""

from pathlib import Path
from typing import Any

from prefect import State, flow

from ..probes.prepare import prepare_probe, read_systems
from ..trial.setup.request import given
from .benchmark import own_folder
from .engine.running import run_prepared


@flow(name="probe", persist_result=False)
def probe(
    systems: list[str] | None = None,
    spec: str | None = None,
    probes: list[str] | None = None,
    wait: float | None = None,
    max_cost: float | None = None,
    output: str | None = None,
    retry_failed: bool = False,
) -> State[Any]:
    """See whether a store invents statements, retracts them, leaks, or keeps dropped data.

    Args:
        systems: Systems to probe, such as mem0. Default: bm25.
        spec: A YAML spec on the worker, for systems with options.
        probes: Probe files on the worker, or names of bundled probes. Default: all bundled ones.
        wait: Seconds that a deletion may take. Default: 30.
        max_cost: Stop once this many US dollars are spent.
        output: The results folder. Default: a new one under results/.
        retry_failed: Try again where a probe ended in an error.
    """
    options = given(systems=systems, max_cost=max_cost)
    folder = Path(output) if output else own_folder()
    return run_prepared(
        lambda: prepare_probe(
            read_systems(spec or None, options, wait), folder, probes or (), retry_failed
        )
    )
