"""The rank flow, as its deployment runs it."""

from pathlib import Path
from typing import Any

from prefect import State, flow

from ..probes.prepare import prepare_rank, read_systems
from ..trial.setup.request import given
from .benchmark import own_folder
from .engine.running import run_prepared


@flow(name="rank", persist_result=False)
def rank(
    systems: list[str] | None = None,
    spec: str | None = None,
    corpus: str | None = None,
    gold: str | None = None,
    k: int | None = None,
    repeat: int | None = None,
    wait: float | None = None,
    max_cost: float | None = None,
    output: str | None = None,
    retry_failed: bool = False,
) -> State[Any]:
    """Store facts, check that none is lost, and see where the right one ranks.

    Args:
        systems: Systems to try, such as mem0. Several give an A/B. Default: bm25.
        spec: A YAML spec on the worker, for systems with options.
        corpus: A file of facts on the worker. Default: the bundled facts.
        gold: A file of queries and their answers on the worker.
        k: Hits for each query. Default: 10.
        repeat: How often to ask every query, on one ingest. Default: 1.
        wait: Seconds without a new fact appearing, after which the rest are lost. Default: 30.
        max_cost: Stop once this many US dollars are spent.
        output: The results folder. Default: a new one under results/.
        retry_failed: Try again where a system itself failed.
    """
    options = given(systems=systems, max_cost=max_cost)
    folder = Path(output) if output else own_folder()
    facts, queries = (Path(name) if name else None for name in (corpus, gold))
    return run_prepared(
        lambda: prepare_rank(
            read_systems(spec or None, options, wait),
            folder,
            facts,
            queries,
            k,
            repeat,
            retry_failed,
        )
    )
